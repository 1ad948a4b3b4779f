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

/* A real object takes no fd. Ours stay clear of the low numbers, whose reuse
 * decides what the driver's IPC handles look like. */
static int xe_object_duplicate_high(int fd)
{
    struct rlimit limit = {0};
    rlim_t first;

    getrlimit(RLIMIT_NOFILE, &limit);
    first = limit.rlim_cur / 4;
    return fcntl(fd, F_DUPFD_CLOEXEC,
                 (first < XE_OBJECT_FIRST_FD) ? first : XE_OBJECT_FIRST_FD);
}

/* Mapping and unmapping go straight to the kernel: memory hooks would not see
 * a real GPU's view either, and must not run under the emulation's locks. */
static char *xe_object_map(int fd, uint64_t size)
{
    return (char *)syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE,
                           MAP_SHARED, fd, 0ul);
}

static void xe_object_free(xe_object_t *object)
{
    if (object->bytes != MAP_FAILED) {
        syscall(SYS_munmap, object->bytes, object->size);
    }
    if (object->fd >= 0) {
        close(object->fd);
    }
    free(object);
}

int xe_object_import(int fd, xe_object_t **object_p)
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
    object->device = status.st_dev;
    object->inode  = status.st_ino;
    object->size   = status.st_size;
    object->fd     = xe_object_duplicate_high(fd);
    object->bytes  = xe_object_map(fd, object->size);
    if ((object->fd < 0) || (object->bytes == MAP_FAILED)) {
        xe_report("no fd or address space is left for a buffer object; each "
                  "takes an fd here, so raise ulimit -n");
        xe_object_free(object);
        return -ENOMEM;
    }

    *object_p = object;
    return 0;
}

int xe_object_create(uint64_t size, xe_object_t **object_p)
{
    int result = -ENOMEM;
    int fd     = memfd_create("xe-object", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (fd < 0) {
        return -ENOMEM;
    }

    if ((ftruncate(fd, (off_t)size) == 0) &&
        (fcntl(fd, F_ADD_SEALS, XE_OBJECT_SEALS) == 0)) {
        result = xe_object_import(fd, object_p);
    }

    close(fd);
    return result;
}

int xe_object_export(const xe_object_t *object, uint32_t open_flags)
{
    int fd = fcntl(object->fd,
                   (open_flags & O_CLOEXEC) ? F_DUPFD_CLOEXEC : F_DUPFD, 0);

    return (fd < 0) ? -errno : fd;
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
