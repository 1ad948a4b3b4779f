# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.

# The wheel is built from this file too, without automake, so it only sets
# variables: see python/build_hook.py.
AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/src $(PREFIX_CPPFLAGS) $(SYSCALL_CPPFLAGS) \
              $(ASSERT_CPPFLAGS)
AM_CFLAGS   = -std=gnu11 -pthread -fvisibility=hidden $(WARNINGS)
ZE_LIBS     = $(ZE_LDFLAGS) -lze_loader

# The three modules. They leave no symbol undefined and name no UCX library:
# see src/abi/abi.h. UCX looks for the ending of its own file name, which is
# .so.0 as installed and .so.0.0.0 in a wheel; this version gives both.
module_LTLIBRARIES = libuct_ze.la libucm_ze.la
MODULE_LDFLAGS     = -module -version-info 0:0:0 \
                     -Wl,-z,defs -Wl,-z,now -Wl,-z,nodelete

noinst_LTLIBRARIES += libabi.la
libabi_la_LIBADD    = -ldl
libabi_la_SOURCES   = \
	src/abi/abi.h \
	src/abi/bind.c \
	src/abi/handles.c \
	src/abi/library.c \
	src/abi/library.h \
	src/abi/mapped.c \
	src/abi/mapped.h \
	src/abi/nic.c \
	src/abi/order.c \
	src/abi/order.h \
	src/abi/perftest.h \
	src/abi/pgtable.c \
	src/abi/ranges.c \
	src/abi/ranges.h \
	src/abi/refusal.c \
	src/abi/refusal.h \
	src/abi/rendezvous.c \
	src/abi/rendezvous.h \
	src/abi/requests.c \
	src/abi/symbols.h \
	src/abi/transport.c \
	src/abi/trap.c \
	src/abi/ucm.h \
	src/abi/ucp.h \
	src/abi/ucs.h \
	src/abi/uct.h \
	src/abi/uct_v2.h \
	src/abi/ucx.h \
	src/abi/wireup.c \
	src/abi/wireup.h \
	src/abi/workarounds.c

noinst_LTLIBRARIES += libzeinit.la
libzeinit_la_LIBADD  = $(ZE_LIBS)
libzeinit_la_SOURCES = \
	src/uct/ze/base/ze_init.c \
	src/uct/ze/base/ze_init.h \
	src/uct/ze/base/ze_link.c \
	src/uct/ze/base/ze_link.h \
	src/uct/ze/base/ze_usage.c \
	src/uct/ze/base/ze_usage.h

libuct_ze_la_LDFLAGS = $(MODULE_LDFLAGS)
libuct_ze_la_LIBADD  = libabi.la libzeinit.la
libuct_ze_la_SOURCES = \
	src/uct/ze/base/ze_base.c \
	src/uct/ze/base/ze_base.h \
	src/uct/ze/base/ze_closer.c \
	src/uct/ze/base/ze_closer.h \
	src/uct/ze/base/ze_error.c \
	src/uct/ze/base/ze_error.h \
	src/uct/ze/base/ze_fds.h \
	src/uct/ze/base/ze_memory.c \
	src/uct/ze/base/ze_memory.h \
	src/uct/ze/base/ze_pair.c \
	src/uct/ze/base/ze_pair.h \
	src/uct/ze/base/ze_pinned.c \
	src/uct/ze/base/ze_pinned.h \
	src/uct/ze/copy/ze_copy.h \
	src/uct/ze/copy/ze_copy_atomic.c \
	src/uct/ze/copy/ze_copy_atomic.h \
	src/uct/ze/copy/ze_copy_bar.c \
	src/uct/ze/copy/ze_copy_bar.h \
	src/uct/ze/copy/ze_copy_cpu.c \
	src/uct/ze/copy/ze_copy_cpu.h \
	src/uct/ze/copy/ze_copy_ep.c \
	src/uct/ze/copy/ze_copy_ep.h \
	src/uct/ze/copy/ze_copy_iface.c \
	src/uct/ze/copy/ze_copy_md.c \
	src/uct/ze/copy/ze_copy_nic.c \
	src/uct/ze/copy/ze_copy_nic.h \
	src/uct/ze/copy/ze_copy_staging.c \
	src/uct/ze/copy/ze_copy_staging.h \
	src/uct/ze/engine/check/ze_gather_test.c \
	src/uct/ze/engine/check/ze_gather_test.h \
	src/uct/ze/engine/check/ze_once.c \
	src/uct/ze/engine/check/ze_once.h \
	src/uct/ze/engine/check/ze_probe.c \
	src/uct/ze/engine/check/ze_probe.h \
	src/uct/ze/engine/check/ze_region_test.c \
	src/uct/ze/engine/check/ze_region_test.h \
	src/uct/ze/engine/check/ze_tester.c \
	src/uct/ze/engine/check/ze_tester.h \
	src/uct/ze/engine/check/ze_work_test.c \
	src/uct/ze/engine/check/ze_work_test.h \
	src/uct/ze/engine/kernel/ze_gather.c \
	src/uct/ze/engine/kernel/ze_gather.h \
	src/uct/ze/engine/kernel/ze_job.h \
	src/uct/ze/engine/kernel/ze_kernel.c \
	src/uct/ze/engine/kernel/ze_kernel.h \
	src/uct/ze/engine/kernel/ze_run.c \
	src/uct/ze/engine/kernel/ze_run.h \
	src/uct/ze/engine/kernel/ze_work.c \
	src/uct/ze/engine/kernel/ze_work.h \
	src/uct/ze/engine/ze_batch.c \
	src/uct/ze/engine/ze_batch.h \
	src/uct/ze/engine/ze_cmdq.c \
	src/uct/ze/engine/ze_cmdq.h \
	src/uct/ze/engine/ze_config.h \
	src/uct/ze/engine/ze_dispatcher.c \
	src/uct/ze/engine/ze_dispatcher.h \
	src/uct/ze/engine/ze_engine.c \
	src/uct/ze/engine/ze_engine.h \
	src/uct/ze/engine/ze_gate.h \
	src/uct/ze/engine/ze_objects.c \
	src/uct/ze/engine/ze_objects.h \
	src/uct/ze/engine/ze_poll.c \
	src/uct/ze/engine/ze_poll.h \
	src/uct/ze/engine/ze_region.h \
	src/uct/ze/engine/ze_relay.c \
	src/uct/ze/engine/ze_relay.h \
	src/uct/ze/engine/ze_segment.h \
	src/uct/ze/engine/ze_sequence.c \
	src/uct/ze/engine/ze_sequence.h \
	src/uct/ze/engine/ze_setup.c \
	src/uct/ze/engine/ze_setup.h \
	src/uct/ze/engine/ze_shared.c \
	src/uct/ze/engine/ze_shared.h \
	src/uct/ze/engine/ze_streak.h \
	src/uct/ze/handle/ze_compression.c \
	src/uct/ze/handle/ze_compression.h \
	src/uct/ze/handle/ze_handle.c \
	src/uct/ze/handle/ze_handle.h \
	src/uct/ze/handle/ze_parts.c \
	src/uct/ze/handle/ze_parts.h \
	src/uct/ze/ipc/export/ze_ipc_export.c \
	src/uct/ze/ipc/export/ze_ipc_export.h \
	src/uct/ze/ipc/export/ze_ipc_grant.c \
	src/uct/ze/ipc/export/ze_ipc_grant.h \
	src/uct/ze/ipc/export/ze_ipc_memh.c \
	src/uct/ze/ipc/export/ze_ipc_memh.h \
	src/uct/ze/ipc/import/ze_ipc_cache.c \
	src/uct/ze/ipc/import/ze_ipc_cache.h \
	src/uct/ze/ipc/import/ze_ipc_fetch.c \
	src/uct/ze/ipc/import/ze_ipc_fetch.h \
	src/uct/ze/ipc/import/ze_ipc_import.c \
	src/uct/ze/ipc/import/ze_ipc_import.h \
	src/uct/ze/ipc/import/ze_ipc_rkey.c \
	src/uct/ze/ipc/import/ze_ipc_rkey.h \
	src/uct/ze/ipc/relay/ze_ipc_buffer.c \
	src/uct/ze/ipc/relay/ze_ipc_buffer.h \
	src/uct/ze/ipc/relay/ze_ipc_channel.c \
	src/uct/ze/ipc/relay/ze_ipc_channel.h \
	src/uct/ze/ipc/relay/ze_ipc_job.c \
	src/uct/ze/ipc/relay/ze_ipc_job.h \
	src/uct/ze/ipc/relay/ze_ipc_server.c \
	src/uct/ze/ipc/relay/ze_ipc_server.h \
	src/uct/ze/ipc/relay/ze_ipc_service.c \
	src/uct/ze/ipc/relay/ze_ipc_service.h \
	src/uct/ze/ipc/wire/ze_ipc_config.c \
	src/uct/ze/ipc/wire/ze_ipc_config.h \
	src/uct/ze/ipc/wire/ze_ipc_key.c \
	src/uct/ze/ipc/wire/ze_ipc_key.h \
	src/uct/ze/ipc/wire/ze_ipc_keyset.h \
	src/uct/ze/ipc/wire/ze_ipc_listener.c \
	src/uct/ze/ipc/wire/ze_ipc_relay.h \
	src/uct/ze/ipc/wire/ze_ipc_socket.c \
	src/uct/ze/ipc/wire/ze_ipc_socket.h \
	src/uct/ze/ipc/wire/ze_ipc_table.c \
	src/uct/ze/ipc/wire/ze_ipc_table.h \
	src/uct/ze/ipc/ze_ipc.h \
	src/uct/ze/ipc/ze_ipc_ep.c \
	src/uct/ze/ipc/ze_ipc_iface.c \
	src/uct/ze/ipc/ze_ipc_md.c \
	src/uct/ze/ipc/ze_ipc_process.c \
	src/uct/ze/mpi/ze_mpi.c \
	src/uct/ze/mpi/ze_mpi.h \
	src/uct/ze/record/ze_record.c \
	src/uct/ze/record/ze_record.h \
	src/uct/ze/status/ze_counters.h \
	src/uct/ze/status/ze_file.h \
	src/uct/ze/status/ze_status.c \
	src/uct/ze/status/ze_status.h \
	src/uct/ze/status/ze_status_page.h \
	src/uct/ze/tl/pin/ze_host.c \
	src/uct/ze/tl/pin/ze_host.h \
	src/uct/ze/tl/pin/ze_pages.c \
	src/uct/ze/tl/pin/ze_pages.h \
	src/uct/ze/tl/pin/ze_pin.c \
	src/uct/ze/tl/pin/ze_pin.h \
	src/uct/ze/tl/ze_drain.c \
	src/uct/ze/tl/ze_drain.h \
	src/uct/ze/tl/ze_ep.c \
	src/uct/ze/tl/ze_ep.h \
	src/uct/ze/tl/ze_iface.c \
	src/uct/ze/tl/ze_iface.h \
	src/uct/ze/tl/ze_local.c \
	src/uct/ze/tl/ze_local.h \
	src/uct/ze/tl/ze_md.c \
	src/uct/ze/tl/ze_md.h \
	src/uct/ze/tl/ze_settings.c \
	src/uct/ze/tl/ze_settings.h \
	src/uct/ze/tl/ze_start.c \
	src/uct/ze/tl/ze_start.h \
	src/uct/ze/tl/ze_tl.h \
	src/uct/ze/tl/ze_trace.c \
	src/uct/ze/tl/ze_trace.h \
	src/uct/ze/tl/ze_wakeup.c \
	src/uct/ze/tl/ze_wakeup.h \
	src/uct/ze/ze_module.c

libucm_ze_la_LDFLAGS = $(MODULE_LDFLAGS)
libucm_ze_la_LIBADD  = libabi.la libzeinit.la
libucm_ze_la_SOURCES = src/ucm/ze/ze_events.c
