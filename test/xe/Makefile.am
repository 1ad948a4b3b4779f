# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.

check_LTLIBRARIES += libxe_emulation.la
check_PROGRAMS    += xe_backdate
EXTRA_DIST        += test/xe/interpose.map

libxe_emulation_la_SOURCES = \
	test/xe/alu.c \
	test/xe/bind.c \
	test/xe/blit.c \
	test/xe/card.c \
	test/xe/clock.c \
	test/xe/clock.h \
	test/xe/command.h \
	test/xe/compute.c \
	test/xe/control.c \
	test/xe/exec.c \
	test/xe/gem.c \
	test/xe/i915.h \
	test/xe/i915_card.c \
	test/xe/i915_exec.c \
	test/xe/i915_memory.c \
	test/xe/i915_uapi.h \
	test/xe/interpose.c \
	test/xe/ioctl.c \
	test/xe/ioctl.h \
	test/xe/job.c \
	test/xe/job.h \
	test/xe/kernel.c \
	test/xe/kernel.h \
	test/xe/model.c \
	test/xe/model.h \
	test/xe/node.c \
	test/xe/node.h \
	test/xe/object.c \
	test/xe/object.h \
	test/xe/paths.c \
	test/xe/paths.h \
	test/xe/queue.c \
	test/xe/queue.h \
	test/xe/report.c \
	test/xe/report.h \
	test/xe/setting.h \
	test/xe/stream.c \
	test/xe/stream.h \
	test/xe/table.c \
	test/xe/table.h \
	test/xe/uapi.h \
	test/xe/vm.c \
	test/xe/vm.h
libxe_emulation_la_LIBADD  = -ldl
libxe_emulation_la_LDFLAGS = $(TEST_LIBRARY_LDFLAGS) \
	-Wl,--version-script=$(srcdir)/test/xe/interpose.map
EXTRA_libxe_emulation_la_DEPENDENCIES = test/xe/interpose.map

xe_backdate_SOURCES = test/xe/backdate.c
