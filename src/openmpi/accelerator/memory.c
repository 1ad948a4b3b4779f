#include "memory.h"
#include "status.h"

#include <uct/ze/base/ze_memory.h>

#include <ucs/sys/math.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The end of the heap. UCX's memory hooks make sbrk(0) slow. */
extern void *__curbrk;

/* Where no driver can have put anything. Each is empty if it is unknown. */
static struct {
    uintptr_t heap_start;
    uintptr_t stack_start;
    uintptr_t stack_end;
} mca_ze_host = {.heap_start = UINTPTR_MAX};

void mca_ze_memory_init(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char *line = NULL, *rest;
    size_t size;

    if (maps == NULL) {
        return;
    }

    while (getline(&line, &size, maps) > 0) {
        uintptr_t start  = strtoul(line, &rest, 16);
        const char *name = strpbrk(line, "[/");

        if ((name != NULL) && (strcmp(name, "[heap]\n") == 0)) {
            mca_ze_host.heap_start = ucs_min(mca_ze_host.heap_start, start);
        } else if ((name != NULL) && (strcmp(name, "[stack]\n") == 0)) {
            mca_ze_host.stack_start = start;
            mca_ze_host.stack_end   = strtoul(rest + 1, NULL, 16);
        }
    }
    free(line);
    fclose(maps);
}

/*
 * A short reduction asks about six buffers, most of them Open MPI's own. Asking
 * the driver about each would slow programs that never use the GPU.
 */
static int mca_ze_is_known_host(uintptr_t address)
{
    return ((address >= mca_ze_host.heap_start) &&
            (address < (uintptr_t)__curbrk)) ||
           ((address >= mca_ze_host.stack_start) &&
            (address < mca_ze_host.stack_end));
}

/* Returns whether it is device or managed memory. */
static int mca_ze_find(const void *address, uct_ze_memory_t *memory)
{
    return (uct_ze_memory_query((uintptr_t)address, memory) == UCS_OK) &&
           ((memory->type == UCS_MEMORY_TYPE_ZE_DEVICE) ||
            (memory->type == UCS_MEMORY_TYPE_ZE_MANAGED));
}

int mca_ze_check_addr(const void *address, int *device_p, uint64_t *flags_p)
{
    uct_ze_memory_t memory;

    *device_p = MCA_ACCELERATOR_NO_DEVICE_ID;
    *flags_p  = 0;
    if (mca_ze_is_known_host((uintptr_t)address)) {
        return 0;
    }

    /* A freed GPU address would crash the CPU; this way its copy fails. */
    if (!mca_ze_find(address, &memory)) {
        return ((uintptr_t)address & UCT_ZE_GPU_ADDRESS_BIT) != 0;
    }

    uct_ze_memory_note_use(&memory);
    if (memory.device != NULL) {
        *device_p = (int)memory.device->index;
    }
    if (memory.type == UCS_MEMORY_TYPE_ZE_MANAGED) {
        *flags_p = MCA_ACCELERATOR_FLAGS_UNIFIED_MEMORY;
    }
    return 1;
}

int mca_ze_is_on_gpu(const void *address)
{
    uint64_t flags;
    int device;

    return mca_ze_check_addr(address, &device, &flags);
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
    const uct_ze_device_t *recent = uct_ze_memory_recent_device();

    *device_p = (recent != NULL) ? (int)recent->index : 0;
    return OPAL_SUCCESS;
}

/* Returns NULL if there is no such GPU. */
static const uct_ze_device_t *mca_ze_device(int id)
{
    if (id == MCA_ACCELERATOR_NO_DEVICE_ID) {
        mca_ze_get_device(&id);
    }
    return uct_ze_device_at(id);
}

int mca_ze_mem_alloc(int id, void **address_p, size_t size)
{
    ze_device_mem_alloc_desc_t desc = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
    const uct_ze_device_t *device = mca_ze_device(id);

    if ((device == NULL) || (size == 0)) {
        return OPAL_ERR_BAD_PARAM;
    }
    return mca_ze_result(UCT_ZE_TRY(zeMemAllocDevice, device->driver->context,
                                    &desc, size, 0, device->handle, address_p));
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
    return mca_ze_result(
            UCT_ZE_CALL(zeMemFree, memory.driver->context, address));
}

int mca_ze_get_device_pci_attr(int id, opal_accelerator_pci_attr_t *attr)
{
    ze_pci_ext_properties_t pci = {
            .stype = ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES};
    const uct_ze_device_t *device = mca_ze_device(id);
    ucs_status_t status;

    if (device == NULL) {
        return OPAL_ERR_BAD_PARAM;
    }

    status = UCT_ZE_TRY(zeDevicePciGetPropertiesExt, device->handle, &pci);
    *attr  = (opal_accelerator_pci_attr_t){pci.address.domain, pci.address.bus,
                                           pci.address.device,
                                           pci.address.function};
    return mca_ze_result(status);
}

int mca_ze_device_can_access_peer(int *has_access_p, int id, int peer_id)
{
    const uct_ze_device_t *device = mca_ze_device(id);
    const uct_ze_device_t *peer   = mca_ze_device(peer_id);
    ucs_status_t status           = UCS_OK;
    ze_bool_t has_access          = 0;

    if ((device == NULL) || (peer == NULL)) {
        return OPAL_ERR_BAD_PARAM;
    }

    if (device->driver == peer->driver) {
        status = UCT_ZE_TRY(zeDeviceCanAccessPeer, device->handle, peer->handle,
                            &has_access);
    }
    *has_access_p = has_access;
    return mca_ze_result(status);
}
