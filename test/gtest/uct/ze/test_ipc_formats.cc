/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What an importer makes of damaged keys, and of an exporter's wrong answers.
 */

#include <common/wire.h>

#include <fcntl.h>
#include <sys/mman.h>
#include <thread>

namespace
{

using Key = uct_ze_ipc_key_t;

TEST_WITH(ONE_DRIVER, formats, a_key_that_differs_in_one_bit_is_refused)
{
    run_with_key([](Uct &, uint64_t address, const std::string &packed) {
        ExpectLog version("a peer's key has version"),
                damage("key is damaged", ExpectLog::some);

        for (size_t bit = 0; bit < 8 * packed.size(); ++bit) {
            EXPECT_EQ(Remote(address, flipped(packed, bit)).status,
                      (bit < 8) ? UCS_ERR_UNREACHABLE : UCS_ERR_INVALID_PARAM)
                    << bit;
        }
        EXPECT_EQ(cache_counter("imports"), 0U);
        EXPECT_EQ(Remote(address, packed).status, UCS_OK);
    });
}

/* UCT passes no length, so other bytes take the place of the missing ones. */
TEST_WITH(ONE_DRIVER, formats, a_truncated_key_is_refused_whatever_follows_it)
{
    run_with_key([](Uct &, uint64_t address, const std::string &packed) {
        ExpectLog damage("key is damaged", ExpectLog::some);

        for (size_t length = 1; length < packed.size(); ++length) {
            for (const std::string &rest :
                 {std::string(KiB, '\0'), std::string(KiB, '\xff'), packed}) {
                std::string bytes = (packed.substr(0, length) + rest)
                                            .substr(0, packed.size());

                EXPECT_TRUE((bytes == packed) ||
                            (Remote(address, bytes).status ==
                             UCS_ERR_INVALID_PARAM))
                        << length;
            }
        }
    });
}

TEST_WITH(ONE_DRIVER, formats,
          of_another_versions_key_only_the_first_byte_is_read)
{
    run_alone([](const Rank &) {
        ExpectLog log("a peer's key has version");
        Uct uct("ze_ipc");
        size_t page = getpagesize();
        auto *end   = static_cast<uint8_t *>(
                              mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) +
                      page;
        uct_rkey_bundle_t bundle;

        MUST(mprotect(end, page, PROT_NONE));
        for (unsigned step = 1; step <= UINT8_MAX; ++step) {
            end[-1] = UCT_ZE_IPC_VERSION + step;
            EXPECT_EQ(
                    uct_rkey_unpack(find_component("ze_ipc"), end - 1, &bundle),
                    UCS_ERR_UNREACHABLE);
        }
    });
}

TEST_WITH(ONE_DRIVER, formats, an_address_that_differs_in_one_bit_is_refused)
{
    run_alone([](const Rank &) {
        ExpectLog log("needs a valid interface address", ExpectLog::some);
        Uct uct("ze_ipc"), sibling("ze_ipc");
        const std::string address = sibling.address();
        uct_ep_params_t params    = {};

        params.field_mask =
                UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_IFACE_ADDR;
        params.iface = uct.iface;
        EXPECT_TRUE(uct.can_reach(address));
        for (size_t bit = 0; bit < 8 * address.size(); ++bit) {
            std::string damaged = flipped(address, bit);

            EXPECT_FALSE(uct.can_reach(damaged)) << bit;
            if (bit >= 8 * Uct::device_address_length) {
                params.iface_addr = reinterpret_cast<const uct_iface_addr_t *>(
                        &damaged[Uct::device_address_length]);
                EXPECT_EQ(uct_ep_create(&params, &uct.ep),
                          UCS_ERR_INVALID_PARAM);
            }
        }
    });
}

using Reply = uct_ze_ipc_reply_t;

/* Makes the checksums anew, as a forger would. */
std::string forged(Reply reply, const std::function<void(Reply &)> &change)
{
    change(reply);
    reply.key.checksum = uct_ze_ipc_key_checksum(&reply.key);
    reply.checksum     = uct_ze_ipc_reply_checksum(&reply);
    return bytes_of(reply);
}

/* Serves a real exporter's buffer under a name and a table of its own. */
class StandIn
{
public:
    explicit StandIn(const std::string &packed)
        : real(ask(parse<Key>(packed), fds_request(parse<Key>(packed)))),
          reply(parse<Reply>(forged(parse<Reply>(real.bytes),
                                    [](Reply &reply) {
                                        reply.key.exporter.id ^= 1;
                                        reply.key.range_entry =
                                                reply.key.ticket.entry;
                                        reply.key.range_serial =
                                                reply.key.ticket.serial;
                                    }))),
          key(reply.key),
          range(altered(
                  bytes_of(key),
                  [](Key &key) { key.object = UCT_ZE_IPC_OBJECT_PIECES; })),
          fds{copy_table(F_SEAL_SHRINK), real.fds.at(1), real.fds.at(2)},
          sock(open_socket(key.exporter.id, bind))
    {
    }

    int copy_table(int seals, off_t missing = 0) const
    {
        int fd = memfd_create("table", MFD_ALLOW_SEALING);
        uint64_t words[64];

        EXPECT_GT(pread(real.fds.at(0), words, sizeof(words), 0), 0);
        words[0] = key.exporter.id;
        EXPECT_GT(write(fd, words, sizeof(words)), 0);
        MUST(ftruncate(fd, lseek(real.fds[0], 0, SEEK_END) - missing));
        MUST(fcntl(fd, F_ADD_SEALS, seals));
        return fd;
    }

    /* Whether unpacking the key imports anything, given this answer */
    bool convinces(const std::string &packed, Message answer) const
    {
        unsigned long imports = cache_counter("imports");
        std::thread server([&] {
            for (Message request;
                 !(request = Message::receive(sock)).bytes.empty();
                 request.close_fds()) {
                answer.send(request.fds.at(0));
            }
        });
        int waker = open_socket(key.exporter.id);

        Remote(key.base, packed).release();
        MUST(Message().send(waker));
        close(waker);
        server.join();
        return cache_counter("imports") > imports;
    }

    const Message real;
    const Reply reply; /* the right one */
    const Key key;
    const std::string range;
    const std::vector<int> fds;

private:
    const int sock;
};

void run_stand_in(const std::function<void(const StandIn &)> &body,
                  Environment environment = {})
{
    auto import = [&](Uct &, uint64_t, const std::string &packed) {
        ExpectLog log("Protocol error", ExpectLog::perhaps);
        StandIn exporter(packed);
        const Message right = {bytes_of(exporter.reply), exporter.fds};

        EXPECT_TRUE(exporter.convinces(exporter.range, right));
        size_t fds = count_fds();

        body(exporter);
        EXPECT_TRUE(exporter.convinces(bytes_of(exporter.key), right));
        EXPECT_EQ(count_fds(), fds);
    };

    /* It has only one answer, so the ranks share a card that needs no check. */
    environment.insert({{"ZE_AFFINITY_MASK", "0"},
                        {"UCX_ZE_IPC_FD_ROUTE", "socket"},
                        {"UCX_ZE_IPC_ENABLE_CACHE", "n"},
                        {"UCX_ZE_IPC_PEER_TIMEOUT", "30s"}});
    run_with_key(import, environment);
}

TEST_WITH(ONE_DRIVER, formats,
          an_answer_that_differs_in_one_bit_or_in_length_is_refused)
{
    run_stand_in([](const StandIn &exporter) {
        ExpectLog empty("no file descriptor is left");
        const std::string right = bytes_of(exporter.reply);
        auto expect_refused     = [&](const std::string &bytes) {
            for (const auto &key : {bytes_of(exporter.key), exporter.range}) {
                EXPECT_FALSE(exporter.convinces(key, {bytes, exporter.fds}));
            }
        };

        expect_refused(right + '\0');
        for (size_t length = 0; length < right.size(); ++length) {
            expect_refused(right.substr(0, length));
        }
        for (size_t bit = 0; bit < 8 * right.size(); ++bit) {
            expect_refused(flipped(right, bit));
        }
    });
}

TEST_WITH(ONE_DRIVER, formats, an_answer_with_the_wrong_descriptors_is_refused)
{
    run_stand_in([](const StandIn &exporter) {
        ExpectLog log("the driver refused the import");
        int table = exporter.fds[0], puts = exporter.fds[1];
        int buffer        = exporter.fds[2];
        const Message odd = {"",
                             {exporter.copy_table(0),
                              exporter.copy_table(F_SEAL_SHRINK, 4096),
                              open("/dev/null", O_RDWR)}};
        const std::vector<int> wrong[] = {
                {},
                {table, puts},
                {buffer, puts, table},
                {table, puts, buffer, buffer, buffer, buffer, buffer},
                {exporter.real.fds[0], puts, buffer},
                {odd.fds[0], puts, buffer},
                {odd.fds[1], puts, buffer},
                {odd.fds[2], puts, buffer},
                {table, odd.fds[0], buffer},
                {table, odd.fds[2], buffer},
                {table, puts, odd.fds[2]}};
        ExpectLog lost("no file descriptor is left");

        for (const auto &fds : wrong) {
            EXPECT_FALSE(exporter.convinces(bytes_of(exporter.key),
                                            {bytes_of(exporter.reply), fds}))
                    << &fds - wrong;
        }
        odd.close_fds();
    });
}

TEST_WITH(ONE_DRIVER, formats, a_piece_of_another_place_or_process_is_refused)
{
    run_stand_in([](const StandIn &exporter) {
        ExpectLog log("the driver refused the import");
        const std::function<void(Reply &)> forgeries[] = {
                [](Reply &reply) { ++reply.key.version; },
                [](Reply &reply) {
                    reply.key.object = UCT_ZE_IPC_OBJECT_PIECES;
                },
                [](Reply &reply) { reply.key.exporter.id ^= 1; },
                [](Reply &reply) { ++reply.key.exporter.pid; },
                [](Reply &reply) { ++reply.key.range_serial; },
                [](Reply &reply) { reply.key.base += reply.key.size /= 2; },
                [](Reply &reply) { reply.key.size += reply.object.size; },
                [](Reply &reply) { reply.object.size += 64 * KiB; }};

        for (const auto &forge : forgeries) {
            EXPECT_FALSE(exporter.convinces(
                    exporter.range,
                    {forged(exporter.reply, forge), exporter.fds}))
                    << &forge - forgeries;
        }
    });
}

TEST_WITH(ONE_DRIVER, formats,
          a_compressed_buffer_is_not_imported_by_another_driver_version)
{
    auto body = [](const StandIn &exporter) {
        ExpectLog log("has another GPU driver version");

        EXPECT_FALSE(exporter.convinces(
                bytes_of(exporter.key),
                {forged(exporter.reply,
                        [](Reply &reply) { ++reply.object.driver_version; }),
                 exporter.fds}));
    };

    run_stand_in(body, on_software_driver(without_relay(one_gpu)));
}

} // namespace
