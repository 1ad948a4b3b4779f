/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The process's Level Zero drivers and GPUs. Any thread may call these
 * functions. The tables are empty until uct_ze_base_start() fills them, and
 * never change after that; a driver's context is valid between
 * uct_ze_base_open() and the matching uct_ze_base_close().
 */

#ifndef UCT_ZE_BASE_H
#define UCT_ZE_BASE_H

#include "ze_error.h"
#include "ze_fds.h"
#include "ze_init.h"

#include <abi/abi.h>

#define UCT_ZE_MAX_DEVICES      64
#define UCT_ZE_MAX_LINK_ENGINES 8
#define UCT_ZE_NO_GROUP         UINT32_MAX

/* Names a card in all processes, whatever their masks: its PCI address */
#define UCT_ZE_CARD(_domain, _bus, _slot, _function) \
    (((uint64_t)(_domain) << 16) | ((_bus) << 8) | ((_slot) << 3) | (_function))

/* A device's ip_version */
#define UCT_ZE_IP(_architecture, _release) \
    (((_architecture) << 22) | ((_release) << 14))
#define UCT_ZE_IP_MAX     UCT_ZE_IP(12U, 60U)
#define UCT_ZE_IP_MAX_END UCT_ZE_IP(12U, 70U)
#define UCT_ZE_IP_XE2     UCT_ZE_IP(20U, 0U)

/* Intel's driver version is this plus the third number of the release. */
#define UCT_ZE_BUILD(_number) (0x01030000U + (_number))

typedef struct {
    ze_driver_handle_t handle;
    ze_context_handle_t context;
    uint32_t version;
    unsigned index;
} uct_ze_driver_t;

/* A GPU that the driver lists, one of its tiles, or the card above it */
typedef struct uct_ze_device {
    const uct_ze_driver_t *driver;
    ze_device_handle_t handle;
    unsigned index;
    unsigned ordinal; /* of the listed GPU, counted across all drivers */
    char name[32];    /* GPU1; GPU1.0 for its tile; GPU0-1 for the card above */
    ze_device_uuid_t uuid;
    int is_intel;
    int is_tile;         /* and the driver shows the card above it */
    uint32_t ip_version; /* of its architecture; 0 if the driver tells none */
    uint64_t card;       /* UCT_ZE_CARD(), or else made from the UUID */
    unsigned num_tiles;  /* its sub-devices */
    const struct uct_ze_device *tiles[UCT_ZE_MAX_TILES]; /* NULL if unusable */
    ucs_sys_device_t sys_dev;
    uint32_t copy_group;       /* copy engines, if the device has any */
    uint32_t compute_group;    /* or UCT_ZE_NO_GROUP */
    uint32_t link_group;       /* copy engines that are meant for other cards */
    unsigned num_link_engines; /* 0 where the copy group serves those too */
} uct_ze_device_t;

/*
 * Set in a child that was forked while the base was open, or at any time after
 * Intel's driver had started. It shares the GPU's address space with its
 * parent, so its copies and frees would reach the parent's buffers.
 */
extern int uct_ze_is_inherited;

/* While a thread makes a test copy, whose failure is no error of the user's */
extern _Thread_local int uct_ze_is_testing;

/* Calls the driver, logs a failure at the level given, and returns a status. */
#define UCT_ZE_CALL_LOG(_level, _function, ...) \
    uct_ze_check(_level, #_function, \
                 uct_ze_is_inherited ? ZE_RESULT_ERROR_UNINITIALIZED : \
                                       _function(__VA_ARGS__))

#define UCT_ZE_CALL(_function, ...) \
    UCT_ZE_CALL_LOG(UCS_LOG_LEVEL_ERROR, _function, __VA_ARGS__)

/* For calls whose failure has a fallback, or a message of its own */
#define UCT_ZE_TRY(_function, ...) \
    UCT_ZE_CALL_LOG(UCS_LOG_LEVEL_DIAG, _function, __VA_ARGS__)

ucs_status_t uct_ze_report_failure(ucs_log_level_t level, const char *function,
                                   ze_result_t result);

static inline ucs_status_t
uct_ze_check(ucs_log_level_t level, const char *function, ze_result_t result)
{
    return ucs_likely(result == ZE_RESULT_SUCCESS) ?
                   UCS_OK :
                   uct_ze_report_failure(level, function, result);
}

/* From uct_ze_base_prepare() until the end of uct_ze_base_start() */
extern _Atomic int uct_ze_base_is_waiting;

/*
 * These two are for tl/ze_start.c alone. The first comes once before all else,
 * starts nothing, and returns whether the base is usable. The second starts
 * Level Zero and finds the GPUs. If the driver fails and this is not the last
 * try, the base goes on waiting.
 */
int uct_ze_base_prepare(void);
void uct_ze_base_start(int is_last_try);

unsigned uct_ze_num_devices(void);

/* How many there can be after the start */
static inline unsigned uct_ze_most_devices(void)
{
    return uct_ze_base_is_waiting ? UCT_ZE_MAX_DEVICES : uct_ze_num_devices();
}

static inline int uct_ze_may_have_devices(void)
{
    return uct_ze_most_devices() > 0;
}

/* Whether the driver's errors kept any GPU out of that count */
int uct_ze_has_missed_devices(void);

/*
 * Whether an allocation may be made resident again and again. On Linux's own
 * i915, Intel's driver lists it anew each time, a free takes only a few of
 * those entries away, and the next submission crashes on the rest. The driver
 * does not tell its kernel, which only for GPU Max and from Xe2 on is never
 * that one.
 */
static inline int uct_ze_device_can_rebind(const uct_ze_device_t *device)
{
    return !device->is_intel || (device->ip_version >= UCT_ZE_IP_XE2) ||
           ((device->ip_version >= UCT_ZE_IP_MAX) &&
            (device->ip_version < UCT_ZE_IP_MAX_END));
}

/* Asks the driver, which says ZE_RESULT_ERROR_DEVICE_LOST after a reset. */
ze_result_t uct_ze_device_status(const uct_ze_device_t *device);

/* Such a GPU cannot stage either, so its failures have no fallback. */
int uct_ze_device_is_lost(const uct_ze_device_t *device);

/* The same for each short copy, at the cost of one question in 250 ms */
int uct_ze_device_seems_lost(const uct_ze_device_t *device);

/* Whether a copy has ended there as on a lost or hung GPU, for any worker */
int uct_ze_device_has_failed(const uct_ze_device_t *device);
void uct_ze_device_note_status(const uct_ze_device_t *device,
                               ucs_status_t status);

/* Whether its driver sees no other card */
int uct_ze_device_is_only_card(const uct_ze_device_t *device);

/* A random name for this process, as PIDs repeat across containers */
uint64_t uct_ze_process_id(void);

/* A clock that is cheap to read, and right to a few milliseconds */
double uct_ze_coarse_seconds(void);
double uct_ze_seconds(void); /* the same clock, exact */

ucs_status_t uct_ze_base_open(void);
void uct_ze_base_close(void);

/* Each returns NULL if there is no such thing. */
const uct_ze_driver_t *uct_ze_driver_at(unsigned index);
const uct_ze_device_t *uct_ze_device_at(unsigned index);
const uct_ze_device_t *uct_ze_device_by_ordinal(unsigned long ordinal);
const uct_ze_device_t *uct_ze_device_by_handle(ze_device_handle_t handle);
const uct_ze_device_t *uct_ze_device_by_sys_dev(ucs_sys_device_t sys_dev);
const uct_ze_device_t *uct_ze_device_by_card(uint64_t card);
const uct_ze_device_t *uct_ze_device_by_uuid(const ze_device_uuid_t *uuid);

#endif
