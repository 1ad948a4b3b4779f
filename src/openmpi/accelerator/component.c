/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The entry point of mca_accelerator_ucx_ze. */

#include "copier.h"
#include "memory.h"
#include "scratch.h"
#include "status.h"
#include "stream.h"

#include <openmpi/base/cache.h>
#include <openmpi/base/layouts.h>
#include <openmpi/base/settings.h>
#include <openmpi/datatype/blocks.h>
#include <openmpi/datatype/convertor.h>
#include <openmpi/datatype/local.h>
#include <openmpi/datatype/one_sided.h>
#include <openmpi/datatype/pml.h>
#include <openmpi/mend/mend.h>
#include <openmpi/reduce/tuned.h>

#include <dlfcn.h>

/* The pointers tell the GPUs and the direction, so the hints are not needed. */
static int mca_ze_mem_copy(int dst_device, int src_device, void *dst,
                           const void *src, size_t length, int direction)
{
    return mca_ze_result(mca_ze_blocks_copy(dst, src, length));
}

static int mca_ze_mem_move(int dst_device, int src_device, void *dst,
                           const void *src, size_t length, int direction)
{
    return mca_ze_result(mca_ze_move(dst, src, length));
}

/* Level Zero takes any host memory, and pins it for the length of a copy. */
static int mca_ze_host_register(int device, void *address, size_t size)
{
    return OPAL_SUCCESS;
}

static int mca_ze_host_unregister(int device, void *address)
{
    return OPAL_SUCCESS;
}

static opal_accelerator_base_module_t mca_ze_accelerator_module = {
        .check_addr             = mca_ze_check_addr,
        .create_stream          = mca_ze_create_stream,
        .create_event           = mca_ze_create_event,
        .record_event           = mca_ze_record_event,
        .query_event            = mca_ze_query_event,
        .mem_copy_async         = mca_ze_mem_copy_async,
        .mem_copy               = mca_ze_mem_copy,
        .mem_move               = mca_ze_mem_move,
        .mem_alloc              = mca_ze_mem_alloc,
        .mem_release            = mca_ze_mem_release,
        .get_address_range      = mca_ze_get_address_range,
        .host_register          = mca_ze_host_register,
        .host_unregister        = mca_ze_host_unregister,
        .get_device             = mca_ze_get_device,
        .get_device_pci_attr    = mca_ze_get_device_pci_attr,
        .device_can_access_peer = mca_ze_device_can_access_peer,
        .get_buffer_id          = mca_ze_get_buffer_id,
};

/* The plugin's headers call UCX through src/abi. */
static int mca_ze_bind_ucx(void)
{
    static int is_bound;

    if (!is_bound) {
        is_bound = uct_ze_abi_bind(dlsym(RTLD_DEFAULT, "ucs_load_modules"),
                                   1) == NULL;
    }
    return is_bound;
}

/* With only some of its mends, Open MPI would give wrong results on UCX. */
static int mca_ze_adapt_open_mpi(void)
{
    if (mca_ze_objection() == NULL) {
        mca_ze_layouts_check();
    }
    if (mca_ze_objection() == NULL) {
        mca_ze_convertor_redirect();
        mca_ze_local_redirect();
        mca_ze_one_sided_redirect();
        mca_ze_pml_redirect();
        mca_ze_tuned_redirect();
        mca_ze_mend();
    }
    if (mca_ze_objection() == NULL) {
        return 1;
    }

    ucs_warn("ze: the components for Open MPI stay out, as this Open MPI %s. "
             "Use a release build that has UCX's components in libmpi and is "
             "linked without -Bsymbolic, or set OMPI_MCA_accelerator=^ucx_ze.",
             mca_ze_objection());
    return 0;
}

/* Only a component that is open has such a setting. */
static int mca_ze_is_open(const char *version_setting)
{
    return (mca_ze_ompi.mca_base_var_find_by_name != NULL) &&
           (mca_ze_setting_find(version_setting) >= 0);
}

/* Open MPI aborts if two accelerators start, as beside an integrated GPU. */
static int mca_ze_other_accelerator_starts(void)
{
    const bool *wants_cuda   = mca_ze_lookup("opal_cuda_support");
    int (*count_amds)(int *) = mca_ze_lookup("hipGetDeviceCount");
    int count                = 0;

    return (mca_ze_is_open("accelerator_cuda_major_version") &&
            (wants_cuda != NULL) && *wants_cuda) ||
           (mca_ze_is_open("accelerator_rocm_major_version") &&
            (count_amds != NULL) && (count_amds(&count) == 0) && (count > 0));
}

static opal_accelerator_base_module_t *mca_ze_accelerator_init(void)
{
    if (mca_ze_other_accelerator_starts() || !mca_ze_bind_ucx() ||
        (mca_ze_plugin_open() != UCS_OK)) {
        return NULL;
    }
    if (!mca_ze_adapt_open_mpi()) {
        mca_ze_plugin_close();
        return NULL;
    }

    mca_ze_memory_init();
    return &mca_ze_accelerator_module;
}

static void mca_ze_accelerator_finalize(opal_accelerator_base_module_t *module)
{
    mca_ze_cache_clear();
    mca_ze_copiers_close();
    mca_ze_scratch_cleanup();
    mca_ze_plugin_close();
}

MCA_ZE_EXPORT opal_accelerator_base_component_t
        mca_accelerator_ucx_ze_component = {
                .base_version         = MCA_ZE_COMPONENT("opal", "accelerator"),
                .accelerator_init     = mca_ze_accelerator_init,
                .accelerator_finalize = mca_ze_accelerator_finalize,
};
