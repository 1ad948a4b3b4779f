/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "object.h"
#include "report.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The seals also tell an object from any other file offered for import. */
#define XE_OBJECT_SEALS    (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)
#define XE_OBJECT_FIRST_FD 4096

/* Importers must learn an object's card and state, and the file has no room
 * for them: its size is that of the dma-buf. So its mode carries them, in the
 * permissions of group and others, which nothing else uses. */
#define XE_OBJECT_MODE_CARD       (XE_MAX_CARDS - 1)
#define XE_OBJECT_MODE_COMPRESSED S_IRGRP
#define XE_OBJECT_MODE_PRIVATE    S_IWGRP

_Static_assert(XE_OBJECT_MODE_CARD == S_IRWXO, "a card has three bits");

static int xe_object_publish(const xe_object_t *object)
{
    mode_t mode = S_IRUSR | S_IWUSR | object->card |
                  (object->is_private ? XE_OBJECT_MODE_PRIVATE : 0) |
                  (object->is_compressed ? XE_OBJECT_MODE_COMPRESSED : 0);

    return (fchmod(object->fd, mode) == 0) ? 0 : -errno;
}

/*
 * A real object takes no fd. Ours stay clear of the low numbers, whose reuse
 * decides what the driver's IPC handles look like.
 */
static int xe_object_duplicate_high(int fd)
{
    struct rlimit limit = {0};
    rlim_t first;

    getrlimit(RLIMIT_NOFILE, &limit);
    first = limit.rlim_cur / 4;
    return fcntl(fd, F_DUPFD_CLOEXEC,
                 (first < XE_OBJECT_FIRST_FD) ? first : XE_OBJECT_FIRST_FD);
}

/*
 * Mapping and unmapping go straight to the kernel: memory hooks would not see a
 * real GPU's view either, and must not run under the emulation's locks.
 */
static char *xe_object_map(int fd, uint64_t size)
{
    return (char *)syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE,
                           MAP_SHARED, fd, 0ul);
}

static void xe_object_free(xe_object_t *object)
{
    if (object->fd >= 0) {
        syscall(SYS_munmap, object->bytes, object->size);
        close(object->fd);
    }
    free(object);
}

static int xe_object_open(int fd, bool is_imported, xe_object_t **object_p)
{
    xe_object_t *object;
    struct stat status;

    if (fstat(fd, &status) != 0) {
        return -EBADF;
    }
    if (fcntl(fd, F_GET_SEALS) != XE_OBJECT_SEALS) {
        return -EINVAL;
    }

    object = calloc(1, sizeof(*object));
    if (object == NULL) {
        return -ENOMEM;
    }

    atomic_init(&object->references, 1);
    object->is_imported = is_imported;
    object->card        = status.st_mode & XE_OBJECT_MODE_CARD;
    object->is_private  = status.st_mode & XE_OBJECT_MODE_PRIVATE;
    object->device      = status.st_dev;
    object->inode       = status.st_ino;
    object->size        = status.st_size;
    object->fd          = xe_object_duplicate_high(fd);
    object->bytes       = xe_object_map(object->fd, object->size);
    if (object->bytes == MAP_FAILED) {
        xe_report("no fd or address space is left for a buffer object; each "
                  "takes an fd here, so raise ulimit -n");
        xe_object_free(object);
        return -ENOMEM;
    }

    *object_p = object;
    return 0;
}

int xe_object_import(int fd, xe_object_t **object_p)
{
    return xe_object_open(fd, true, object_p);
}

int xe_object_create(uint64_t size, unsigned card, bool is_private,
                     xe_object_t **object_p)
{
    int result = -ENOMEM;
    int fd     = memfd_create("xe-object", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    const xe_object_t state = {
            .fd = fd, .card = card, .is_private = is_private};

    if (fd < 0) {
        return -ENOMEM;
    }

    if ((ftruncate(fd, (off_t)size) == 0) && (xe_object_publish(&state) == 0) &&
        (fcntl(fd, F_ADD_SEALS, XE_OBJECT_SEALS) == 0)) {
        result = xe_object_open(fd, false, object_p);
    }

    close(fd);
    return result;
}

xe_object_t *xe_object_wrap(void *memory, uint64_t size, unsigned card)
{
    xe_object_t *object = malloc(sizeof(*object));

    if (object != NULL) {
        *object = (xe_object_t){.references = 1,
                                .fd         = -1,
                                .size       = size,
                                .card       = card,
                                .bytes      = memory};
    }
    return object;
}

int xe_object_export(const xe_object_t *object, uint32_t open_flags)
{
    int fd = fcntl(object->fd,
                   (open_flags & O_CLOEXEC) ? F_DUPFD_CLOEXEC : F_DUPFD, 0);

    return (fd < 0) ? -errno : fd;
}

int xe_object_set_compressed(xe_object_t *object, bool compressed)
{
    if (atomic_exchange(&object->is_compressed, compressed) == compressed) {
        return 0;
    }
    return xe_object_publish(object);
}

bool xe_object_is_compressed(const xe_object_t *object)
{
    struct stat status;

    if (!object->is_imported) {
        return object->is_compressed;
    }
    return (fstat(object->fd, &status) == 0) &&
           (status.st_mode & XE_OBJECT_MODE_COMPRESSED);
}

void xe_object_hold(xe_object_t *object)
{
    if (object != NULL) {
        atomic_fetch_add(&object->references, 1);
    }
}

void xe_object_release(xe_object_t *object)
{
    if ((object != NULL) && (atomic_fetch_sub(&object->references, 1) == 1)) {
        xe_object_free(object);
    }
}
