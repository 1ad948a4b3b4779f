#include "ze_ipc_table.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* Only the words in use take up memory. */
#define UCT_ZE_IPC_TABLE_SIZE (UCT_ZE_IPC_TABLE_WORDS * sizeof(uint64_t))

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
int uct_ze_ipc_table_lock(int fd, uint64_t offset)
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

/* A forked child may have the file open too, so closing is not enough. */
void uct_ze_ipc_table_unlock(int lock_fd)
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
    return uct_ze_ipc_table_is_locked(table->fd, registration) == 1;
}

int uct_ze_ipc_table_create(uct_ze_ipc_table_t *table, uint64_t id)
{
    int fd = memfd_create("ucx-ze-grants", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    _Atomic uint64_t *words = MAP_FAILED;

    if (fd < 0) {
        return -1;
    }
    if ((ftruncate(fd, UCT_ZE_IPC_TABLE_SIZE) == 0) &&
        (fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0)) {
        words = uct_ze_ipc_table_map(table->words, PROT_READ | PROT_WRITE,
                                     MAP_SHARED, fd);
    }
    if (words == MAP_FAILED) {
        close(fd);
        return -1;
    }

    /* Where the kernel is too old for this, peers are trusted not to write. */
    fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE);
    table->fd                        = fd;
    table->lock_fd                   = uct_ze_ipc_table_lock(fd, 0);
    table->words                     = words;
    words[UCT_ZE_IPC_WORD_IS_LOCKED] = table->lock_fd >= 0;
    words[UCT_ZE_IPC_WORD_ID]        = id;
    return 0;
}

static void uct_ze_ipc_table_close(uct_ze_ipc_table_t *table)
{
    if (table->fd >= 0) {
        close(table->fd);
    }
    if (table->lock_fd >= 0) {
        close(table->lock_fd);
    }
    table->fd = table->lock_fd = -1;
}

void uct_ze_ipc_table_end(uct_ze_ipc_table_t *table)
{
    uct_ze_ipc_table_map(table->words, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
    uct_ze_ipc_table_close(table);
}

static uint64_t uct_ze_ipc_table_read(int fd, uint32_t word)
{
    uint64_t value;

    return (pread(fd, &value, sizeof(value), (off_t)(word * sizeof(value))) ==
            sizeof(value)) ?
                   value :
                   0;
}

int uct_ze_ipc_table_check(int fd, const uct_ze_ipc_key_t *key)
{
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat info;

    /* Reading the mapping of a file that could shrink would end in SIGBUS. */
    if ((seals < 0) || !(seals & F_SEAL_SHRINK) || (fstat(fd, &info) != 0) ||
        (info.st_size != UCT_ZE_IPC_TABLE_SIZE) ||
        (uct_ze_ipc_table_read(fd, UCT_ZE_IPC_WORD_ID) != key->exporter.id)) {
        return EPROTO;
    }
    return (uct_ze_ipc_table_read(fd, key->ticket.word) == key->ticket.serial) ?
                   0 :
                   EKEYREVOKED;
}

int uct_ze_ipc_table_attach(uct_ze_ipc_table_t *table, int fd)
{
    void *words = uct_ze_ipc_table_map(NULL, PROT_READ, MAP_SHARED, fd);

    if (words == MAP_FAILED) {
        close(fd);
        return -1;
    }

    table->fd      = fd;
    table->lock_fd = -1;
    table->words   = words;
    return 0;
}

void uct_ze_ipc_table_detach(uct_ze_ipc_table_t *table)
{
    munmap((void *)table->words, UCT_ZE_IPC_TABLE_SIZE);
    uct_ze_ipc_table_close(table);
}

int uct_ze_ipc_table_is_orphaned(const uct_ze_ipc_table_t *table)
{
    return (table->words[UCT_ZE_IPC_WORD_IS_LOCKED] != 0) &&
           (uct_ze_ipc_table_is_locked(table->fd, 0) == 0);
}
