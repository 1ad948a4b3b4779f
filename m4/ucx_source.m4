# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.

dnl --with-ucx-src: checks src/abi against the private headers of a UCX tree.

AC_DEFUN([ZE_CHECK_UCX_SOURCE], [
    AC_ARG_WITH([ucx-src],
                [AS_HELP_STRING([--with-ucx-src=DIR],
                                [check the plugin against the UCX that was configured in DIR])],
                [], [with_ucx_src=no])
    AS_IF([test "x$with_ucx_src" != xno],
          [AS_IF([test -f "$with_ucx_src/config.h"],
                 [UCX_SOURCE=`cd "$with_ucx_src" && pwd`],
                 [AC_MSG_ERROR([--with-ucx-src needs the folder in which you ran UCX's configure])])])
    AC_SUBST([UCX_SOURCE])
    AM_CONDITIONAL([HAVE_UCX_SOURCE], [test "x$with_ucx_src" != xno])
])
