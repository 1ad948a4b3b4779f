#include "memory.h"
#include "status.h"

#include <uct/ze/base/ze_memory.h>

#include <dlfcn.h>

static uct_ze_fixed_t mca_ze_fixed;

void mca_ze_memory_init(void)
{
    mca_ze_fixed = *uct_ze_memory_fixed();
}

static int mca_ze_no_driver_knows(const void *address)
{
    ze_memory_allocation_properties_t props = {
            .stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES};
    const uct_ze_driver_t *driver;

    for (unsigned i = 0; (driver = uct_ze_driver_at(i)) != NULL; ++i) {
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

/* Another thread may still be in its first call. Only the plugin sees that. */
static int mca_ze_may_start(void)
{
    static int (*_Atomic is_over)(void);
    void *plugin;

    if (is_over == NULL) {
        plugin = dlopen("libuct_ze.so.0", RTLD_LAZY | RTLD_NOLOAD);
        if (plugin != NULL) {
            is_over = (int (*)(void))dlsym(plugin, "uct_ze_start_is_over");
        }
    }
    return (is_over == NULL) || is_over();
}

/* No GPU memory exists before the application has started Level Zero. */
static int mca_ze_has_started(void)
{
    if (ucs_unlikely(uct_ze_base_is_waiting) && uct_ze_init_has_begun() &&
        mca_ze_may_start()) {
        uct_ze_base_start();
    }
    return !uct_ze_base_is_waiting;
}

static int mca_ze_find(const void *address, uct_ze_memory_t *memory)
{
    return mca_ze_has_started() &&
           (uct_ze_memory_query((uintptr_t)address, memory) == UCS_OK) &&
           mca_ze_is_for_gpu(memory);
}

/* The plugin's full query would slow programs that never use the GPU. */
static UCS_F_NOINLINE int mca_ze_ask_drivers(const void *address, int *device_p)
{
    uct_ze_memory_t memory;

    if (!mca_ze_has_started() || (((uintptr_t)address <= INTPTR_MAX) &&
                                  mca_ze_no_driver_knows(address))) {
        return 0;
    }

    /* A freed GPU address would crash the CPU; this way its copy fails. */
    if (uct_ze_memory_query((uintptr_t)address, &memory) != UCS_OK) {
        return address != NULL;
    }
    if (!mca_ze_is_for_gpu(&memory)) {
        return 0;
    }

    uct_ze_memory_note_use(&memory);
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
    return uct_ze_fixed_contains(&mca_ze_fixed, (uintptr_t)address) ?
                   0 :
                   mca_ze_ask_drivers(address, device_p);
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

/* Returns NULL if there is no such GPU, or none yet. */
static const uct_ze_device_t *mca_ze_device(int id)
{
    if (!mca_ze_has_started()) {
        return NULL;
    }
    if (id == MCA_ACCELERATOR_NO_DEVICE_ID) {
        mca_ze_get_device(&id);
    }
    return uct_ze_device_at(id);
}

int mca_ze_mem_alloc(int id, void **address_p, size_t size)
{
    ze_device_mem_alloc_desc_t desc = {
            .stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
    const uct_ze_device_t *device;

    uct_ze_base_start();
    device = mca_ze_device(id);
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
