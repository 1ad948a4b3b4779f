/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The copies of one pair. Rank 0 gets and puts; rank 1 only calls progress. */

#include "info.h"

#include <tools/common/blocks.h>
#include <tools/common/child.h>
#include <tools/common/counters.h>
#include <tools/common/gpu.h>

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define INFO_KIB   1024UL
#define INFO_LARGE (16 * INFO_KIB * INFO_KIB)

/* Bytes before and after the blocks, which must not change */
#define INFO_GUARD (4 * INFO_KIB)

/* Whole pages of the GPU, with room for the guards */
#define INFO_BUFFER (INFO_LARGE + (64 * INFO_KIB))

#define INFO_MAX_BLOCKS 64

#define INFO_TIMED_SECONDS 0.005

/* How long a pair waits for a launch */
#define INFO_GATHER_WAIT "2s"

typedef struct {
    info_pair_t *pair;
    unsigned rank;
    ze_tool_gpu_t gpu;
    ze_tool_buffer_t buffer; /* on the GPU */
    ze_tool_link_t link;
    ucp_mem_h memh;
    ze_tool_remote_t remote;
    ze_tool_kernel_wait_t kernel;
    info_op_t op; /* of the copy under way */
    ze_tool_blocks_t blocks;
} info_end_t;

const char *const info_op_names[INFO_NUM_OPS] = {"get", "put"};

const char *const info_path_names[INFO_NUM_PATHS] = {"direct", "relayed",
                                                     "staged"};

const info_work_t info_works[INFO_NUM_WORKS] = {
        {"small", "4 KiB", 4 * INFO_KIB, 1},
        {"scattered", "64 x 2 KiB", 2 * INFO_KIB, INFO_MAX_BLOCKS},
        {"large", "16 MiB", INFO_LARGE, 1}};

void info_copies_prepare(void)
{
    /* On a busy GPU, copy engines would otherwise take the kernel's blocks. */
    setenv("UCX_ZE_IPC_GATHER_WAIT", INFO_GATHER_WAIT, 0);
}

static void info_require(const info_end_t *end, bool holds, const char *error)
{
    if (!holds) {
        INFO_SET(end->pair->errors[end->rank], "%s", error);
        _exit(EXIT_FAILURE);
    }
}

static void info_require_ok(const info_end_t *end, ucs_status_t status)
{
    info_require(end, status == UCS_OK, ucs_status_string(status));
}

static void info_barrier(const info_end_t *end)
{
    info_require_ok(end, ze_tool_link_barrier(&end->link));
}

static void info_driver_copy(void *arg, void *dst, const void *src,
                             size_t length)
{
    info_end_t *end = arg;

    info_require(end,
                 ze_tool_gpu_copy(&end->gpu, dst, src, length) ==
                         ZE_RESULT_SUCCESS,
                 "the driver cannot copy between the GPU and the host");
}

/* A gap follows each of the initiator's blocks, or the plugin may join some. */
static void info_place_blocks(info_end_t *end, const info_work_t *work)
{
    const size_t strides[2] = {(work->blocks > 1) ? 2 : 1, 0};

    end->blocks = (ze_tool_blocks_t){.block_size = work->block_size,
                                     .count      = work->blocks,
                                     .slots      = strides[0] * work->blocks,
                                     .margin     = INFO_GUARD};
    info_require(end, ze_tool_blocks_place(&end->blocks, strides),
                 "the host has no memory");
}

static void info_transfer(const info_end_t *end)
{
    ucs_status_ptr_t requests[INFO_MAX_BLOCKS];

    info_require_ok(end, ze_tool_blocks_post(&end->blocks, end->link.ep,
                                             end->op == INFO_PUT,
                                             end->buffer.address, end->memh,
                                             &end->remote, requests));
    for (size_t i = 0; i < end->blocks.count; ++i) {
        info_require_ok(end, ze_tool_link_wait(&end->link, requests[i]));
    }
    info_require_ok(end, ze_tool_link_flush(&end->link));
}

/* Transfers at least once, and notes the rate and what carried the bytes. */
static void info_measure(const info_end_t *end, double seconds,
                         info_copy_t *copy)
{
    ze_tool_traffic_t before = ze_tool_traffic("ze_ipc"), moved = {0};
    double start = ze_tool_now(), elapsed;
    size_t bytes = 0;

    do {
        info_transfer(end);
        bytes += end->blocks.count * end->blocks.block_size;
        elapsed = ze_tool_now() - start;
    } while (elapsed < seconds);

    ze_tool_traffic_add(&moved, "ze_ipc", &before);
    if (moved.bytes + moved.relayed_bytes != bytes) {
        copy->path = INFO_PATH_STAGED;
    } else if (moved.relayed_bytes > 0) {
        copy->path = MAX(copy->path, INFO_PATH_RELAYED);
    }
    copy->is_gathered = moved.launches > 0;
    copy->bandwidth   = (double)bytes / elapsed;
}

/* Tells the other rank, with which we may share no memory. It is a barrier. */
static bool info_either(const info_end_t *end, bool holds)
{
    size_t length;
    void *theirs;

    info_require_ok(end, ze_tool_send(end->link.sock, &holds, holds));
    info_require_ok(end, ze_tool_receive(end->link.sock, end->link.worker,
                                         &theirs, &length));
    free(theirs);
    return holds || (length > 0);
}

static bool info_is_destination(const info_end_t *end)
{
    return (end->rank > 0) == (end->op == INFO_PUT);
}

/* Wipes the destination, so that no earlier copy can stand in for this. */
static void info_run_round(info_end_t *end, double seconds, info_copy_t *copy)
{
    bool is_wrong;

    if (info_is_destination(end)) {
        ze_tool_blocks_wipe(&end->blocks, &end->buffer);
    }
    info_barrier(end);
    if (end->rank == 0) {
        info_measure(end, seconds, copy);
    }
    info_barrier(end);
    is_wrong = info_is_destination(end) &&
               !ze_tool_blocks_check(&end->blocks, &end->buffer, end->rank);
    if (info_either(end, is_wrong) && (end->rank == 0)) {
        copy->is_wrong = true;
        copy->is_wrong_without_kernel |= !copy->is_gathered;
    }
}

/* The first round makes the queues, and the second is timed. */
static void info_run_copy(info_end_t *end, info_op_t op, unsigned index)
{
    const info_work_t *work = &info_works[index];
    info_copy_t *copy       = &end->pair->copies[op][index];

    if (end->rank == 0) {
        INFO_SET(end->pair->step, "a %s of %s", info_op_names[op],
                 work->heading);
    }
    end->op = op;
    info_place_blocks(end, work);
    if (!info_is_destination(end)) {
        ze_tool_blocks_fill(&end->blocks, &end->buffer);
    }

    info_run_round(end, 0, copy);
    while ((end->rank == 0) && ze_tool_kernel_is_coming(&end->kernel)) {
        info_transfer(end);
    }
    info_barrier(end);
    info_run_round(end, INFO_TIMED_SECONDS, copy);
    ze_tool_blocks_cleanup(&end->blocks);
    copy->is_done = true;
}

static void info_note_import(info_pair_t *pair)
{
    if (ze_tool_counter("ze_ipc_cache", "compressed_imports") > 0) {
        pair->has_compressed_memory = true;
    }
    if (ze_tool_counter("ze_ipc_cache", "socket_fetches") > 0) {
        pair->fd_route = "socket";
    } else if (ze_tool_counter("ze_ipc_cache", "pidfd_fetches") > 0) {
        pair->fd_route = "pidfd";
    }
}

/* Through UCP, as the setting may come from ucx.conf. */
static bool info_protocols_are_off(void)
{
    char *text   = NULL;
    size_t size  = 0;
    FILE *stream = open_memstream(&text, &size);
    ucp_config_t *config;
    bool is_off;

    if (stream == NULL) {
        info_fail("no memory for UCP's settings");
    }
    if (ucp_config_read(NULL, NULL, &config) == UCS_OK) {
        ucp_config_print(config, stream, NULL, UCS_CONFIG_PRINT_CONFIG);
        ucp_config_release(config);
    }
    fclose(stream);
    is_off = strstr(text, "UCX_PROTO_ENABLE=n") != NULL;
    free(text);
    return is_off;
}

static void info_end_open(info_end_t *end, unsigned ordinal, int sock)
{
    info_require(end, ze_tool_gpu_open(&end->gpu, ordinal) == ZE_RESULT_SUCCESS,
                 "the driver cannot open the GPU");
    end->buffer = (ze_tool_buffer_t){
            .address = ze_tool_gpu_alloc(&end->gpu, UCS_MEMORY_TYPE_ZE_DEVICE,
                                         INFO_BUFFER),
            .copy    = info_driver_copy,
            .arg     = end};
    info_require(end, end->buffer.address != NULL,
                 "the GPU has no room for 16 MiB");

    /* Peer error mode would rule out a UCX_TLS that lacks tcp. */
    info_require_ok(end, ze_tool_link_open(&end->link, sock, UCP_FEATURE_RMA,
                                           UCP_ERR_HANDLING_MODE_NONE));
    info_require_ok(end, ze_tool_link_register(&end->link, end->buffer.address,
                                               INFO_BUFFER, &end->memh));
    if (end->rank == 0) {
        INFO_SET(end->pair->step, "the exchange of the key");
        info_require_ok(end, ze_tool_link_accept(&end->link, &end->remote));
    } else {
        info_require_ok(end, ze_tool_link_offer(&end->link, end->buffer.address,
                                                end->memh));
    }
}

static void info_end_close(info_end_t *end)
{
    if (end->rank == 0) {
        INFO_SET(end->pair->step, "the clean-up");
        ucp_rkey_destroy(end->remote.rkey);
    }
    ucp_mem_unmap(end->link.context, end->memh);
    ze_tool_link_close(&end->link);
    ze_tool_gpu_free(&end->gpu, end->buffer.address);
    ze_tool_gpu_close(&end->gpu);
}

void info_copies_run(info_pair_t *pair, unsigned rank, unsigned ordinal,
                     int sock)
{
    info_end_t end = {
            .pair = pair, .rank = rank, .kernel = {.transport = "ze_ipc"}};

    info_catch_message(&pair->messages[rank]);
    if (rank == 0) {
        pair->lacks_rma = info_protocols_are_off();
    }
    info_end_open(&end, ordinal, sock);
    for (info_op_t op = 0; op < INFO_NUM_OPS; ++op) {
        for (unsigned i = 0; i < INFO_NUM_WORKS; ++i) {
            info_run_copy(&end, op, i);
            info_note_import(pair);
        }
    }
    info_end_close(&end);
}
