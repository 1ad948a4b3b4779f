/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_copy_atomic.h"
#include "ze_copy_staging.h"

#include <uct/ze/base/ze_memory.h>
#include <uct/ze/engine/ze_poll.h>

#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct {
    pthread_mutex_t lock;
    unsigned users;
    uct_ze_config_t config;
    uct_ze_counters_t counters;
    uct_ze_dispatcher_t *dispatchers[UCT_ZE_MAX_DEVICES];
} uct_ze_atomics = {.lock   = PTHREAD_MUTEX_INITIALIZER,
                    .config = {.max_cmd_lists = 1, .batch_size = 1}};

static uint64_t uct_ze_atomic_result(const uct_ze_abi_atomic_t *atomic,
                                     uint64_t old)
{
    uint64_t operand = atomic->operands[0];

    switch (atomic->op) {
    case UCT_ATOMIC_OP_ADD:
        return old + operand;
    case UCT_ATOMIC_OP_AND:
        return old & operand;
    case UCT_ATOMIC_OP_OR:
        return old | operand;
    case UCT_ATOMIC_OP_XOR:
        return old ^ operand;
    case UCT_ATOMIC_OP_SWAP:
        return operand;
    case UCT_ATOMIC_OP_CSWAP:
        return (old == operand) ? atomic->operands[1] : old;
    default:
        return old;
    }
}

/* The caller of this and the next holds the lock. */
static ucs_status_t uct_ze_atomic_copy(const uct_ze_device_t *device,
                                       uct_ze_segment_t segment)
{
    uct_ze_dispatcher_t **dispatcher =
            &uct_ze_atomics.dispatchers[device->index];
    uct_ze_slot_t *slot;
    ucs_status_t status;

    if (*dispatcher == NULL) {
        *dispatcher = uct_ze_dispatcher_create(device, &uct_ze_atomics.config,
                                               &uct_ze_atomics.counters);
    }
    if (*dispatcher == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    status = uct_ze_dispatcher_submit(*dispatcher, &segment, 1,
                                      UCT_ZE_KIND_PAGEABLE, 0, &slot);
    if (status != UCS_OK) {
        return status;
    }

    do {
        status = uct_ze_poll(*dispatcher, slot);
    } while (status == UCS_INPROGRESS);
    return status;
}

static ucs_status_t uct_ze_atomic_update(const uct_ze_device_t *device,
                                         const uct_ze_abi_atomic_t *atomic,
                                         uint64_t *old_p)
{
    uint64_t old        = 0, result;
    ucs_status_t status = uct_ze_atomic_copy(
            device,
            (uct_ze_segment_t){(uintptr_t)&old, atomic->address, atomic->size});

    *old_p = old;
    result = uct_ze_atomic_result(atomic, old);

    /* An operation that only reads must not undo a put that lands meanwhile. */
    if ((status != UCS_OK) || (result == old)) {
        return status;
    }
    return uct_ze_atomic_copy(device, (uct_ze_segment_t){atomic->address,
                                                         (uintptr_t)&result,
                                                         atomic->size});
}

static ucs_status_t uct_ze_request_report(uint64_t address, ucs_status_t status)
{
    if (status != UCS_OK) {
        UCT_ZE_WARN_ONCE("ze_copy: a peer's operation at 0x%lx failed (%s). "
                         "The buffer may have been deregistered or freed.",
                         address, ucs_status_string(status));
    }
    return status;
}

/*
 * A driver may keep freed memory, as its own or as ordinary pages, and a handle
 * may outlast it. No hook tells that virtual memory is mapped again.
 */
static int uct_ze_request_is_late(uint64_t address, size_t length)
{
    return uct_ze_abi_was_freed(address, length) &&
           !uct_ze_memory_is_virtual(address);
}

/* Has Linux add 0 to the word, so that a bad page gives no signal. */
static int uct_ze_atomic_is_writable(uint64_t address)
{
    const uintptr_t word = address & ~(sizeof(uint32_t) - 1);

    return (syscall(SYS_futex, word, FUTEX_WAKE_OP_PRIVATE, 0, 0L, word,
                    FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0)) >= 0) ||
           (errno != EFAULT);
}

/*
 * The CPU is atomic by itself on all but device memory. Ordinary memory needs
 * no handle, as libraries may rely on UCP's cache to outlast their unmap.
 */
static ucs_status_t uct_ze_atomic_apply(const uct_ze_abi_atomic_t *atomic,
                                        uint64_t *old_p)
{
    uct_ze_memory_t memory;
    ucs_status_t status = uct_ze_memory_query(atomic->address, &memory);

    if (uct_ze_request_is_late(atomic->address, atomic->size)) {
        status = UCS_ERR_INVALID_ADDR;
    }
    if ((status == UCS_OK) && (memory.type == UCS_MEMORY_TYPE_HOST)) {
        if ((uct_ze_num_devices() == 0) ||
            uct_ze_atomic_is_writable(atomic->address)) {
            return UCS_ERR_UNSUPPORTED;
        }
        status = UCS_ERR_INVALID_ADDR;
    }
    if ((status != UCS_OK) ||
        !uct_ze_abi_is_mapped(atomic->address, atomic->size) ||
        !uct_ze_range_contains(memory.base, memory.size, atomic->address,
                               atomic->size)) {
        return uct_ze_request_report(atomic->address, UCS_ERR_INVALID_ADDR);
    }
    if (memory.type != UCS_MEMORY_TYPE_ZE_DEVICE) {
        return UCS_ERR_UNSUPPORTED;
    }

    pthread_mutex_lock(&uct_ze_atomics.lock);
    status = uct_ze_atomic_update(memory.device, atomic, old_p);
    pthread_mutex_unlock(&uct_ze_atomics.lock);
    return uct_ze_request_report(
            atomic->address, (status == UCS_OK) ? UCS_OK : UCS_ERR_IO_ERROR);
}

static ucs_status_t uct_ze_request_check(uint64_t address, size_t length,
                                         ucs_memory_type_t type)
{
    uct_ze_memory_t memory;

    if (length == 0) {
        return UCS_OK;
    }

    uct_ze_copy_note_request();
    if (!uct_ze_abi_is_mapped(address, length) ||
        uct_ze_request_is_late(address, length) ||
        (uct_ze_memory_query(address, &memory) != UCS_OK) ||
        (uct_ze_abi_safe_type(memory.type) != uct_ze_abi_safe_type(type))) {
        return uct_ze_request_report(address, UCS_ERR_INVALID_ADDR);
    }
    return uct_ze_request_report(
            address, uct_ze_memory_check_span(&memory, address, length));
}

static const uct_ze_abi_request_ops_t uct_ze_request_ops = {
        .check = uct_ze_request_check, .apply = uct_ze_atomic_apply};

/* A forked child may have the lock of a thread that it does not have. */
void uct_ze_copy_atomic_open(void)
{
    if (!uct_ze_is_inherited) {
        if (uct_ze_may_have_devices()) {
            uct_ze_abi_intercept_requests(&uct_ze_request_ops);
        }
        pthread_mutex_lock(&uct_ze_atomics.lock);
        ++uct_ze_atomics.users;
        pthread_mutex_unlock(&uct_ze_atomics.lock);
    }
}

void uct_ze_copy_atomic_set_timeout(double seconds)
{
    if (!uct_ze_is_inherited) {
        pthread_mutex_lock(&uct_ze_atomics.lock);
        uct_ze_atomics.config.copy_timeout = seconds;
        pthread_mutex_unlock(&uct_ze_atomics.lock);
    }
}

void uct_ze_copy_atomic_close(void)
{
    if (uct_ze_is_inherited) {
        return;
    }

    pthread_mutex_lock(&uct_ze_atomics.lock);
    --uct_ze_atomics.users;
    for (unsigned i = 0;
         (uct_ze_atomics.users == 0) && (i < UCT_ZE_MAX_DEVICES); ++i) {
        if (uct_ze_atomics.dispatchers[i] != NULL) {
            uct_ze_dispatcher_destroy(uct_ze_atomics.dispatchers[i]);
            uct_ze_atomics.dispatchers[i] = NULL;
        }
    }
    pthread_mutex_unlock(&uct_ze_atomics.lock);
}
