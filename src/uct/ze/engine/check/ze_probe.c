/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_probe.h"

#include <uct/ze/base/ze_closer.h>
#include <uct/ze/base/ze_pair.h>
#include <uct/ze/handle/ze_handle.h>

#include <pthread.h>

/* The pattern comes first, and pages for writing fill the rest. */
#define UCT_ZE_PROBE_SIZE    (1UL << 20)
#define UCT_ZE_PROBE_PATTERN UCT_ZE_PROBE_TEST_SIZE
#define UCT_ZE_PROBE_PAGE    4096UL
#define UCT_ZE_PROBE_PAGES \
    ((UCT_ZE_PROBE_SIZE - UCT_ZE_PROBE_PATTERN) / UCT_ZE_PROBE_PAGE)

/* Another process may write the same page meanwhile, but hardly so often. */
#define UCT_ZE_PROBE_WRITES 5

/* Packing a key waits no longer for a copy engine that is busy. */
#define UCT_ZE_PROBE_FILL_SECONDS 1.0

/* Its tester's device memory is the probe. */
typedef struct {
    pthread_mutex_t lock;
    uct_ze_tester_t tester;
    int is_filled; /* once the tester is not stuck */
    atomic_int fd; /* never 0, which stands for none */
} uct_ze_probe_t;

/*
 * Its buffers and imports stay until the clean-up. The kernel may need them
 * later, and the driver would have a free wait for the application's kernels.
 */
typedef struct {
    pthread_mutex_t lock;
    uct_ze_tester_t tester;
    uct_ze_probed_t passed[UCT_ZE_MAX_DEVICES];
    atomic_uint num_passed;
} uct_ze_prober_t;

/* By device. A zeroed mutex is ready for use in glibc. */
static uct_ze_probe_t uct_ze_probes[UCT_ZE_MAX_DEVICES];
static uct_ze_prober_t uct_ze_probers[UCT_ZE_MAX_DEVICES];
static _Atomic double uct_ze_probe_timeout = 30;

void uct_ze_probe_set_timeout(double seconds)
{
    uct_ze_probe_timeout = seconds;
}

/* No two words are alike, so that bytes from a wrong address show. */
static uint8_t uct_ze_probe_byte(uint64_t seed, size_t offset)
{
    uint64_t word = (seed + (offset / 8) + 1) * 0x9e3779b97f4a7c15UL;

    return word >> (8 * (offset % 8));
}

static void uct_ze_probe_fill(uint8_t *bytes, size_t length, uint64_t seed)
{
    for (size_t i = 0; i < length; ++i) {
        bytes[i] = uct_ze_probe_byte(seed, i);
    }
}

static int uct_ze_probe_holds(const uint8_t *bytes, size_t length,
                              uint64_t seed)
{
    while ((length > 0) &&
           (bytes[length - 1] == uct_ze_probe_byte(seed, length - 1))) {
        --length;
    }
    return length == 0;
}

/* On a card of several tiles, it would have a descriptor for each. */
static const uct_ze_device_t *uct_ze_probe_home(const uct_ze_device_t *owner)
{
    return (owner->tiles[0] != NULL) ? owner->tiles[0] : owner;
}

static uct_ze_error_t uct_ze_probe_make(uct_ze_probe_t *probe,
                                        const uct_ze_device_t *home)
{
    uct_ze_tester_t *tester = &probe->tester;
    uct_ze_segment_t fills[UCT_ZE_PROBE_SIZE / UCT_ZE_PROBE_PATTERN];
    uct_ze_error_t error;

    if (probe->is_filled) {
        return uct_ze_tester_rest(tester) ? UCT_ZE_OK : UCT_ZE_ERR_BUSY;
    }

    error = uct_ze_tester_allocate(tester, home, UCT_ZE_PROBE_PATTERN,
                                   UCT_ZE_PROBE_SIZE);
    if (error == UCT_ZE_OK) {
        error = uct_ze_tester_use_copy_engine(tester, UCT_ZE_MODE_IMMEDIATE, 0,
                                              UCT_ZE_PROBE_FILL_SECONDS);
    }
    if (error != UCT_ZE_OK) {
        return error;
    }

    /* All of it, so that peers see nothing that the memory held before. */
    uct_ze_probe_fill(tester->host, UCT_ZE_PROBE_PATTERN, 0);
    for (size_t i = 0; i < ucs_static_array_size(fills); ++i) {
        fills[i] = (uct_ze_segment_t){
                tester->scratch + (i * UCT_ZE_PROBE_PATTERN),
                (uintptr_t)tester->host, UCT_ZE_PROBE_PATTERN};
    }
    error = uct_ze_tester_copy(tester, fills, ucs_static_array_size(fills));
    probe->is_filled = (error == UCT_ZE_OK) || (error == UCT_ZE_ERR_HUNG);
    uct_ze_tester_rest(tester);
    return (error == UCT_ZE_ERR_HUNG) ? UCT_ZE_ERR_BUSY : error;
}

static void uct_ze_probe_export(uct_ze_probe_t *probe)
{
    const uct_ze_device_t *home  = probe->tester.device;
    const uct_ze_memory_t memory = {.driver = home->driver,
                                    .device = home,
                                    .base   = probe->tester.scratch,
                                    .size   = UCT_ZE_PROBE_SIZE};
    uct_ze_object_t object;

    if ((uct_ze_handle_export_own(&memory, &object) == UCT_ZE_OK) &&
        (object.fds.count == 1) && (object.offset == 0) && !object.compressed) {
        probe->fd = object.fds.at[--object.fds.count];
    }
    uct_ze_fds_close(&object.fds);
}

int uct_ze_probe_fd(const uct_ze_device_t *owner)
{
    int fd = uct_ze_probes[uct_ze_probe_home(owner)->index].fd;

    return (fd > 0) ? fd : -1;
}

int uct_ze_probe_offer(const uct_ze_device_t *owner)
{
    const uct_ze_device_t *home = uct_ze_probe_home(owner);
    uct_ze_probe_t *probe       = &uct_ze_probes[home->index];

    if ((probe->fd == 0) && !uct_ze_is_inherited) {
        pthread_mutex_lock(&probe->lock);
        if ((probe->fd == 0) && (uct_ze_probe_make(probe, home) == UCT_ZE_OK)) {
            uct_ze_probe_export(probe);
        }
        pthread_mutex_unlock(&probe->lock);
    }
    return uct_ze_probe_fd(owner);
}

void uct_ze_probe_touch(const uct_ze_memory_t *memory)
{
    const uct_ze_device_t *home = uct_ze_probe_home(memory->device);
    uct_ze_probe_t *probe       = &uct_ze_probes[home->index];
    uct_ze_tester_t *tester     = &probe->tester;

    pthread_mutex_lock(&probe->lock);
    if ((uct_ze_probe_make(probe, home) == UCT_ZE_OK) &&
        (uct_ze_tester_use_copy_engine(tester, UCT_ZE_MODE_IMMEDIATE, 0,
                                       UCT_ZE_PROBE_FILL_SECONDS) ==
         UCT_ZE_OK)) {
        uct_ze_tester_copy(
                tester,
                &(uct_ze_segment_t){(uintptr_t)tester->host, memory->base, 1},
                1);
        uct_ze_tester_rest(tester);
    }
    pthread_mutex_unlock(&probe->lock);
}

/*
 * Fills the tester's GPU memory, makes the copies, and brings that memory back.
 */
static uct_ze_error_t uct_ze_probe_round(uct_ze_tester_t *tester, uint64_t seed,
                                         const uct_ze_segment_t *copies,
                                         unsigned count)
{
    const uintptr_t host = (uintptr_t)tester->host;
    uct_ze_error_t error;

    uct_ze_probe_fill(tester->host, UCT_ZE_PROBE_TEST_SIZE, seed);
    error = uct_ze_tester_copy(
            tester,
            &(uct_ze_segment_t){tester->scratch, host, UCT_ZE_PROBE_TEST_SIZE},
            1);
    for (unsigned i = 0; (i < count) && (error == UCT_ZE_OK); ++i) {
        error = uct_ze_tester_copy(tester, &copies[i], 1);
    }
    if (error != UCT_ZE_OK) {
        return error;
    }
    return uct_ze_tester_copy(
            tester,
            &(uct_ze_segment_t){host, tester->scratch, UCT_ZE_PROBE_TEST_SIZE},
            1);
}

static uct_ze_error_t uct_ze_probe_test_read(uct_ze_tester_t *tester,
                                             uintptr_t probe)
{
    const uct_ze_segment_t read = {tester->scratch, probe,
                                   UCT_ZE_PROBE_PATTERN};
    uct_ze_error_t error = uct_ze_probe_round(tester, UINT32_MAX, &read, 1);

    if ((error == UCT_ZE_OK) &&
        !uct_ze_probe_holds(tester->host, UCT_ZE_PROBE_PATTERN, 0)) {
        return UCT_ZE_ERR_CORRUPT;
    }
    return error;
}

static uct_ze_error_t uct_ze_probe_test_write(uct_ze_tester_t *tester,
                                              uintptr_t probe)
{
    const uintptr_t written   = tester->scratch,
                    read_back = written + UCT_ZE_PROBE_PAGE;
    uct_ze_error_t error;
    uintptr_t page;
    uint64_t seed;

    if (getentropy(&seed, sizeof(seed)) != 0) {
        return UCT_ZE_ERR_UNCHECKED;
    }

    page  = probe + UCT_ZE_PROBE_PATTERN +
            ((seed % UCT_ZE_PROBE_PAGES) * UCT_ZE_PROBE_PAGE);
    error = uct_ze_probe_round(
            tester, seed,
            (uct_ze_segment_t[]){{page, written, UCT_ZE_PROBE_PAGE},
                                 {read_back, page, UCT_ZE_PROBE_PAGE}},
            2);
    if ((error == UCT_ZE_OK) &&
        !uct_ze_probe_holds(tester->host + UCT_ZE_PROBE_PAGE, UCT_ZE_PROBE_PAGE,
                            seed)) {
        return UCT_ZE_ERR_CORRUPT;
    }
    return error;
}

uct_ze_error_t uct_ze_probe_test(uct_ze_tester_t *tester, uintptr_t probe)
{
    uct_ze_error_t error = uct_ze_probe_test_read(tester, probe);
    int tries            = 0;

    /*
     * Only the pattern shows that this is a probe, and no buffer of a user's.
     */
    if (error == UCT_ZE_OK) {
        do {
            error = uct_ze_probe_test_write(tester, probe);
        } while ((error == UCT_ZE_ERR_CORRUPT) &&
                 (++tries < UCT_ZE_PROBE_WRITES));
    }

    if (!uct_ze_tester_is_stuck(tester)) {
        uct_ze_handle_evict(tester->device, probe, UCT_ZE_PROBE_SIZE);
    }
    return error;
}

const uct_ze_probed_t *uct_ze_probe_passed(const uct_ze_device_t *device,
                                           unsigned index)
{
    const uct_ze_prober_t *prober = &uct_ze_probers[device->index];

    return (index < prober->num_passed) ? &prober->passed[index] : NULL;
}

int uct_ze_probe_has_passed(const uct_ze_device_t *device, uint64_t card)
{
    const uct_ze_probed_t *passed;
    unsigned i = 0;

    do {
        passed = uct_ze_probe_passed(device, i++);
    } while ((passed != NULL) && (passed->card != card));
    return passed != NULL;
}

static uct_ze_error_t uct_ze_prober_run(uct_ze_prober_t *prober,
                                        const uct_ze_device_t *device,
                                        uct_ze_probed_t probed)
{
    uct_ze_tester_t *tester = &prober->tester;
    uct_ze_error_t error    = uct_ze_tester_allocate(
            tester, device, UCT_ZE_PROBE_TEST_SIZE, UCT_ZE_PROBE_TEST_SIZE);

    for (uct_ze_mode_t mode = UCT_ZE_MODE_IMMEDIATE;
         (mode <= UCT_ZE_MODE_LIST) && (error == UCT_ZE_OK); ++mode) {
        error = uct_ze_tester_use_copy_engine(tester, mode, 1,
                                              uct_ze_probe_timeout);
        if (error == UCT_ZE_OK) {
            error = uct_ze_probe_test(tester, probed.probe);
        }
    }

    if (error == UCT_ZE_OK) {
        prober->passed[prober->num_passed] = probed;
        ++prober->num_passed;
    } else if (error == UCT_ZE_ERR_CORRUPT) {
        uct_ze_pair_ban(device, probed.card);
    }

    /* What a stuck GPU may yet touch stays for good. */
    if (uct_ze_tester_rest(tester) && (error != UCT_ZE_OK) &&
        probed.is_imported) {
        uct_ze_closer_close(device, probed.probe);
    }
    return error;
}

/* Without descriptors, the probe is this process's own. */
static uct_ze_error_t uct_ze_prober_check(const uct_ze_device_t *device,
                                          uct_ze_probed_t probed,
                                          const uct_ze_fds_t *fds)
{
    static const ze_ipc_mem_handle_t plain;
    uct_ze_prober_t *prober = &uct_ze_probers[device->index];
    uct_ze_error_t error    = UCT_ZE_OK;

    if (uct_ze_probe_has_passed(device, probed.card)) {
        return UCT_ZE_OK;
    }
    if (prober->num_passed == ucs_static_array_size(prober->passed)) {
        return UCT_ZE_ERR_UNCHECKED;
    }
    if (uct_ze_tester_is_stuck(&prober->tester)) {
        return UCT_ZE_ERR_HUNG;
    }

    if (fds != NULL) {
        probed.is_imported = 1;
        error = uct_ze_handle_open(device, &plain, fds, UCT_ZE_PROBE_SIZE,
                                   &probed.probe);
    }
    if (error != UCT_ZE_OK) {
        return error;
    }
    return uct_ze_prober_run(prober, device, probed);
}

static uct_ze_error_t uct_ze_probe_check(const uct_ze_device_t *device,
                                         uct_ze_probed_t probed,
                                         const uct_ze_fds_t *fds)
{
    pthread_mutex_t *lock = &uct_ze_probers[device->index].lock;
    uct_ze_error_t error;

    pthread_mutex_lock(lock);
    error = uct_ze_prober_check(device, probed, fds);
    pthread_mutex_unlock(lock);
    if ((error == UCT_ZE_OK) || (error == UCT_ZE_ERR_CORRUPT) ||
        (error == UCT_ZE_ERR_HUNG)) {
        return error;
    }
    return UCT_ZE_ERR_UNCHECKED;
}

uct_ze_error_t uct_ze_probe_check_import(const uct_ze_device_t *device,
                                         uint64_t card, const uct_ze_fds_t *fds)
{
    return uct_ze_probe_check(device, (uct_ze_probed_t){.card = card}, fds);
}

uct_ze_error_t uct_ze_probe_check_local(const uct_ze_device_t *device,
                                        const uct_ze_device_t *owner)
{
    const uct_ze_device_t *home = uct_ze_probe_home(owner);
    uct_ze_probe_t *probe       = &uct_ze_probes[home->index];
    uct_ze_error_t error;

    if (uct_ze_probe_has_passed(device, owner->card)) {
        return UCT_ZE_OK;
    }
    if (uct_ze_is_inherited) {
        return UCT_ZE_ERR_UNCHECKED;
    }

    pthread_mutex_lock(&probe->lock);
    error = uct_ze_probe_make(probe, home);
    pthread_mutex_unlock(&probe->lock);
    if (error != UCT_ZE_OK) {
        return UCT_ZE_ERR_UNCHECKED;
    }
    return uct_ze_probe_check(
            device, (uct_ze_probed_t){owner->card, probe->tester.scratch, 0},
            NULL);
}

static void uct_ze_prober_forget(uct_ze_prober_t *prober)
{
    while (prober->num_passed > 0) {
        const uct_ze_probed_t *passed = &prober->passed[--prober->num_passed];

        if (passed->is_imported) {
            uct_ze_handle_close(prober->tester.device, passed->probe);
        }
    }
}

int uct_ze_probe_cleanup(void)
{
    for (unsigned i = 0; i < uct_ze_num_devices(); ++i) {
        if (!uct_ze_tester_cleanup(&uct_ze_probers[i].tester) ||
            uct_ze_tester_is_stuck(&uct_ze_probes[i].tester)) {
            return 0;
        }
    }

    for (unsigned i = 0; i < uct_ze_num_devices(); ++i) {
        uct_ze_probe_t *probe = &uct_ze_probes[i];

        uct_ze_prober_forget(&uct_ze_probers[i]);
        if (probe->fd > 0) {
            close(probe->fd);
        }
        probe->fd = probe->is_filled = 0;
        uct_ze_tester_cleanup(&probe->tester);
    }
    return 1;
}
