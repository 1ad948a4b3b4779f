/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The release of Intel's driver that each handle layout poses as, and the
 * releases at which its behaviour changed. Any thread may call this.
 */

#ifndef SIM_RELEASE_H
#define SIM_RELEASE_H

#include "sim.h"

/* Each has its build number. */
typedef enum {
    SIM_RELEASE_22_49 = 25018,
    SIM_RELEASE_23_05 = 25593,
    SIM_RELEASE_25_18 = 33578,
    SIM_RELEASE_25_40 = 35563,
    SIM_RELEASE_25_48 = 36300,
    SIM_RELEASE_26_01 = 36711,
    SIM_RELEASE_26_05 = 37020,
    SIM_RELEASE_26_09 = 37435,
    SIM_RELEASE_26_27 = 39122,

    /* These numbers are made up. The first is the branch after 26.31. */
    SIM_RELEASE_NEXT   = 39700,
    SIM_RELEASE_FUTURE = 50000
} sim_release_t;

static inline sim_release_t sim_release(void)
{
    static const sim_release_t releases[SIM_HANDLE_LAST] = {
            [SIM_HANDLE_OPAQUE_C] = SIM_RELEASE_NEXT,
            [SIM_HANDLE_OPAQUE_B] = SIM_RELEASE_26_27,
            [SIM_HANDLE_OPAQUE_A] = SIM_RELEASE_26_09,
            [SIM_HANDLE_OPAQUE_0] = SIM_RELEASE_26_05,
            [SIM_HANDLE_RAW_2]    = SIM_RELEASE_25_18,
            [SIM_HANDLE_RAW_1]    = SIM_RELEASE_23_05,
            [SIM_HANDLE_RAW_0]    = SIM_RELEASE_22_49,
            [SIM_HANDLE_FUTURE]   = SIM_RELEASE_FUTURE};

    return releases[sim_config.handle_layout];
}

#endif
