# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.

# In a folder of its own, as UCX loads all modules of one that it is given.
check_LTLIBRARIES += test/nic/libuct_nic.la

test_nic_libuct_nic_la_LDFLAGS = $(MODULE_LDFLAGS) -rpath /nowhere
test_nic_libuct_nic_la_LIBADD  = libabi.la
test_nic_libuct_nic_la_SOURCES = \
	test/nic/domain.c \
	test/nic/nic.h \
	test/nic/transport.c
