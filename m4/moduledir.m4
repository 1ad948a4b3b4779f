# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.

dnl Sets moduledir, the folder that the modules are installed in.
AC_DEFUN([ZE_CHOOSE_MODULEDIR], [
    AC_ARG_ENABLE([beside-ucx],
                  [AS_HELP_STRING([--enable-beside-ucx],
                                  [install the modules in UCX's own module folder, so that UCX_PLUGIN_PATH is not needed])],
                  [], [enable_beside_ucx=no])
    AS_CASE([$enable_beside_ucx],
            [no], [moduledir='${libdir}/ucx'],
            [yes], [ZE_FIND_UCX_MODULEDIR],
            [AC_MSG_ERROR([--enable-beside-ucx takes no value: name UCX's prefix with --with-ucx=DIR])])
    AC_SUBST([moduledir])
])

dnl UCX looks in the folder "ucx" beside libucs. Only the linker knows which
dnl libucs it takes, of all that the flags and the system offer.
AC_DEFUN([ZE_FIND_UCX_MODULEDIR], [
    AC_MSG_CHECKING([for UCX's module folder])
    AC_LANG_CONFTEST([AC_LANG_PROGRAM()])
    ze_lib=`$CC $CFLAGS $LDFLAGS conftest.c -o conftest $UCX_LDFLAGS -lucs \
                -Wl,--trace 2>&AS_MESSAGE_LOG_FD |
            sed -n 's/^-lucs (//; s|/libucs\.so.*||p' | sed 1q`
    rm -f conftest conftest.c
    AS_IF([test ! -d "$ze_lib"],
          [AC_MSG_ERROR([the linker found no libucs.so: name UCX's prefix with --with-ucx=DIR])])
    moduledir=`cd "$ze_lib" && pwd -P`/ucx
    AC_MSG_RESULT([$moduledir])
])
