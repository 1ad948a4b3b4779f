# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.

ACLOCAL_AMFLAGS = -I m4

AM_CXXFLAGS = -std=c++17 -pthread $(WARNINGS)

# A library that is only ever loaded from the build tree. Libtool builds a
# shared one only if it is told a folder to install it in.
TEST_LIBRARY_LDFLAGS = -module -avoid-version -rpath /nowhere -Wl,-z,defs

BUILT_SOURCES      =
CLEANFILES         =
EXTRA_DIST         =
bin_PROGRAMS       =
check_LTLIBRARIES  =
check_PROGRAMS     =
noinst_LTLIBRARIES =
noinst_PROGRAMS    =

include src/Makefile.am
include src/abi/check/check.am
include src/uct/ze/engine/kernel/kernel.am
include src/tools/Makefile.am
include src/openmpi/Makefile.am
include test/driver/Makefile.am
include test/xe/Makefile.am
include test/nic/Makefile.am
include test/gtest/Makefile.am
include buildlib/install.am

# What buildlib/run needs to simulate GPUs. "make check" builds it too.
.PHONY: test-drivers
test-drivers: $(check_LTLIBRARIES) xe_backdate$(EXEEXT)
