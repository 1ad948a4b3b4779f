/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Files in memory, which `ulimit -f` limits like any other. */

#ifndef UCT_ZE_FILE_H
#define UCT_ZE_FILE_H

#include <errno.h>
#include <sys/resource.h>
#include <unistd.h>

static inline int uct_ze_file_may_have(size_t size)
{
    struct rlimit limit;

    return (getrlimit(RLIMIT_FSIZE, &limit) != 0) || (size <= limit.rlim_cur);
}

/* As ftruncate(), but past that limit it fails, and raises no SIGXFSZ. */
static inline int uct_ze_file_grow(int fd, size_t size)
{
    if (!uct_ze_file_may_have(size)) {
        errno = EFBIG;
        return -1;
    }
    return ftruncate(fd, (off_t)size);
}

#endif
