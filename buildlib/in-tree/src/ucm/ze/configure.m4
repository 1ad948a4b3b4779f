# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.

dnl libucm_ze of ucx-ze: the memory hooks.

UCX_CHECK_ZE
AS_IF([test "$ze_happy" = yes], [AS_VAR_APPEND([ucm_modules], [:ze])])
AC_CONFIG_FILES([src/ucm/ze/Makefile])
