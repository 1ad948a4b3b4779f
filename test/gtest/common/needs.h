/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What a test needs of those who run it. A plain TEST runs in every set-up, on
 * every driver, and under the sanitizers. `ze_gtest --list-needs` prints each
 * test with its needs, in lower case.
 */

#ifndef TEST_NEEDS_H
#define TEST_NEEDS_H

#include <gtest/gtest.h>

enum Need {
    /*
     * One set-up is enough: it chooses its own GPUs, leaks on purpose, or is
     * large.
     */
    ONE_SETUP = 1 << 0,

    /* Likewise, and one driver is enough, as most start the software driver. */
    ONE_DRIVER = 1 << 1,

    /*
     * It uses the compute engine, for which Intel's driver needs its compiler.
     */
    COMPUTE = 1 << 2,

    /* No process of it reaches a normal exit, where the leak check reports. */
    ENDS_ABRUPTLY = 1 << 3,

    /* These are too slow under a sanitizer. */
    MANY_OPERATIONS = 1 << 4,
    GIBIBYTES       = 1 << 5,

    /* It asserts what holds on two Arc B cards, and not on every GPU. */
    ARC_B = 1 << 6,

    /* It is about two GPU Max cards, and chooses their hierarchy itself. */
    GPU_MAX = 1 << 7
};

bool note_needs(const char *test, unsigned needs) noexcept;

#define TEST_WITH(_needs, _suite, _name) \
    const bool _suite##_##_name##_has_needs = \
            note_needs(#_suite "." #_name, _needs); \
    TEST(_suite, _name)

#endif
