# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.

dnl libucx_perftest_ze of ucx-ze: ucx_perftest's allocator.

UCX_CHECK_ZE
AS_IF([test "$ze_happy" = yes], [AS_VAR_APPEND([ucx_perftest_modules], [:ze])])
AC_CONFIG_FILES([src/tools/perf/ze/Makefile])
