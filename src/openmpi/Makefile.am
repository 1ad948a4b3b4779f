# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.

# Open MPI's components. They name no library of Open MPI, and are never
# unloaded, as Open MPI's calls are redirected into them. Where the prefix is
# not Open MPI's, "make install openmpidir=DIR" chooses another folder.
openmpidir          = $(libdir)/openmpi
openmpi_LTLIBRARIES = mca_accelerator_ucx_ze.la mca_op_ucx_ze.la
COMPONENT_FILES     = $(openmpi_LTLIBRARIES:.la=.so)
COMPONENT_LDFLAGS   = -module -avoid-version $(PREFIX_LDFLAGS) \
                      -Wl,-z,defs -Wl,-z,now -Wl,-z,nodelete

noinst_LTLIBRARIES    += libmcabase.la
libmcabase_la_LIBADD   = -ldl
libmcabase_la_SOURCES  = \
	src/openmpi/base/abi.h \
	src/openmpi/base/abi_message.h \
	src/openmpi/base/abi_mpi.h \
	src/openmpi/base/abi_pmix.h \
	src/openmpi/base/abi_ucx.h \
	src/openmpi/base/bind.c \
	src/openmpi/base/bind.h \
	src/openmpi/base/datatype.c \
	src/openmpi/base/datatype.h \
	src/openmpi/base/peers.c \
	src/openmpi/base/peers.h \
	src/openmpi/base/repeat.h \
	src/openmpi/base/settings.h \
	src/openmpi/base/stage.c \
	src/openmpi/base/stage.h

mca_accelerator_ucx_ze_la_LDFLAGS = $(COMPONENT_LDFLAGS)
mca_accelerator_ucx_ze_la_LIBADD  = libmcabase.la libabi.la $(ZE_LIBS) $(UCX_LDFLAGS) \
                                    -l:libuct.so -l:libucs.so -l:libucm.so -lm
mca_accelerator_ucx_ze_la_SOURCES = \
	src/openmpi/accelerator/component.c \
	src/openmpi/accelerator/copier.c \
	src/openmpi/accelerator/copier.h \
	src/openmpi/accelerator/memory.c \
	src/openmpi/accelerator/memory.h \
	src/openmpi/accelerator/plugin.c \
	src/openmpi/accelerator/plugin.h \
	src/openmpi/accelerator/scratch.c \
	src/openmpi/accelerator/scratch.h \
	src/openmpi/accelerator/status.h \
	src/openmpi/accelerator/stream.c \
	src/openmpi/accelerator/stream.h \
	src/openmpi/base/cache.c \
	src/openmpi/base/cache.h \
	src/openmpi/base/layouts.c \
	src/openmpi/base/layouts.h \
	src/openmpi/base/redirect.c \
	src/openmpi/base/redirect.h \
	src/openmpi/datatype/blocks.c \
	src/openmpi/datatype/blocks.h \
	src/openmpi/datatype/convertor.c \
	src/openmpi/datatype/convertor.h \
	src/openmpi/datatype/description.c \
	src/openmpi/datatype/description.h \
	src/openmpi/datatype/local.c \
	src/openmpi/datatype/local.h \
	src/openmpi/datatype/message.c \
	src/openmpi/datatype/message.h \
	src/openmpi/datatype/one_sided.c \
	src/openmpi/datatype/one_sided.h \
	src/openmpi/datatype/pack.c \
	src/openmpi/datatype/pack.h \
	src/openmpi/datatype/pml.c \
	src/openmpi/datatype/pml.h \
	src/openmpi/datatype/request.c \
	src/openmpi/datatype/request.h \
	src/openmpi/mend/accumulate.c \
	src/openmpi/mend/accumulate.h \
	src/openmpi/mend/atomic.c \
	src/openmpi/mend/atomic.h \
	src/openmpi/mend/attach.c \
	src/openmpi/mend/attach.h \
	src/openmpi/mend/bsend.c \
	src/openmpi/mend/cuda.c \
	src/openmpi/mend/external.c \
	src/openmpi/mend/fence.c \
	src/openmpi/mend/file.c \
	src/openmpi/mend/file_end.c \
	src/openmpi/mend/group.c \
	src/openmpi/mend/host_copy.c \
	src/openmpi/mend/host_copy.h \
	src/openmpi/mend/mend.c \
	src/openmpi/mend/mend.h \
	src/openmpi/mend/osc.h \
	src/openmpi/mend/parts.h \
	src/openmpi/mend/polling.c \
	src/openmpi/mend/polling.h \
	src/openmpi/mend/threads.c \
	src/openmpi/mend/ucc.c \
	src/openmpi/mend/user.c \
	src/openmpi/mend/window.c \
	src/openmpi/reduce/call.c \
	src/openmpi/reduce/call.h \
	src/openmpi/reduce/combine.c \
	src/openmpi/reduce/combine.h \
	src/openmpi/reduce/exchange.c \
	src/openmpi/reduce/exchange.h \
	src/openmpi/reduce/nodes.c \
	src/openmpi/reduce/nodes.h \
	src/openmpi/reduce/operation.c \
	src/openmpi/reduce/operation.h \
	src/openmpi/reduce/tuned.c \
	src/openmpi/reduce/tuned.h

mca_op_ucx_ze_la_LDFLAGS = $(COMPONENT_LDFLAGS)
mca_op_ucx_ze_la_LIBADD  = libmcabase.la $(UCX_LDFLAGS) -l:libucs.so
mca_op_ucx_ze_la_SOURCES = \
	src/openmpi/op/component.c \
	src/openmpi/op/defaults.c \
	src/openmpi/op/defaults.h \
	src/openmpi/op/predefined.c \
	src/openmpi/op/predefined.h

# Libtool would leave .la files behind.
install-openmpiLTLIBRARIES: $(openmpi_LTLIBRARIES)
	$(MKDIR_P) "$(DESTDIR)$(openmpidir)"
	for file in $(COMPONENT_FILES); do \
	    $(INSTALL_PROGRAM_ENV) $(INSTALL_PROGRAM) .libs/$$file \
	        "$(DESTDIR)$(openmpidir)/$$file" || exit; \
	done

uninstall-openmpiLTLIBRARIES:
	for file in $(COMPONENT_FILES); do \
	    rm -f "$(DESTDIR)$(openmpidir)/$$file"; \
	done
