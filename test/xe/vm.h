/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * A GPU address space: what is bound where, and every access of the engines
 * to it. Any thread that holds a reference may call these.
 */

#ifndef XE_VM_H
#define XE_VM_H

#include "model.h"
#include "object.h"

#include <stdbool.h>
#include <stddef.h>

typedef struct xe_vm xe_vm_t;

typedef struct {
    uint64_t start;
    uint64_t length;
    char *bytes;
    xe_object_t *object; /* NULL for the program's own memory */
    bool read_only;
    bool compressed; /* without it, a compressed object gives wrong bytes */
} xe_mapping_t;

/* Commands, and i915's ioctls, carry addresses with the sign extended. */
static inline uint64_t xe_vm_unsigned(const xe_model_t *model, uint64_t address)
{
    return address & ((UINT64_C(1) << model->address_bits) - 1);
}

/* Returns one reference, or NULL when out of memory. */
xe_vm_t *xe_vm_create(const xe_model_t *model);
void xe_vm_hold(xe_vm_t *vm);
void xe_vm_release(xe_vm_t *vm);

/* Both replace what was in the range, and return 0 or a negative errno. */
int xe_vm_map(xe_vm_t *vm, const xe_mapping_t *mapping);
int xe_vm_unmap(xe_vm_t *vm, uint64_t start, uint64_t length);

/* The rest return false, and report it, where the GPU would fault. */
bool xe_vm_load(xe_vm_t *vm, uint64_t address, uint32_t *words, size_t count);
bool xe_vm_copy(xe_vm_t *vm, uint64_t to, uint64_t from, uint64_t length);
bool xe_vm_fill(xe_vm_t *vm, uint64_t to, const uint8_t *pattern,
                size_t pattern_size, uint64_t length);

/*
 * For a kernel's many small accesses: no bind takes effect between a freeze and
 * its thaw. Meanwhile xe_vm_reach() tells where an aligned number lies in this
 * process. It reports, and returns NULL, where the GPU would not get it right.
 */
void xe_vm_freeze(xe_vm_t *vm);
void xe_vm_thaw(xe_vm_t *vm);
void *xe_vm_reach(xe_vm_t *vm, uint64_t address, size_t size);

/* Both are atomic, for an aligned integer whose size is 4 or 8. */
bool xe_vm_store(xe_vm_t *vm, uint64_t address, uint64_t value, size_t size);
bool xe_vm_add(xe_vm_t *vm, uint64_t address, uint64_t value, size_t size);

#endif
