/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Parses values of UCX_ZE_STAGE_PAIRS. */

#include "fuzz.h"

#include <regex.h>

/* NOLINTNEXTLINE(bugprone-suspicious-include): nothing else empties its set */
#include <uct/ze/base/ze_pair.c>

#define FUZZ_CARD "[[:xdigit:]]+:[[:xdigit:]]+:[[:xdigit:]]+\\.[[:xdigit:]]+"
#define FUZZ_PAIR FUZZ_CARD "/" FUZZ_CARD

static regex_t grammar;

void fuzz_start(void)
{
    fuzz_bind();
    FUZZ_CHECK(regcomp(&grammar, "^(all|" FUZZ_PAIR "(," FUZZ_PAIR ")*)$",
                       REG_EXTENDED | REG_NOSUB) == 0);
}

void fuzz_one(fuzz_input_t *input)
{
    char *text = calloc(1, input->size + 1);

    memcpy(text, input->data, input->size);
    uct_ze_staged_pairs.count = 0;
    if ((uct_ze_pair_stage(text) == UCS_OK) && (*text != '\0')) {
        FUZZ_CHECK(regexec(&grammar, text, 0, NULL, 0) == 0);
        FUZZ_CHECK(uct_ze_staged_pairs.count > 0);
    }
    free(text);
}
