/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Buffer objects. Each is a sealed memfd, which also serves as its dma-buf:
 * it has a size and an inode, and lives until the last process lets go of it.
 * Any thread that holds a reference may use one.
 */

#ifndef XE_OBJECT_H
#define XE_OBJECT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define XE_PAGE_SIZE 4096
#define XE_MAX_CARDS 8

typedef struct {
    atomic_uint references;
    int fd; /* negative for the program's own memory */
    dev_t device;
    ino_t inode;
    uint64_t size;
    unsigned card;   /* on which it was created, in whichever process */
    bool is_private; /* to that card */
    bool is_imported;
    bool awaits_vram; /* until bound or exported; under the node's lock */
    atomic_bool is_compressed; /* unused in an import, which asks the file */
    unsigned
            tiles; /* a bit for each whose memory it takes; none in an import */
    char *bytes;   /* the engines' view; the driver maps its own */
} xe_object_t;

/* Both return 0 and one reference, or a negative errno. The caller keeps fd. */
int xe_object_create(uint64_t size, unsigned card, bool is_private,
                     xe_object_t **object_p);
int xe_object_import(int fd, xe_object_t **object_p);

/* Makes one of the program's own memory. Returns NULL when out of memory. */
xe_object_t *xe_object_wrap(void *memory, uint64_t size, unsigned card);

/* Returns a new fd or a negative errno. */
int xe_object_export(const xe_object_t *object, uint32_t open_flags);

/* Whether the bytes make sense only through a compressed binding. The creator
 * sets this, and its importers see each change. The first returns 0 or a
 * negative errno. */
int xe_object_set_compressed(xe_object_t *object, bool compressed);
bool xe_object_is_compressed(const xe_object_t *object);

/* Both accept NULL. */
void xe_object_hold(xe_object_t *object);
void xe_object_release(xe_object_t *object);

#endif
