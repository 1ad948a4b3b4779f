/* The copies of one pair. Rank 0 gets and puts; rank 1 only calls progress. */

#include "info.h"

#include <tools/common/child.h>
#include <tools/common/counters.h>
#include <tools/common/gpu.h>
#include <tools/common/link.h>
#include <tools/common/pattern.h>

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

/* Odd, so that it shuffles a power of two of blocks */
#define INFO_SHUFFLE 37

#define INFO_TIMED_SECONDS 0.005

/* How long a pair waits for the gather kernel to be built, and for a launch */
#define INFO_BUILD_SECONDS           10
#define INFO_BUILD_POLL_MICROSECONDS 2000
#define INFO_GATHER_WAIT             "2s"

typedef struct {
    info_pair_t *pair;
    unsigned rank;
    ze_tool_gpu_t gpu;
    char *buffer; /* on the GPU */
    char *seen;   /* on the host, for reading it back */
    ze_tool_link_t link;
    ucp_mem_h memh;
    ze_tool_remote_t remote;
    double build_deadline; /* 0 until the kernel is first missed */
} info_end_t;

const char *const info_op_names[INFO_NUM_OPS] = {"get", "put"};

const char *const info_path_names[INFO_NUM_PATHS] = {"direct", "relayed",
                                                     "staged"};

const info_work_t info_works[INFO_NUM_WORKS] = {
        {"small", "4 KiB", 4 * INFO_KIB, 1},
        {"scattered", "64 x 2 KiB", 2 * INFO_KIB, 64},
        {"large", "16 MiB", INFO_LARGE, 1}};

/* What each rank's buffer holds before a copy */
static char *info_contents[2];

void info_copies_prepare(void)
{
    static char pattern[INFO_BUFFER + INFO_KIB];

    ze_tool_pattern(pattern, sizeof(pattern), 1, 0);
    info_contents[0] = pattern;
    info_contents[1] = pattern + INFO_KIB;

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

static void info_driver_copy(info_end_t *end, void *dst, const void *src,
                             size_t length)
{
    info_require(end,
                 ze_tool_gpu_copy(&end->gpu, dst, src, length) ==
                         ZE_RESULT_SUCCESS,
                 "the driver cannot copy between the GPU and the host");
}

/* A gap follows each block, or the plugin would join them. */
static size_t info_source_offset(const info_work_t *work, size_t block)
{
    return INFO_GUARD + (2 * block * work->block_size);
}

static size_t info_sink_offset(const info_work_t *work, size_t block)
{
    return info_source_offset(work, (block * INFO_SHUFFLE) % work->blocks);
}

static size_t info_span(const info_work_t *work)
{
    return info_source_offset(work, work->blocks - 1) + work->block_size +
           INFO_GUARD;
}

static void info_transfer(const info_end_t *end, info_op_t op,
                          const info_work_t *work)
{
    ucp_request_param_t param      = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH,
                                      .memh         = end->memh};
    const ze_tool_remote_t *remote = &end->remote;
    ucs_status_ptr_t *requests =
            (ucs_status_ptr_t *)calloc(work->blocks, sizeof(*requests));

    info_require(end, requests != NULL, "the host has no memory");
    for (size_t i = 0; i < work->blocks; ++i) {
        size_t from = info_source_offset(work, i);
        size_t to   = info_sink_offset(work, i);

        requests[i] =
                (op == INFO_GET) ?
                        ucp_get_nbx(end->link.ep, end->buffer + to,
                                    work->block_size, remote->address + from,
                                    remote->rkey, &param) :
                        ucp_put_nbx(end->link.ep, end->buffer + from,
                                    work->block_size, remote->address + to,
                                    remote->rkey, &param);
    }

    for (size_t i = 0; i < work->blocks; ++i) {
        info_require_ok(end, ze_tool_link_wait(&end->link, requests[i]));
    }
    info_require_ok(end, ze_tool_link_flush(&end->link));
    free((void *)requests);
}

/* Whether the blocks are the other rank's, and all else is still our own */
static bool info_is_right(info_end_t *end, const info_work_t *work)
{
    const char *own   = info_contents[end->rank];
    const char *other = info_contents[1 - end->rank];

    info_driver_copy(end, end->seen, end->buffer, info_span(work));
    for (size_t i = 0, next = 0; i < work->blocks; ++i) {
        size_t start = info_source_offset(work, i);

        if ((memcmp(end->seen + next, own + next, start - next) != 0) ||
            (memcmp(end->seen + info_sink_offset(work, i), other + start,
                    work->block_size) != 0)) {
            return false;
        }
        next = start + work->block_size;
    }
    return memcmp(end->seen + info_span(work) - INFO_GUARD,
                  own + info_span(work) - INFO_GUARD, INFO_GUARD) == 0;
}

/* Transfers at least once. Returns the bytes moved, and notes their rate. */
static size_t info_repeat(const info_end_t *end, info_op_t op,
                          const info_work_t *work, double seconds,
                          info_copy_t *copy)
{
    double start = ze_tool_now(), elapsed;
    size_t bytes = 0;

    do {
        info_transfer(end, op, work);
        bytes += work->blocks * work->block_size;
        elapsed = ze_tool_now() - start;
    } while (elapsed < seconds);

    copy->bandwidth = (double)bytes / elapsed;
    return bytes;
}

static unsigned long info_count(const char *name)
{
    return ze_tool_counter("ze_ipc", name);
}

/* Transfers, and notes from the plugin's counters what carried the bytes. */
static void info_measure(const info_end_t *end, info_op_t op,
                         const info_work_t *work, double seconds,
                         info_copy_t *copy)
{
    unsigned long direct   = info_count("bytes");
    unsigned long relayed  = info_count("relayed_bytes");
    unsigned long launches = info_count("kernel_launches");
    size_t bytes           = info_repeat(end, op, work, seconds, copy);

    direct  = info_count("bytes") - direct;
    relayed = info_count("relayed_bytes") - relayed;
    if (direct != bytes) {
        copy->path = MAX(copy->path, (direct + relayed == bytes) ?
                                             INFO_PATH_RELAYED :
                                             INFO_PATH_STAGED);
    }
    copy->is_gathered = info_count("kernel_launches") > launches;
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

/* Starts from fresh buffers, so that no earlier copy can stand in for this. */
static void info_run_round(info_end_t *end, info_op_t op,
                           const info_work_t *work, double seconds,
                           info_copy_t *copy)
{
    bool is_wrong;

    info_driver_copy(end, end->buffer, info_contents[end->rank],
                     info_span(work));
    info_barrier(end);
    if (end->rank == 0) {
        info_measure(end, op, work, seconds, copy);
    }
    info_barrier(end);
    is_wrong = (end->rank == (op == INFO_PUT)) && !info_is_right(end, work);
    if (info_either(end, is_wrong) && (end->rank == 0)) {
        copy->is_wrong = true;
        copy->is_wrong_without_kernel |= !copy->is_gathered;
    }
}

/* Copy engines carry the blocks while the gather kernel is being built. */
static void info_await_kernel(info_end_t *end, info_op_t op,
                              const info_work_t *work, unsigned long misses)
{
    while (info_count("kernel_not_ready") > misses) {
        if (end->build_deadline == 0) {
            end->build_deadline = ze_tool_now() + INFO_BUILD_SECONDS;
        } else if (ze_tool_now() > end->build_deadline) {
            return;
        }
        misses = info_count("kernel_not_ready");
        usleep(INFO_BUILD_POLL_MICROSECONDS);
        info_transfer(end, op, work);
    }
}

/* The first round makes the queues, and the second is timed. */
static void info_run_copy(info_end_t *end, info_op_t op, unsigned index)
{
    const info_work_t *work = &info_works[index];
    info_copy_t *copy       = &end->pair->copies[op][index];
    unsigned long misses    = info_count("kernel_not_ready");

    if (end->rank == 0) {
        INFO_SET(end->pair->step, "a %s of %s", info_op_names[op],
                 work->heading);
    }
    info_run_round(end, op, work, 0, copy);
    if (end->rank == 0) {
        info_await_kernel(end, op, work, misses);
    }
    info_barrier(end);
    info_run_round(end, op, work, INFO_TIMED_SECONDS, copy);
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
    end->buffer = ze_tool_gpu_alloc(&end->gpu, UCS_MEMORY_TYPE_ZE_DEVICE,
                                    INFO_BUFFER);
    end->seen   = malloc(INFO_BUFFER);
    info_require(end, end->buffer != NULL, "the GPU has no room for 16 MiB");
    info_require(end, end->seen != NULL, "the host has no memory");

    /* Peer error mode would rule out a UCX_TLS that lacks tcp. */
    info_require_ok(end, ze_tool_link_open(&end->link, sock, UCP_FEATURE_RMA,
                                           UCP_ERR_HANDLING_MODE_NONE));
    info_require_ok(end, ze_tool_link_register(&end->link, end->buffer,
                                               INFO_BUFFER, &end->memh));
    if (end->rank == 0) {
        INFO_SET(end->pair->step, "the exchange of the key");
        info_require_ok(end, ze_tool_link_accept(&end->link, &end->remote));
    } else {
        info_require_ok(end,
                        ze_tool_link_offer(&end->link, end->buffer, end->memh));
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
    free(end->seen);
    ze_tool_gpu_free(&end->gpu, end->buffer);
    ze_tool_gpu_close(&end->gpu);
}

void info_copies_run(info_pair_t *pair, unsigned rank, unsigned ordinal,
                     int sock)
{
    info_end_t end = {.pair = pair, .rank = rank};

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
