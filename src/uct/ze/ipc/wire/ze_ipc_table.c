/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_ipc_table.h"

#include <uct/ze/status/ze_file.h>

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define UCT_ZE_IPC_ROW_SIZE ((off_t)UCT_ZE_IPC_TABLE_SIZE / 2) /* of counts */
#define UCT_ZE_IPC_MAX_ROWS 4096

_Static_assert(UCT_ZE_IPC_TABLE_ENTRIES - UCT_ZE_IPC_ENTRY_FIRST_GRANT ==
                       1048573,
               "the limit that UCT_ZE_ERR_TOO_MANY_KEYS names");

/* Linux 5.1 has it, but not every C library's headers. */
#ifndef F_SEAL_FUTURE_WRITE
#define F_SEAL_FUTURE_WRITE 0x10
#endif

/*
 * Replaces what is at the address, if there is one. It goes past the C library,
 * where UCX's hooks would take locks that a forked child cannot have.
 */
static void *uct_ze_ipc_table_map(_Atomic uint64_t *address, int protection,
                                  int flags, int fd)
{
    return (void *)syscall(SYS_mmap, address, UCT_ZE_IPC_TABLE_SIZE, protection,
                           flags | ((address != NULL) ? MAP_FIXED : 0), fd, 0L);
}

/* A lock belongs to an open file, so it needs one that no peer is given. */
static int uct_ze_ipc_reopen(int fd)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    return open(path, O_RDWR | O_CLOEXEC);
}

static int uct_ze_ipc_lock_byte(int fd, size_t byte, short type)
{
    struct flock lock = {.l_type = type, .l_start = (off_t)byte, .l_len = 1};

    return fcntl(fd, F_OFD_SETLK, &lock) == 0;
}

/* Where it cannot tell, it says yes. */
static int uct_ze_ipc_is_locked(int fd, size_t byte)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = (off_t)byte, .l_len = 1};

    return (fcntl(fd, F_OFD_GETLK, &lock) != 0) || (lock.l_type != F_UNLCK);
}

off_t uct_ze_ipc_sealed_size(int fd)
{
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat info;

    if ((seals < 0) || !(seals & F_SEAL_SHRINK) || (fstat(fd, &info) != 0)) {
        return -1;
    }
    return info.st_size;
}

int uct_ze_ipc_table_has_puts(const uct_ze_ipc_table_t *table, uint32_t entry)
{
    unsigned count = 0;
    off_t at       = (off_t)(entry * sizeof(count));

    /* Unlike a read through a mapping, this gives a hole no memory. */
    for (off_t row = 0; (row < UCT_ZE_IPC_MAX_ROWS) &&
                        (pread(table->fds[1], &count, sizeof(count), at) > 0);
         ++row, at += UCT_ZE_IPC_ROW_SIZE) {
        if ((count != 0) && uct_ze_ipc_is_locked(table->fds[1], 1 + row)) {
            return 1;
        }
    }
    return 0;
}

int uct_ze_ipc_sealed_file(const char *name, size_t size, int more_seals)
{
    int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if ((fd >= 0) &&
        ((uct_ze_file_grow(fd, size) != 0) ||
         (fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | more_seals) != 0))) {
        close(fd);
        return -1;
    }
    return fd;
}

int uct_ze_ipc_table_create(uct_ze_ipc_table_t *table, uint64_t id)
{
    int fd   = uct_ze_ipc_sealed_file("ucx-ze-grants", UCT_ZE_IPC_TABLE_SIZE,
                                      F_SEAL_GROW);
    int rows = uct_ze_ipc_sealed_file("ucx-ze-puts", 0, F_SEAL_SEAL);
    _Atomic uint64_t *entries = MAP_FAILED;

    if ((fd >= 0) && (rows >= 0)) {
        entries = uct_ze_ipc_table_map(table->entries, PROT_READ | PROT_WRITE,
                                       MAP_SHARED, fd);
    }
    if (entries == MAP_FAILED) {
        close(fd);
        close(rows);
        return -1;
    }

    /* Where the kernel is too old for this, peers are trusted not to write. */
    fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE);
    table->is_open = 1;
    table->fds[0]  = fd;
    table->fds[1]  = rows;
    table->lock_fd = uct_ze_ipc_reopen(rows);
    table->entries = entries;
    entries[UCT_ZE_IPC_ENTRY_IS_LOCKED] =
            uct_ze_ipc_lock_byte(table->lock_fd, 0, F_WRLCK);
    entries[UCT_ZE_IPC_ENTRY_ID] = id;
    return 0;
}

static void uct_ze_ipc_table_clear(uct_ze_ipc_table_t *table)
{
    uct_ze_ipc_table_map(table->entries, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
}

void uct_ze_ipc_table_end(uct_ze_ipc_table_t *table)
{
    if (table->is_open) {
        table->is_open = 0;
        uct_ze_ipc_table_clear(table);
        close(table->fds[0]);
        close(table->fds[1]);
        close(table->lock_fd);
    }
}

/* The row may have the counts of an importer that died. */
static uct_ze_error_t uct_ze_ipc_table_take_row(uct_ze_ipc_table_t *table,
                                                int fd)
{
    off_t row = 0, end;

    while (!uct_ze_ipc_lock_byte(table->lock_fd, 1 + row, F_WRLCK)) {
        if (++row == UCT_ZE_IPC_MAX_ROWS) {
            return UCT_ZE_ERR_SYSTEM;
        }
    }

    /* The seal makes this fail if the file is longer already. */
    end = (row + 1) * UCT_ZE_IPC_ROW_SIZE;
    if ((uct_ze_file_grow(fd, end) != 0) &&
        (uct_ze_ipc_sealed_size(fd) < end)) {
        return uct_ze_file_may_have(end) ? UCT_ZE_ERR_SYSTEM :
                                           UCT_ZE_ERR_FILE_SIZE;
    }
    fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              row * UCT_ZE_IPC_ROW_SIZE, UCT_ZE_IPC_ROW_SIZE);

    table->puts = mmap(NULL, UCT_ZE_IPC_ROW_SIZE, PROT_READ | PROT_WRITE,
                       MAP_SHARED, fd, row * UCT_ZE_IPC_ROW_SIZE);
    return (table->puts != MAP_FAILED) ? UCT_ZE_OK : UCT_ZE_ERR_NO_MEMORY;
}

uct_ze_error_t uct_ze_ipc_table_attach(uct_ze_ipc_table_t *table,
                                       const int *fds, uint64_t exporter)
{
    uct_ze_error_t error;
    uint64_t id;
    void *entries;

    if ((uct_ze_ipc_sealed_size(fds[0]) != UCT_ZE_IPC_TABLE_SIZE) ||
        (pread(fds[0], &id, sizeof(id), 0) != sizeof(id)) || (id != exporter) ||
        (uct_ze_ipc_sealed_size(fds[1]) < 0)) {
        return UCT_ZE_ERR_PROTOCOL;
    }

    table->lock_fd = uct_ze_ipc_reopen(fds[1]);
    if (table->lock_fd < 0) {
        return (errno == EMFILE) ? UCT_ZE_ERR_NO_FDS : UCT_ZE_ERR_SYSTEM;
    }

    entries = uct_ze_ipc_table_map(NULL, PROT_READ, MAP_SHARED, fds[0]);
    if (entries == MAP_FAILED) {
        close(table->lock_fd);
        return UCT_ZE_ERR_NO_MEMORY;
    }

    table->entries = entries;
    error          = uct_ze_ipc_table_take_row(table, fds[1]);
    if (error != UCT_ZE_OK) {
        munmap(entries, UCT_ZE_IPC_TABLE_SIZE);
        close(table->lock_fd);
    }
    return error;
}

void uct_ze_ipc_table_detach(uct_ze_ipc_table_t *table)
{
    munmap((void *)table->entries, UCT_ZE_IPC_TABLE_SIZE);
    munmap((void *)table->puts, UCT_ZE_IPC_ROW_SIZE);
    close(table->lock_fd);
}

int uct_ze_ipc_table_end_if_orphaned(uct_ze_ipc_table_t *table)
{
    if ((table->entries[UCT_ZE_IPC_ENTRY_IS_LOCKED] == 0) ||
        uct_ze_ipc_is_locked(table->lock_fd, 0)) {
        return 0;
    }
    uct_ze_ipc_table_clear(table);
    return 1;
}
