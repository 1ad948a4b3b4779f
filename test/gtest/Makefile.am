# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.

# Built by "make check", and run by buildlib/test.
if HAVE_GTEST
check_PROGRAMS   += ze_gtest
ze_gtest_CPPFLAGS = $(AM_CPPFLAGS) $(GTEST_CPPFLAGS) -I$(srcdir)/test/gtest
ze_gtest_LDADD    = libtoolucp.la libzeinit.la $(GTEST_LDFLAGS) -lgtest -ldl
ze_gtest_SOURCES  = \
	test/gtest/common/buffer.cc \
	test/gtest/common/buffer.h \
	test/gtest/common/containers.h \
	test/gtest/common/keys.h \
	test/gtest/common/main.cc \
	test/gtest/common/needs.h \
	test/gtest/common/ranks.cc \
	test/gtest/common/ranks.h \
	test/gtest/common/seats.h \
	test/gtest/common/ucp.cc \
	test/gtest/common/ucp.h \
	test/gtest/common/uct.cc \
	test/gtest/common/uct.h \
	test/gtest/common/wire.h \
	test/gtest/contract/kernel.h \
	test/gtest/contract/objects.h \
	test/gtest/contract/simulated.h \
	test/gtest/contract/test_compression.cc \
	test/gtest/contract/test_contract.cc \
	test/gtest/contract/test_control.cc \
	test/gtest/contract/test_kernel.cc \
	test/gtest/contract/test_memory.cc \
	test/gtest/contract/test_peers.cc \
	test/gtest/contract/test_rings.cc \
	test/gtest/contract/test_software_driver.cc \
	test/gtest/contract/test_topology.cc \
	test/gtest/contract/test_virtual.cc \
	test/gtest/model/player.cc \
	test/gtest/model/player.h \
	test/gtest/model/test_model.cc \
	test/gtest/model/world.cc \
	test/gtest/model/world.h \
	test/gtest/relay/relay.cc \
	test/gtest/relay/relay.h \
	test/gtest/relay/test_kinds.cc \
	test/gtest/relay/test_owner.cc \
	test/gtest/stress/test_scale.cc \
	test/gtest/stress/test_threads.cc \
	test/gtest/stress/test_warm.cc \
	test/gtest/stress/usage.h \
	test/gtest/faults/test_between_steps.cc \
	test/gtest/faults/test_deregistration.cc \
	test/gtest/faults/test_export_race.cc \
	test/gtest/faults/test_field_reports.cc \
	test/gtest/faults/test_life_cycle.cc \
	test/gtest/faults/test_lifetime.cc \
	test/gtest/faults/test_lost_peers.cc \
	test/gtest/faults/test_memory_return.cc \
	test/gtest/faults/test_staged.cc \
	test/gtest/faults/test_sweep.cc \
	test/gtest/ucm/test_events.cc \
	test/gtest/ucp/test_atomics.cc \
	test/gtest/ucp/test_compression.cc \
	test/gtest/ucp/test_containers.cc \
	test/gtest/ucp/test_fallbacks.cc \
	test/gtest/ucp/test_host_only.cc \
	test/gtest/ucp/test_key_pointer.cc \
	test/gtest/ucp/test_large.cc \
	test/gtest/ucp/test_late_start.cc \
	test/gtest/ucp/test_nic.cc \
	test/gtest/ucp/test_offsets.cc \
	test/gtest/ucp/test_one_process.cc \
	test/gtest/ucp/test_peers.cc \
	test/gtest/ucp/test_pinned_peer.cc \
	test/gtest/ucp/test_topology.cc \
	test/gtest/ucp/test_transfers.cc \
	test/gtest/ucp/test_virtual.cc \
	test/gtest/uct/ze/test_api.cc \
	test/gtest/uct/ze/test_base.cc \
	test/gtest/uct/ze/test_copy_cpu.cc \
	test/gtest/uct/ze/test_copy_ep.cc \
	test/gtest/uct/ze/test_copy_md.cc \
	test/gtest/uct/ze/test_engine.cc \
	test/gtest/uct/ze/test_gather.cc \
	test/gtest/uct/ze/test_guest.cc \
	test/gtest/uct/ze/test_invalidation.cc \
	test/gtest/uct/ze/test_ipc_access.cc \
	test/gtest/uct/ze/test_ipc_cache.cc \
	test/gtest/uct/ze/test_ipc_ep.cc \
	test/gtest/uct/ze/test_ipc_formats.cc \
	test/gtest/uct/ze/test_ipc_md.cc \
	test/gtest/uct/ze/test_host_memory.cc \
	test/gtest/uct/ze/test_region.cc \
	test/gtest/uct/ze/test_residency.cc \
	test/gtest/uct/ze/test_settings.cc \
	test/gtest/uct/ze/test_status.cc \
	test/gtest/uct/ze/test_streak.cc
endif
