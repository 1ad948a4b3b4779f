/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ledger.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* A file's mode says that it is ours, and all else about its part. */
#define SIM_MODE_OURS       (S_ISVTX | S_IRUSR | S_IWUSR)
#define SIM_MODE_ON_GPU     S_IXUSR
#define SIM_MODE_COMPRESSED S_IROTH
#define SIM_MODE_CARD 8 /* the group's bits; the lowest two have the tile */

#define SIM_SPARE_FILES 16

/*
 * The state file's contents. Files that died since the last sweep still count.
 */
typedef struct {
    uint64_t used[SIM_MAX_GPUS][SIM_MAX_TILES];
    uint64_t serial;
    uint64_t next_sweep; /* the serial at which it is due */
} sim_ledger_state_t;

typedef struct {
    int fd;
    DIR *folder;
    int folder_fd;
    sim_ledger_state_t state;
} sim_ledger_t;

static bool sim_part_read(int fd, sim_part_t *part)
{
    struct stat info;

    if ((fstat(fd, &info) != 0) || !S_ISREG(info.st_mode) ||
        ((info.st_mode & SIM_MODE_OURS) != SIM_MODE_OURS) ||
        (info.st_size == 0)) {
        return false;
    }

    *part = (sim_part_t){.size      = info.st_size,
                         .is_on_gpu = (info.st_mode & SIM_MODE_ON_GPU) != 0,
                         .is_compressed =
                                 (info.st_mode & SIM_MODE_COMPRESSED) != 0,
                         .card = (info.st_mode & S_IRWXG) / SIM_MODE_CARD,
                         .tile = info.st_mode % SIM_MAX_TILES};
    return true;
}

/* Reopening through /proc loses the flag, and a dma-buf allows none. */
bool sim_part_file_describe(int fd, sim_part_t *part)
{
    return sim_part_read(fd, part) && (fcntl(fd, F_GETFL) & O_NONBLOCK);
}

/* Returns the descriptor, or closes it and returns -1. */
static int sim_part_write(int fd, const sim_part_t *part)
{
    mode_t mode = SIM_MODE_OURS | (part->is_on_gpu ? SIM_MODE_ON_GPU : 0) |
                  (part->is_compressed ? SIM_MODE_COMPRESSED : 0) |
                  (part->card * SIM_MODE_CARD) | part->tile;

    if ((fd >= 0) &&
        ((ftruncate(fd, (off_t)part->size) != 0) || (fchmod(fd, mode) != 0) ||
         (fcntl(fd, F_SETFL, O_NONBLOCK) != 0))) {
        close(fd);
        return -1;
    }
    return fd;
}

static bool sim_ledger_open(sim_ledger_t *ledger)
{
    char path[PATH_MAX];

    *ledger = (sim_ledger_t){
            .fd = open(sim_config.ledger, O_RDWR | O_CREAT | O_CLOEXEC, 0600)};
    if (ledger->fd < 0) {
        return false;
    }

    snprintf(path, sizeof(path), "%s.memory", sim_config.ledger);
    mkdir(path, 0700);
    if ((TEMP_FAILURE_RETRY(flock(ledger->fd, LOCK_EX)) == 0) &&
        (pread(ledger->fd, &ledger->state, sizeof(ledger->state), 0) >= 0)) {
        ledger->folder_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        ledger->folder =
                (ledger->folder_fd >= 0) ? fdopendir(ledger->folder_fd) : NULL;
    }
    if (ledger->folder == NULL) {
        close(ledger->fd);
        return false;
    }
    return true;
}

static bool sim_ledger_save(const sim_ledger_t *ledger)
{
    return pwrite(ledger->fd, &ledger->state, sizeof(ledger->state), 0) ==
           sizeof(ledger->state);
}

static void sim_ledger_close(sim_ledger_t *ledger)
{
    closedir(ledger->folder);

    /* A child forked meanwhile would keep the lock past a mere close. */
    flock(ledger->fd, LOCK_UN);
    close(ledger->fd);
}

/* Removes the files that nobody holds, and adds up the others. */
static bool sim_ledger_sweep(sim_ledger_t *ledger)
{
    sim_ledger_state_t state = {.serial = ledger->state.serial,
                                .next_sweep =
                                        ledger->state.serial + SIM_SPARE_FILES};
    int folder               = ledger->folder_fd;
    const struct dirent *entry;

    while ((entry = readdir(ledger->folder)) != NULL) {
        sim_part_t part;
        int fd;

        if (entry->d_name[0] == '.') {
            continue;
        }

        fd = openat(folder, entry->d_name, O_RDWR | O_CLOEXEC);
        if (fd < 0) {
            return false;
        }
        if (flock(fd, LOCK_EX | LOCK_NB) == 0) {
            unlinkat(folder, entry->d_name, 0);
        } else if (sim_part_read(fd, &part)) {
            state.used[part.card][part.tile] += part.size;
            ++state.next_sweep; /* keeps the sweeps' cost in proportion */
        }
        close(fd);
    }

    ledger->state = state;
    return sim_ledger_save(ledger);
}

static int sim_ledger_add(sim_ledger_t *ledger, const sim_part_t *part)
{
    sim_ledger_state_t *state = &ledger->state;
    uint64_t *used            = &state->used[part->card][part->tile];
    char name[32];
    int fd;

    if ((*used + part->size > sim_config.tile_memory) ||
        (state->serial >= state->next_sweep)) {
        sim_ledger_sweep(ledger);
    }
    if (*used + part->size > sim_config.tile_memory) {
        return -1;
    }

    /* It counts before it exists, so that a kill cannot leave too low a sum. */
    *used += part->size;
    snprintf(name, sizeof(name), "%lu", state->serial++);
    if (!sim_ledger_save(ledger)) {
        return -1;
    }

    fd = openat(ledger->folder_fd, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC,
                0600);
    if ((fd >= 0) && (flock(fd, LOCK_SH | LOCK_NB) != 0)) {
        close(fd);
        return -1;
    }
    return sim_part_write(fd, part);
}

int sim_part_file_create(const sim_part_t *part)
{
    sim_ledger_t ledger;
    int fd;

    if ((sim_config.ledger == NULL) || !part->is_on_gpu) {
        fd = sim_part_write(
                memfd_create("software-gpu", MFD_CLOEXEC | MFD_ALLOW_SEALING),
                part);

        /* As a dma-buf, it keeps its size. */
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW);
        return fd;
    }
    if (!sim_ledger_open(&ledger)) {
        return -1;
    }

    fd = sim_ledger_add(&ledger, part);
    sim_ledger_close(&ledger);
    return fd;
}

bool sim_ledger_read(unsigned card, uint64_t *used)
{
    sim_ledger_t ledger;
    bool is_done;

    if (!sim_ledger_open(&ledger)) {
        return false;
    }

    is_done = sim_ledger_sweep(&ledger);
    memcpy(used, ledger.state.used[card], sizeof(ledger.state.used[card]));
    sim_ledger_close(&ledger);
    return is_done;
}

bool sim_ledger_check(void)
{
    uint64_t used[SIM_MAX_TILES];

    if ((sim_config.ledger != NULL) && !sim_ledger_read(0, used)) {
        sim_refuse(0, "ZE_SIM_STATE cannot be '%s': %s", sim_config.ledger,
                   strerror(errno));
        return false;
    }
    return true;
}
