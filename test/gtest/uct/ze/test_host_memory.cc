/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Small blocks between a GPU and the process's own host memory */

#include <common/uct.h>
#include <contract/objects.h>

#include <ucm/api/ucm.h>

#include <malloc.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/wait.h>

#include <atomic>
#include <climits>
#include <csignal>
#include <memory>
#include <thread>

namespace
{

constexpr size_t size = 4 * MiB;

const Environment by_kernel = {{"UCX_ZE_IPC_GATHER", "y"}};

void *map_pages(size_t length, void *address = nullptr)
{
    void *pages = mmap(address, length, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE |
                               ((address != nullptr) ? MAP_FIXED : 0),
                       -1, 0);

    MUST((pages == MAP_FAILED) ? errno : 0);
    return pages;
}

struct Pages : Region {
    explicit Pages(size_t size) : Region(map_pages(size), size)
    {
    }

    ~Pages()
    {
        munmap(data, size);
    }
};

/* With one card, only large ranges are pinned. */
void need_pins()
{
    need_two_gpus();
    need_settled_pages();
}

/* Both ways, between the local buffer and the remote one */
void exchange(Uct &uct, Region &local, Region &far, uct_rkey_t rkey,
              uint64_t far_address)
{
    const auto got = scatter(500, 4 * KiB, 7), put = scatter(500, 4 * KiB, 8);

    far.fill(7);
    local.fill(8);
    for (const Piece &block : got) {
        uct.get(local.data + block.offset, block.length,
                far_address + block.position, rkey);
    }
    MUST(uct.flush());
    EXPECT_TRUE(local.holds(got));

    local.fill(8);
    for (const Piece &block : put) {
        uct.put(local.data + block.position, block.length,
                far_address + block.offset, rkey);
    }
    MUST(uct.flush());
    EXPECT_TRUE(far.holds(put));
}

TEST_WITH(ONE_SETUP | COMPUTE | ARC_B, host_memory,
          the_kernel_copies_it_within_a_process_through_both_transports)
{
    auto body = [](const Rank &) {
        need_kernels();
        need_pins();
        Gpu gpu(1);
        Buffer device(gpu, size, 1);
        Buffer own(gpu, size, 1, UCS_MEMORY_TYPE_ZE_HOST);
        Pages ordinary(size);
        Uct ipc("ze_ipc"), copy("ze_copy");

        ipc.connect(ipc.address());
        copy.connect(copy.address());
        for (Region *host : std::vector<Region *>{&own, &ordinary}) {
            Remote host_key(host->address(), ipc.pack(ipc.reg(*host)));
            Remote device_key(device.address(), ipc.pack(ipc.reg(device)));

            for (Uct *uct : {&ipc, &copy}) {
                const unsigned long batches  = uct->counter("batches"),
                                    launches = uct->counter("kernel_launches");

                exchange(*uct, device, *host, host_key.bundle.rkey,
                         host->address());
                exchange(*uct, *host, device, device_key.bundle.rkey,
                         device.address());
                EXPECT_GT(uct->counter("batches"), batches);
                EXPECT_EQ(uct->counter("kernel_launches") - launches,
                          uct->counter("batches") - batches);
            }
        }
    };

    run_alone(body, by_kernel);
}

/* Gets blocks into the region's start, and says whether the kernel did. */
bool gets_by_kernel(Initiator &self, Region &host)
{
    const auto blocks          = scatter(50, 4 * KiB, peer_seed);
    const unsigned long before = self.uct.counter("kernel_launches");

    host.fill(own_seed);
    self.uct.get(host, self.remote, blocks);
    MUST(self.uct.flush());
    EXPECT_TRUE(host.holds(blocks));
    return self.uct.counter("kernel_launches") > before;
}

TEST_WITH(ONE_SETUP | COMPUTE | ARC_B, host_memory,
          is_pinned_from_its_first_copy_to_its_deregistration_and_stays_host)
{
    auto body = [](Initiator &self) {
        need_kernels();
        need_pins();
        Uct detector("ze_copy");
        ucs_memory_type_t type;
        Pages host(size);

        EXPECT_FALSE(gets_by_kernel(self, host));
        uct_mem_h memh = self.uct.reg(host);
        EXPECT_FALSE(is_pinned(self.gpu, host.data));

        EXPECT_TRUE(gets_by_kernel(self, host));
        EXPECT_TRUE(is_pinned(self.gpu, host.data));
        EXPECT_EQ(uct_md_detect_memory_type(detector.md, host.data, 1, &type),
                  UCS_ERR_INVALID_ADDR);

        MUST(self.uct.withdraw(memh));
        EXPECT_FALSE(is_pinned(self.gpu, host.data));
        EXPECT_FALSE(gets_by_kernel(self, host));
    };

    run_initiator(size, body, by_kernel);
}

TEST_WITH(ONE_SETUP | COMPUTE | ARC_B, host_memory,
          a_pin_goes_before_its_pages_are_replaced)
{
    auto body = [](Initiator &self) {
        need_kernels();
        need_pins();
        const std::function<void(char *)> changes[] = {
                [](char *at) { map_pages(MiB, at); },
                [](char *at) { madvise(at, 4 * KiB, MADV_DONTNEED); },
                [](char *at) {
                    munmap(at + MiB, 4 * KiB);
                    map_pages(4 * KiB, at + MiB);
                }};

        for (const auto &change : changes) {
            Pages host(size);
            uct_mem_h memh = self.uct.reg(host);

            EXPECT_TRUE(gets_by_kernel(self, host));
            change(host.data);
            gets_by_kernel(self, host);
            EXPECT_FALSE(is_pinned(self.gpu, host.data));
            MUST(self.uct.withdraw(memh));
        }
    };

    run_initiator(size, body, by_kernel);
}

TEST_WITH(ONE_SETUP | COMPUTE | ARC_B, host_memory,
          copies_go_on_while_another_thread_unmaps_the_rest_of_a_pin)
{
    auto body = [](Initiator &self) {
        need_kernels();
        need_pins();
        for (unsigned delay = 0; delay < 2000; delay += 250) {
            Pages host(size);
            Region front(host.data, MiB);
            uct_mem_h memh = self.uct.reg(host);
            std::atomic<bool> is_done(false);

            EXPECT_TRUE(gets_by_kernel(self, front));
            std::thread unmapper([&] {
                usleep(delay);
                map_pages(MiB, host.data + MiB);
                is_done = true;
            });
            while (!is_done) {
                gets_by_kernel(self, front);
            }
            unmapper.join();
            EXPECT_FALSE(gets_by_kernel(self, front));
            MUST(self.uct.withdraw(memh));
        }
    };

    run_initiator(size, body, by_kernel);
}

/* Looks for pins in the last moment before a range's pages go. */
class LastLook
{
public:
    LastLook(const Gpu &gpu, const Region &range) : gpu(gpu), range(range)
    {
        MUST(ucm_set_event_handler(UCM_EVENT_VM_UNMAPPED, INT_MAX, look, this));
    }

    LastLook(const LastLook &)            = delete;
    LastLook &operator=(const LastLook &) = delete;

    ~LastLook()
    {
        ucm_unset_event_handler(UCM_EVENT_VM_UNMAPPED, look, this);
        EXPECT_TRUE(has_looked);
        EXPECT_FALSE(has_found);
    }

private:
    static void look(ucm_event_type_t, ucm_event_t *event, void *arg)
    {
        auto *self        = static_cast<LastLook *>(arg);
        const char *first = self->range.data;
        const char *last  = first + self->range.size - 1;
        const char *start = static_cast<char *>(event->vm_unmapped.address);

        if ((start <= last) && (start + event->vm_unmapped.size > first)) {
            self->has_looked = true;
            self->has_found |=
                    is_pinned(self->gpu, first) || is_pinned(self->gpu, last);
        }
    }

    const Gpu &gpu;
    const Region &range;
    bool has_looked = false, has_found = false;
};

/* The odd pages at the end get a pin of their own. */
TEST_WITH(ONE_SETUP | ARC_B, host_memory, one_unmapping_ends_all_its_pins_first)
{
    static constexpr size_t length = (2 * MiB) + (8 * KiB);

    auto body = [](Initiator &self) {
        need_pins();
        auto attach = [] {
            const int id = shmget(IPC_PRIVATE, length, 0600);
            void *pages  = shmat(id, nullptr, 0);

            MUST(shmctl(id, IPC_RMID, nullptr));
            return pages;
        };
        const std::pair<void *, std::function<void(void *)>> ways[] = {
                {map_pages(length), [](void *at) { munmap(at, length); }},
                {map_pages(length),
                 [](void *at) {
                     munmap(mremap(at, length, size, MREMAP_MAYMOVE), size);
                 }},
                {attach(), [](void *at) { shmdt(at); }}};

        for (const auto &[pages, unmap] : ways) {
            Region host(pages, length);
            uct_mem_h memh = self.uct.reg(host);

            host.fill(own_seed);
            EXPECT_TRUE(self.uct.reads(host, self.remote, peer_seed));
            EXPECT_TRUE(is_pinned(self.gpu, host.data));
            EXPECT_TRUE(is_pinned(self.gpu, host.data + length - 1));
            {
                const LastLook look(self.gpu, host);

                unmap(pages);
            }
            MUST(self.uct.withdraw(memh));
        }
    };

    run_initiator(size, body);
}

/* glibc gives the pages back while it holds the lock of the heap. */
TEST_WITH(ONE_SETUP | ARC_B, host_memory,
          a_free_before_the_deregistration_leaves_no_stale_bytes)
{
    auto body = [](Initiator &self) {
        need_pins();
        mallopt(M_MMAP_THRESHOLD, 4 * size);
        uct_mem_h memh;
        {
            Buffer host(self.gpu, size, own_seed, UCS_MEMORY_TYPE_HOST);

            memh = self.uct.reg(host);
            EXPECT_TRUE(self.uct.reads(host, self.remote, peer_seed));
            EXPECT_TRUE(is_pinned(self.gpu, host.data));
        }
        show_time("trimming the heap", [] { malloc_trim(0); });

        Buffer next(self.gpu, size, 5, UCS_MEMORY_TYPE_HOST);

        MUST(ze_tool_gpu_copy(&self.gpu, self.local.data, next.data, size));
        EXPECT_TRUE(self.local.holds({{0, size, 5, 0}}));
        EXPECT_TRUE(self.uct.reads(next, self.remote, peer_seed));
        MUST(self.uct.withdraw(memh));
    };

    run_initiator(size, body);
}

/* The other thread has a context of its own, and shares the buffer's pins. */
TEST_WITH(ONE_SETUP | COMPUTE | ARC_B, host_memory,
          copies_go_on_while_another_thread_registers_and_deregisters)
{
    auto body = [](Initiator &self) {
        need_kernels();
        need_pins();
        Pages host(size);
        Region front(host.data, MiB);
        Uct other("ze_ipc");
        std::atomic<unsigned> pins(0);
        std::thread owner([&] {
            for (; pins < 30; ++pins) {
                uct_mem_h memh = other.reg(host);

                while (!is_pinned(self.gpu, host.data)) {
                    usleep(100);
                }
                usleep(50 * pins);
                other.withdraw(memh);
            }
        });

        while (pins < 30) {
            gets_by_kernel(self, front);
        }
        owner.join();
        EXPECT_FALSE(gets_by_kernel(self, front));
    };

    run_initiator(size, body, by_kernel);
}

/* The ring stays held for longer than a hook waits for a lock. */
TEST_WITH(ONE_SETUP | ARC_B, host_memory,
          an_unmapping_waits_for_a_slow_copy_through_its_pin)
{
    auto body = [](Initiator &self) {
        need_simulated_arc();
        need_pins();
        const Piece block = {0, MiB, peer_seed, 0};
        Pages host(size);
        Region front(host.data, 2 * MiB);

        self.uct.reg(host);
        EXPECT_TRUE(self.uct.reads(front, self.remote, peer_seed));
        front.fill(own_seed);

        const Gate gate(self.gpu, self.gpu.copy_group);
        self.uct.get(front, self.remote, {block});
        std::thread opener([&] {
            usleep(500000);
            gate.open();
        });
        {
            const LastLook look(self.gpu, host);

            map_pages(MiB, host.data + (3 * MiB));
        }
        opener.join();
        MUST(self.uct.flush());
        EXPECT_TRUE(front.holds({block}));
    };

    run_initiator(size, body);
}

TEST_WITH(ONE_SETUP | ARC_B, host_memory,
          transfers_go_on_while_the_applications_copy_holds_a_pin)
{
    auto body = [](Initiator &self) {
        need_simulated_arc();
        need_pins();
        Gpu other(1);
        Buffer mirror(other, size, 5);
        Pages host(size), guarded(size);
        Region writable(guarded.data, MiB);
        uct_mem_h memh = self.uct.reg(host);

        MUST(mprotect(guarded.data + size - (4 * KiB), 4 * KiB, PROT_READ));
        self.uct.reg(guarded);
        EXPECT_TRUE(self.uct.reads(host, self.remote, peer_seed));
        {
            const Gate gate(other, other.copy_group);

            MUST(append_copy(gate.immediate, mirror.data, host.data, size));
            std::thread owner([&] { self.uct.withdraw(memh); });

            for (int i = 0; i < 5; ++i) {
                usleep(10000);
                self.local.fill(own_seed);
                EXPECT_TRUE(self.uct.reads(self.local, self.remote, peer_seed));
            }
            EXPECT_TRUE(self.uct.reads(writable, self.remote, peer_seed));
            gate.open();
            owner.join();
        }
        EXPECT_FALSE(is_pinned(self.gpu, host.data));
        EXPECT_TRUE(mirror.holds({{0, size, peer_seed, 0}}));
    };

    run_initiator(size, body);
}

TEST_WITH(ONE_SETUP | ARC_B, host_memory,
          an_unmap_waits_while_the_applications_copy_holds_a_pin)
{
    auto body = [](Initiator &self) {
        need_simulated_arc();
        need_pins();
        Gpu other(1);
        Buffer mirror(other, MiB, 5);
        Pages host(size);
        std::atomic<bool> is_open{false};

        self.uct.reg(host);
        EXPECT_TRUE(self.uct.reads(host, self.remote, peer_seed));
        {
            const Gate gate(other, other.copy_group);

            MUST(append_copy(gate.immediate, mirror.data, host.data, MiB));
            std::thread opener([&] {
                usleep(600000);
                is_open = true;
                gate.open();
            });

            MUST(munmap(host.data + size - (4 * KiB), 4 * KiB));
            EXPECT_TRUE(is_open);
            opener.join();
            map_pages(4 * KiB, host.data + size - (4 * KiB));
        }
        EXPECT_FALSE(is_pinned(self.gpu, host.data));
        EXPECT_TRUE(mirror.holds({{0, MiB, peer_seed, 0}}));
    };

    run_initiator(size, body);
}

TEST_WITH(ONE_SETUP | ARC_B, host_memory,
          a_registration_that_outlives_ucx_leaves_no_pin)
{
    auto body = [](const Rank &) {
        static uct_mem_h forgotten[2];

        need_pins();
        Gpu gpu(0);
        Buffer device(gpu, size, 1);
        Pages host(size);

        for (uct_mem_h &memh : forgotten) {
            {
                Uct uct("ze_ipc");

                uct.connect(uct.address());
                Remote key(device.address(), uct.pack(uct.reg(device)));

                MUST(uct_md_mem_reg(uct.md, host.data, size,
                                    UCT_MD_MEM_ACCESS_RMA, &memh));
                exchange(uct, host, device, key.bundle.rkey, device.address());
                EXPECT_TRUE(is_pinned(gpu, host.data));
            }
            EXPECT_FALSE(is_pinned(gpu, host.data));
        }
    };

    run_alone(body);
}

TEST_WITH(ONE_SETUP | ARC_B, host_memory,
          a_forked_child_has_its_own_ordinary_copy_of_a_pin)
{
    auto body = [](Initiator &self) {
        need_pins();
        Uct detector("ze_copy");
        ucs_memory_type_t type;
        Pages host(size);
        int status = -1;

        self.uct.reg(host);
        EXPECT_TRUE(self.uct.reads(host, self.remote, peer_seed));
        host.fill(own_seed);

        const pid_t child = fork();
        if (child == 0) {
            const bool is_ordinary =
                    uct_md_detect_memory_type(detector.md, host.data, 1,
                                              &type) == UCS_ERR_INVALID_ADDR;

            raise(SIGSTOP);
            _exit((is_ordinary && host.holds() &&
                   (munmap(host.data, size) == 0)) ?
                          EXIT_SUCCESS :
                          EXIT_FAILURE);
        }

        waitpid(child, nullptr, WUNTRACED);
        EXPECT_TRUE(self.uct.reads(host, self.remote, peer_seed));
        EXPECT_TRUE(is_pinned(self.gpu, host.data));
        kill(child, SIGCONT);
        waitpid(child, &status, 0);
        EXPECT_EQ(status, 0);
    };

    run_initiator(size, body);
}

/* Two registrations share a page, and the first has odd pages at its end. */
TEST_WITH(ONE_SETUP | ARC_B, host_memory,
          copies_cross_the_edges_of_pins_as_do_those_of_the_application)
{
    auto body = [](Initiator &self) {
        need_pins();
        const size_t split = (2 * MiB) + (20 * KiB) + 100;
        Pages whole(size);
        Gpu other(1);
        Buffer mirror(other, size, 5);

        self.uct.reg(Region(whole.data + (8 * KiB) + 1, split - (8 * KiB) - 1));
        self.uct.reg(Region(whole.data + split, MiB + 77));
        whole.fill(own_seed);
        for (size_t at = 0; at < size; at += 64 * KiB) {
            self.uct.get(whole.data + at, 64 * KiB, self.remote.address + at,
                         self.remote.bundle.rkey);
        }
        MUST(self.uct.flush());
        EXPECT_TRUE(whole.holds({{0, size, peer_seed, 0}}));
        EXPECT_FALSE(is_pinned(self.gpu, whole.data));
        EXPECT_TRUE(is_pinned(self.gpu, whole.data + MiB));
        EXPECT_TRUE(is_pinned(self.gpu, whole.data + (3 * MiB)));
        EXPECT_FALSE(is_pinned(self.gpu, whole.data + size - 1));

        whole.fill(own_seed);
        EXPECT_TRUE(self.uct.reads(whole, self.remote, peer_seed));
        for (size_t start : {0UL, MiB}) {
            for (size_t length : {64 * KiB, 3 * MiB}) {
                mirror.fill(5);
                MUST(ze_tool_gpu_copy(&other, mirror.data, whole.data + start,
                                      length));
                EXPECT_TRUE(mirror.holds({{0, length, peer_seed, start}}));
            }
        }
    };

    run_initiator(size, body);
}

TEST_WITH(ONE_SETUP | COMPUTE | ARC_B, host_memory,
          stays_unpinned_beyond_the_limit_and_where_it_is_not_all_writable)
{
    auto body = [](Initiator &self) {
        need_kernels();
        need_pins();
        Pages guarded(size), first(size), second(size);
        Region writable(guarded.data, MiB);

        MUST(mprotect(guarded.data + size - (4 * KiB), 4 * KiB, PROT_READ));
        self.uct.reg(guarded);
        EXPECT_FALSE(gets_by_kernel(self, writable));

        self.uct.reg(first);
        self.uct.reg(second);
        EXPECT_TRUE(gets_by_kernel(self, first));
        EXPECT_FALSE(gets_by_kernel(self, second));
    };
    Environment environment = by_kernel;

    environment["UCX_ZE_IPC_PIN_MAX_SIZE"] = "6m";
    run_initiator(size, body, environment);
}

/* That driver would give the pages to the application's next allocation. */
TEST_WITH(ONE_SETUP | ARC_B | GIBIBYTES, host_memory,
          with_one_card_only_what_the_driver_would_not_keep_is_pinned)
{
    auto body = [](const Rank &) {
        need_simulated_arc();
        need_settled_pages();
        Gpu gpu(0);
        Buffer device(gpu, size, 1);
        Uct uct("ze_ipc");

        uct.connect(uct.address());
        Remote key(device.address(), uct.pack(uct.reg(device)));
        for (size_t length : {size, 258 * MiB}) {
            Pages host(length);
            Region front(host.data, size);
            uct_mem_h memh = uct.reg(host);

            exchange(uct, front, device, key.bundle.rkey, device.address());
            EXPECT_EQ(is_pinned(gpu, host.data), length > size);
            MUST(uct.withdraw(memh));
            EXPECT_FALSE(is_pinned(gpu, host.data));
        }
    };

    run_alone(body, uncompressed({{"ZE_AFFINITY_MASK", "0"}}));
}

} // namespace
