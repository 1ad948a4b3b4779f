/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The software driver's controls and shared state, for any test. */

#ifndef TEST_SIMULATED_H
#define TEST_SIMULATED_H

#include "../../driver/control.h"

#include <common/ranks.h>

#include <dlfcn.h>

#include <filesystem>

/* For a rank on the software driver. It works before start-up too. */
inline const sim_control_t &control()
{
    void *library = dlopen(getenv("ZE_ENABLE_ALT_DRIVERS"), RTLD_NOW);
    void *get     = dlsym(library, SIM_GET_CONTROL);

    if (get == nullptr) {
        skip_test("needs the software driver's controls");
    }
    return *reinterpret_cast<sim_get_control_t>(get)();
}

inline sim_stats_t driver_stats()
{
    sim_stats_t stats;

    control().read(&stats);
    return stats;
}

inline sim_device_stats_t device_stats(ze_device_handle_t device)
{
    sim_device_stats_t stats;

    control().read_device(device, &stats);
    return stats;
}

/* A value for ZE_SIM_STATE, to be made outside the ranks */
class SharedState
{
public:
    SharedState()
    {
        EXPECT_NE(mkdtemp(folder.data()), nullptr);
    }

    SharedState(const SharedState &)            = delete;
    SharedState &operator=(const SharedState &) = delete;

    ~SharedState()
    {
        std::error_code ignored;

        std::filesystem::remove_all(folder, ignored);
    }

    std::string file() const
    {
        return folder + "/state";
    }

private:
    std::string folder = testing::TempDir() + "ze-sim-XXXXXX";
};

#endif
