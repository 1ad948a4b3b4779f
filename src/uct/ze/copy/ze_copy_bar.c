#include "ze_copy_bar.h"

#include <uct/ze/base/ze_pair.h>

#include <stdbool.h> /* which ze_loader.h of 1.32 needs first */

#include <level_zero/loader/ze_loader.h>

#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define UCT_ZE_BAR_OBJECTS 64

typedef ze_result_t (*uct_ze_bar_map_func_t)(ze_context_handle_t,
                                             const void *address, void **host_p,
                                             void *extensions);

/* The answer for one of the driver's objects, which holds as long as its id */
typedef struct {
    const uct_ze_driver_t *driver; /* NULL in an unused entry */
    uint64_t id;
    uintptr_t shift; /* from the GPU's addresses to the CPU's */
    int is_mapped;
} uct_ze_bar_object_t;

/* Each thread has its own, so that a copy takes no lock. */
static _Thread_local uct_ze_bar_object_t uct_ze_bar_objects[UCT_ZE_BAR_OBJECTS];

static struct {
    /* Two threads that map an object at once make the driver leak a mapping. */
    pthread_mutex_t lock;
    uint64_t examined; /* a bit for each GPU */
    uct_ze_bar_map_func_t functions[UCT_ZE_MAX_DEVICES];
} uct_ze_bar = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Beyond a small BAR, Linux has to move the memory, or else sends SIGBUS. */
static int uct_ze_bar_is_large(const uct_ze_device_t *device)
{
    ze_device_memory_properties_t memory = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES};
    char path[80], card[24];
    uint32_t count = 1;
    struct stat bar;

    /* These need Linux's xe, where Intel's driver refuses a small BAR. */
    if (device->ip_version >= UCT_ZE_IP_XE2) {
        return 1;
    }

    snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s/resource2",
             uct_ze_card_name(device->card, card, sizeof(card)));
    return (stat(path, &bar) == 0) &&
           (UCT_ZE_TRY(zeDeviceGetMemoryProperties, device->handle, &count,
                       &memory) == UCS_OK) &&
           (memory.totalSize > 0) &&
           ((uint64_t)bar.st_size >= memory.totalSize);
}

/* Returns why the CPU must keep off this GPU's memory, or NULL. */
static const char *uct_ze_bar_examine(const uct_ze_device_t *device,
                                      uct_ze_bar_map_func_t *map_p)
{
    ze_device_properties_t props = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
    void *map = NULL;

    if ((UCT_ZE_CALL_LOG(UCS_LOG_LEVEL_DEBUG,
                         zeDriverGetExtensionFunctionAddress,
                         device->driver->handle, "zeIntelMemMapDeviceMemToHost",
                         &map) != UCS_OK) ||
        (map == NULL)) {
        return "its driver does not map device memory";
    }
    if (device->num_tiles > 1) {
        return "the driver would map only the first tile's part of a buffer";
    }

    /* The driver does not copy there with the CPU either. */
    if ((UCT_ZE_TRY(zeDeviceGetProperties, device->handle, &props) != UCS_OK) ||
        (props.flags & ZE_DEVICE_PROPERTY_FLAG_INTEGRATED)) {
        return "it may have no memory of its own";
    }
    if (!uct_ze_bar_is_large(device)) {
        return "sysfs shows no BAR as large as its memory";
    }

    *map_p = (uct_ze_bar_map_func_t)map;
    return NULL;
}

/* The caller holds the lock. */
static uct_ze_bar_map_func_t uct_ze_bar_function(const uct_ze_device_t *device)
{
    uct_ze_bar_map_func_t *map_p = &uct_ze_bar.functions[device->index];
    const char *reason;

    if (!(uct_ze_bar.examined & UCS_BIT(device->index))) {
        uct_ze_bar.examined |= UCS_BIT(device->index);
        reason = uct_ze_bar_examine(device, map_p);
        if (reason != NULL) {
            ucs_debug("ze_copy: short copies on %s go to the driver, as %s",
                      device->name, reason);
        }
    }
    return *map_p;
}

/*
 * The driver also maps what the application has imported from another card,
 * where each access gets SIGBUS, and no query tells such memory. This system
 * call only reads the word, and unlike process_vm_readv() can read a BAR.
 */
static int uct_ze_bar_is_readable(const void *host)
{
    const void *word = (void *)((uintptr_t)host & ~(sizeof(uint32_t) - 1));

    return (syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, word,
                    0) >= 0) ||
           (errno == EAGAIN);
}

/* The function is the driver's own, and knows no handle of the loader's. */
static ucs_status_t
uct_ze_bar_call(uct_ze_bar_map_func_t zeIntelMemMapDeviceMemToHost,
                const uct_ze_memory_t *memory, void **host_p)
{
    void *context = NULL;
    ucs_status_t status =
            UCT_ZE_TRY(zelLoaderTranslateHandle, ZEL_HANDLE_CONTEXT,
                       memory->driver->context, &context);

    /* It refuses compressed memory, which is no fault. */
    return (status != UCS_OK) ?
                   status :
                   UCT_ZE_CALL_LOG(UCS_LOG_LEVEL_DEBUG,
                                   zeIntelMemMapDeviceMemToHost, context,
                                   (void *)memory->base, host_p, NULL);
}

static UCS_F_NOINLINE uct_ze_bar_object_t
uct_ze_bar_map(const uct_ze_memory_t *memory)
{
    uct_ze_bar_object_t object = {.driver = memory->driver, .id = memory->id};
    uct_ze_bar_map_func_t map;
    void *host = NULL;

    /* For virtual memory, the driver ignores the physical offset. */
    pthread_mutex_lock(&uct_ze_bar.lock);
    map              = uct_ze_bar_function(memory->device);
    object.is_mapped = (map != NULL) &&
                       (uct_ze_memory_ask_virtual(memory) ==
                        ZE_RESULT_ERROR_INVALID_ARGUMENT) &&
                       (uct_ze_bar_call(map, memory, &host) == UCS_OK);
    pthread_mutex_unlock(&uct_ze_bar.lock);

    object.is_mapped = object.is_mapped && uct_ze_bar_is_readable(host);
    object.shift     = (uintptr_t)host - memory->base;
    return object;
}

char *uct_ze_copy_bar_find(const uct_ze_memory_t *memory)
{
    uct_ze_bar_object_t *object =
            &uct_ze_bar_objects[memory->id % UCT_ZE_BAR_OBJECTS];

    if (ucs_unlikely((object->id != memory->id) ||
                     (object->driver != memory->driver))) {
        *object = uct_ze_bar_map(memory);
    }
    return object->is_mapped ? (char *)(memory->base + object->shift) : NULL;
}
