#include "ze_compression.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* 25.48 stopped compressing while a peer is visible. */
#define UCT_ZE_FIRST_TO_SPARE_PEERS UCT_ZE_BUILD(36300)

/* 26.09 got the flag in an update, which has the same version. */
#define UCT_ZE_LAST_WITHOUT_FLAG UCT_ZE_BUILD(37435)

/* Compression by default came with Xe2. Only Arc B heeds its peers. */
#define UCT_ZE_IP_ARC_B     UCT_ZE_IP(20U, 1U)
#define UCT_ZE_IP_ARC_B_END UCT_ZE_IP(20U, 3U)

/* The driver reads its debug settings, also from files, only with this. */
#define UCT_ZE_DEBUG_KEYS "NEOReadDebugKeys"

static int uct_ze_is_turned_off, uct_ze_has_debug_keys;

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
 * one counts only if the process started with it, or has no record of that.
 */
static int uct_ze_variable_is(const char *name, const char *value)
{
    const char *now = getenv(name);
    char wanted[64];

    snprintf(wanted, sizeof(wanted), "%s=%s", name, value);
    return (now != NULL) && (strcmp(now, value) == 0) &&
           uct_ze_started_with(wanted, sizeof(wanted), 1);
}

static void uct_ze_compression_read_settings(void)
{
    static const char keys[] = UCT_ZE_DEBUG_KEYS "=";

    uct_ze_is_turned_off =
            uct_ze_variable_is(UCT_ZE_DEBUG_KEYS, "1") &&
            uct_ze_variable_is("RenderCompressedBuffersEnabled", "0");
    uct_ze_has_debug_keys = (getenv(UCT_ZE_DEBUG_KEYS) != NULL) ||
                            uct_ze_started_with(keys, strlen(keys), 0);
}

static void uct_ze_compression_need_settings(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, uct_ze_compression_read_settings);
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

static int uct_ze_device_never_compresses(const uct_ze_device_t *device)
{
    uct_ze_compression_need_settings();
    return (device->ip_version < UCT_ZE_IP_XE2) || uct_ze_is_turned_off;
}

/* A driver that can decompress on export compresses beside a peer too. */
int uct_ze_compression_is_off(const uct_ze_device_t *device)
{
    return uct_ze_device_never_compresses(device) ||
           (!uct_ze_compression_is_flagged(device->driver) &&
            uct_ze_driver_heeds_peers(device) &&
            uct_ze_device_has_peer(device));
}

/* Where compression is off, the driver ignores the flag of a peer's handle. */
int uct_ze_compression_can_import(const uct_ze_device_t *device, uint64_t card)
{
    uct_ze_compression_need_settings();
    return (device->card == card) && !uct_ze_has_debug_keys;
}

int uct_ze_compression_is_flagged(const uct_ze_driver_t *driver)
{
    return driver->version > UCT_ZE_LAST_WITHOUT_FLAG;
}

int uct_ze_compression_spares_peers(const uct_ze_device_t *device)
{
    return uct_ze_driver_heeds_peers(device) ||
           uct_ze_device_never_compresses(device);
}
