/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Parses texts in the place of /proc/self/maps. */

#include "fuzz.h"

#include <uct/ze/tl/pin/ze_pages.h>

#include <string.h>

#define FUZZ_BASE 0x10000
#define FUZZ_SIZE 0x3000

static int fuzz_suits(const void *text, size_t length)
{
    FILE *maps = fmemopen((void *)text, length, "r");
    int suits;

    FUZZ_CHECK(maps != NULL);
    suits = uct_ze_pages_read_maps(maps, FUZZ_BASE, FUZZ_SIZE);
    fclose(maps);
    return suits;
}

void fuzz_start(void)
{
    static const struct {
        const char *text;
        int suits;
    } cases[] = {
            {"f000-13000 rw-p 0 00:00 0\n", 1},
            {"10000-11000 rw-p 0 00:00 0 [heap]\n"
             "11000-14000 rw-s 0 00:01 7 /memfd:kv (deleted)\n",
             1},
            {"10000-11000 rw-p 0 00:00 0\n12000-14000 rw-p 0 00:00 0\n", 0},
            {"10000-12000 rw-p 0 00:00 0\n", 0},
            {"10000-13000 r--p 0 00:00 0\n", 0},
            {"10000-13000 rw-p 0 00:00 0 [stack]\n", 0},
            {"10000-13000 rw-s 0 00:10 5 anon_inode:i915.gem\n", 0},
            {"10000-13000 rw-s 0 08:01 9 /data/[heap]\n", 0}};

    for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); ++i) {
        FUZZ_CHECK(fuzz_suits(cases[i].text, strlen(cases[i].text)) ==
                   cases[i].suits);
    }
}

void fuzz_one(fuzz_input_t *input)
{
    if ((input->size > 0) && fuzz_suits(input->data, input->size)) {
        FUZZ_CHECK(memmem(input->data, input->size, " rw", 3) != NULL);
    }
}
