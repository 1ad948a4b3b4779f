# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.

# The software driver, with one library for each back end.
SIM_LDFLAGS = $(TEST_LIBRARY_LDFLAGS) -Wl,-z,nodelete

check_LTLIBRARIES += libsim.la
libsim_la_SOURCES  = \
	test/driver/alloc.c \
	test/driver/append.c \
	test/driver/backend.h \
	test/driver/calls.c \
	test/driver/calls.h \
	test/driver/compression.c \
	test/driver/compression.h \
	test/driver/config.c \
	test/driver/control.c \
	test/driver/control.h \
	test/driver/cpu_view.c \
	test/driver/ddi.c \
	test/driver/ddi_empty.c \
	test/driver/device.c \
	test/driver/event.c \
	test/driver/event.h \
	test/driver/export.c \
	test/driver/extensions.h \
	test/driver/fabric.c \
	test/driver/functions.h \
	test/driver/ipc.c \
	test/driver/kernel.c \
	test/driver/ledger.c \
	test/driver/ledger.h \
	test/driver/memory.h \
	test/driver/object.c \
	test/driver/placement.c \
	test/driver/placement.h \
	test/driver/queue.c \
	test/driver/queue.h \
	test/driver/ranges.c \
	test/driver/ranges.h \
	test/driver/release.h \
	test/driver/residency.c \
	test/driver/sim.h \
	test/driver/sysman.c \
	test/driver/topology.c \
	test/driver/virtual.c

check_LTLIBRARIES        += libze_sim_host.la
libze_sim_host_la_LDFLAGS = $(SIM_LDFLAGS)
libze_sim_host_la_LIBADD  = libsim.la
libze_sim_host_la_SOURCES = \
	test/driver/host_execute.c \
	test/driver/host_execute.h \
	test/driver/host_job.c \
	test/driver/host_job.h \
	test/driver/host_memory.c \
	test/driver/host_stream.c

CLEANFILES += ddi_tables.inc prototypes.inc gather.ptx gather.ptx.inc
EXTRA_DIST += test/driver/cuda_kernels.cl

# As BUILT_SOURCES, "make install" would make these too.
$(libsim_la_OBJECTS): ddi_tables.inc prototypes.inc

ddi_tables.inc: Makefile
	$(AM_V_GEN)printf '#include <level_zero/%s_ddi.h>\n' ze zet zes | \
	    $(CC) -E $(ZE_CPPFLAGS) $(CPPFLAGS) - | \
	    grep -o 'ze[st]*Get[A-Za-z]*ProcAddrTable' | sort -u | \
	    sed 's/.*/SIM_EMPTY_TABLE(&)/' >$@

# Each function's parameters, and then the same without their types
prototypes.inc: Makefile
	$(AM_V_GEN)printf '#include <level_zero/%s_api.h>\n' ze zes | \
	    $(CC) -E -P $(ZE_CPPFLAGS) $(CPPFLAGS) - | tr '\n' ' ' | \
	    grep -oE '\<zes?[A-Z]\w*\([^()]*\)' | \
	    sed -E -e 'h; s/^(\w+)/#define SIM_PARAMETERS_\1 /p; g' \
	        -e 's/[^(,]*[ *](\w+) *([,)])/\1\2/g' \
	        -e 's/^(\w+)/#define SIM_ARGUMENTS_\1 /' >$@

if HAVE_CUDA
check_LTLIBRARIES         += libze_sim_cuda.la
libze_sim_cuda_la_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS)
libze_sim_cuda_la_LDFLAGS  = $(SIM_LDFLAGS)
libze_sim_cuda_la_LIBADD   = libsim.la -ldl
libze_sim_cuda_la_SOURCES  = \
	test/driver/cuda_api.c \
	test/driver/cuda_api.h \
	test/driver/cuda_memory.c \
	test/driver/cuda_stream.c

$(libze_sim_cuda_la_OBJECTS): gather.ptx.inc
endif

# NVIDIA's driver compiles PTX for whichever newer GPU it finds.
gather.ptx: $(srcdir)/test/driver/cuda_kernels.cl $(KERNEL_INPUTS)
if HAVE_SPIRV
	$(AM_V_GEN)$(KERNEL_COMPILE) -target nvptx64-nvidia-cuda -march=sm_75 -S \
	    -I$(srcdir)/src $(srcdir)/test/driver/cuda_kernels.cl -o $@
else
	$(AM_V_GEN): >$@
endif

gather.ptx.inc: gather.ptx
	$(AM_V_GEN)<gather.ptx $(BYTES_TO_C) >$@
