# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.

# libucm_ze of ucx-ze: the memory hooks. It is built before libucs, and so takes
# only those parts of abi/ that call nothing of that library.

if HAVE_ZE
include $(top_srcdir)/src/uct/ze/flags.am
include $(top_srcdir)/src/ucm/ze/sources.am

module_LTLIBRARIES   = libucm_ze.la
libucm_ze_la_SOURCES = $(ZE_FOLDER_FILES) \
                       ../../uct/ze/abi/bind.c \
                       ../../uct/ze/abi/library.c \
                       ../../uct/ze/abi/pgtable.c \
                       ../../uct/ze/base/ze_init.c
libucm_ze_la_CFLAGS  = $(ZE_MODULE_CFLAGS)
libucm_ze_la_LIBADD  = ../libucm.la $(ZE_LIBS) -ldl

include $(top_srcdir)/config/module.am
endif
