/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "counters.h"

#include <ucs/vfs/base/vfs_obj.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ZE_TOOL_MAX_ENTRIES 256
#define ZE_TOOL_MAX_PATH    128

typedef struct {
    char names[ZE_TOOL_MAX_ENTRIES][32];
    unsigned count;
} ze_tool_listing_t;

/* UCX holds its lock during this call, so the files are read afterwards. */
static void ze_tool_collect(const char *name, void *arg)
{
    ze_tool_listing_t *listing = arg;

    if (listing->count < ZE_TOOL_MAX_ENTRIES) {
        snprintf(listing->names[listing->count++], sizeof(listing->names[0]),
                 "%s", name);
    }
}

static unsigned long ze_tool_read(const char *path)
{
    unsigned long value = 0;
    ucs_string_buffer_t text;

    ucs_string_buffer_init(&text);
    if (ucs_vfs_path_read_file(path, &text) == UCS_OK) {
        value = strtoul(ucs_string_buffer_cstr(&text), NULL, 10);
    }
    ucs_string_buffer_cleanup(&text);
    return value;
}

unsigned long ze_tool_counter(const char *owner, const char *name)
{
    ze_tool_listing_t listing = {.count = 0};
    char path[ZE_TOOL_MAX_PATH];
    unsigned long sum;

    snprintf(path, sizeof(path), "/uct/ze/%s/%s", owner, name);
    sum = ze_tool_read(path);

    *strrchr(path, '/') = '\0';
    ucs_vfs_path_list_dir(path, ze_tool_collect, &listing);
    for (unsigned i = 0; i < listing.count; ++i) {
        snprintf(path, sizeof(path), "/uct/ze/%s/%s/%s", owner,
                 listing.names[i], name);
        sum += ze_tool_read(path);
    }
    return sum;
}

ze_tool_traffic_t ze_tool_traffic(const char *transport)
{
    return (ze_tool_traffic_t){
            .bytes         = ze_tool_counter(transport, "bytes"),
            .relayed_bytes = ze_tool_counter(transport, "relayed_bytes"),
            .cpu_bytes     = ze_tool_counter(transport, "cpu_bytes"),
            .launches      = ze_tool_counter(transport, "kernel_launches")};
}

void ze_tool_traffic_add(ze_tool_traffic_t *sum, const char *transport,
                         const ze_tool_traffic_t *before)
{
    ze_tool_traffic_t now = ze_tool_traffic(transport);

    sum->bytes += now.bytes - before->bytes;
    sum->relayed_bytes += now.relayed_bytes - before->relayed_bytes;
    sum->cpu_bytes += now.cpu_bytes - before->cpu_bytes;
    sum->launches += now.launches - before->launches;
}
