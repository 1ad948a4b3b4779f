/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * status_client RANK SOCKET: a process to look into. Rank 1 offers a buffer of
 * 4 MiB. For each line on its standard input, rank 0 gets 16 blocks of 4 KiB
 * from it, checks them and prints "right", or else UCX's error. A line that
 * begins with 's' also sends a tagged message of 64 bytes.
 */

#include <tools/common/gpu.h>
#include <tools/common/link.h>
#include <tools/common/pattern.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#define SIZE   (4UL << 20)
#define BLOCK  4096UL
#define BLOCKS 16

#define REQUIRE(_condition) \
    do { \
        if (!(_condition)) { \
            fprintf(stderr, "failed: %s\n", #_condition); \
            exit(EXIT_FAILURE); \
        } \
    } while (0)

static char pattern[SIZE], seen[SIZE];

static ucs_status_t get_blocks(ze_tool_gpu_t *gpu, const ze_tool_link_t *link,
                               const ze_tool_remote_t *remote, char *buffer)
{
    const ucp_request_param_t none = {0};
    ucs_status_ptr_t requests[BLOCKS];
    ucs_status_t status = UCS_OK;

    REQUIRE(ze_tool_gpu_set(gpu, buffer, 0, SIZE) == ZE_RESULT_SUCCESS);
    for (size_t i = 0; i < BLOCKS; ++i) {
        requests[i] =
                ucp_get_nbx(link->ep, buffer + (2 * i * BLOCK), BLOCK,
                            remote->address + (i * BLOCK), remote->rkey, &none);
    }
    for (size_t i = 0; i < BLOCKS; ++i) {
        ucs_status_t ended = ze_tool_link_wait(link, requests[i]);

        status = (status != UCS_OK) ? status : ended;
    }
    if (status != UCS_OK) {
        return status;
    }

    REQUIRE(ze_tool_gpu_copy(gpu, seen, buffer, SIZE) == ZE_RESULT_SUCCESS);
    for (size_t i = 0; i < BLOCKS; ++i) {
        REQUIRE(memcmp(seen + (2 * i * BLOCK), pattern + (i * BLOCK), BLOCK) ==
                0);
    }
    return UCS_OK;
}

static void initiate(ze_tool_gpu_t *gpu, const ze_tool_link_t *link,
                     char *buffer)
{
    const ucp_request_param_t none = {0};
    ze_tool_remote_t remote;
    ucs_status_t status;
    char line[8];

    REQUIRE(ze_tool_link_accept(link, &remote) == UCS_OK);
    while (fgets(line, sizeof(line), stdin) != NULL) {
        if (line[0] == 's') {
            REQUIRE(ze_tool_link_wait(link, ucp_tag_send_nbx(link->ep, buffer,
                                                             64, 0, &none)) ==
                    UCS_OK);
        }
        status = get_blocks(gpu, link, &remote, buffer);
        puts((status == UCS_OK) ? "right" : ucs_status_string(status));
        fflush(stdout);
    }
}

int main(int argc, char **argv)
{
    ze_tool_link_t link;
    ze_tool_gpu_t gpu;
    ucp_mem_h memh;
    unsigned rank;
    char *buffer;

    REQUIRE(argc == 3);
    rank = strtoul(argv[1], NULL, 10);
    prctl(PR_SET_NAME, (rank == 0) ? "initiator" : "a \"b\"\\\n\xff");
    ze_tool_pattern(pattern, SIZE, 1, 0);

    REQUIRE(ze_tool_gpu_open(&gpu, rank % ze_tool_gpu_count()) ==
            ZE_RESULT_SUCCESS);
    buffer = ze_tool_gpu_alloc(&gpu, UCS_MEMORY_TYPE_ZE_DEVICE, SIZE);
    REQUIRE(ze_tool_gpu_copy(&gpu, buffer, pattern, SIZE) == ZE_RESULT_SUCCESS);
    REQUIRE(ze_tool_link_open(&link, (int)strtol(argv[2], NULL, 10),
                              UCP_FEATURE_RMA | UCP_FEATURE_TAG |
                                      UCP_FEATURE_WAKEUP,
                              UCP_ERR_HANDLING_MODE_NONE) == UCS_OK);
    REQUIRE(ze_tool_link_register(&link, buffer, SIZE, &memh) == UCS_OK);

    if (rank == 0) {
        initiate(&gpu, &link, buffer);
    } else {
        REQUIRE(ze_tool_link_offer(&link, buffer, memh) == UCS_OK);
        link.sleeps = 1;
        ze_tool_link_barrier(&link);
    }
    _Exit(EXIT_SUCCESS);
}
