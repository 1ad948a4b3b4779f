# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.

# libuct_ze of ucx-ze: the transports ze_copy and ze_ipc.

if HAVE_ZE
BUILT_SOURCES =
CLEANFILES    =
EXTRA_DIST    = LICENSE

include $(top_srcdir)/src/uct/ze/flags.am
include $(top_srcdir)/src/uct/ze/sources.am
include $(top_srcdir)/src/uct/ze/engine/kernel/kernel.am

module_LTLIBRARIES   = libuct_ze.la
libuct_ze_la_SOURCES = $(ZE_FOLDER_FILES)
libuct_ze_la_CFLAGS  = $(ZE_MODULE_CFLAGS)
libuct_ze_la_LIBADD  = ../libuct.la ../../ucs/libucs.la ../../ucm/libucm.la \
                       $(ZE_LIBS) -ldl

include $(top_srcdir)/config/module.am
endif
