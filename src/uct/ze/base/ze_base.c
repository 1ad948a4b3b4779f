/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_base.h"

#include <ucs/sys/math.h>

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define UCT_ZE_MAX_GROUPS   16
#define UCT_ZE_INTEL_VENDOR 0x8086

#define UCT_ZE_STATUS_SECONDS 0.25

/* Above the name that UCX derives from the PCI address */
#define UCT_ZE_NAME_PRIORITY 10

static struct {
    uct_ze_driver_t drivers[UCT_ZE_MAX_DRIVERS];
    uct_ze_device_t devices[UCT_ZE_MAX_DEVICES];
    unsigned num_drivers;
    unsigned num_devices;
    unsigned num_roots;

    /* The two counts as other threads see them, once all is ready */
    _Atomic unsigned shown_drivers;
    _Atomic unsigned shown_devices;
    int has_missed_devices;
    uint64_t process_id;
    _Atomic uint64_t failed_devices; /* a bit for each index */
    pthread_mutex_t lock;            /* guards users and the contexts */
    unsigned users;
} uct_ze_base = {.lock = PTHREAD_MUTEX_INITIALIZER};

_Atomic int uct_ze_base_is_waiting;

int uct_ze_is_inherited;

_Thread_local int uct_ze_is_testing;

ucs_status_t uct_ze_report_failure(ucs_log_level_t level, const char *function,
                                   ze_result_t result)
{
    ucs_status_t status;

    switch (result) {
    case ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY:
    case ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY:
    case ZE_RESULT_ERROR_UNSUPPORTED_SIZE:
        status = UCS_ERR_NO_MEMORY;
        break;
    case ZE_RESULT_ERROR_UNSUPPORTED_FEATURE:
        status = UCS_ERR_UNSUPPORTED;
        break;
    case ZE_RESULT_ERROR_INVALID_ARGUMENT:
        status = UCS_ERR_INVALID_PARAM;
        break;
    default:
        status = UCS_ERR_IO_ERROR;
        break;
    }

    ucs_log(uct_ze_is_testing ? ucs_max(level, UCS_LOG_LEVEL_DIAG) : level,
            "%s failed with 0x%x (%s)", function, result,
            (result == ZE_RESULT_ERROR_DEVICE_LOST) ?
                    "device lost" :
                    ucs_status_string(status));
    return status;
}

/* For what discovery cannot do without */
static int uct_ze_is_found(ucs_status_t status)
{
    uct_ze_base.has_missed_devices |= (status != UCS_OK);
    return status == UCS_OK;
}

/* They are the last group that only copies. */
static void uct_ze_find_link_engines(uct_ze_device_t *device, uint32_t group,
                                     uint32_t num_queues)
{
    if (device->num_link_engines == 0) {
        device->link_group       = group;
        device->num_link_engines = ucs_min(num_queues, UCT_ZE_MAX_LINK_ENGINES);
    }
}

static void uct_ze_find_groups(uct_ze_device_t *device)
{
    ze_command_queue_group_properties_t groups[UCT_ZE_MAX_GROUPS] = {0};
    uint32_t count = UCT_ZE_MAX_GROUPS;

    for (uint32_t i = 0; i < count; ++i) {
        groups[i].stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES;
    }
    if (!uct_ze_is_found(UCT_ZE_TRY(zeDeviceGetCommandQueueGroupProperties,
                                    device->handle, &count, groups))) {
        count = 0;
    }

    /* Backwards, so that the first group of each kind wins. */
    device->copy_group    = UCT_ZE_NO_GROUP;
    device->compute_group = UCT_ZE_NO_GROUP;
    while (count-- > 0) {
        if (groups[count].flags &
            ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE) {
            device->compute_group = count;
        } else if (groups[count].flags &
                   ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY) {
            device->copy_group = count;
            uct_ze_find_link_engines(device, count, groups[count].numQueues);
        }
    }
    if ((device->link_group == device->copy_group) &&
        (device->num_link_engines == 1)) {
        device->num_link_engines = 0;
    }
    if (device->copy_group == UCT_ZE_NO_GROUP) {
        device->copy_group = device->compute_group;
    }
}

static void uct_ze_add_to_topology(uct_ze_device_t *device)
{
    ze_pci_ext_properties_t pci = {
            .stype = ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES};
    ucs_sys_bus_id_t bus_id;

    device->sys_dev = UCS_SYS_DEVICE_ID_UNKNOWN;
    if (UCT_ZE_TRY(zeDevicePciGetPropertiesExt, device->handle, &pci) !=
        UCS_OK) {
        return;
    }

    device->card    = UCT_ZE_CARD(pci.address.domain, pci.address.bus,
                                  pci.address.device, pci.address.function);
    bus_id.domain   = pci.address.domain;
    bus_id.bus      = pci.address.bus;
    bus_id.slot     = pci.address.device;
    bus_id.function = pci.address.function;

    /* Tiles share an address; the index gives each an entry of its own. */
    if (!uct_ze_abi_topology_takes(&bus_id) ||
        (ucs_topo_find_device_by_bus_id_and_user_value(
                 &bus_id, device->index, &device->sys_dev) != UCS_OK)) {
        device->sys_dev = UCS_SYS_DEVICE_ID_UNKNOWN;
        return;
    }
    ucs_topo_sys_device_set_name(device->sys_dev, device->name,
                                 UCT_ZE_NAME_PRIORITY);
}

/* Tiles differ in the last byte. The top bit keeps clear of PCI addresses. */
static uint64_t uct_ze_card_from_uuid(const ze_device_uuid_t *uuid)
{
    uint64_t card = 0;

    for (size_t i = 0; i < sizeof(uuid->id) - 1; ++i) {
        card = (card * 257) + uuid->id[i];
    }
    return card | UCS_BIT(63);
}

/* Returns NULL for no usable GPU. */
static uct_ze_device_t *uct_ze_add_device(const uct_ze_driver_t *driver,
                                          ze_device_handle_t handle,
                                          const char *name)
{
    ze_device_ip_version_ext_t ip = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT};
    ze_device_properties_t props = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES, .pNext = &ip};
    uct_ze_device_t *device;

    if (!uct_ze_is_found(UCT_ZE_TRY(zeDeviceGetProperties, handle, &props)) ||
        (props.type != ZE_DEVICE_TYPE_GPU)) {
        return NULL;
    }
    if (uct_ze_base.num_devices == UCT_ZE_MAX_DEVICES) {
        UCT_ZE_WARN_ONCE("ze: using only the first %d GPUs and tiles. Choose "
                         "fewer with ZE_AFFINITY_MASK.",
                         UCT_ZE_MAX_DEVICES);
        return NULL;
    }

    device = &uct_ze_base.devices[uct_ze_base.num_devices];
    *device =
            (uct_ze_device_t){.driver   = driver,
                              .handle   = handle,
                              .index    = uct_ze_base.num_devices,
                              .ordinal  = uct_ze_base.num_roots,
                              .uuid     = props.uuid,
                              .is_intel = props.vendorId == UCT_ZE_INTEL_VENDOR,
                              .ip_version = ip.ipVersion,
                              .card       = uct_ze_card_from_uuid(&props.uuid)};
    device->is_tile = (props.flags & ZE_DEVICE_PROPERTY_FLAG_SUBDEVICE) != 0;
    snprintf(device->name, sizeof(device->name), "%s", name);

    uct_ze_find_groups(device);
    if (device->copy_group == UCT_ZE_NO_GROUP) {
        return NULL;
    }

    uct_ze_add_to_topology(device);
    ucs_debug("ze: %s is %s, system device %u", device->name, props.name,
              device->sys_dev);
    ++uct_ze_base.num_devices;
    return device;
}

static void uct_ze_add_tiles(uct_ze_device_t *card)
{
    ze_device_handle_t tiles[UCT_ZE_MAX_TILES] = {0};
    uint32_t count                             = UCT_ZE_MAX_TILES;
    char name[sizeof(card->name)];

    /* If in doubt, its allocations may span tiles. */
    card->num_tiles = UCT_ZE_MAX_TILES;
    if (UCT_ZE_TRY(zeDeviceGetSubDevices, card->handle, &count, tiles) !=
        UCS_OK) {
        return;
    }

    card->num_tiles = count;
    for (uint32_t i = 0; i < count; ++i) {
        snprintf(name, sizeof(name), "GPU%u.%u", card->ordinal, i);
        for (unsigned known = 0; known < uct_ze_base.num_devices; ++known) {
            if (uct_ze_base.devices[known].handle == tiles[i]) {
                card->tiles[i] = &uct_ze_base.devices[known];
            }
        }
        if (card->tiles[i] == NULL) {
            card->tiles[i] = uct_ze_add_device(card->driver, tiles[i], name);
        }
    }
}

/*
 * The COMBINED hierarchy lists only tiles, yet a program may allocate on their
 * card. That follows its last tile, whose ordinal it shares.
 */
static void uct_ze_add_card_above(const uct_ze_device_t *tile)
{
    ze_device_handle_t tiles[UCT_ZE_MAX_TILES] = {0}, handle = NULL;
    uint32_t count = UCT_ZE_MAX_TILES;
    char name[sizeof(tile->name)];
    uct_ze_device_t *card;

    if (!uct_ze_is_found(
                UCT_ZE_TRY(zeDeviceGetRootDevice, tile->handle, &handle)) ||
        (handle == NULL) ||
        !uct_ze_is_found(
                UCT_ZE_TRY(zeDeviceGetSubDevices, handle, &count, tiles)) ||
        (count == 0) || (tiles[count - 1] != tile->handle)) {
        return;
    }

    snprintf(name, sizeof(name), "GPU%u-%u", tile->ordinal - (count - 1),
             tile->ordinal);
    card = uct_ze_add_device(tile->driver, handle, name);
    if (card != NULL) {
        uct_ze_add_tiles(card);
    }
}

static void uct_ze_add_root(const uct_ze_driver_t *driver,
                            ze_device_handle_t handle)
{
    uct_ze_device_t *root;
    char name[sizeof(root->name)];

    snprintf(name, sizeof(name), "GPU%u", uct_ze_base.num_roots);
    root = uct_ze_add_device(driver, handle, name);
    if (root == NULL) {
        return;
    }

    if (root->is_tile) {
        uct_ze_add_card_above(root);
    } else {
        uct_ze_add_tiles(root);
    }
    ++uct_ze_base.num_roots;
}

static void uct_ze_add_driver(ze_driver_handle_t handle)
{
    ze_driver_properties_t props = {
            .stype = ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES};
    uct_ze_driver_t *driver = &uct_ze_base.drivers[uct_ze_base.num_drivers];
    unsigned roots_before   = uct_ze_base.num_roots;
    ze_device_handle_t roots[UCT_ZE_MAX_DEVICES] = {0};
    uint32_t count                               = UCT_ZE_MAX_DEVICES;

    if (!uct_ze_is_found(UCT_ZE_TRY(zeDriverGetProperties, handle, &props)) ||
        !uct_ze_is_found(UCT_ZE_TRY(zeDeviceGet, handle, &count, roots))) {
        return;
    }

    driver->handle  = handle;
    driver->version = props.driverVersion;
    driver->index   = uct_ze_base.num_drivers;
    for (uint32_t i = 0; i < count; ++i) {
        uct_ze_add_root(driver, roots[i]);
    }
    if (uct_ze_base.num_roots > roots_before) {
        ++uct_ze_base.num_drivers;
    }
}

static void uct_ze_base_before_fork(void)
{
    pthread_mutex_lock(&uct_ze_base.lock);
}

static void uct_ze_base_after_fork(void)
{
    pthread_mutex_unlock(&uct_ze_base.lock);
}

static void uct_ze_base_in_child(void)
{
    /* Intel's driver keeps its address spaces after its last context. */
    uct_ze_is_inherited |=
            (uct_ze_base.users > 0) && (uct_ze_base.num_devices > 0);
    for (unsigned i = 0; i < uct_ze_base.num_devices; ++i) {
        uct_ze_is_inherited |= uct_ze_base.devices[i].is_intel;
    }

    /* With their parent's id, two children would take each other for self. */
    uct_ze_is_inherited |=
            (getentropy(&uct_ze_base.process_id, sizeof(uint64_t)) != 0);
    uct_ze_base_after_fork();
}

int uct_ze_base_prepare(void)
{
    if (getentropy(&uct_ze_base.process_id, sizeof(uint64_t)) != 0) {
        ucs_error("ze: the kernel gives no random numbers: %m");
        return 0;
    }
    if (pthread_atfork(uct_ze_base_before_fork, uct_ze_base_after_fork,
                       uct_ze_base_in_child) != 0) {
        ucs_warn("ze: cannot register for fork");
    }
    uct_ze_base_is_waiting = 1;
    return 1;
}

static void uct_ze_discover(void)
{
    ze_driver_handle_t handles[UCT_ZE_MAX_DRIVERS];
    uint32_t count = uct_ze_init_drivers(handles);

    ucs_debug("ze: Level Zero has %u drivers", count);
    uct_ze_base.num_drivers = uct_ze_base.num_devices = uct_ze_base.num_roots =
            0;
    uct_ze_base.has_missed_devices =
            (count == 0) && uct_ze_init_hides_drivers();
    for (uint32_t i = 0; i < count; ++i) {
        uct_ze_add_driver(handles[i]);
    }
}

unsigned uct_ze_num_devices(void)
{
    return uct_ze_base.shown_devices;
}

int uct_ze_has_missed_devices(void)
{
    return uct_ze_base.has_missed_devices;
}

/* A card's copy engines are a tile's, and only the tile shows their reset. */
ze_result_t uct_ze_device_status(const uct_ze_device_t *device)
{
    ze_result_t result = zeDeviceGetStatus(device->handle);

    for (unsigned i = 0;
         (result == ZE_RESULT_SUCCESS) && (i < device->num_tiles); ++i) {
        if (device->tiles[i] != NULL) {
            result = zeDeviceGetStatus(device->tiles[i]->handle);
        }
    }
    return result;
}

int uct_ze_device_is_lost(const uct_ze_device_t *device)
{
    ucs_status_t status = UCT_ZE_TRY(uct_ze_device_status, device);

    return (status != UCS_OK) && (status != UCS_ERR_UNSUPPORTED);
}

int uct_ze_device_seems_lost(const uct_ze_device_t *device)
{
    /* Until when each counts as sound. A lost one is asked about each time. */
    static _Atomic double sound_until[UCT_ZE_MAX_DEVICES];
    double now = uct_ze_coarse_seconds();

    if (ucs_likely(now < sound_until[device->index]) || uct_ze_is_inherited) {
        return 0;
    }
    if (uct_ze_device_status(device) == ZE_RESULT_ERROR_DEVICE_LOST) {
        return 1;
    }
    sound_until[device->index] = now + UCT_ZE_STATUS_SECONDS;
    return 0;
}

int uct_ze_device_is_only_card(const uct_ze_device_t *device)
{
    const uct_ze_device_t *other;

    for (unsigned i = 0; (other = uct_ze_device_at(i)) != NULL; ++i) {
        if ((other->driver == device->driver) &&
            (other->card != device->card)) {
            return 0;
        }
    }
    return 1;
}

int uct_ze_device_has_failed(const uct_ze_device_t *device)
{
    return (uct_ze_base.failed_devices & UCS_BIT(device->index)) != 0;
}

void uct_ze_device_note_status(const uct_ze_device_t *device,
                               ucs_status_t status)
{
    if ((status == UCS_ERR_IO_ERROR) || (status == UCS_ERR_TIMED_OUT)) {
        uct_ze_base.failed_devices |= UCS_BIT(device->index);
    }
}

uint64_t uct_ze_process_id(void)
{
    return uct_ze_base.process_id;
}

static double uct_ze_read_clock(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (double)now.tv_sec + ((double)now.tv_nsec * 1e-9);
}

double uct_ze_coarse_seconds(void)
{
    return uct_ze_read_clock(CLOCK_MONOTONIC_COARSE);
}

double uct_ze_seconds(void)
{
    return uct_ze_read_clock(CLOCK_MONOTONIC);
}

static void uct_ze_destroy_contexts(unsigned count)
{
    while (count-- > 0) {
        UCT_ZE_TRY(zeContextDestroy, uct_ze_base.drivers[count].context);
        uct_ze_base.drivers[count].context = NULL;
    }
}

static ucs_status_t uct_ze_create_contexts(void)
{
    ze_context_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};

    for (unsigned i = 0; i < uct_ze_base.num_drivers; ++i) {
        uct_ze_driver_t *driver = &uct_ze_base.drivers[i];
        ucs_status_t status = UCT_ZE_TRY(zeContextCreate, driver->handle, &desc,
                                         &driver->context);

        if (status != UCS_OK) {
            ucs_error("ze: the driver cannot create a context (%s). "
                      "UCX_MODULES=^ze leaves the plugin out.",
                      ucs_status_string(status));
            uct_ze_destroy_contexts(i);
            return status;
        }
    }
    return UCS_OK;
}

/* Without contexts for those who have the base open, it shows no GPU. */
void uct_ze_base_start(int is_last_try)
{
    if (!uct_ze_base_is_waiting) {
        return;
    }

    uct_ze_discover();
    if (uct_ze_base.has_missed_devices && !is_last_try) {
        return;
    }
    if (uct_ze_base.has_missed_devices) {
        ucs_error("ze: the driver failed to describe a GPU, whose memory "
                  "therefore cannot be sent or received. UCX_LOG_LEVEL=diag "
                  "shows how; UCX_MODULES=^ze leaves the plugin out.");
    }

    pthread_mutex_lock(&uct_ze_base.lock);
    if ((uct_ze_base.users == 0) || (uct_ze_create_contexts() == UCS_OK)) {
        uct_ze_base.shown_drivers = uct_ze_base.num_drivers;
        uct_ze_base.shown_devices = uct_ze_base.num_devices;
        uct_ze_base_is_waiting    = 0;
    } else {
        uct_ze_base_is_waiting = !is_last_try;
    }
    pthread_mutex_unlock(&uct_ze_base.lock);
}

ucs_status_t uct_ze_base_open(void)
{
    ucs_status_t status = UCS_OK;

    pthread_mutex_lock(&uct_ze_base.lock);
    if ((uct_ze_base.users == 0) && (uct_ze_base.shown_drivers > 0) &&
        !uct_ze_is_inherited) {
        status = uct_ze_create_contexts();
    }
    uct_ze_base.users += (status == UCS_OK);
    pthread_mutex_unlock(&uct_ze_base.lock);
    return status;
}

void uct_ze_base_close(void)
{
    pthread_mutex_lock(&uct_ze_base.lock);
    if (!uct_ze_is_inherited && (--uct_ze_base.users == 0)) {
        uct_ze_destroy_contexts(uct_ze_base.shown_drivers);
    }
    pthread_mutex_unlock(&uct_ze_base.lock);
}

const uct_ze_driver_t *uct_ze_driver_at(unsigned index)
{
    return (index < uct_ze_base.shown_drivers) ? &uct_ze_base.drivers[index] :
                                                 NULL;
}

const uct_ze_device_t *uct_ze_device_at(unsigned index)
{
    return (index < uct_ze_base.shown_devices) ? &uct_ze_base.devices[index] :
                                                 NULL;
}

/* Returns the first device for which the condition holds. */
#define UCT_ZE_RETURN_DEVICE_IF(_condition) \
    for (unsigned _i = 0; _i < uct_ze_base.shown_devices; ++_i) { \
        const uct_ze_device_t *device = &uct_ze_base.devices[_i]; \
        if (_condition) { \
            return device; \
        } \
    } \
    return NULL

const uct_ze_device_t *uct_ze_device_by_ordinal(unsigned long ordinal)
{
    UCT_ZE_RETURN_DEVICE_IF(device->ordinal == ordinal);
}

const uct_ze_device_t *uct_ze_device_by_handle(ze_device_handle_t handle)
{
    UCT_ZE_RETURN_DEVICE_IF(device->handle == handle);
}

const uct_ze_device_t *uct_ze_device_by_sys_dev(ucs_sys_device_t sys_dev)
{
    UCT_ZE_RETURN_DEVICE_IF((sys_dev != UCS_SYS_DEVICE_ID_UNKNOWN) &&
                            (device->sys_dev == sys_dev));
}

const uct_ze_device_t *uct_ze_device_by_card(uint64_t card)
{
    UCT_ZE_RETURN_DEVICE_IF(device->card == card);
}

const uct_ze_device_t *uct_ze_device_by_uuid(const ze_device_uuid_t *uuid)
{
    UCT_ZE_RETURN_DEVICE_IF(memcmp(&device->uuid, uuid, sizeof(*uuid)) == 0);
}
