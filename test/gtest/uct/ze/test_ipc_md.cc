/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* ze_ipc's keys: making them, unpacking them, and taking them back. */

#include <common/keys.h>
#include <contract/objects.h>

#include <deque>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

namespace
{

void expect_reads(Initiator &self)
{
    EXPECT_TRUE(self.uct.reads(self.local, self.remote, peer_seed));
}

TEST(ipc_md, reaches_workers_of_this_version_on_this_machine)
{
    run_pair([](const Rank &rank) {
        Uct uct("ze_ipc"), sibling("ze_ipc");

        std::string peer = rank.exchange(uct.address()), elsewhere = peer,
                    newer = peer;
        ++elsewhere[0];
        ++newer[Uct::device_address_length];

        EXPECT_TRUE(uct.can_reach(peer));
        EXPECT_FALSE(uct.can_reach(elsewhere));
        EXPECT_FALSE(uct.can_reach(newer));
        EXPECT_TRUE(uct.can_reach(sibling.address()));
        EXPECT_TRUE(uct.can_reach(uct.address()));
    });
}

TEST(ipc_md, without_the_relay_it_registers_only_device_memory)
{
    run_alone(
            [](const Rank &) {
                ExpectLog log("is not device memory");
                Uct uct("ze_ipc");
                uct_mem_h memh;

                EXPECT_EQ(uct_md_mem_reg(uct.md, static_cast<void *>(&memh),
                                         sizeof(memh), UCT_MD_MEM_ACCESS_RMA,
                                         &memh),
                          UCS_ERR_INVALID_ADDR);
            },
            without_relay({}));
}

/* test_intel.py watches the emulated kernel during this. */
TEST(ipc_md, an_untouched_buffer_can_be_exported)
{
    run_alone([](const Rank &) {
        Gpu gpu(0);
        Untouched large(gpu, 4 * MiB), small(gpu, KiB);
        Uct uct("ze_ipc");

        for (const Region *fresh : {&large, &small}) {
            EXPECT_EQ(
                    Remote(fresh->address(), uct.pack(uct.reg(*fresh))).status,
                    UCS_OK);
        }
    });
}

TEST(ipc_md, keys_compare_equal_only_for_one_registration)
{
    auto compare = [](const Rank &rank) {
        Uct uct("ze_ipc");
        Remote first(rank), second(rank), again(first.address, first.packed);
        auto order = [](const Remote &a, const Remote &b) {
            uct_rkey_compare_params_t params = {};
            int result;

            MUST(uct_rkey_compare(a.component, a.bundle.rkey, b.bundle.rkey,
                                  &params, &result));
            return result;
        };

        EXPECT_EQ(order(first, again), 0);
        EXPECT_NE(order(first, second), 0);
        EXPECT_EQ(order(first, second), -order(second, first));
        rank.meet();
    };
    auto offer = [](const Rank &rank) {
        Gpu gpu(1);
        Buffer first(gpu, KiB, 0), second(gpu, KiB, 0);
        Uct uct("ze_ipc");

        uct.offer(rank, first);
        uct.offer(rank, second);
        rank.meet();
    };

    run_ranks({compare, offer});
}

TEST(ipc_md, a_key_of_another_version_is_unreachable)
{
    run_with_key([](Uct &, uint64_t address, const std::string &packed) {
        ExpectLog log("a peer's key has version " +
                      std::to_string(UCT_ZE_IPC_VERSION + 1));

        EXPECT_EQ(Remote(address,
                         altered(packed, [](auto &key) { ++key.version; }))
                          .status,
                  UCS_ERR_UNREACHABLE);
    });
}

TEST(ipc_md, a_damaged_key_is_refused)
{
    run_with_key([](Uct &, uint64_t address, const std::string &packed) {
        ExpectLog log("key is damaged", ExpectLog::some);
        const std::function<void(uct_ze_ipc_key_t &)> damages[] = {
                [](auto &key) { key.ticket.entry = UINT32_MAX; },
                [](auto &key) { key.ticket.serial = 0; },
                [](auto &key) { key.range_entry = UINT32_MAX; },
                [](auto &key) { key.size = 0; },
                [](auto &key) { key.base = UINT64_MAX - 8; },
        };

        for (const auto &damage : damages) {
            EXPECT_EQ(Remote(address, altered(packed, damage)).status,
                      UCS_ERR_INVALID_PARAM);
        }
    });
}

TEST(ipc_md, a_key_that_overstates_the_allocation_is_unreachable)
{
    run_with_key([](Uct &, uint64_t address, const std::string &packed) {
        ExpectLog log("Protocol error");

        EXPECT_EQ(Remote(address,
                         altered(packed, [](auto &key) { key.size += MiB; }))
                          .status,
                  UCS_ERR_UNREACHABLE);
    });
}

TEST(ipc_md, a_wrong_secret_gets_no_descriptor)
{
    run_with_key([](Uct &uct, uint64_t address, const std::string &packed) {
        ExpectLog log("has deregistered or freed");
        Remote remote(address, altered(packed, [](auto &key) {
                          ++key.ticket.secret[15];
                      }));
        char byte;

        EXPECT_EQ(cache_counter("imports"), 0U);
        EXPECT_EQ(uct.get(&byte, 1, address, remote.bundle.rkey),
                  UCS_ERR_CONNECTION_RESET);
    });
}

TEST(ipc_md, each_route_moves_the_descriptor_by_itself)
{
    for (const char *route : {"socket", "pidfd"}) {
        SCOPED_TRACE(route);
        run_initiator(MiB, expect_reads, {{"UCX_ZE_IPC_FD_ROUTE", route}});
    }
}

/* Its number may be any other file's once the exporter has closed UCX. */
TEST_WITH(ONE_DRIVER, ipc_md, pidfd_getfd_writes_to_no_other_file_of_the_peer)
{
    auto body = [](Uct &uct, uint64_t address, const std::string &packed) {
        Remote remote(address, altered(packed, [](auto &key) {
                          key.exporter.connected_fd = STDOUT_FILENO;
                      }));
        char byte;

        EXPECT_EQ(uct.get(&byte, 1, address, remote.bundle.rkey),
                  UCS_ERR_CONNECTION_RESET);
        EXPECT_EQ(cache_counter("pidfd_fetches"), 0U);
    };

    run_with_key(body, {{"UCX_ZE_IPC_FD_ROUTE", "pidfd"}});
}

TEST(ipc_md, pidfd_stands_in_across_network_namespaces)
{
    run_with_key([](Uct &uct, uint64_t address, const std::string &packed) {
        Gpu gpu(0);
        Buffer local(gpu, MiB, own_seed);
        Remote remote(address, altered(packed, [](auto &key) {
                          ++key.exporter.net_namespace;
                      }));

        EXPECT_TRUE(uct.reads(local, remote, peer_seed));
        EXPECT_EQ(cache_counter("socket_fetches"), 0U);
    });
}

TEST(ipc_md, a_peer_in_other_namespaces_is_unreachable_with_one_message)
{
    run_with_key([](Uct &, uint64_t address, const std::string &packed) {
        ExpectLog log("(socket: other namespace; pidfd_getfd: other "
                      "namespace); staging through the host");
        std::string foreign = altered(packed, [](auto &key) {
            ++key.exporter.net_namespace;
            ++key.exporter.pid_namespace;
        });

        EXPECT_EQ(Remote(address, foreign).status, UCS_ERR_UNREACHABLE);
        EXPECT_EQ(Remote(address, foreign).status, UCS_ERR_UNREACHABLE);
        EXPECT_EQ(cache_counter("mappings"), 0U);
    });
}

TEST_WITH(ARC_B, ipc_md,
          an_import_without_descriptors_fails_clearly_and_recovers)
{
    if ((driver_name() == "intel") &&
        (getenv("ZE_TEST_ONE_GPU_EACH") != nullptr)) {
        GTEST_SKIP() << "unlike Linux, the emulation needs descriptors for the "
                        "driver's own buffers, and so for the pair's check";
    }

    run_with_key([](Uct &uct, uint64_t address, const std::string &packed) {
        ExpectLog remedy("Raise the limit on open files", ExpectLog::some),
                cause("pipe() returned -1", ExpectLog::some),
                probe("the test copy between them could not be made",
                      ExpectLog::perhaps),
                memory("failed with 0x70000002 (Out of memory)",
                       ExpectLog::perhaps);
        Gpu gpu(0);
        Buffer local(gpu, MiB, own_seed);
        ucs_status_t status = UCS_ERR_UNREACHABLE;
        struct rlimit limit, tight;

        uct.reg(local);

        /* One more at a time, so that each step of the import fails once. */
        MUST(getrlimit(RLIMIT_NOFILE, &limit));
        int lowest_free = dup(0);
        close(lowest_free);
        for (tight = {static_cast<rlim_t>(lowest_free), limit.rlim_max};
             status == UCS_ERR_UNREACHABLE; ++tight.rlim_cur) {
            EXPECT_EQ(cache_counter("mappings"), 0U);
            MUST(setrlimit(RLIMIT_NOFILE, &tight));
            status = Remote(address, packed).status;
            MUST(setrlimit(RLIMIT_NOFILE, &limit));
        }

        EXPECT_EQ(status, UCS_OK);
        EXPECT_TRUE(uct.reads(local, Remote(address, packed), peer_seed));
    });
}

TEST_WITH(ARC_B, ipc_md,
          exports_leave_descriptors_to_the_application_and_all_work)
{
    constexpr size_t count = 64;
    auto import            = [](const Rank &rank) {
        Gpu gpu(0);
        Buffer local(gpu, KiB, own_seed);
        Uct uct("ze_ipc");

        uct.connect(rank);
        for (uint64_t seed = 0; seed < count; ++seed) {
            EXPECT_TRUE(uct.reads(local, Remote(rank), seed));
        }
        rank.meet();
    };
    auto offer = [](const Rank &rank) {
        Gpu gpu(1);
        std::deque<Buffer> buffers;
        Uct uct("ze_ipc");
        struct rlimit limit;

        while (buffers.size() < count) {
            buffers.emplace_back(gpu, (2 * MiB) + 1, buffers.size());
        }
        uct.connect(rank);

        int lowest_free = dup(0);
        MUST(getrlimit(RLIMIT_NOFILE, &limit));
        limit.rlim_cur = lowest_free + (count / 2);
        MUST(setrlimit(RLIMIT_NOFILE, &limit));
        for (const Buffer &buffer : buffers) {
            uct.offer(rank, buffer);
        }
        rank.meet();
        for (int i = 0; i < 8; ++i) {
            EXPECT_GE(dup(0), 0);
        }
    };

    run_ranks({import, offer});
}

TEST(ipc_md, the_keys_of_a_dead_exporter_fail_the_endpoint)
{
    auto import = [](const Rank &rank) {
        Initiator self(rank, 4 * MiB);
        auto address       = rank.receive<uint64_t>();
        std::string packed = rank.receive_bytes();

        rank.meet();
        rank.await_death();

        /* One that was never mapped, at once */
        Remote unmapped(address, packed);
        MUST(unmapped.status);
        EXPECT_EQ(
                self.uct.get(self.local.data, 8, address, unmapped.bundle.rkey),
                UCS_ERR_CONNECTION_RESET);
        uct_worker_progress(self.uct.worker);
        EXPECT_EQ(self.uct.failures.size(), 1U);

        /* One that is mapped, once the watch has seen the death */
        ExpectLog log("the peer exited", ExpectLog::perhaps);
        self.uct.connect(self.peer_address);
        while (self.uct.flush() == UCS_OK) {
            self.uct.get(self.local.data, 8, self.remote.address,
                         self.remote.bundle.rkey);
        }
        uct_worker_progress(self.uct.worker);
        EXPECT_EQ(self.uct.failures,
                  std::vector<ucs_status_t>(2, UCS_ERR_CONNECTION_RESET));
    };
    auto offer_and_die = [](const Rank &rank) {
        Gpu gpu(1);
        Buffer first(gpu, 4 * MiB, peer_seed), second(gpu, 4 * MiB, peer_seed);
        Uct uct("ze_ipc");

        uct.connect(rank);
        uct.offer(rank, first);
        uct.offer(rank, second);
        rank.meet();
        Rank::vanish();
    };

    run_ranks({import, offer_and_die});
}

/* Rank 1 withdraws its buffer between the two halves, and keeps its bytes. */
void run_withdrawal(const std::function<void(Initiator &)> &before,
                    const std::function<void(Initiator &)> &after,
                    const Environment &environment = {})
{
    auto initiate = [&](const Rank &rank) {
        Initiator self(rank, MiB);

        before(self);
        rank.meet();
        rank.meet();
        after(self);
        rank.meet();
    };
    auto withdraw = [](const Rank &rank) {
        Gpu gpu(1);
        Buffer buffer(gpu, MiB, peer_seed);
        Uct uct("ze_ipc");

        uct.connect(rank);
        uct_mem_h memh = uct.offer(rank, buffer);
        rank.meet();
        uct.withdraw(memh);
        rank.meet();
        rank.meet();
        EXPECT_TRUE(buffer.holds());
    };

    run_ranks({initiate, withdraw}, environment);
}

TEST(ipc_md, deregistration_between_the_legs_of_a_relayed_put_stops_it)
{
    /* The fence starts the first half, and only progress starts the next. */
    auto start = [](Initiator &self) {
        self.uct.put(self.local, self.remote, scatter(8, KiB, own_seed));
        MUST(uct_iface_fence(self.uct.iface, 0));
        EXPECT_EQ(self.uct.counter("batches"), 1U);
    };
    auto finish = [](Initiator &self) {
        ExpectLog log("deregistered or freed a buffer");

        EXPECT_EQ(self.uct.flush(), UCS_ERR_CONNECTION_RESET);
        EXPECT_EQ(self.uct.counter("relayed_bytes"), 0U);
    };

    run_withdrawal(start, finish,
                   on_software_driver({{"UCX_ZE_STAGE_PAIRS", "all"},
                                       {"ZE_AFFINITY_MASK", ""}}));
}

TEST(ipc_md, deregistration_ends_access_through_old_keys)
{
    run_withdrawal(expect_reads, [](Initiator &self) {
        ExpectLog log("has deregistered or freed");
        Remote late(self.remote.address, self.remote.packed);

        for (const Remote *remote : {&self.remote, &late}) {
            EXPECT_EQ(self.uct.put(self.local.data + 1, 8, remote->address,
                                   remote->bundle.rkey),
                      UCS_ERR_CONNECTION_RESET);
        }
    });
}

TEST(ipc_md, deregistration_stops_a_queued_put)
{
    run_withdrawal(
            [](Initiator &self) {
                self.uct.put(self.local, self.remote,
                             scatter(10, KiB, own_seed));
            },
            [](Initiator &self) {
                ExpectLog log("freed a buffer during a transfer");

                EXPECT_EQ(self.uct.flush(), UCS_ERR_CONNECTION_RESET);
                EXPECT_EQ(self.uct.failures.size(), 1U);

                /* For a caller that flushes only its worker */
                EXPECT_EQ(uct_iface_flush(self.uct.iface, 0, nullptr),
                          UCS_ERR_CONNECTION_RESET);
                EXPECT_EQ(uct_iface_flush(self.uct.iface, 0, nullptr), UCS_OK);
            });
}

TEST(ipc_md, deregistration_fails_a_get_in_flight)
{
    run_withdrawal(
            [](Initiator &self) {
                self.uct.get(self.local, self.remote, {{0, MiB, peer_seed, 0}});
            },
            [](Initiator &self) {
                ExpectLog log("freed a buffer during a transfer");

                EXPECT_EQ(self.uct.counter("batches"), 1U);
                EXPECT_EQ(self.uct.flush(), UCS_ERR_CONNECTION_RESET);
            });
}

TEST(ipc_md, one_of_two_registrations_keeps_the_buffer_shared)
{
    auto initiate = [](const Rank &rank) {
        Initiator self(rank, 4 * MiB);

        expect_reads(self);
        rank.meet();
    };
    auto offer = [](const Rank &rank) {
        Gpu gpu(1);
        Buffer buffer(gpu, 4 * MiB, peer_seed);
        Uct uct("ze_ipc");
        uct_mem_h dropped = uct.reg(buffer), kept = uct.reg(buffer);

        uct.pack(dropped);
        std::string packed = uct.pack(kept);
        uct.withdraw(dropped);
        uct.connect(rank);
        rank.send(buffer.address());
        rank.send_bytes(packed);
        rank.meet();
    };

    run_ranks({initiate, offer});
}

TEST(ipc_md, a_free_before_deregistration_closes_no_other_file)
{
    run_alone([](const Rank &) {
        Gpu gpu(0);
        Uct uct("ze_ipc");
        uct_mem_h memh;
        int files[8];

        {
            Buffer buffer(gpu, 4 * MiB, 0);

            buffer.bypass_hooks = true;
            memh                = uct.reg(buffer);
            uct.pack(memh);
        }
        for (int &fd : files) {
            fd = open("/dev/null", O_RDONLY);
        }
        uct.withdraw(memh);
        for (int fd : files) {
            EXPECT_EQ(close(fd), 0);
        }
    });
}

/* The exporter's descriptor would keep the memory from being used again. */
void expect_frees_release_descriptors(bool bypass_hooks, size_t stragglers)
{
    auto body = [=](const Rank &) {
        Gpu gpu(0);
        Uct uct("ze_ipc");
        auto share_and_free = [&] {
            Buffer buffer(gpu, 4 * MiB, 0);

            buffer.bypass_hooks = bypass_hooks;
            uct.pack(uct.reg(buffer));
        };

        /* Starts the exporter, and leaves no export in the baseline. */
        {
            Buffer buffer(gpu, 4 * MiB, 0);
            uct_mem_h memh = uct.reg(buffer);

            uct.pack(memh);
            uct.withdraw(memh);
        }

        size_t fds = count_fds();
        for (int round = 0; round < 50; ++round) {
            share_and_free();
        }
        EXPECT_LE(count_fds(), fds + stragglers);
    };

    run_alone(body);
}

TEST_WITH(ARC_B, ipc_md, a_free_releases_the_export_though_it_stays_registered)
{
    expect_frees_release_descriptors(false, 0);
}

TEST_WITH(ARC_B, ipc_md, a_free_past_the_hooks_is_noticed_at_later_exports)
{
    expect_frees_release_descriptors(true, 1);
}

TEST_WITH(ARC_B, ipc_md, closing_the_domain_returns_every_descriptor)
{
    run_pair([](const Rank &rank) {
        Gpu gpu(rank.index);
        Buffer local(gpu, MiB, own_seed), shared(gpu, MiB, peer_seed);
        size_t fds = 0;

        /* The first round also starts the driver's queues. */
        for (int round = 0; round < 3; ++round) {
            fds = count_fds();
            Uct uct("ze_ipc");

            uct.connect(rank);
            const std::string key = rank.exchange(uct.pack(uct.reg(shared)));
            rank.send(shared.address());
            const auto address = rank.receive<uint64_t>();
            local.fill(own_seed);

            /* In turn, as the driver keeps more buffers after an overlap. */
            for (unsigned reader : {0, 1}) {
                if (rank.index == reader) {
                    EXPECT_TRUE(
                            uct.reads(local, Remote(address, key), peer_seed));
                }
                rank.meet();
            }
        }
        EXPECT_EQ(count_fds(), fds);
    });
}

TEST(ipc_md, every_handle_layout_of_intels_driver_works)
{
    for (const char *layout : {"raw-0", "raw-1", "raw-2", "opaque-0",
                               "opaque-a", "opaque-b", "opaque-c"}) {
        for (const char *mask : {"", "0"}) {
            SCOPED_TRACE(layout);
            run_initiator(4 * KiB, expect_reads,
                          on_software_driver(
                                  uncompressed({{"ZE_SIM_HANDLE", layout},
                                                {"ZE_AFFINITY_MASK", mask}})));
        }
    }
}

} // namespace
