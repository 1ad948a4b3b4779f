/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "memory.h"

static uct_ze_fixed_t mca_ze_fixed;

void mca_ze_memory_init(void)
{
    mca_ze_fixed = *mca_ze_plugin->fixed();
}

static int mca_ze_no_driver_knows(const void *address)
{
    ze_memory_allocation_properties_t props = {
            .stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES};
    const uct_ze_driver_t *driver;

    for (unsigned i = 0; (driver = mca_ze_plugin->driver_at(i)) != NULL; ++i) {
        if ((zeMemGetAllocProperties(driver->context, address, &props, NULL) !=
             ZE_RESULT_SUCCESS) ||
            (props.type != ZE_MEMORY_TYPE_UNKNOWN)) {
            return 0;
        }
    }
    return 1;
}

static int mca_ze_is_for_gpu(const uct_ze_memory_t *memory)
{
    return (memory->type == UCS_MEMORY_TYPE_ZE_DEVICE) ||
           (memory->type == UCS_MEMORY_TYPE_ZE_MANAGED);
}

static int mca_ze_driver_result(ze_result_t result)
{
    switch (result) {
    case ZE_RESULT_SUCCESS:
        return OPAL_SUCCESS;
    case ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY:
    case ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY:
    case ZE_RESULT_ERROR_UNSUPPORTED_SIZE:
        return OPAL_ERR_OUT_OF_RESOURCE;
    default:
        return OPAL_ERROR;
    }
}

/* No GPU memory exists before the application has started Level Zero. */
static int mca_ze_find(const void *address, uct_ze_memory_t *memory)
{
    return mca_ze_plugin->has_started() &&
           (mca_ze_plugin->query((uintptr_t)address, memory) == UCS_OK) &&
           mca_ze_is_for_gpu(memory);
}

/* The plugin's full query would slow programs that never use the GPU. */
static UCS_F_NOINLINE int mca_ze_ask_drivers(const void *address, int *device_p)
{
    uct_ze_memory_t memory;

    if (!mca_ze_plugin->has_started() || (((uintptr_t)address <= INTPTR_MAX) &&
                                          mca_ze_no_driver_knows(address))) {
        return 0;
    }

    /* A freed GPU address would crash the CPU; this way its copy fails. */
    if (mca_ze_plugin->query((uintptr_t)address, &memory) != UCS_OK) {
        return address != NULL;
    }
    if (!mca_ze_is_for_gpu(&memory)) {
        return 0;
    }

    mca_ze_plugin->note_use(&memory);
    if (memory.device != NULL) {
        *device_p = (int)memory.device->index;
    }
    return 1;
}

/*
 * A short reduction asks about four buffers, mostly on the heap or the stack.
 *
 * Managed memory does not get the flag for unified memory, on which MPI-IO
 * would pass it to Linux. A system call cannot bring its pages back from the
 * GPU.
 */
int mca_ze_check_addr(const void *address, int *device_p, uint64_t *flags_p)
{
    *device_p = MCA_ACCELERATOR_NO_DEVICE_ID;
    *flags_p  = 0;
    if (uct_ze_fixed_contains(&mca_ze_fixed, (uintptr_t)address)) {
        return 0;
    }
    return mca_ze_ask_drivers(address, device_p);
}

int mca_ze_is_on_gpu(const void *address)
{
    uint64_t flags;
    int device;

    return mca_ze_check_addr(address, &device, &flags);
}

static const uct_ze_device_t *mca_ze_find_owner(const void *address,
                                                uct_ze_memory_t *memory)
{
    if (!mca_ze_find(address, memory) ||
        (memory->type != UCS_MEMORY_TYPE_ZE_DEVICE)) {
        return NULL;
    }
    return memory->device;
}

const uct_ze_device_t *mca_ze_owner(const void *address, size_t length)
{
    const uct_ze_device_t *device;
    uct_ze_memory_t memory;

    if ((mca_ze_plugin == NULL) || !mca_ze_is_on_gpu(address)) {
        return NULL;
    }

    device = mca_ze_find_owner(address, &memory);
    if ((device != NULL) &&
        !uct_ze_range_contains(memory.base, memory.size, (uintptr_t)address,
                               length) &&
        (mca_ze_find_owner(UCS_PTR_BYTE_OFFSET(address, length - 1), &memory) !=
         device)) {
        return NULL;
    }
    return device;
}

int mca_ze_get_address_range(int device, const void *address, void **base_p,
                             size_t *size_p)
{
    uct_ze_memory_t memory;

    if (!mca_ze_find(address, &memory)) {
        return OPAL_ERR_BAD_PARAM;
    }

    *base_p = (void *)memory.base;
    *size_p = memory.size;
    return OPAL_SUCCESS;
}

/* Each driver counts its objects by itself, in 32 bits. */
int mca_ze_get_buffer_id(int device, const void *address, uint64_t *id_p)
{
    uct_ze_memory_t memory;

    if (!mca_ze_find(address, &memory)) {
        return OPAL_ERR_BAD_PARAM;
    }

    *id_p = memory.id ^ ((uint64_t)memory.driver->index << 56);
    return OPAL_SUCCESS;
}

int mca_ze_get_device(int *device_p)
{
    const uct_ze_device_t *recent = mca_ze_plugin->recent_device();

    *device_p = (recent != NULL) ? (int)recent->index : 0;
    return OPAL_SUCCESS;
}

/* Returns NULL if there is no such GPU, or none yet. */
static const uct_ze_device_t *mca_ze_device(int id)
{
    if (!mca_ze_plugin->has_started()) {
        return NULL;
    }
    if (id == MCA_ACCELERATOR_NO_DEVICE_ID) {
        mca_ze_get_device(&id);
    }
    return mca_ze_plugin->device_at(id);
}

int mca_ze_mem_alloc(int id, void **address_p, size_t size)
{
    ze_device_mem_alloc_desc_t desc = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
    const uct_ze_device_t *device;

    mca_ze_plugin->start();
    device = mca_ze_device(id);
    if ((device == NULL) || (size == 0)) {
        return OPAL_ERR_BAD_PARAM;
    }
    return mca_ze_driver_result(zeMemAllocDevice(device->driver->context, &desc,
                                                 size, 0, device->handle,
                                                 address_p));
}

int mca_ze_mem_release(int device, void *address)
{
    uct_ze_memory_t memory;

    if (address == NULL) {
        return OPAL_SUCCESS;
    }
    if (!mca_ze_find(address, &memory) || (memory.base != (uintptr_t)address)) {
        return OPAL_ERR_BAD_PARAM;
    }
    return mca_ze_driver_result(zeMemFree(memory.driver->context, address));
}

int mca_ze_get_device_pci_attr(int id, opal_accelerator_pci_attr_t *attr)
{
    ze_pci_ext_properties_t pci = {
            .stype = ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES};
    const uct_ze_device_t *device = mca_ze_device(id);
    ze_result_t result;

    if (device == NULL) {
        return OPAL_ERR_BAD_PARAM;
    }

    result = zeDevicePciGetPropertiesExt(device->handle, &pci);
    *attr  = (opal_accelerator_pci_attr_t){pci.address.domain, pci.address.bus,
                                           pci.address.device,
                                           pci.address.function};
    return mca_ze_driver_result(result);
}

int mca_ze_device_can_access_peer(int *has_access_p, int id, int peer_id)
{
    const uct_ze_device_t *device = mca_ze_device(id);
    const uct_ze_device_t *peer   = mca_ze_device(peer_id);
    ze_result_t result            = ZE_RESULT_SUCCESS;
    ze_bool_t has_access          = 0;

    if ((device == NULL) || (peer == NULL)) {
        return OPAL_ERR_BAD_PARAM;
    }

    if (device->driver == peer->driver) {
        result = zeDeviceCanAccessPeer(device->handle, peer->handle,
                                       &has_access);
    }
    *has_access_p = has_access;
    return mca_ze_driver_result(result);
}
