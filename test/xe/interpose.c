/*
 * The C library functions through which the driver reaches the kernel.
 * Every program under buildlib/run has them, on all its threads, so whatever
 * is not about a render node goes straight on.
 *
 * XE_EMULATION_NODES names a folder that stands in for /dev/dri/by-path. Each
 * file in it is a card, whose PCI address the driver takes from the name.
 */

/* Fortified headers define open themselves. */
#undef _FORTIFY_SOURCE

#include "ioctl.h"
#include "object.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define XE_EXPORT __attribute__((visibility("default")))

#define XE_NODE_FOLDER "/dev/dri/by-path"

/* The function that ours hides. */
#define XE_NEXT(name) ((__typeof__(&(name)))xe_next(&xe_next_##name, #name))

static void *_Atomic xe_next_opendir, *_Atomic xe_next_open,
        *_Atomic xe_next_close, *_Atomic xe_next_ioctl, *_Atomic xe_next_mmap;

static void *xe_next(void *_Atomic *cache, const char *name)
{
    if (*cache == NULL) {
        *cache = dlsym(RTLD_NEXT, name);
    }
    return *cache;
}

/*
 * Other libraries' constructors may call earlier than this. Later, the first
 * call could come from a signal handler, where dlsym is not safe.
 */
__attribute__((constructor)) static void xe_find_next_functions(void)
{
    (void)XE_NEXT(open);
    (void)XE_NEXT(close);
    (void)XE_NEXT(ioctl);
    (void)XE_NEXT(mmap);
}

static int xe_set_errno(int result)
{
    if (result >= 0) {
        return result;
    }

    errno = -result;
    return -1;
}

/* Returns the stand-in folder for a path at or under the real one, or NULL. */
static const char *xe_stand_in(const char *path)
{
    /* The headers promise that no path is NULL, but programs do pass it. */
    const char *volatile checked = path;

    if ((checked == NULL) ||
        (strncmp(path, XE_NODE_FOLDER, strlen(XE_NODE_FOLDER)) != 0)) {
        return NULL;
    }
    return getenv("XE_EMULATION_NODES");
}

XE_EXPORT DIR *opendir(const char *path)
{
    const char *folder = xe_stand_in(path);

    return XE_NEXT(opendir)((folder != NULL) ? folder : path);
}

/*
 * All processes must agree on a card's number, whichever cards they open, so it
 * comes from the bus in a name such as pci-0000:e1:00.0-render.
 */
static unsigned xe_card_number(const char *name)
{
    const char *bus = strchr(name, ':');

    return (bus == NULL) ? 0 : strtoul(bus + 1, NULL, 16) % XE_MAX_CARDS;
}

static int xe_open_card(const char *folder, const char *name, int flags)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s%s", folder, name);
    if (access(path, F_OK) != 0) {
        return -1;
    }
    return xe_set_errno(xe_node_open(xe_card_number(name), flags));
}

XE_EXPORT int open(const char *path, int flags, ...)
{
    const char *folder = xe_stand_in(path);
    mode_t mode        = 0;
    va_list args;

    if ((folder != NULL) && !(flags & O_DIRECTORY)) {
        return xe_open_card(folder, path + strlen(XE_NODE_FOLDER), flags);
    }

    va_start(args, flags);
    if ((flags & O_CREAT) || ((flags & O_TMPFILE) == O_TMPFILE)) {
        mode = va_arg(args, mode_t);
    }
    va_end(args);
    return XE_NEXT(open)(path, flags, mode);
}

XE_EXPORT int close(int fd)
{
    xe_node_t *node = xe_node_find(fd);

    if (node != NULL) {
        xe_node_release(node);
    }
    return XE_NEXT(close)(fd);
}

XE_EXPORT int ioctl(int fd, unsigned long request, ...)
{
    xe_node_t *node = xe_node_find(fd);
    va_list args;
    void *arg;

    va_start(args, request);
    arg = va_arg(args, void *);
    va_end(args);

    if (node == NULL) {
        return XE_NEXT(ioctl)(fd, request, arg);
    }
    return xe_set_errno(xe_ioctl(node, (uint32_t)request, arg));
}

/* On a kernel without Yama, naming a ptracer is needless and so an error. The
 * driver would then start a descriptor server that delays each exit by a
 * second; let it see what it sees on the usual distributions. */
XE_EXPORT int prctl(int option, ...)
{
    unsigned long values[4];
    va_list args;
    long result;

    va_start(args, option);
    for (size_t i = 0; i < 4; ++i) {
        values[i] = va_arg(args, unsigned long);
    }
    va_end(args);

    result = syscall(SYS_prctl, option, values[0], values[1], values[2],
                     values[3]);
    return ((option == PR_SET_PTRACER) && (values[0] == PR_SET_PTRACER_ANY)) ?
                   0 :
                   (int)result;
}

/* UCX and Open MPI hook mmap by overwriting the code that dlsym finds under
 * that name. A version that is not the default one binds the driver's calls
 * but is invisible to dlsym, so they patch the C library behind us, and see
 * every mapping as they would with a real card. */
__asm__(".symver xe_mmap, mmap@GLIBC_2.2.5");

XE_EXPORT void *xe_mmap(void *address, size_t length, int protection, int flags,
                        int fd, off_t offset)
{
    xe_node_t *node = (flags & MAP_ANONYMOUS) ? NULL : xe_node_find(fd);
    void *result;

    if (node == NULL) {
        return XE_NEXT(mmap)(address, length, protection, flags, fd, offset);
    }

    fd = xe_set_errno(xe_gem_open_offset(node, offset));
    if (fd < 0) {
        return MAP_FAILED;
    }

    result = XE_NEXT(mmap)(address, length, protection, flags, fd, 0);
    close(fd);
    return result;
}
