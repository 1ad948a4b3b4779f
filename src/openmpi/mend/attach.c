/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "attach.h"
#include "osc.h"

#include <openmpi/base/datatype.h>
#include <openmpi/base/redirect.h>

#include <ucs/debug/log_def.h>
#include <ucs/sys/compiler_def.h>

#include <pthread.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* In the first slot's base. That slot's size then counts the entries. */
#define MCA_ZE_DENSE UINT64_MAX
#define MCA_ZE_ROOM \
    ((OMPI_OSC_UCX_ATTACH_MAX * sizeof(ompi_osc_dynamic_win_info_t)) - \
     offsetof(ompi_osc_dynamic_win_info_t, key))

/* In a dense table these follow each other, from the first slot's key on. */
typedef struct {
    uint64_t base;
    uint64_t size;
    uint64_t key_length;
    char key[];
} mca_ze_entry_t;

typedef struct mca_ze_region {
    struct mca_ze_region *next; /* by address */
    void *registration;
    unsigned num_attachments;
    mca_ze_entry_t *entry;
} mca_ze_region_t;

typedef struct mca_ze_attachment {
    struct mca_ze_attachment *next;
    const void *base;
    mca_ze_region_t *region;
} mca_ze_attachment_t;

/* osc/ucx's own lock of the table guards the regions and attachments. */
typedef struct mca_ze_dynamic {
    struct mca_ze_dynamic *next;
    const ompi_osc_base_module_t *module;
    void *context;
    ompi_osc_ucx_state_t *state;
    mca_ze_region_t *regions;
    mca_ze_attachment_t *attachments;
    unsigned num_regions;
    size_t dense_size;
} mca_ze_dynamic_t;

static pthread_mutex_t mca_ze_windows_lock = PTHREAD_MUTEX_INITIALIZER;
static mca_ze_dynamic_t *mca_ze_windows;

/* The last thing that osc/ucx registers for a new window is its state. */
static _Thread_local struct {
    void *context;
    void *base;
    size_t size;
} mca_ze_registered;

static void (*mca_ze_release_key)(void *);

static size_t mca_ze_entry_size(size_t key_length)
{
    return sizeof(mca_ze_entry_t) + roundup(key_length, sizeof(uint64_t));
}

static char *mca_ze_first_entry(ompi_osc_dynamic_win_info_t *slots)
{
    return (char *)slots + offsetof(ompi_osc_dynamic_win_info_t, key);
}

/* osc/ucx searches by halves, which fails if regions overlap. */
static int mca_ze_fits_slots(const mca_ze_dynamic_t *window)
{
    uint64_t end = 0;

    for (mca_ze_region_t *at = window->regions; at != NULL; at = at->next) {
        if (at->entry->base < end) {
            return 0;
        }
        end = at->entry->base + at->entry->size;
    }
    return window->num_regions <= OMPI_OSC_UCX_ATTACH_MAX;
}

static void mca_ze_publish(const mca_ze_dynamic_t *window)
{
    ompi_osc_dynamic_win_info_t *slot = window->state->regions;
    char *end                         = mca_ze_first_entry(slot);

    if (!mca_ze_fits_slots(window)) {
        window->state->num_regions = 1;
        slot->base                 = MCA_ZE_DENSE;
        slot->size                 = window->num_regions;
        for (mca_ze_region_t *at = window->regions; at != NULL; at = at->next) {
            end = mempcpy(end, at->entry,
                          mca_ze_entry_size(at->entry->key_length));
        }
        return;
    }

    window->state->num_regions = window->num_regions;
    slot->base                 = 0;
    for (mca_ze_region_t *at = window->regions; at != NULL; at = at->next) {
        slot->base = at->entry->base;
        slot->size = at->entry->size;
        memcpy(slot->key, at->entry->key, at->entry->key_length);
        ++slot;
    }
}

/*
 * osc/ucx passes its private copy of a peer's table, and tells only where the
 * access starts. The region that reaches furthest from there holds all of it.
 */
static int mca_ze_find_region(ompi_osc_dynamic_win_info_t *slots, int first,
                              int last, uint64_t address, size_t length,
                              int *place_p)
{
    const mca_ze_entry_t *best = NULL;
    char *at                   = mca_ze_first_entry(slots);
    uint64_t best_end          = address;

    if (slots->base != MCA_ZE_DENSE) {
        return mca_ze_ompi.ompi_osc_find_attached_region_position(
                slots, first, last, address, length, place_p);
    }

    for (size_t i = 0; i < slots->size; ++i) {
        const mca_ze_entry_t *entry = (mca_ze_entry_t *)at;

        if ((entry->base <= address) &&
            (entry->base + entry->size > best_end)) {
            best     = entry;
            best_end = entry->base + entry->size;
        }
        at += mca_ze_entry_size(entry->key_length);
    }
    if (best == NULL) {
        return -1;
    }

    memmove(slots->key, best->key, best->key_length);
    return 0;
}

static void mca_ze_region_free(mca_ze_region_t *region)
{
    mca_ze_ompi.opal_common_ucx_wpmem_free(region->registration);
    free(region->entry);
    free(region);
}

/* Returns NULL on failure, as do the next two. */
static mca_ze_region_t *mca_ze_region_new(void *context, void *base,
                                          size_t size)
{
    mca_ze_region_t *region = calloc(1, sizeof(*region));
    int length;
    char *key;

    if ((region == NULL) ||
        (mca_ze_ompi.opal_common_ucx_wpmem_create(
                 context, &base, size, OPAL_COMMON_UCX_MEM_MAP, NULL,
                 OPAL_COMMON_UCX_WPMEM_ADDR_EXCHANGE_DIRECT, NULL, &key,
                 &length, &region->registration) != OPAL_SUCCESS)) {
        free(region);
        return NULL;
    }

    if ((size_t)length <= ucs_field_sizeof(ompi_osc_dynamic_win_info_t, key)) {
        region->entry = calloc(1, mca_ze_entry_size(length));
    }
    if (region->entry != NULL) {
        *region->entry = (mca_ze_entry_t){(uintptr_t)base, size, length};
        memcpy(region->entry->key, key, length);
    } else {
        mca_ze_region_free(region);
        region = NULL;
    }
    mca_ze_release_key(key);
    return region;
}

static mca_ze_region_t *mca_ze_region_get(mca_ze_dynamic_t *window,
                                          uintptr_t base, size_t size)
{
    mca_ze_region_t **link = &window->regions, *region;

    for (; (*link != NULL) && ((*link)->entry->base <= base);
         link = &(*link)->next) {
        if (((*link)->entry->base == base) && ((*link)->entry->size == size)) {
            return *link;
        }
    }

    region = mca_ze_region_new(window->context, (void *)base, size);
    if (region == NULL) {
        return NULL;
    }

    size = mca_ze_entry_size(region->entry->key_length);
    if (window->dense_size + size > MCA_ZE_ROOM) {
        ucs_error("ze: a dynamic window has no room for more than its %u "
                  "regions. Attach fewer and larger buffers.",
                  window->num_regions);
        mca_ze_region_free(region);
        return NULL;
    }

    region->next = *link;
    *link        = region;
    window->dense_size += size;
    ++window->num_regions;
    return region;
}

/*
 * Open MPI's default takes any number of buffers that share their pages. On a
 * GPU, those of one allocation can share a region.
 */
static mca_ze_region_t *mca_ze_region_for(mca_ze_dynamic_t *window, void *base,
                                          size_t size)
{
    uintptr_t start = (uintptr_t)base, end = start + size;
    size_t whole_size;
    void *whole;

    if ((window->num_regions < OMPI_OSC_UCX_ATTACH_MAX) || (size == 0)) {
        return mca_ze_region_get(window, start, size);
    }

    if (!mca_ze_needs_staging(base)) {
        start -= start % getpagesize();
        end = roundup(end, getpagesize());
    } else if ((mca_ze_ompi.opal_accelerator->get_address_range(
                        MCA_ACCELERATOR_NO_DEVICE_ID, base, &whole,
                        &whole_size) == OPAL_SUCCESS) &&
               (end <= (uintptr_t)whole + whole_size)) {
        start = (uintptr_t)whole;
        end   = start + whole_size;
    }
    return mca_ze_region_get(window, start, end - start);
}

static int mca_ze_add(mca_ze_dynamic_t *window, void *base, size_t size)
{
    mca_ze_attachment_t *attachment = malloc(sizeof(*attachment));
    mca_ze_region_t *region         = NULL;

    if (attachment != NULL) {
        region = mca_ze_region_for(window, base, size);
    }
    if (region == NULL) {
        free(attachment);
        return OPAL_ERR_OUT_OF_RESOURCE;
    }

    ++region->num_attachments;
    *attachment = (mca_ze_attachment_t){window->attachments, base, region};
    window->attachments = attachment;
    return OPAL_SUCCESS;
}

static int mca_ze_remove(mca_ze_dynamic_t *window, void *base, size_t unused)
{
    mca_ze_attachment_t **link    = &window->attachments, *attachment;
    mca_ze_region_t **region_link = &window->regions, *region;

    while ((*link != NULL) && ((*link)->base != base)) {
        link = &(*link)->next;
    }
    if (*link == NULL) {
        return OPAL_ERR_BAD_PARAM;
    }

    attachment = *link;
    region     = attachment->region;
    *link      = attachment->next;
    free(attachment);
    if (--region->num_attachments > 0) {
        return OPAL_SUCCESS;
    }

    while (*region_link != region) {
        region_link = &(*region_link)->next;
    }
    *region_link = region->next;
    window->dense_size -= mca_ze_entry_size(region->entry->key_length);
    --window->num_regions;
    mca_ze_region_free(region);
    return OPAL_SUCCESS;
}

static int mca_ze_change(ompi_win_t *handle, __typeof__(mca_ze_add) *change,
                         void *base, size_t size)
{
    int rank = mca_ze_own_rank(handle);
    mca_ze_dynamic_t *window;
    int status, unlocked;

    pthread_mutex_lock(&mca_ze_windows_lock);
    for (window = mca_ze_windows; window->module != handle->w_osc_module;) {
        window = window->next;
    }
    pthread_mutex_unlock(&mca_ze_windows_lock);

    status = mca_ze_ompi.ompi_osc_ucx_dynamic_lock(handle->w_osc_module, rank);
    if (status != OPAL_SUCCESS) {
        return status;
    }

    status = change(window, base, size);
    mca_ze_publish(window);
    unlocked =
            mca_ze_ompi.ompi_osc_ucx_dynamic_unlock(handle->w_osc_module, rank);
    return (status != OPAL_SUCCESS) ? status : unlocked;
}

static int mca_ze_attach(ompi_win_t *handle, void *base, size_t size)
{
    return mca_ze_change(handle, mca_ze_add, base, size);
}

static int mca_ze_detach(ompi_win_t *handle, const void *base)
{
    return mca_ze_change(handle, mca_ze_remove, (void *)base, 0);
}

/* MPI_Win_free() comes here once no peer uses the window. */
static void mca_ze_release_context(void *context)
{
    mca_ze_dynamic_t **link = &mca_ze_windows, *window;

    pthread_mutex_lock(&mca_ze_windows_lock);
    while ((*link != NULL) && ((*link)->context != context)) {
        link = &(*link)->next;
    }
    window = *link;
    if (window != NULL) {
        *link = window->next;
    }
    pthread_mutex_unlock(&mca_ze_windows_lock);

    while ((window != NULL) && (window->attachments != NULL)) {
        mca_ze_remove(window, (void *)window->attachments->base, 0);
    }
    free(window);
    mca_ze_ompi.opal_common_ucx_wpctx_release(context);
}

static int mca_ze_register(void *context, void **base_p, size_t size, int kind,
                           void *exchange, int exchange_mode, void *comm,
                           char **key_p, int *key_length_p,
                           void **registration_p)
{
    mca_ze_registered.context = context;
    mca_ze_registered.base    = *base_p;
    mca_ze_registered.size    = size;
    return mca_ze_ompi.opal_common_ucx_wpmem_create(
            context, base_p, size, kind, exchange, exchange_mode, comm, key_p,
            key_length_p, registration_p);
}

void mca_ze_attach_redirect(void)
{
    mca_ze_release_key = mca_ze_lookup("ucp_rkey_buffer_release");
    MCA_ZE_REDIRECT(ompi_osc_find_attached_region_position, mca_ze_find_region);
    MCA_ZE_REDIRECT(opal_common_ucx_wpctx_release, mca_ze_release_context);
    MCA_ZE_REDIRECT(opal_common_ucx_wpmem_create, mca_ze_register);
}

/* Where we cannot take over, the window still has osc/ucx's own table. */
void mca_ze_attach_mend(ompi_osc_base_module_t *module)
{
    mca_ze_dynamic_t *window = calloc(1, sizeof(*window));

    if ((window == NULL) ||
        (mca_ze_registered.size != sizeof(ompi_osc_ucx_state_t))) {
        free(window);
        ucs_warn("ze: a dynamic window keeps osc/ucx's limit on attachments, "
                 "as its layout is unknown or memory is full");
        return;
    }

    window->module         = module;
    window->context        = mca_ze_registered.context;
    window->state          = mca_ze_registered.base;
    module->osc_win_attach = mca_ze_attach;
    module->osc_win_detach = mca_ze_detach;

    pthread_mutex_lock(&mca_ze_windows_lock);
    window->next   = mca_ze_windows;
    mca_ze_windows = window;
    pthread_mutex_unlock(&mca_ze_windows_lock);
}
