/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The life of the status page. test/test_status.py checks what it shows. */

#include <common/uct.h>

#include <uct/ze/status/ze_status_page.h>

#include <filesystem>
#include <fstream>
#include <memory>
#include <sys/wait.h>
#include <unistd.h>

namespace
{

/* Null if this process has none */
std::unique_ptr<uct_ze_status_page_t> read_page()
{
    for (const auto &fd :
         std::filesystem::directory_iterator("/proc/self/fd")) {
        std::error_code ignored;

        if (std::filesystem::read_symlink(fd, ignored)
                    .string()
                    .find(UCT_ZE_STATUS_NAME) != std::string::npos) {
            auto page = std::make_unique<uct_ze_status_page_t>();

            std::ifstream(fd.path()).read(reinterpret_cast<char *>(page.get()),
                                          sizeof(*page));
            return page;
        }
    }
    return nullptr;
}

TEST_WITH(ONE_DRIVER, status, a_process_has_a_page_only_while_ucx_is_open)
{
    run_alone([](const Rank &) {
        for (int round = 0; round < 2; ++round) {
            EXPECT_EQ(read_page(), nullptr);
            Uct uct("ze_copy");
            EXPECT_NE(read_page(), nullptr);
        }
    });
}

TEST_WITH(ONE_DRIVER, status, a_forked_child_neither_shows_nor_changes_the_page)
{
    run_initiator(
            4 * MiB,
            [](Initiator &self) {
                int status;

                EXPECT_TRUE(self.uct.reads(self.local, self.remote, peer_seed));
                auto before = read_page();
                if (fork() == 0) {
                    self.remote.release();
                    MUST(self.uct.withdraw(self.memh));
                    _exit(read_page() != nullptr);
                }
                wait(&status);
                EXPECT_EQ(status, 0);
                EXPECT_EQ(before->counters[UCT_ZE_STATUS_MAPPED_BYTES],
                          4 * MiB);
                EXPECT_EQ(memcmp(reinterpret_cast<char *>(before.get()),
                                 reinterpret_cast<char *>(read_page().get()),
                                 sizeof(*before)),
                          0);
            },
            {{"UCX_ZE_IPC_ENABLE_CACHE", "n"}});
}

} // namespace
