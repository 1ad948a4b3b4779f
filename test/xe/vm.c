/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "vm.h"
#include "report.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* The most that is moved under the lock, so that no bind waits for long. */
#define XE_VM_PIECE (UINT64_C(1) << 20)

/*
 * The bits that flip in each byte which passes a plain binding of compressed
 * memory. They differ, so that reading back a write is wrong too.
 */
#define XE_VM_READ_NOISE  0x5a
#define XE_VM_WRITE_NOISE 0xa5
#define XE_VM_EACH_BYTE   UINT64_C(0x0101010101010101)

struct xe_vm {
    atomic_uint references;
    const xe_model_t *model;
    pthread_rwlock_t lock;
    xe_mapping_t *mappings; /* disjoint, by address */
    size_t count;
    size_t capacity;
};

xe_vm_t *xe_vm_create(const xe_model_t *model)
{
    xe_vm_t *vm = malloc(sizeof(*vm));

    if (vm != NULL) {
        /* Busy engines would otherwise keep binds out for ever. */
        *vm = (xe_vm_t){
                .references = 1,
                .model      = model,
                .lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};
    }
    return vm;
}

void xe_vm_hold(xe_vm_t *vm)
{
    atomic_fetch_add(&vm->references, 1);
}

void xe_vm_release(xe_vm_t *vm)
{
    if (atomic_fetch_sub(&vm->references, 1) != 1) {
        return;
    }

    for (size_t i = 0; i < vm->count; i++) {
        xe_object_release(vm->mappings[i].object);
    }
    pthread_rwlock_destroy(&vm->lock);
    free(vm->mappings);
    free(vm);
}

static uint64_t xe_mapping_end(const xe_mapping_t *mapping)
{
    return mapping->start + mapping->length;
}

/* Returns the index of the first mapping that ends after the address. */
static size_t xe_vm_search(const xe_vm_t *vm, uint64_t address)
{
    size_t low = 0, high = vm->count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (xe_mapping_end(&vm->mappings[middle]) <= address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/*
 * A bind splits at most two mappings and adds one. Making room first means that
 * it cannot fail half-way.
 */
static bool xe_vm_reserve(xe_vm_t *vm)
{
    size_t capacity = (2 * vm->capacity) + 64;
    xe_mapping_t *mappings;

    if (vm->count + 3 <= vm->capacity) {
        return true;
    }

    mappings = reallocarray(vm->mappings, capacity, sizeof(*mappings));
    if (mappings == NULL) {
        return false;
    }

    vm->mappings = mappings;
    vm->capacity = capacity;
    return true;
}

static void xe_vm_insert(xe_vm_t *vm, size_t index, const xe_mapping_t *mapping)
{
    memmove(&vm->mappings[index + 1], &vm->mappings[index],
            (vm->count - index) * sizeof(*mapping));
    vm->mappings[index] = *mapping;
    vm->count++;
    xe_object_hold(mapping->object);
}

/*
 * Cuts any mapping that straddles the address in two, and returns the index of
 * the first one from there on.
 */
static size_t xe_vm_split(xe_vm_t *vm, uint64_t address)
{
    size_t index = xe_vm_search(vm, address);
    xe_mapping_t tail;
    uint64_t kept;

    if ((index == vm->count) || (vm->mappings[index].start >= address)) {
        return index;
    }

    tail = vm->mappings[index];
    kept = address - tail.start;
    tail.start += kept;
    tail.bytes += kept;
    tail.length -= kept;

    vm->mappings[index].length = kept;
    xe_vm_insert(vm, index + 1, &tail);
    return index + 1;
}

/* Returns the index of the gap that it leaves. */
static size_t xe_vm_clear(xe_vm_t *vm, uint64_t start, uint64_t length)
{
    size_t first = xe_vm_split(vm, start);
    size_t after = xe_vm_split(vm, start + length);

    for (size_t i = first; i < after; i++) {
        xe_object_release(vm->mappings[i].object);
    }
    memmove(&vm->mappings[first], &vm->mappings[after],
            (vm->count - after) * sizeof(*vm->mappings));
    vm->count -= after - first;
    return first;
}

int xe_vm_map(xe_vm_t *vm, const xe_mapping_t *mapping)
{
    bool has_room;

    pthread_rwlock_wrlock(&vm->lock);
    has_room = xe_vm_reserve(vm);
    if (has_room) {
        xe_vm_insert(vm, xe_vm_clear(vm, mapping->start, mapping->length),
                     mapping);
    }
    pthread_rwlock_unlock(&vm->lock);
    return has_room ? 0 : -ENOMEM;
}

int xe_vm_unmap(xe_vm_t *vm, uint64_t start, uint64_t length)
{
    bool has_room;

    pthread_rwlock_wrlock(&vm->lock);
    has_room = xe_vm_reserve(vm);
    if (has_room) {
        xe_vm_clear(vm, start, length);
    }
    pthread_rwlock_unlock(&vm->lock);
    return has_room ? 0 : -ENOMEM;
}

/* Asked at each access, as the owner may bind its object after an importer. */
static uint8_t xe_mapping_noise(const xe_mapping_t *mapping, bool write)
{
    if (mapping->compressed || (mapping->object == NULL) ||
        !xe_object_is_compressed(mapping->object)) {
        return 0;
    }
    return write ? XE_VM_WRITE_NOISE : XE_VM_READ_NOISE;
}

/* Returns where an address is in this process, shortens *length to what
 * follows it in the same mapping, and adds the mapping's to *noise. Needs the
 * lock. */
static void *xe_vm_translate(const xe_vm_t *vm, uint64_t address, bool write,
                             uint64_t *length, uint8_t *noise)
{
    const xe_mapping_t *mapping;
    size_t index;

    address = xe_vm_unsigned(vm->model, address);
    index   = xe_vm_search(vm, address);
    mapping = (index < vm->count) ? &vm->mappings[index] : NULL;
    if ((mapping == NULL) || (mapping->start > address) ||
        (write && mapping->read_only)) {
        xe_report("GPU fault: cannot %s address 0x%" PRIx64,
                  write ? "write" : "read", address);
        return NULL;
    }

    if (*length > xe_mapping_end(mapping) - address) {
        *length = xe_mapping_end(mapping) - address;
    }
    *noise ^= xe_mapping_noise(mapping, write);
    return mapping->bytes + (address - mapping->start);
}

void xe_vm_freeze(xe_vm_t *vm)
{
    pthread_rwlock_rdlock(&vm->lock);
}

void xe_vm_thaw(xe_vm_t *vm)
{
    pthread_rwlock_unlock(&vm->lock);
}

void *xe_vm_reach(xe_vm_t *vm, uint64_t address, size_t size)
{
    uint64_t length = size;
    uint8_t noise   = 0;
    void *bytes     = xe_vm_translate(vm, address, false, &length, &noise);

    if ((bytes != NULL) && ((noise != 0) || (address % size != 0))) {
        xe_report("GPU fault: address 0x%" PRIx64 " is compressed or unaligned",
                  address);
        return NULL;
    }
    return bytes;
}

bool xe_vm_load(xe_vm_t *vm, uint64_t address, uint32_t *words, size_t count)
{
    size_t done = 0;

    pthread_rwlock_rdlock(&vm->lock);
    while (done < count) {
        uint64_t length        = (count - done) * sizeof(*words);
        uint8_t noise          = 0;
        const uint32_t *source = xe_vm_translate(
                vm, address + (done * sizeof(*words)), false, &length, &noise);

        if (source == NULL) {
            break;
        }
        for (size_t i = 0; i < length / sizeof(*words); i++) {
            words[done++] = __atomic_load_n(&source[i], __ATOMIC_ACQUIRE) ^
                            (uint32_t)(noise * XE_VM_EACH_BYTE);
        }
    }
    pthread_rwlock_unlock(&vm->lock);
    return done == count;
}

#define XE_VM_UPDATE(target, value, adds) \
    if (adds) { \
        __atomic_fetch_add(target, value, __ATOMIC_SEQ_CST); \
    } else { \
        __atomic_store_n(target, value, __ATOMIC_SEQ_CST); \
    }

static bool xe_vm_update(xe_vm_t *vm, uint64_t address, uint64_t value,
                         size_t size, bool adds)
{
    uint64_t length = size;
    uint8_t noise   = 0;
    void *target;

    if (address % size != 0) {
        xe_report("GPU fault: address 0x%" PRIx64 " is misaligned", address);
        return false;
    }

    pthread_rwlock_rdlock(&vm->lock);
    target = xe_vm_translate(vm, address, true, &length, &noise);
    value ^= noise * XE_VM_EACH_BYTE;
    if ((target != NULL) && (size == sizeof(uint64_t))) {
        XE_VM_UPDATE((uint64_t *)target, value, adds)
    } else if (target != NULL) {
        XE_VM_UPDATE((uint32_t *)target, value, adds)
    }
    pthread_rwlock_unlock(&vm->lock);
    return target != NULL;
}

bool xe_vm_store(xe_vm_t *vm, uint64_t address, uint64_t value, size_t size)
{
    return xe_vm_update(vm, address, value, size, false);
}

bool xe_vm_add(xe_vm_t *vm, uint64_t address, uint64_t value, size_t size)
{
    return xe_vm_update(vm, address, value, size, true);
}

static void xe_vm_move(uint8_t *target, const void *source, size_t length,
                       uint8_t noise)
{
    memmove(target, source, length);
    for (size_t i = 0; (noise != 0) && (i < length); i++) {
        target[i] ^= noise;
    }
}

bool xe_vm_copy(xe_vm_t *vm, uint64_t to, uint64_t from, uint64_t length)
{
    bool mapped = true;

    for (uint64_t done = 0, piece; mapped && (done < length); done += piece) {
        uint8_t noise = 0;
        void *source, *target;

        piece = MIN(length - done, XE_VM_PIECE);
        pthread_rwlock_rdlock(&vm->lock);
        source = xe_vm_translate(vm, from + done, false, &piece, &noise);
        target = xe_vm_translate(vm, to + done, true, &piece, &noise);
        mapped = (source != NULL) && (target != NULL);
        if (mapped) {
            xe_vm_move(target, source, piece, noise);
        }
        pthread_rwlock_unlock(&vm->lock);
    }
    return mapped;
}

/* The target is `done` bytes into the fill. */
static void xe_vm_repeat(uint8_t *target, size_t length, const uint8_t *pattern,
                         size_t pattern_size, uint64_t done, uint8_t noise)
{
    for (size_t i = 0; i < MIN(length, pattern_size); i++) {
        target[i] = pattern[(done + i) % pattern_size] ^ noise;
    }
    for (size_t filled = pattern_size; filled < length; filled *= 2) {
        memcpy(target + filled, target, MIN(filled, length - filled));
    }
}

bool xe_vm_fill(xe_vm_t *vm, uint64_t to, const uint8_t *pattern,
                size_t pattern_size, uint64_t length)
{
    bool mapped = true;

    for (uint64_t done = 0, piece; mapped && (done < length); done += piece) {
        uint8_t noise = 0;
        void *target;

        piece = MIN(length - done, XE_VM_PIECE);
        pthread_rwlock_rdlock(&vm->lock);
        target = xe_vm_translate(vm, to + done, true, &piece, &noise);
        mapped = target != NULL;
        if (mapped) {
            xe_vm_repeat(target, piece, pattern, pattern_size, done, noise);
        }
        pthread_rwlock_unlock(&vm->lock);
    }
    return mapped;
}
