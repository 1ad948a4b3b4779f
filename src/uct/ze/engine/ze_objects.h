/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Creates Level Zero objects in the one form that the engine uses. */

#ifndef UCT_ZE_OBJECTS_H
#define UCT_ZE_OBJECTS_H

#include <uct/ze/base/ze_base.h>

/* Destroys an object that may never have been created, and forgets it. */
#define UCT_ZE_DESTROY(_function, _handle) \
    do { \
        if ((_handle) != NULL) { \
            UCT_ZE_TRY(_function, _handle); \
            (_handle) = NULL; \
        } \
    } while (0)

/* Each of these leaves an object that already exists as it is. */
ucs_status_t uct_ze_need_immediate_list(const uct_ze_device_t *device,
                                        uint32_t group, uint32_t index,
                                        ze_command_list_handle_t *list_p);
ucs_status_t uct_ze_need_list(const uct_ze_device_t *device, uint32_t group,
                              ze_command_list_handle_t *list_p);
ucs_status_t uct_ze_need_queue(const uct_ze_device_t *device, uint32_t group,
                               uint32_t index,
                               ze_command_queue_handle_t *queue_p);
ucs_status_t uct_ze_need_fence(ze_command_queue_handle_t queue,
                               ze_fence_handle_t *fence_p);
ucs_status_t uct_ze_need_event_pool(const uct_ze_device_t *device,
                                    unsigned count,
                                    ze_event_pool_handle_t *pool_p);
ucs_status_t uct_ze_need_event(ze_event_pool_handle_t pool, unsigned index,
                               ze_event_handle_t *event_p);
ucs_status_t uct_ze_need_host_memory(const uct_ze_device_t *device, size_t size,
                                     void **address_p);

/* Device memory that is never compressed, and in no pool. Failure is quiet. */
ucs_status_t uct_ze_alloc_exportable(const uct_ze_device_t *device, size_t size,
                                     uintptr_t *address_p);

void uct_ze_free_memory(const uct_ze_device_t *device, void *address);

#endif
