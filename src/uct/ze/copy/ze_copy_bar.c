/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_copy_bar.h"

#include <uct/ze/base/ze_pair.h>
#include <uct/ze/engine/check/ze_once.h>

#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <smmintrin.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define UCT_ZE_BAR_OBJECTS 64

#define UCT_ZE_BAR_WORD sizeof(__m128i)

/* More than the longest copy by default, and than a page */
#define UCT_ZE_BAR_TEST_SIZE 4500UL

/* Before 26.09, the driver does not list its call as one to be used. */
#define UCT_ZE_BAR_FIRST_DRIVER UCT_ZE_BUILD(37435)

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
    pthread_mutex_t lock; /* also keeps two threads from mapping at once */
    uint64_t examined;    /* a bit for each GPU */
    uct_ze_map_func_t functions[UCT_ZE_MAX_DEVICES];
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
                                      uct_ze_map_func_t *map_p)
{
    ze_device_properties_t props = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
    uct_ze_map_func_t map = uct_ze_memory_find_map(device->driver);

    if ((map == NULL) || (device->driver->version < UCT_ZE_BAR_FIRST_DRIVER)) {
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

    *map_p = map;
    return NULL;
}

/* The caller holds the lock. */
static uct_ze_map_func_t uct_ze_bar_function(const uct_ze_device_t *device)
{
    uct_ze_map_func_t *map_p = &uct_ze_bar.functions[device->index];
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

static UCS_F_NOINLINE uct_ze_bar_object_t
uct_ze_bar_map(const uct_ze_memory_t *memory)
{
    uct_ze_bar_object_t object = {.driver = memory->driver, .id = memory->id};
    uct_ze_map_func_t map;
    void *host = NULL;

    /* For virtual memory, the driver ignores the physical offset. */
    pthread_mutex_lock(&uct_ze_bar.lock);
    map = uct_ze_bar_function(memory->device);
    object.is_mapped =
            (map != NULL) &&
            (uct_ze_memory_ask_virtual(memory) ==
             ZE_RESULT_ERROR_INVALID_ARGUMENT) &&
            (uct_ze_memory_map(memory->driver, map, (void *)memory->base,
                               &host) == ZE_RESULT_SUCCESS);
    pthread_mutex_unlock(&uct_ze_bar.lock);

    object.is_mapped = object.is_mapped && uct_ze_bar_is_readable(host);
    object.shift     = (uintptr_t)host - memory->base;
    return object;
}

/*
 * A plain load from write-combined memory is a round trip over PCIe, while
 * streaming loads share one for each line. They must be aligned, and so may
 * read a few bytes more, within the page.
 */
__attribute__((target("sse4.1"), no_sanitize("address", "thread"))) void
uct_ze_copy_bar_read(char *dst, const char *src, size_t length)
{
    size_t skipped = (uintptr_t)src % UCT_ZE_BAR_WORD;
    __m128i *next  = (__m128i *)(src - skipped);

    /* Such loads may pass earlier ones, or find an old line in a buffer. */
    _mm_mfence();
    while (length > 0) {
        __m128i word = _mm_stream_load_si128(next++);
        size_t part  = ucs_min(length, UCT_ZE_BAR_WORD - skipped);

        if (part == UCT_ZE_BAR_WORD) {
            _mm_storeu_si128((__m128i *)dst, word);
        } else {
            memcpy(dst, (char *)&word + skipped, part);
        }
        dst += part;
        length -= part;
        skipped = 0;
    }
}

/* Each side reads what the other wrote, at `window` as the CPU sees it. */
static uct_ze_error_t uct_ze_bar_test_round(uct_ze_tester_t *tester,
                                            char *window, unsigned round)
{
    const size_t size = UCT_ZE_BAR_TEST_SIZE;
    char *wanted = (char *)tester->host, *found = wanted + size + 1;
    const uct_ze_segment_t down = {(uintptr_t)found, tester->scratch + 1, size};
    const uct_ze_segment_t up   = {tester->scratch + 1, (uintptr_t)wanted + 1,
                                   size};
    uct_ze_error_t error;

    for (size_t i = 0; i <= size; ++i) {
        wanted[i] = (char)(1 + ((i + (100UL * round)) % 251));
    }

    memcpy(window + 1, wanted, size);
    _mm_sfence();
    error = uct_ze_tester_copy(tester, &down, 1);
    if (error != UCT_ZE_OK) {
        return error;
    }
    if (memcmp(found, wanted, size) != 0) {
        return UCT_ZE_ERR_CORRUPT;
    }

    error = uct_ze_tester_copy(tester, &up, 1);
    if (error != UCT_ZE_OK) {
        return error;
    }
    uct_ze_copy_bar_read(found, window + 1, size);
    if (memcmp(found, wanted + 1, size) == 0) {
        return UCT_ZE_OK;
    }
    return UCT_ZE_ERR_CORRUPT;
}

/* The second round shows a cache that still holds the first. */
static uct_ze_error_t uct_ze_bar_test(uct_ze_tester_t *tester)
{
    uct_ze_bar_object_t object = {0};
    uct_ze_memory_t memory;
    uct_ze_error_t error;
    char *window;

    if ((uct_ze_memory_query(tester->scratch, &memory) == UCS_OK) &&
        (memory.type == UCS_MEMORY_TYPE_ZE_DEVICE)) {
        object = uct_ze_bar_map(&memory);
    }
    if (!object.is_mapped) {
        return UCT_ZE_ERR_DRIVER;
    }

    window = (char *)(tester->scratch + object.shift);
    error  = uct_ze_bar_test_round(tester, window, 0);
    if (error != UCT_ZE_OK) {
        return error;
    }
    return uct_ze_bar_test_round(tester, window, 1);
}

static const uct_ze_once_t uct_ze_bar_once = {
        .kind         = UCT_ZE_ONCE_CPU,
        .name         = "the CPU's short copies",
        .host_size    = 2 * (UCT_ZE_BAR_TEST_SIZE + 1),
        .scratch_size = UCT_ZE_BAR_TEST_SIZE + 1,
        .test         = uct_ze_bar_test};

char *uct_ze_copy_bar_find(const uct_ze_memory_t *memory)
{
    uct_ze_bar_object_t *object =
            &uct_ze_bar_objects[memory->id % UCT_ZE_BAR_OBJECTS];

    if (ucs_unlikely((object->id != memory->id) ||
                     (object->driver != memory->driver))) {
        *object = uct_ze_bar_map(memory);
    }

    if (!object->is_mapped ||
        !uct_ze_once_passes(&uct_ze_bar_once, memory->device)) {
        return NULL;
    }
    return (char *)(memory->base + object->shift);
}
