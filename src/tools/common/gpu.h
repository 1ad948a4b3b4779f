/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * A GPU as any Level Zero application uses it, in a context of its own. Needs
 * nothing of UCX at run time. Any thread may use an open GPU.
 */

#ifndef ZE_TOOL_GPU_H
#define ZE_TOOL_GPU_H

#include <ucs/memory/memory_type.h>

#include <level_zero/ze_api.h>

#include <pthread.h>
#include <stdbool.h>

BEGIN_C_DECLS

typedef struct {
    ze_driver_handle_t driver;
    ze_device_handle_t device;
    ze_context_handle_t context;
    ze_command_list_handle_t list; /* synchronous, on a copy engine */
    uint32_t copy_group;
    uint32_t compute_group;
    pthread_mutex_t lock; /* guards the list */
} ze_tool_gpu_t;

/* Root devices, numbered across all drivers as the plugin numbers them */
unsigned ze_tool_gpu_count(void);

/* Returns the count too, and fills in only the driver and the device. */
unsigned ze_tool_gpu_find(unsigned ordinal, ze_tool_gpu_t *gpu);

/* Whether a figure of that GPU would be none of Intel's hardware */
bool ze_tool_gpu_is_simulated(const ze_device_properties_t *props);

ze_result_t ze_tool_gpu_open(ze_tool_gpu_t *gpu, unsigned ordinal);
void ze_tool_gpu_close(ze_tool_gpu_t *gpu);

/* For the three Level Zero memory types. Returns NULL on failure. */
void *ze_tool_gpu_alloc(const ze_tool_gpu_t *gpu, ucs_memory_type_t type,
                        size_t size);
ze_result_t ze_tool_gpu_free(const ze_tool_gpu_t *gpu, void *address);

/* Both have finished when they return. */
ze_result_t ze_tool_gpu_copy(ze_tool_gpu_t *gpu, void *dst, const void *src,
                             size_t length);
ze_result_t ze_tool_gpu_set(ze_tool_gpu_t *gpu, void *dst, uint8_t value,
                            size_t length);

END_C_DECLS

#endif
