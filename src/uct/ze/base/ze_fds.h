/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The dma-bufs of an object: one, or one for each tile that it spans. */

#ifndef UCT_ZE_FDS_H
#define UCT_ZE_FDS_H

#include <ucs/sys/compiler_def.h>

#include <fcntl.h>
#include <stdint.h>
#include <unistd.h>

#define UCT_ZE_MAX_TILES 4

typedef struct {
    uint8_t count;
    int32_t at[UCT_ZE_MAX_TILES];
} UCS_S_PACKED uct_ze_fds_t;

/* Never as number 0, which would lead into the driver's cache of imports */
static inline int uct_ze_fds_add_duplicate(uct_ze_fds_t *fds, int fd)
{
    int duplicate = fcntl(fd, F_DUPFD_CLOEXEC, 1);

    if (duplicate >= 0) {
        fds->at[fds->count++] = duplicate;
    }
    return duplicate >= 0;
}

/* Leaves none. */
static inline void uct_ze_fds_close(uct_ze_fds_t *fds)
{
    while (fds->count > 0) {
        close(fds->at[--fds->count]);
    }
}

#endif
