# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""Failures that users of other GPU transports have reported, and our tests for each."""

import re

from helpers import ROOT, list_cases

# A name with :: is a pytest function, and any other a googletest case.
GUARDS = [
    # A transfer reads old bytes after the peer frees a buffer and allocates another.
    "ipc_cache.get_after_peer_realloc_reads_new_buffer",
    "ipc_cache.get_after_peer_realloc_of_other_sizes_reads_new_buffer",
    # A transfer waits for ever after a GPU fault.
    "engine.a_lost_gpu_fails_each_operation_once_and_the_flush",
    # The cache evicts a mapping that a transfer is using.
    "field.a_small_cache_never_evicts_what_slices_in_flight_use",
    # Two peers with equal addresses or PIDs are taken for one.
    "ipc_cache.equal_addresses_of_two_peers_stay_apart",
    "containers.exporters_with_equal_pids_and_addresses_are_told_apart",
    # Freed buffers pile up in the processes that mapped them.
    "memory_return.sends_from_ever_new_addresses_pin_one_dead_buffer",
    # A peer's memory stays allocated after the peer has left.
    "memory_return.a_departed_peers_memory_stays_only_while_it_is_used",
    # Each import leaks a file descriptor.
    "ipc_cache.one_import_serves_every_unpacking",
    "ipc_cache.get_after_peer_realloc_past_the_hooks_reads_new_buffer",
    "ipc_md.an_import_without_descriptors_fails_clearly_and_recovers",
    # The transport closes a descriptor that the driver still owns.
    "ipc_md.one_of_two_registrations_keeps_the_buffer_shared",
    "ipc_md.a_free_before_deregistration_closes_no_other_file",
    # Linux refuses pidfd_getfd.
    "containers.a_refused_pidfd_getfd_changes_nothing",
    "containers.a_refused_pidfd_getfd_is_named_where_it_is_the_last_route",
    # Start-up hangs under a container's default settings.
    "containers.a_put_needs_neither_pidfd_nor_the_targets_progress",
    "containers.an_explicit_route_is_the_only_one_tried",
    # Processes in separate pods get no direct path.
    "containers.pods_with_one_gpu_each_get_64_mib_directly",
    "containers.pods_that_share_nothing_stage_and_resolve_no_foreign_pid",
    # Affinity masks make processes disagree about the GPUs' numbers.
    "topology.two_cards_on_pcie_go_direct_under_any_masks",
    "topology.tiles_go_direct_in_the_flat_and_combined_hierarchies",
    "topology.single_tiles_go_direct_in_the_composite_hierarchy",
    "peers.where_a_mask_hides_the_owner_it_relays_or_ucp_stages",
    # Two GPUs cannot reach each other, and the error does not say so.
    "peers.a_pair_without_access_is_relayed_with_one_message",
    "peers.a_pair_that_fails_at_import_is_relayed_with_one_message",
    "sweep.get_by_an_immediate_list",
    "lost_gpu.a_lost_one_fails_only_the_endpoint_that_uses_it",
    # A direct copy succeeds with wrong bytes.
    "test_info.py::test_a_corrupting_pair_is_named_and_its_remedy_works",
    "peers.one_setting_keeps_a_corrupting_pair_from_copying_directly",
    "peers.a_pair_that_corrupts_in_any_way_is_relayed_with_no_setting",
    # Making memory resident on other GPUs uses up host memory, which only hardware can
    # measure.
    "residency.only_the_gpu_that_copies_is_touched_and_release_ends_access",
    # Start-up takes resources on the wrong GPU.
    "field.no_gpu_is_touched_but_the_one_that_the_program_chooses",
    # A pointer into the middle of an allocation loses its offset.
    "field.puts_inside_a_block_and_up_to_its_end_land_in_place",
    "ucp.pooled_allocations_leave_their_neighbours_alone",
    # A range of virtual memory is slow, or wrong past its first mapping.
    "virtual_memory.a_range_of_several_pieces_goes_direct",
    "virtual_memory.a_piece_mapped_anew_past_the_hooks_gives_the_new_bytes",
    # A copy above 4 GiB ends early or never.
    "large.one_copy_above_four_gibibytes_is_right_over_several_engines",
    "large.offsets_above_four_gibibytes_do_not_wrap",
    # Addresses overflow a signed integer.
    "large.addresses_with_the_top_bit_set_work_throughout",
    # A small message fails after a large one.
    "field.sizes_from_one_base_are_right_in_either_order",
    # One type of memory is taken for another.
    "field.memory_of_each_type_older_than_ucx_is_right_with_either_cache",
    "copy_md.finds_the_allocation_around_an_interior_pointer",
    # UCP's peer error mode loses the direct path.
    "ucp.peer_error_mode_with_wakeup_stays_direct",
    "test_perftest.py::test_ucp_tests_run_over_ze_ipc",
    # Puts go direct, but gets are staged over TCP.
    "field.over_pcie_get_put_and_send_are_each_one_direct_copy",
    # Each small block costs a submission to the GPU.
    "field.shuffled_blocks_of_many_regions_take_few_submissions",
    # Work that is spread over threads loses the direct path, or a wake-up.
    "threads.allocate_unpack_post_and_sleep_each_in_its_own_thread",
    "threads.ten_workers_get_at_once",
    # A peer's restart crashes the survivor.
    "lost_peer.one_killed_before_its_key_is_unpacked_fails_every_operation",
    "lost_peer.one_killed_before_a_gpus_first_import_fails_the_endpoint",
    "lost_peer.one_killed_with_copies_in_flight_ends_each_operation_once",
    # A process hangs or prints errors as it exits.
    "exit.without_any_clean_up_is_silent",
    "exit.with_clean_up_in_a_handler_older_than_the_driver_is_silent",
    "exit.after_the_programs_own_context_is_silent",
    # A fork breaks the child or the parent.
    "base.a_child_forked_after_loading_the_plugin_can_use_the_gpu",
    "fork.a_child_that_exits_leaves_the_parent_unharmed",
    "fork.a_child_that_execs_has_no_descriptor_of_ours",
    # Contexts of one process fill the GPU, or import from themselves.
    "field.twenty_contexts_import_nothing_and_keep_no_device_memory",
    # A notification arrives before its data.
    "field.a_message_after_a_flush_never_overtakes_the_data",
    "test_nixl.py::test_scattered_blocks_arrive_before_their_notification",
    # Only one tile's part of a buffer is shared.
    "topology.allocations_that_span_two_tiles_go_direct",
    # Only the first entry of an I/O vector is copied.
    "field.ze_copy_takes_every_entry_of_a_vector",
    # Empty buffers cannot be registered or sent.
    "field.empty_buffers_can_be_registered_and_moved",
]


def all_tests():
    yield from list_cases()
    for path in (ROOT / "test").glob("test_*.py"):
        for name in re.findall(r"^def (test_\w+)", path.read_text(), re.MULTILINE):
            yield f"{path.name}::{name}"


def test_each_named_test_exists():
    assert set(GUARDS) - set(all_tests()) == set()
