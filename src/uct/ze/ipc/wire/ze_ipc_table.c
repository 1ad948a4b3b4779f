#include "ze_ipc_table.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Only the entries in use take up memory. */
#define UCT_ZE_IPC_TABLE_SIZE (UCT_ZE_IPC_TABLE_ENTRIES * sizeof(uint64_t))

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

static struct flock uct_ze_ipc_table_byte(short type, uint64_t offset)
{
    return (struct flock){.l_type = type, .l_start = (off_t)offset, .l_len = 1};
}

/* A lock belongs to an open file, so this must be one that no peer is given. */
static int uct_ze_ipc_table_lock(int fd, uint64_t offset)
{
    struct flock lock = uct_ze_ipc_table_byte(F_RDLCK, offset);
    char path[32];
    int lock_fd;

    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    lock_fd = open(path, O_RDONLY | O_CLOEXEC);
    if ((lock_fd >= 0) && (fcntl(lock_fd, F_OFD_SETLK, &lock) != 0)) {
        close(lock_fd);
        return -1;
    }
    return lock_fd;
}

int uct_ze_ipc_table_show_puts(const uct_ze_ipc_table_t *table,
                               uint64_t registration)
{
    return uct_ze_ipc_table_lock(table->fd, registration);
}

/* A forked child may have the file open too, so closing is not enough. */
void uct_ze_ipc_table_end_puts(int lock_fd)
{
    struct flock all = {.l_type = F_UNLCK};

    fcntl(lock_fd, F_OFD_SETLK, &all);
    close(lock_fd);
}

/* Returns 1, 0, or -1 where it cannot tell. */
static int uct_ze_ipc_table_is_locked(int fd, uint64_t offset)
{
    struct flock lock = uct_ze_ipc_table_byte(F_WRLCK, offset);

    return (fcntl(fd, F_OFD_GETLK, &lock) == 0) ? lock.l_type != F_UNLCK : -1;
}

int uct_ze_ipc_table_has_puts(const uct_ze_ipc_table_t *table,
                              uint64_t registration)
{
    return (uct_ze_ipc_table_id(table) != 0) &&
           (uct_ze_ipc_table_is_locked(table->fd, registration) == 1);
}

int uct_ze_ipc_table_create(uct_ze_ipc_table_t *table, uint64_t id)
{
    int fd = memfd_create("ucx-ze-grants", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    _Atomic uint64_t *entries = MAP_FAILED;

    if (fd < 0) {
        return -1;
    }
    if ((ftruncate(fd, UCT_ZE_IPC_TABLE_SIZE) == 0) &&
        (fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0)) {
        entries = uct_ze_ipc_table_map(table->entries, PROT_READ | PROT_WRITE,
                                       MAP_SHARED, fd);
    }
    if (entries == MAP_FAILED) {
        close(fd);
        return -1;
    }

    /* Where the kernel is too old for this, peers are trusted not to write. */
    fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE);
    table->fd                           = fd;
    table->lock_fd                      = uct_ze_ipc_table_lock(fd, 0);
    table->entries                      = entries;
    entries[UCT_ZE_IPC_ENTRY_IS_LOCKED] = table->lock_fd >= 0;
    entries[UCT_ZE_IPC_ENTRY_ID]        = id;
    return 0;
}

static void uct_ze_ipc_table_clear(uct_ze_ipc_table_t *table)
{
    uct_ze_ipc_table_map(table->entries, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
}

void uct_ze_ipc_table_end(uct_ze_ipc_table_t *table)
{
    uct_ze_ipc_table_clear(table);
    close(table->fd);
    if (table->lock_fd >= 0) {
        close(table->lock_fd);
    }
}

static uint64_t uct_ze_ipc_table_read(int fd, uint32_t entry)
{
    uint64_t value;

    return (pread(fd, &value, sizeof(value), (off_t)(entry * sizeof(value))) ==
            sizeof(value)) ?
                   value :
                   0;
}

uct_ze_error_t uct_ze_ipc_table_check(int fd, uint64_t exporter, uint32_t entry,
                                      uint64_t serial)
{
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat info;

    /* Reading the mapping of a file that could shrink would end in SIGBUS. */
    if ((seals < 0) || !(seals & F_SEAL_SHRINK) || (fstat(fd, &info) != 0) ||
        (info.st_size != UCT_ZE_IPC_TABLE_SIZE) ||
        (uct_ze_ipc_table_read(fd, UCT_ZE_IPC_ENTRY_ID) != exporter)) {
        return UCT_ZE_ERR_PROTOCOL;
    }
    return (uct_ze_ipc_table_read(fd, entry) == serial) ? UCT_ZE_OK :
                                                          UCT_ZE_ERR_WITHDRAWN;
}

uct_ze_error_t uct_ze_ipc_table_attach(uct_ze_ipc_table_t *table, int fd)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    void *entries               = MAP_FAILED;

    pthread_mutex_lock(&lock);
    if (table->entries == NULL) {
        entries = uct_ze_ipc_table_map(NULL, PROT_READ, MAP_SHARED, fd);
    }
    if (entries != MAP_FAILED) {
        table->fd      = fd;
        table->entries = entries;
    } else {
        close(fd);
    }
    pthread_mutex_unlock(&lock);
    return (table->entries != NULL) ? UCT_ZE_OK : UCT_ZE_ERR_NO_MEMORY;
}

void uct_ze_ipc_table_detach(uct_ze_ipc_table_t *table)
{
    if (table->entries != NULL) {
        munmap((void *)table->entries, UCT_ZE_IPC_TABLE_SIZE);
        close(table->fd);
    }
}

int uct_ze_ipc_table_end_if_orphaned(uct_ze_ipc_table_t *table)
{
    if ((table->entries == NULL) ||
        (table->entries[UCT_ZE_IPC_ENTRY_IS_LOCKED] == 0) ||
        (uct_ze_ipc_table_is_locked(table->fd, 0) != 0)) {
        return 0;
    }
    uct_ze_ipc_table_clear(table);
    return 1;
}
