/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The C library functions through which the driver reaches the kernel.
 * Every program under buildlib/run has them, on all its threads, so whatever
 * is not about a render node goes straight on.
 */

/* Fortified headers define open themselves. */
#undef _FORTIFY_SOURCE

#include "ioctl.h"
#include "paths.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define XE_EXPORT __attribute__((visibility("default")))

#define XE_BAR_SIZE ((off_t)128 << 30)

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

XE_EXPORT DIR *opendir(const char *path)
{
    char buffer[PATH_MAX];

    return XE_NEXT(opendir)(xe_paths_redirect(path, buffer));
}

/*
 * Only the size of a card's BAR is asked for this way. A file that large would
 * trouble whoever copies the folder.
 */
XE_EXPORT int stat(const char *path, struct stat *status)
{
    char buffer[PATH_MAX];
    const char *redirected = xe_paths_redirect(path, buffer);
    int result             = fstatat(AT_FDCWD, redirected, status, 0);

    if ((result == 0) && (redirected != path) &&
        (strcmp(strrchr(path, '/'), "/resource2") == 0)) {
        status->st_size = XE_BAR_SIZE;
    }
    return result;
}

XE_EXPORT int open(const char *path, int flags, ...)
{
    char buffer[PATH_MAX];
    mode_t mode = 0;
    va_list args;

    if (xe_paths_is_node(path)) {
        return xe_set_errno(xe_paths_open_node(path, flags));
    }

    va_start(args, flags);
    if ((flags & O_CREAT) || ((flags & O_TMPFILE) == O_TMPFILE)) {
        mode = va_arg(args, mode_t);
    }
    va_end(args);
    return XE_NEXT(open)(xe_paths_redirect(path, buffer), flags, mode);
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
