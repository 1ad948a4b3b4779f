/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What the fuzzers share: the plugin, linked in, over the software driver, and
 * an exporter of real keys. Secrets differ from run to run, so an input is a
 * set of bits to flip in a genuine message, and all zeros is a valid one.
 */

#ifndef FUZZ_H
#define FUZZ_H

#include <uct/ze/ipc/wire/ze_ipc_key.h>
#include <uct/ze/ipc/wire/ze_ipc_socket.h>

#include <uct/api/uct.h>

#include <stdio.h>
#include <stdlib.h>

#define FUZZ_CHECK(_condition) \
    do { \
        if (!(_condition)) { \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #_condition); \
            abort(); \
        } \
    } while (0)

#define FUZZ_BUFFER_SIZE (128UL * 1024)

typedef struct {
    const uint8_t *data;
    size_t size;
} fuzz_input_t;

/* Of one buffer, and of a range that starts with it */
typedef struct {
    uct_ze_ipc_key_t buffer, range;
} fuzz_keys_t;

/* Each fuzzer defines these two. */
void fuzz_start(void);
void fuzz_one(fuzz_input_t *input);

/* An input that has run out gives zeros. */
uint8_t fuzz_byte(fuzz_input_t *input);

/* Flips bits in up to seven places. Returns whether the bytes now differ. */
int fuzz_alter(fuzz_input_t *input, void *bytes, size_t length);

/* Makes UCX's functions callable. */
void fuzz_bind(void);

/* The first interface is the one that fuzz_get() uses. */
uct_iface_h fuzz_open(void);

/* Both are for good, and the first must come before all else. */
fuzz_keys_t fuzz_export_in_child(void);
fuzz_keys_t fuzz_export(void);

typedef enum {
    FUZZ_NOT_UNPACKED,
    FUZZ_NOT_COPIED,
    FUZZ_RIGHT_BYTES,
    FUZZ_WRONG_BYTES
} fuzz_outcome_t;

/*
 * Unpacks the key, and gets some bytes at this offset from the buffer's base.
 */
fuzz_outcome_t fuzz_get(const uct_ze_ipc_key_t *key, uint64_t base,
                        size_t offset);

/* What an exporter's buffer holds from that offset on */
void fuzz_pattern(uint8_t *bytes, size_t offset, size_t length);
int fuzz_has_pattern(const uint8_t *bytes, size_t offset, size_t length);

/* Takes that exporter's place, and answers its requests on a thread. */
typedef void (*fuzz_answer_func_t)(const uct_ze_ipc_request_t *request,
                                   int client);
void fuzz_stand_in(uint64_t exporter, fuzz_answer_func_t answer);

/* Fails if descriptors have leaked since the first call. */
void fuzz_check_fds(void);

#endif
