/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * UCC knows no Intel GPU, and takes its memory for the host's. The ranks of a
 * collective need not have the same kind of buffer, so none of them can fall
 * back alone. We give coll/ucc's collectives host copies instead. Any thread
 * may start or end one.
 */

#include "parts.h"

#include <openmpi/base/stage.h>

#include <ucs/debug/log_def.h>
#include <ucs/sys/math.h>

#include <pthread.h>

/* UCC's stable interface, as far as coll/ucc uses it */

enum {
    UCC_ERR_NO_MEMORY = -4,
    UCC_IN_PLACE      = 1 << 0,
    UCC_RANK_AND_SIZE = (1 << 2) | (1 << 6),
    UCC_TYPE_SHIFT    = 3
};

typedef union {
    struct {
        char *buffer;
        uint64_t count;
        uint64_t type;
    } whole;
    struct {
        char *buffer;
        const int *counts;
        const int *offsets;
        uint64_t type;
        int unused_memory_type;
    } parts;
} mca_ze_ucc_buffer_t;

typedef struct {
    uint64_t unused_mask;
    unsigned collective; /* one bit, in the order of mca_ze_ucc_roles */
    mca_ze_ucc_buffer_t sides[2];
    int unused_op;
    uint64_t flags;
    uint64_t root;
} mca_ze_ucc_args_t;

typedef struct {
    uint64_t mask;
    uint64_t unused_ordering[2];
    uint64_t rank;
    uint64_t unused_parameters[3];
    uint32_t size;
    void *unused_ranks;
} mca_ze_ucc_team_t;

/* What a collective does with its source and with its destination */
enum {
    MCA_ZE_USED      = 1 << 0,
    MCA_ZE_AT_ROOT   = 1 << 1, /* other ranks may pass anything */
    MCA_ZE_PARTS     = 1 << 2, /* a count and an offset for each rank */
    MCA_ZE_OWN_PART  = 1 << 3, /* such counts, of which the rank has one */
    MCA_ZE_OPTIONAL  = 1 << 4, /* unused in place */
    MCA_ZE_WRITTEN   = 1 << 5,
    MCA_ZE_IN        = MCA_ZE_USED | MCA_ZE_OPTIONAL,
    MCA_ZE_OUT       = MCA_ZE_USED | MCA_ZE_WRITTEN,
    MCA_ZE_FROM_ROOT = 1 << 6 /* the root only reads it */
};

/* clang-format off */
static const unsigned mca_ze_ucc_roles[][2] = {
    /* allgather */  {MCA_ZE_IN, MCA_ZE_OUT},
    /* allgatherv */ {MCA_ZE_IN, MCA_ZE_OUT | MCA_ZE_PARTS},
    /* allreduce */  {MCA_ZE_IN, MCA_ZE_OUT},
    /* alltoall */   {MCA_ZE_IN, MCA_ZE_OUT},
    /* alltoallv */  {MCA_ZE_IN | MCA_ZE_PARTS, MCA_ZE_OUT | MCA_ZE_PARTS},
    /* barrier */    {0, 0},
    /* bcast */      {MCA_ZE_OUT | MCA_ZE_FROM_ROOT, 0},
    /* fan-in */     {0, 0},
    /* fan-out */    {0, 0},
    /* gather */     {MCA_ZE_IN, MCA_ZE_OUT | MCA_ZE_AT_ROOT},
    /* gatherv */    {MCA_ZE_IN, MCA_ZE_OUT | MCA_ZE_AT_ROOT | MCA_ZE_PARTS},
    /* reduce */     {MCA_ZE_IN, MCA_ZE_OUT | MCA_ZE_AT_ROOT},
    /* reduce and scatter */  {MCA_ZE_IN, MCA_ZE_OUT},
    /* reduce and scatterv */ {MCA_ZE_IN, MCA_ZE_OUT | MCA_ZE_OWN_PART},
    /* scatter */    {MCA_ZE_USED | MCA_ZE_AT_ROOT, MCA_ZE_OUT | MCA_ZE_OPTIONAL},
    /* scatterv */   {MCA_ZE_USED | MCA_ZE_AT_ROOT | MCA_ZE_PARTS,
                      MCA_ZE_OUT | MCA_ZE_OPTIONAL}};
/* clang-format on */

/* Signed and unsigned integers, then real and complex numbers */
static const unsigned char mca_ze_ucc_type_sizes[] = {
        1, 2, 4, 8, 16, 1, 2, 4, 8, 16, 2, 4, 8, 2, 16, 8, 16, 32};

typedef struct {
    mca_ze_ucc_buffer_t original;
    unsigned role; /* 0 if there is no copy */
    char *memory;
    char *buffer; /* where offsets count from, which may be negative */
} mca_ze_ucc_copy_t;

typedef struct mca_ze_ucc_call {
    struct mca_ze_ucc_call *next;
    void *request;
    mca_ze_ucc_team_t team;
    mca_ze_ucc_copy_t copies[2];
} mca_ze_ucc_call_t;

static struct {
    int (*init)(mca_ze_ucc_args_t *args, void **request_p, void *team);
    int (*finalize)(void *request);
    int (*describe)(void *team, mca_ze_ucc_team_t *description);
    pthread_mutex_t lock; /* guards the list */
    mca_ze_ucc_call_t *_Atomic calls;
} mca_ze_ucc = {.lock = PTHREAD_MUTEX_INITIALIZER};

/*
 * Gives a buffer's part for a rank, or all of it as part 0. Returns its size.
 */
static size_t mca_ze_ucc_part(const mca_ze_ucc_copy_t *copy,
                              const mca_ze_ucc_team_t *team, unsigned index,
                              ptrdiff_t *offset_p)
{
    const mca_ze_ucc_buffer_t *side = &copy->original;
    ptrdiff_t size;

    *offset_p = 0;
    if (!(copy->role & (MCA_ZE_PARTS | MCA_ZE_OWN_PART))) {
        size = mca_ze_ucc_type_sizes[side->whole.type >> UCC_TYPE_SHIFT];
        return (index == 0) ? side->whole.count * size : 0;
    }

    size = mca_ze_ucc_type_sizes[side->parts.type >> UCC_TYPE_SHIFT];
    if (copy->role & MCA_ZE_OWN_PART) {
        return (index == team->rank) ? side->parts.counts[index] * size : 0;
    }

    *offset_p = side->parts.offsets[index] * size;
    return side->parts.counts[index] * size;
}

/* Open MPI ignores how a non-blocking collective ends. */
static void mca_ze_ucc_move(const mca_ze_ucc_copy_t *copy,
                            const mca_ze_ucc_team_t *team, char *dst,
                            const char *src)
{
    ptrdiff_t offset;

    for (unsigned i = 0; i < team->size; ++i) {
        size_t size = mca_ze_ucc_part(copy, team, i, &offset);

        if (mca_ze_stage_bytes(dst + offset, src + offset, size) !=
            OPAL_SUCCESS) {
            ucs_error("ze: cannot copy a buffer of coll/ucc");
            abort();
        }
    }
}

/* Returns success. In place, a destination is read as well. */
static int mca_ze_ucc_copy(mca_ze_ucc_copy_t *copy,
                           const mca_ze_ucc_team_t *team, int is_in_place)
{
    ptrdiff_t low = 0, high = 1, offset;

    for (unsigned i = 0; i < team->size; ++i) {
        ptrdiff_t size = (ptrdiff_t)mca_ze_ucc_part(copy, team, i, &offset);

        if (size > 0) {
            low  = ucs_min(low, offset);
            high = ucs_max(high, offset + size);
        }
    }

    copy->memory = malloc(high - low);
    if (copy->memory == NULL) {
        return 0;
    }

    copy->buffer = copy->memory - low;
    if (is_in_place || !(copy->role & MCA_ZE_WRITTEN)) {
        mca_ze_ucc_move(copy, team, copy->buffer, copy->original.whole.buffer);
    }
    return 1;
}

/* Returns 0 if this rank does not use that side, or has it on the host. */
static unsigned mca_ze_ucc_role(const mca_ze_ucc_args_t *args, unsigned side,
                                const mca_ze_ucc_team_t *team)
{
    unsigned role = mca_ze_ucc_roles[__builtin_ctz(args->collective)][side];
    int is_root   = team->rank == args->root;

    if (((role & MCA_ZE_AT_ROOT) && !is_root) ||
        ((role & MCA_ZE_OPTIONAL) && (args->flags & UCC_IN_PLACE)) ||
        !mca_ze_needs_staging(args->sides[side].whole.buffer)) {
        return 0;
    }
    return ((role & MCA_ZE_FROM_ROOT) && is_root) ? MCA_ZE_USED : role;
}

static void mca_ze_ucc_free(mca_ze_ucc_call_t *call)
{
    free(call->copies[0].memory);
    free(call->copies[1].memory);
    free(call);
}

static int mca_ze_ucc_init_on_copies(mca_ze_ucc_args_t *args, void **request_p,
                                     void *team)
{
    mca_ze_ucc_call_t *call = calloc(1, sizeof(*call));
    int status;

    if (call == NULL) {
        return UCC_ERR_NO_MEMORY;
    }

    call->team.mask = UCC_RANK_AND_SIZE;
    status          = mca_ze_ucc.describe(team, &call->team);
    for (unsigned i = 0; (i < 2) && (status == 0); ++i) {
        mca_ze_ucc_copy_t *copy = &call->copies[i];

        copy->original = args->sides[i];
        copy->role     = mca_ze_ucc_role(args, i, &call->team);
        if (copy->role == 0) {
            continue;
        }
        if (!mca_ze_ucc_copy(copy, &call->team,
                             (args->flags & UCC_IN_PLACE) != 0)) {
            status = UCC_ERR_NO_MEMORY;
        }
        args->sides[i].whole.buffer = copy->buffer;
    }

    if (status == 0) {
        status = mca_ze_ucc.init(args, request_p, team);
    }
    if (status != 0) {
        mca_ze_ucc_free(call);
        return status;
    }

    pthread_mutex_lock(&mca_ze_ucc.lock);
    call->request    = *request_p;
    call->next       = mca_ze_ucc.calls;
    mca_ze_ucc.calls = call;
    pthread_mutex_unlock(&mca_ze_ucc.lock);
    return 0;
}

static int mca_ze_ucc_init(mca_ze_ucc_args_t *args, void **request_p,
                           void *team)
{
    if ((mca_ze_needs_staging(args->sides[0].whole.buffer) ||
         mca_ze_needs_staging(args->sides[1].whole.buffer)) &&
        mca_ze_is_in_libmpi(__builtin_return_address(0))) {
        return mca_ze_ucc_init_on_copies(args, request_p, team);
    }
    return mca_ze_ucc.init(args, request_p, team);
}

/* Returns NULL for a collective without copies. */
static mca_ze_ucc_call_t *mca_ze_ucc_take(const void *request)
{
    mca_ze_ucc_call_t *call, *previous = NULL;

    if (mca_ze_ucc.calls == NULL) {
        return NULL;
    }

    pthread_mutex_lock(&mca_ze_ucc.lock);
    for (call = mca_ze_ucc.calls; (call != NULL) && (call->request != request);
         call = call->next) {
        previous = call;
    }
    if ((call != NULL) && (previous != NULL)) {
        previous->next = call->next;
    } else if (call != NULL) {
        mca_ze_ucc.calls = call->next;
    }
    pthread_mutex_unlock(&mca_ze_ucc.lock);
    return call;
}

/* coll/ucc comes here before it lets the application see the result. */
static int mca_ze_ucc_finalize(void *request)
{
    mca_ze_ucc_call_t *call = mca_ze_ucc_take(request);
    int status              = mca_ze_ucc.finalize(request);

    if (call == NULL) {
        return status;
    }

    for (unsigned i = 0; i < 2; ++i) {
        const mca_ze_ucc_copy_t *copy = &call->copies[i];

        if (copy->role & MCA_ZE_WRITTEN) {
            mca_ze_ucc_move(copy, &call->team, copy->original.whole.buffer,
                            copy->buffer);
        }
    }
    mca_ze_ucc_free(call);
    return status;
}

void mca_ze_ucc_redirect(void)
{
    if (mca_ze_lookup("mca_coll_ucc_component") == NULL) {
        return;
    }

    mca_ze_ucc.describe = mca_ze_lookup("ucc_team_get_attr");
    MCA_ZE_REDIRECT_IF_FOUND(ucc_collective_finalize, mca_ze_ucc.finalize,
                             mca_ze_ucc_finalize);
    MCA_ZE_REDIRECT_IF_FOUND(ucc_collective_init, mca_ze_ucc.init,
                             mca_ze_ucc_init);
}
