# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.

# libucx_perftest_ze of ucx-ze: ucx_perftest's allocator.

if HAVE_ZE
include $(top_srcdir)/src/uct/ze/flags.am
include $(top_srcdir)/src/tools/perf/ze/sources.am

module_LTLIBRARIES            = libucx_perftest_ze.la
libucx_perftest_ze_la_SOURCES = $(ZE_FOLDER_FILES) \
                                ../../../uct/ze/abi/bind.c \
                                ../../../uct/ze/abi/library.c
libucx_perftest_ze_la_CFLAGS  = $(ZE_MODULE_CFLAGS)
libucx_perftest_ze_la_LIBADD  = ../../../uct/libuct.la ../../../ucs/libucs.la \
                                $(ZE_LIBS) -ldl

include $(top_srcdir)/config/module.am
endif
