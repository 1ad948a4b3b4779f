/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_compression.h"

#include <uct/ze/base/ze_closer.h>

#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* 25.48 stopped compressing while a peer is visible. */
#define UCT_ZE_FIRST_TO_SPARE_PEERS UCT_ZE_BUILD(36300)

/* 26.01 got the call that maps device memory for the CPU. */
#define UCT_ZE_FIRST_TO_MAP UCT_ZE_BUILD(36711)

/* 26.09 got the flag in an update, which has the same version. */
#define UCT_ZE_LAST_WITHOUT_FLAG UCT_ZE_BUILD(37435)

/* Compression by default came with Xe2. Only Arc B heeds its peers. */
#define UCT_ZE_IP_ARC_B     UCT_ZE_IP(20U, 1U)
#define UCT_ZE_IP_ARC_B_END UCT_ZE_IP(20U, 3U)

/* A result of Intel's that the headers lack */
#define UCT_ZE_INCOMPATIBLE_RESOURCE 0x7fff0003U

/* The driver reads its debug settings, also from files, only with this. */
#define UCT_ZE_DEBUG_KEYS "NEOReadDebugKeys"

/* The driver compresses from 1 KiB on. */
#define UCT_ZE_SAMPLE_SIZE (64UL << 10)

static struct {
    pthread_once_t once;
    int is_turned_off;
    int may_have_debug_keys;

    /* Guards the rest. It is held while a sample is allocated and exported. */
    pthread_mutex_t lock;
    uint64_t known; /* a bit for each GPU whose default is known */
    uct_ze_compression_t defaults[UCT_ZE_MAX_DEVICES];
    void *plain; /* a tree of uct_ze_memory_name() */
} uct_ze_compression = {.once = PTHREAD_ONCE_INIT,
                        .lock = PTHREAD_MUTEX_INITIALIZER};

/*
 * Whether the process started with a variable whose entry begins so, in the
 * first `length` bytes. A program may have erased that record, as
 * setproctitle() does, and then the answer is `otherwise`.
 */
static int uct_ze_started_with(const char *wanted, size_t length, int otherwise)
{
    FILE *record   = fopen("/proc/self/environ", "re");
    int has_record = 0, is_recorded = 0;
    char *entry = NULL;
    size_t size = 0;

    while ((record != NULL) && (getdelim(&entry, &size, '\0', record) > 0)) {
        has_record |= strchr(entry, '=') != NULL;
        is_recorded |= strncmp(entry, wanted, length) == 0;
    }
    free(entry);
    if (record != NULL) {
        fclose(record);
    }
    return has_record ? is_recorded : otherwise;
}

/*
 * The driver reads its settings as it is loaded, perhaps long before we are. So
 * one counts only if the process is known to have started with it.
 */
static int uct_ze_variable_is(const char *name, const char *value)
{
    const char *now = getenv(name);
    char wanted[64];

    snprintf(wanted, sizeof(wanted), "%s=%s", name, value);
    return (now != NULL) && (strcmp(now, value) == 0) &&
           uct_ze_started_with(wanted, sizeof(wanted), 0);
}

static void uct_ze_compression_read_settings(void)
{
    static const char keys[] = UCT_ZE_DEBUG_KEYS "=";

    uct_ze_compression.is_turned_off =
            uct_ze_variable_is(UCT_ZE_DEBUG_KEYS, "1") &&
            uct_ze_variable_is("RenderCompressedBuffersEnabled", "0");
    uct_ze_compression.may_have_debug_keys =
            (getenv(UCT_ZE_DEBUG_KEYS) != NULL) ||
            uct_ze_started_with(keys, strlen(keys), 1);
}

static int uct_ze_driver_heeds_peers(const uct_ze_device_t *device)
{
    return (device->driver->version >= UCT_ZE_FIRST_TO_SPARE_PEERS) &&
           (device->ip_version >= UCT_ZE_IP_ARC_B) &&
           (device->ip_version < UCT_ZE_IP_ARC_B_END);
}

/* The driver asked the same as it started, and remembers the answers. */
static int uct_ze_device_has_peer(const uct_ze_device_t *device)
{
    const uct_ze_device_t *other;
    ze_bool_t can = 0;

    for (unsigned i = 0; !can && ((other = uct_ze_device_at(i)) != NULL); ++i) {
        if ((other->driver == device->driver) &&
            (other->card != device->card)) {
            UCT_ZE_TRY(zeDeviceCanAccessPeer, device->handle, other->handle,
                       &can);
        }
    }
    return can;
}

/* Intel's driver refuses the CPU a mapping of compressed memory. */
static uct_ze_compression_t
uct_ze_compression_ask(const uct_ze_driver_t *driver, uct_ze_map_func_t map,
                       void *sample)
{
    void *host;

    switch ((unsigned)uct_ze_memory_map(driver, map, sample, &host)) {
    case ZE_RESULT_SUCCESS:
        return UCT_ZE_PLAIN;
    case UCT_ZE_INCOMPATIBLE_RESOURCE:
        return UCT_ZE_COMPRESSED;
    default:
        return UCT_ZE_COMPRESSION_UNKNOWN;
    }
}

/* What the sample is before its export, and after it */
static uct_ze_compression_t
uct_ze_compression_examine(const uct_ze_device_t *device, uct_ze_map_func_t map,
                           void *sample)
{
    const uct_ze_driver_t *driver = device->driver;
    uct_ze_compression_t found    = uct_ze_compression_ask(driver, map, sample);
    ze_ipc_mem_handle_t handle;

    if ((found != UCT_ZE_COMPRESSED) ||
        !uct_ze_compression_is_flagged(driver)) {
        return found;
    }

    if (UCT_ZE_TRY(zeContextMakeMemoryResident, driver->context, device->handle,
                   sample, UCT_ZE_SAMPLE_SIZE) != UCS_OK) {
        return UCT_ZE_COMPRESSION_UNKNOWN;
    }

    found = UCT_ZE_COMPRESSION_UNKNOWN;
    if (UCT_ZE_TRY(zeMemGetIpcHandle, driver->context, sample, &handle) ==
        UCS_OK) {
        UCT_ZE_CALL_LOG(UCS_LOG_LEVEL_DEBUG, zeMemPutIpcHandle, driver->context,
                        handle);
        found = UCT_ZE_COMPRESSED;
    }

    /* Even a failed export may change it, and the driver may reuse it. */
    if (uct_ze_compression_ask(driver, map, sample) != UCT_ZE_COMPRESSED) {
        return UCT_ZE_COMPRESSED_AGAIN;
    }
    return found;
}

/* Asking the driver for the sample's context could fail, and leak it. */
typedef struct {
    ze_context_handle_t context;
    void *address;
} uct_ze_sample_t;

static void uct_ze_compression_free_sample(void *arg)
{
    uct_ze_sample_t *sample = arg;

    UCT_ZE_TRY(zeMemFree, sample->context, sample->address);
    ucs_free(sample);
}

static uct_ze_compression_t
uct_ze_compression_try_sample(const uct_ze_device_t *device,
                              uct_ze_map_func_t map)
{
    /*
     * The flag keeps it apart from the application's pools and reused memory.
     */
    ze_device_mem_alloc_desc_t desc = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC,
            .flags = ZE_DEVICE_MEM_ALLOC_FLAG_BIAS_UNCACHED};
    uct_ze_compression_t found;
    uct_ze_sample_t *sample = ucs_malloc(sizeof(*sample), "ze_sample");

    if ((sample == NULL) ||
        (UCT_ZE_TRY(zeMemAllocDevice, device->driver->context, &desc,
                    UCT_ZE_SAMPLE_SIZE, 0, device->handle,
                    &sample->address) != UCS_OK)) {
        ucs_free(sample);
        return UCT_ZE_COMPRESSION_UNKNOWN;
    }

    sample->context = device->driver->context;
    found           = uct_ze_compression_examine(device, map, sample->address);
    uct_ze_closer_run(uct_ze_compression_free_sample, sample);
    return found;
}

static uct_ze_compression_t
uct_ze_compression_find_default(const uct_ze_device_t *device)
{
    uct_ze_map_func_t map;

    if ((device->ip_version < UCT_ZE_IP_XE2) ||
        uct_ze_compression.is_turned_off) {
        return UCT_ZE_PLAIN;
    }

    if (device->driver->version < UCT_ZE_FIRST_TO_MAP) {
        return (uct_ze_driver_heeds_peers(device) &&
                uct_ze_device_has_peer(device)) ?
                       UCT_ZE_PLAIN :
                       UCT_ZE_COMPRESSED;
    }

    map = uct_ze_memory_find_map(device->driver);
    return (map != NULL) ? uct_ze_compression_try_sample(device, map) :
                           UCT_ZE_COMPRESSION_UNKNOWN;
}

/* Of the GPU's allocations that ask for nothing special */
static uct_ze_compression_t
uct_ze_compression_default(const uct_ze_device_t *device)
{
    uct_ze_compression_t *found = &uct_ze_compression.defaults[device->index];
    uct_ze_compression_t result;

    pthread_once(&uct_ze_compression.once, uct_ze_compression_read_settings);
    pthread_mutex_lock(&uct_ze_compression.lock);
    if (!(uct_ze_compression.known & UCS_BIT(device->index))) {
        *found = uct_ze_compression_find_default(device);
    }
    result = *found;
    if (result != UCT_ZE_COMPRESSION_UNKNOWN) {
        uct_ze_compression.known |= UCS_BIT(device->index);
    }
    pthread_mutex_unlock(&uct_ze_compression.lock);
    return result;
}

static int uct_ze_compression_compare(const void *first, const void *second)
{
    return ((uintptr_t)first > (uintptr_t)second) -
           ((uintptr_t)first < (uintptr_t)second);
}

/* If there is no room for the note, the memory is only relayed. */
void uct_ze_compression_note_plain(const uct_ze_memory_t *memory)
{
    pthread_mutex_lock(&uct_ze_compression.lock);
    tsearch((void *)uct_ze_memory_name(memory), &uct_ze_compression.plain,
            uct_ze_compression_compare);
    pthread_mutex_unlock(&uct_ze_compression.lock);
}

void uct_ze_compression_forget(const uct_ze_memory_t *memory)
{
    if (uct_ze_is_inherited) {
        return;
    }

    pthread_mutex_lock(&uct_ze_compression.lock);
    tdelete((void *)uct_ze_memory_name(memory), &uct_ze_compression.plain,
            uct_ze_compression_compare);
    pthread_mutex_unlock(&uct_ze_compression.lock);
}

static int uct_ze_compression_is_noted(const uct_ze_memory_t *memory)
{
    int is_noted;

    pthread_mutex_lock(&uct_ze_compression.lock);
    is_noted =
            tfind((void *)uct_ze_memory_name(memory), &uct_ze_compression.plain,
                  uct_ze_compression_compare) != NULL;
    pthread_mutex_unlock(&uct_ze_compression.lock);
    return is_noted;
}

uct_ze_compression_t uct_ze_compression_of(const uct_ze_memory_t *memory)
{
    if (uct_ze_is_inherited) {
        return UCT_ZE_COMPRESSION_UNKNOWN;
    }

    /* Virtual memory is never compressed. */
    if ((memory->type != UCS_MEMORY_TYPE_ZE_DEVICE) ||
        uct_ze_compression_is_noted(memory) ||
        (uct_ze_memory_ask_virtual(memory) == ZE_RESULT_SUCCESS)) {
        return UCT_ZE_PLAIN;
    }
    return uct_ze_compression_default(memory->device);
}

int uct_ze_compression_is_likely(const uct_ze_device_t *device)
{
    pthread_once(&uct_ze_compression.once, uct_ze_compression_read_settings);
    return (device->ip_version >= UCT_ZE_IP_XE2) &&
           !uct_ze_compression.is_turned_off &&
           ((uct_ze_num_devices() == 1) || !uct_ze_driver_heeds_peers(device));
}

/* Where compression is off, the driver ignores the flag of a peer's handle. */
int uct_ze_compression_can_import(const uct_ze_device_t *device, uint64_t card)
{
    pthread_once(&uct_ze_compression.once, uct_ze_compression_read_settings);
    return (device->card == card) && !uct_ze_is_inherited &&
           (!uct_ze_compression.may_have_debug_keys ||
            ((device->driver->version >= UCT_ZE_FIRST_TO_MAP) &&
             (uct_ze_compression_default(device) == UCT_ZE_COMPRESSED)));
}

int uct_ze_compression_is_flagged(const uct_ze_driver_t *driver)
{
    return driver->version > UCT_ZE_LAST_WITHOUT_FLAG;
}
