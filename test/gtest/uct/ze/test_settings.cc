/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* A setting is read as its user meant it, or a message names it. */

#include <common/ucp.h>
#include <common/uct.h>

namespace
{

struct Reading {
    const char *name;
    const char *text;
    const char *value; /* as UCX prints it */
};

/* Of ze_ipc's interface, or else of its memory domain */
std::string value_of(const Uct &uct, const char *name)
{
    uct_iface_config_t *iface;
    uct_md_config_t *md;
    char value[64] = "";

    MUST(uct_md_iface_config_read(uct.md, "ze_ipc", nullptr, nullptr, &iface));
    MUST(uct_md_config_read(find_component("ze_ipc"), nullptr, nullptr, &md));
    if (uct_config_get(iface, name, value, sizeof(value)) != UCS_OK) {
        MUST(uct_config_get(md, name, value, sizeof(value)));
    }
    uct_config_release(md);
    uct_config_release(iface);
    return value;
}

TEST_WITH(ONE_DRIVER, settings, each_is_read_as_it_was_meant)
{
    static const Reading readings[] = {{"BATCH_SIZE", "4k", "4096"},
                                       {"BATCH_SIZE", "1e3", "1000"},
                                       {"BATCH_SIZE", "0x10", "16"},
                                       {"BATCH_SIZE", "auto", "2048"},
                                       {"BATCH_SIZE", "", "2048"},
                                       {"MAX_BATCHES", "inf", "inf"},
                                       {"CACHE_MAX_REGIONS", "16K", "16384"},
                                       {"CACHE_MAX_SIZE", "1.5g", "1536M"},
                                       {"CACHE_MAX_SIZE", "2 GiB", "2G"},
                                       {"CACHE_MAX_SIZE", "99999999t", "inf"},
                                       {"RELAY_SIZE", "0.5g", "512M"},
                                       {"BULK_THRESH", "auto", "1M"},
                                       {"GATHER_MAX_SIZE", "AUTO", "auto"},
                                       {"TIMEOUT", "100ms", "100000.00us"},
                                       {"TIMEOUT", "2min", "120000000.00us"},
                                       {"PEER_TIMEOUT", "10ms", "10000.00us"},
                                       {"PEER_TIMEOUT", "3", "3000000.00us"},
                                       {"LAT", "auto", "2.00us"},
                                       {"BW", "8GB/s", "8192.00MBps"},
                                       {"ENABLE_CACHE", "False", "n"},
                                       {"ANY_USER", "auto", "n"},
                                       {"GATHER", "OFF", "n"},
                                       {"FD_ROUTE", "Socket", "socket"}};

    run_alone([](const Rank &) {
        Uct uct("ze_ipc");

        for (const Reading &reading : readings) {
            std::string variable = std::string("UCX_ZE_IPC_") + reading.name;

            setenv(variable.c_str(), reading.text, 1);
            EXPECT_EQ(value_of(uct, reading.name), reading.value)
                    << variable << "=" << reading.text;
        }
    });
}

/* UCP would go on without a memory domain that failed to open. */
TEST_WITH(ONE_DRIVER | ENDS_ABRUPTLY, settings,
          a_bad_one_is_named_and_no_worker_opens)
{
    static const std::pair<std::string, const char *> bad[] = {
            {"IPC_BATCH_SIZE", "4x"},
            {"IPC_BATCH_SIZE", "64k"},
            {"IPC_BATCH_SIZE", "2.5"},
            {"IPC_MAX_BATCHES", "-1"},
            {"IPC_GATHER_MIN_COUNT", "few"},
            {"IPC_GATHER_SHARE", "0.5"},
            {"IPC_GATHER_MAX_SIZE", "-4k"},
            {"IPC_GATHER", "sometimes"},
            {"IPC_GATHER_WAIT", "nan"},
            {"IPC_TIMEOUT", "5msx"},
            {"IPC_BW", "1Bs"},
            {"IPC_BW", "25G"},
            {"IPC_BW", "infBs"},
            {"IPC_LAT", "2"},
            {"IPC_FD_ROUTE", "sock"},
            {"IPC_ENABLE_CACHE", "try"},
            {"IPC_CACHE_MAX_SIZE", "8gigs"},
            {"IPC_CACHE_MAX_REGIONS", "-1"},
            {"IPC_ANY_USER", "2"},
            {"IPC_DEVICE_ORDINAL", "0,1"},
            {"COPY_DEVICE_ORDINAL", "gpu1"},
            {"COPY_CPU_COPIES", "fast"},
            {"COPY_CPU_MAX_TO_GPU", "2m"},
            {"COPY_CPU_MAX_FROM_GPU", "-1"},
            {"COPY_CPU_MAX_GPU_TO_GPU", "inf"},
            {"IPC_RELAY_SIZE", "3m"},
            {"IPC_RELAY_SIZE", "16"},
            {"IPC_RELAY_MAX_SIZE", "256"},
            {"IPC_RELAY_MAX_SIZE", "n"},
            {"COPY_BULK_THRESH", "1 m 2"}};

    run_alone([](const Rank &) {
        ucp_params_t params          = {};
        ucp_worker_params_t defaults = {};
        ucp_context_h context;
        ucp_worker_h worker;

        params.field_mask = UCP_PARAM_FIELD_FEATURES;
        params.features   = UCP_FEATURE_RMA;
        for (const auto &[name, text] : bad) {
            const std::string variable = "UCX_ZE_" + name;
            ExpectLog named(variable + " must be");
            ExpectLog ucps("failed", ExpectLog::perhaps);

            setenv(variable.c_str(), text, 1);
            MUST(ucp_init(&params, nullptr, &context));
            ASSERT_EQ(ucp_worker_create(context, &defaults, &worker),
                      UCS_ERR_INVALID_PARAM)
                    << variable << "=" << text;
            ucp_cleanup(context);
            unsetenv(variable.c_str());
        }

        /* UCP leaks the other interfaces of a worker that fails to open. */
        if (!testing::Test::HasFailure()) {
            Rank::vanish();
        }
    });
}

TEST_WITH(ONE_DRIVER, settings, a_cost_that_makes_ucp_stage_gets_a_warning)
{
    for (const auto &setting : Environment{{"UCX_ZE_IPC_BW", "1KBs"},
                                           {"UCX_ZE_IPC_LAT", "1"},
                                           {"UCX_ZE_IPC_OVERHEAD", "200ms"}}) {
        auto body = [&](const Rank &rank) {
            ExpectLog log(setting.first + " makes ze_ipc look so slow");
            Gpu gpu(rank.index);
            Buffer local(gpu, MiB, seeds[rank.index]);
            Ucp ucp(rank);

            ucp.transfer(local, {0, MiB, seeds[0], 0});
            EXPECT_EQ(ucp.direct_bytes(), 0U);
        };

        run_pair(body, {setting});
    }
}

TEST_WITH(ONE_DRIVER, settings, a_later_context_is_told_what_it_cannot_change)
{
    run_alone([](const Rank &) {
        Uct first("ze_ipc");
        ExpectLog log("UCX_ZE_IPC_FD_ROUTE keeps the value");

        setenv("UCX_ZE_IPC_FD_ROUTE", "pidfd", 1);
        Uct second("ze_ipc");
    });
}

TEST_WITH(ONE_DRIVER, settings, a_staged_pair_with_no_such_gpu_gets_a_warning)
{
    auto body = [](const Rank &) {
        ExpectLog log("UCX_ZE_STAGE_PAIRS names 0000:e7:00.0, which is no GPU");
        Uct ipc("ze_ipc"), copy("ze_copy");
    };

    run_alone(body, on_software_driver({{"UCX_ZE_STAGE_PAIRS",
                                         "0000:e0:00.0/0000:e1:00.0,"
                                         "0000:e0:00.0/0000:e7:00.0"}}));
}

TEST_WITH(ONE_DRIVER, settings, a_staged_pair_may_name_a_gpu_that_a_mask_hides)
{
    auto body = [](const Rank &) {
        EXPECT_EQ(Uct::try_open("ze_ipc"), UCS_OK);
    };

    run_alone(body, on_software_driver({{"ZE_AFFINITY_MASK", "0"},
                                        {"UCX_ZE_STAGE_PAIRS",
                                         "0000:e0:00.0/0000:e1:00.0"}}));
}

} // namespace
