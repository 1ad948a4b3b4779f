# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.

dnl libuct_ze of ucx-ze: the transports ze_copy and ze_ipc.

m4_include([src/uct/ze/ze_modules.m4])

UCX_CHECK_ZE
AS_IF([test "$ze_happy" = yes], [
    AS_CASE([$host], [x86_64-*linux*], [],
            [AC_MSG_ERROR([the ze transports run on x86-64 Linux only: configure --without-ze])])

    ze_CPPFLAGS=$CPPFLAGS
    CPPFLAGS="$CPPFLAGS $ZE_CPPFLAGS"
    AC_CHECK_DECL([zeInitDrivers], [],
                  [AC_MSG_ERROR([the ze transports need Level Zero 1.18 or later: name its prefix with --with-ze=DIR, or configure --without-ze])],
                  [[#include <level_zero/ze_api.h>]])
    CPPFLAGS=$ze_CPPFLAGS

    ZE_CHECK_SYSCALLS
    ZE_CHECK_KERNEL_TOOLS
    AS_VAR_APPEND([uct_modules], [:ze])
])
AC_CONFIG_FILES([src/uct/ze/Makefile])
