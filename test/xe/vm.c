#include "vm.h"
#include "report.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* The most that is moved under the lock, so that no bind waits for long. */
#define XE_VM_PIECE (UINT64_C(1) << 20)

struct xe_vm {
    atomic_uint references;
    pthread_rwlock_t lock;
    xe_mapping_t *mappings; /* disjoint, by address */
    size_t count;
    size_t capacity;
};

xe_vm_t *xe_vm_create(void)
{
    xe_vm_t *vm = malloc(sizeof(*vm));

    if (vm != NULL) {
        /* Busy engines would otherwise keep binds out for ever. */
        *vm = (xe_vm_t){
                .references = 1,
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

/* A bind splits at most two mappings and adds one. Making room first means
 * that it cannot fail half-way. */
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

/* Cuts any mapping that straddles the address in two, and returns the index
 * of the first one from there on. */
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

/* Returns where an address is in this process, and shortens *length to what
 * follows it in the same mapping. Needs the lock. */
static void *xe_vm_translate(const xe_vm_t *vm, uint64_t address, bool write,
                             uint64_t *length)
{
    const xe_mapping_t *mapping;
    size_t index;

    /* Commands carry addresses with the sign extended. */
    address &= (UINT64_C(1) << XE_VM_ADDRESS_BITS) - 1;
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
    return mapping->bytes + (address - mapping->start);
}

bool xe_vm_load(xe_vm_t *vm, uint64_t address, uint32_t *words, size_t count)
{
    size_t done = 0;

    pthread_rwlock_rdlock(&vm->lock);
    while (done < count) {
        uint64_t length        = (count - done) * sizeof(*words);
        const uint32_t *source = xe_vm_translate(
                vm, address + (done * sizeof(*words)), false, &length);

        if (source == NULL) {
            break;
        }
        for (size_t i = 0; i < length / sizeof(*words); i++) {
            words[done++] = __atomic_load_n(&source[i], __ATOMIC_ACQUIRE);
        }
    }
    pthread_rwlock_unlock(&vm->lock);
    return done == count;
}

bool xe_vm_store(xe_vm_t *vm, uint64_t address, uint64_t value, size_t size)
{
    uint64_t length = size;
    void *target;

    if (address % size != 0) {
        xe_report("GPU fault: address 0x%" PRIx64 " is misaligned", address);
        return false;
    }

    pthread_rwlock_rdlock(&vm->lock);
    target = xe_vm_translate(vm, address, true, &length);
    if ((target != NULL) && (size == sizeof(uint64_t))) {
        __atomic_store_n((uint64_t *)target, value, __ATOMIC_SEQ_CST);
    } else if (target != NULL) {
        __atomic_store_n((uint32_t *)target, value, __ATOMIC_SEQ_CST);
    }
    pthread_rwlock_unlock(&vm->lock);
    return target != NULL;
}

bool xe_vm_copy(xe_vm_t *vm, uint64_t to, uint64_t from, uint64_t length)
{
    bool mapped = true;

    for (uint64_t done = 0, piece; mapped && (done < length); done += piece) {
        void *source, *target;

        piece = MIN(length - done, XE_VM_PIECE);
        pthread_rwlock_rdlock(&vm->lock);
        source = xe_vm_translate(vm, from + done, false, &piece);
        target = xe_vm_translate(vm, to + done, true, &piece);
        mapped = (source != NULL) && (target != NULL);
        if (mapped) {
            memmove(target, source, piece);
        }
        pthread_rwlock_unlock(&vm->lock);
    }
    return mapped;
}

bool xe_vm_fill(xe_vm_t *vm, uint64_t to, uint8_t byte, uint64_t length)
{
    bool mapped = true;

    for (uint64_t done = 0, piece; mapped && (done < length); done += piece) {
        void *target;

        piece = MIN(length - done, XE_VM_PIECE);
        pthread_rwlock_rdlock(&vm->lock);
        target = xe_vm_translate(vm, to + done, true, &piece);
        mapped = target != NULL;
        if (mapped) {
            memset(target, byte, piece);
        }
        pthread_rwlock_unlock(&vm->lock);
    }
    return mapped;
}
