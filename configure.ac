# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.

AC_PREREQ([2.69])
AC_INIT([ucx-ze], [0.2.0])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
dnl buildlib/install.am overrides the rules that install the modules.
AM_INIT_AUTOMAKE([foreign serial-tests subdir-objects tar-ustar
                  -Wall -Wno-override])
AM_SILENT_RULES([yes])

AC_PROG_CC
dnl Only tests are in C++, and optimizing them would triple the time to build.
: "${CXXFLAGS=-g}"
AC_PROG_CXX
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG

AS_CASE([$host], [x86_64-*linux*], [],
        [AC_MSG_ERROR([ucx-ze runs on x86-64 Linux only])])

AC_ARG_ENABLE([werror],
              [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
dnl Most functions here fill a slot whose signature UCX or Level Zero fixes.
WARNINGS="-Wall -Wextra -Wno-unused-parameter"
AS_IF([test "x$enable_werror" = xyes], [WARNINGS="$WARNINGS -Werror"])
AC_SUBST([WARNINGS])

AC_ARG_ENABLE([assertions],
              [AS_HELP_STRING([--enable-assertions],
                              [check the plugin's invariants as it runs])])
AS_IF([test "x$enable_assertions" = xyes],
      [ASSERT_CPPFLAGS=-DUCT_ZE_ASSERTIONS=1])
AC_SUBST([ASSERT_CPPFLAGS])

ZE_CHECK_SYSCALLS
ZE_CHECK_UCX
ZE_CHECK_UCX_SOURCE
ZE_CHECK_LEVEL_ZERO
ZE_ORDER_PREFIXES
ZE_CHOOSE_MODULEDIR
ZE_CHECK_KERNEL_TOOLS
AM_CONDITIONAL([HAVE_SPIRV], [test $have_spirv = yes])
ZE_CHECK_CUDA
ZE_CHECK_GTEST

AC_CONFIG_FILES([Makefile ucx-ze.pc])
AC_CONFIG_COMMANDS([version], ["$srcdir/buildlib/version" ze_version.h])
AC_OUTPUT

AC_MSG_NOTICE([gather kernel: $have_spirv; CUDA test driver: $have_cuda; googletest: $have_gtest])
AC_MSG_NOTICE([the modules will be installed in $moduledir])
