# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.

dnl Finds what the plugin and its tests are built with.

dnl ZE_LOCATE(VAR, DIR, PACKAGE, LIBRARY)
dnl Sets VAR_CPPFLAGS and VAR_LDFLAGS for a package under DIR, or for one that
dnl pkg-config or the compiler finds where DIR is "yes". The run path is of the
dnl kind that LD_LIBRARY_PATH overrides.
AC_DEFUN([ZE_LOCATE], [
    ze_include= ze_lib=
    AS_IF([test "x$2" != xyes],
          [AS_CASE([$2], [/*], [],
                   [AC_MSG_ERROR([the prefix of $3 must be an absolute path, not '$2'])])
           ze_include=$2/include
           for ze_lib in "$2/lib/x86_64-linux-gnu" "$2/lib64" "$2/lib"; do
               ls "$ze_lib"/$4.so >/dev/null 2>&1 && break
           done],
          [test -n "$PKG_CONFIG" && $PKG_CONFIG --exists $3],
          [dnl A wheel's file names the prefix on the machine that built it.
           ze_moved=
           test -d "`$PKG_CONFIG --variable=prefix $3`" || ze_moved=--define-prefix
           ze_include=`$PKG_CONFIG $ze_moved --variable=includedir $3`
           ze_lib=`$PKG_CONFIG $ze_moved --variable=libdir $3`])

    dnl Naming the system's own folder would reorder the compiler's.
    AS_IF([test -n "$ze_include" && ! test "$ze_include" -ef /usr/include],
          [$1_CPPFLAGS="-isystem $ze_include"
           $1_LDFLAGS="-L$ze_lib -Wl,-rpath,$ze_lib -Wl,--enable-new-dtags"])
    AC_SUBST([$1_CPPFLAGS])
    AC_SUBST([$1_LDFLAGS])
])

dnl ZE_TRY_LINK(VAR, LIBS, PROLOGUE, BODY): sets ze_found to yes or no.
AC_DEFUN([ZE_TRY_LINK], [
    ze_CPPFLAGS=$CPPFLAGS ze_LIBS=$LIBS
    CPPFLAGS="$CPPFLAGS $$1_CPPFLAGS" LIBS="$$1_LDFLAGS $2 $LIBS"
    AC_LINK_IFELSE([AC_LANG_PROGRAM([$3], [$4])], [ze_found=yes], [ze_found=no])
    CPPFLAGS=$ze_CPPFLAGS LIBS=$ze_LIBS
    AC_MSG_RESULT([$ze_found])
])

AC_DEFUN([ZE_CHECK_UCX], [
    AC_ARG_WITH([ucx],
                [AS_HELP_STRING([--with-ucx=DIR], [where UCX is installed])],
                [], [with_ucx=yes])
    AC_SUBST([with_ucx])
    ZE_LOCATE([UCX], [$with_ucx], [ucx], [libucp])
    AC_MSG_CHECKING([for UCX 1.22 or 1.23])
    ZE_TRY_LINK([UCX], [-lucp], [[
#include <ucp/api/ucp.h>
#if (UCP_API_MAJOR != 1) || (UCP_API_MINOR < 22) || (UCP_API_MINOR > 23)
#error
#endif]], [[ucp_get_version_string();]])
    AS_IF([test $ze_found = no],
          [AC_MSG_ERROR([UCX 1.22 or 1.23 was not found: install it with its headers, and name its prefix with --with-ucx=DIR])])
])

AC_DEFUN([ZE_CHECK_LEVEL_ZERO], [
    AC_ARG_WITH([ze],
                [AS_HELP_STRING([--with-ze@<:@=DIR@:>@],
                                [where Level Zero is installed])],
                [], [with_ze=yes])
    AS_IF([test "x$with_ze" = xno],
          [AC_MSG_ERROR([nothing here can be built without Level Zero])])
    AC_SUBST([with_ze])
    ZE_LOCATE([ZE], [$with_ze], [level-zero], [libze_loader])
    AC_MSG_CHECKING([for Level Zero])
    dnl A prefix that was named must hold it, whatever else the compiler sees.
    AS_IF([test "x$with_ze" != xyes &&
           test ! -f "$with_ze/include/level_zero/ze_api.h"],
          [ze_found=no
           AC_MSG_RESULT([no])],
          [ZE_TRY_LINK([ZE], [-lze_loader], [[#include <level_zero/ze_api.h>]],
                       [[ze_init_driver_type_desc_t desc;
                         return zeInitDrivers(0, 0, &desc);]])])
    AS_IF([test $ze_found = no],
          [AC_MSG_ERROR([Level Zero 1.18 or later was not found: install its loader and headers, and name their prefix with --with-ze=DIR])])
    AC_DEFINE([HAVE_ZE], [1], [Level Zero is available])
])

dnl One prefix may hold another copy of what the other was named for, as a
dnl conda environment does. That prefix is searched second.
AC_DEFUN([ZE_ORDER_PREFIXES], [
    AS_IF([test -d "${ZE_CPPFLAGS@%:@-isystem }/ucp"],
          [PREFIX_CPPFLAGS="$UCX_CPPFLAGS $ZE_CPPFLAGS"
           PREFIX_LDFLAGS="$UCX_LDFLAGS $ZE_LDFLAGS"],
          [PREFIX_CPPFLAGS="$ZE_CPPFLAGS $UCX_CPPFLAGS"
           PREFIX_LDFLAGS="$ZE_LDFLAGS $UCX_LDFLAGS"])
    AC_SUBST([PREFIX_CPPFLAGS])
    AC_SUBST([PREFIX_LDFLAGS])
])

AC_DEFUN([ZE_CHECK_CUDA], [
    AC_ARG_WITH([cuda],
                [AS_HELP_STRING([--with-cuda=DIR],
                                [CUDA toolkit, for the software driver's CUDA back end])],
                [], [with_cuda=yes])
    AS_IF([test "x$with_cuda" = xyes],
          [ze_cuda_dirs="$CUDA_HOME /usr/local/cuda /usr"],
          [ze_cuda_dirs=$with_cuda])

    AC_MSG_CHECKING([for cuda.h])
    have_cuda=no
    for ze_dir in $ze_cuda_dirs; do
        AS_IF([test $have_cuda = no && test -f "$ze_dir/include/cuda.h"],
              [have_cuda=yes CUDA_CPPFLAGS="-idirafter $ze_dir/include"])
    done
    AC_MSG_RESULT([$have_cuda])
    AC_SUBST([CUDA_CPPFLAGS])
    AM_CONDITIONAL([HAVE_CUDA], [test $have_cuda = yes])
])

AC_DEFUN([ZE_CHECK_GTEST], [
    AC_ARG_WITH([gtest],
                [AS_HELP_STRING([--with-gtest=DIR],
                                [where googletest is installed, for the tests])],
                [], [with_gtest=yes])
    have_gtest=no
    AS_IF([test "x$with_gtest" != xno], [
        ZE_LOCATE([GTEST], [$with_gtest], [gtest], [libgtest])
        AC_MSG_CHECKING([for googletest])
        AC_LANG_PUSH([C++])
        ZE_TRY_LINK([GTEST], [-std=c++17 -lgtest], [[#include <gtest/gtest.h>]],
                    [[testing::InitGoogleTest();]])
        AC_LANG_POP([C++])
        have_gtest=$ze_found])
    AM_CONDITIONAL([HAVE_GTEST], [test $have_gtest = yes])
])
