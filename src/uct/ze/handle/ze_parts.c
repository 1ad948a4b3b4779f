/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_parts.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* How long the parts of a freed allocation may stay */
#define UCT_ZE_PARTS_WATCH_US 250000

struct uct_ze_parts {
    ucs_list_link_t link;
    uct_ze_memory_t memory;
    uct_ze_parts_fetch_t fetch;
    uint32_t count;
    struct {
        int fd; /* the driver closes it as it imports for another card */
        dev_t device;
        ino_t inode;
    } at[UCT_ZE_MAX_TILES];
};

static struct {
    pthread_mutex_t lock;
    ucs_list_link_t list;
    int is_watched; /* by a thread, for which the base is open */
} uct_ze_parts = {PTHREAD_MUTEX_INITIALIZER,
                  UCS_LIST_INITIALIZER(&uct_ze_parts.list, &uct_ze_parts.list),
                  0};

static int uct_ze_part_is(const uct_ze_parts_t *parts, unsigned index, int fd)
{
    struct stat file;

    return (fstat(fd, &file) == 0) &&
           (file.st_dev == parts->at[index].device) &&
           (file.st_ino == parts->at[index].inode);
}

static void uct_ze_parts_release(uct_ze_parts_t *parts)
{
    for (unsigned i = 1; i < parts->count; ++i) {
        if (uct_ze_part_is(parts, i, parts->at[i].fd)) {
            close(parts->at[i].fd);
        }
    }
    ucs_list_del(&parts->link);
    ucs_free(parts);
}

/* The caller holds the lock. */
static void uct_ze_parts_stop_watching(void)
{
    if (uct_ze_parts.is_watched) {
        uct_ze_parts.is_watched = 0;
        uct_ze_base_close();
    }
}

/* It outlasts UCX, as the application may free its buffers later. */
static void *uct_ze_parts_watch(void *unused)
{
    uct_ze_parts_t *parts, *next;
    int is_watched = 1;

    while (is_watched) {
        usleep(UCT_ZE_PARTS_WATCH_US);
        pthread_mutex_lock(&uct_ze_parts.lock);
        ucs_list_for_each_safe (parts, next, &uct_ze_parts.list, link) {
            const uct_ze_memory_t *memory = &parts->memory;

            if (uct_ze_parts.is_watched &&
                !uct_ze_memory_has_id(memory->driver, memory->base,
                                      memory->id)) {
                uct_ze_parts_release(parts);
            }
        }
        if (ucs_list_is_empty(&uct_ze_parts.list)) {
            uct_ze_parts_stop_watching();
        }
        is_watched = uct_ze_parts.is_watched;
        pthread_mutex_unlock(&uct_ze_parts.lock);
    }
    return NULL;
}

/* The driver must not be torn down under the thread. */
static void uct_ze_parts_at_exit(void)
{
    if (!uct_ze_is_inherited) {
        pthread_mutex_lock(&uct_ze_parts.lock);
        uct_ze_parts_stop_watching();
        pthread_mutex_unlock(&uct_ze_parts.lock);
    }
}

/*
 * A child would keep the memory from reuse. If a thread of its parent was at
 * the list, it must do so.
 */
static void uct_ze_parts_in_child(void)
{
    uct_ze_parts_t *parts, *next;

    if (pthread_mutex_trylock(&uct_ze_parts.lock) != 0) {
        return;
    }
    ucs_list_for_each_safe (parts, next, &uct_ze_parts.list, link) {
        uct_ze_parts_release(parts);
    }
    pthread_mutex_unlock(&uct_ze_parts.lock);
}

/* The caller holds the lock. Returns whether the thread runs. */
static int uct_ze_parts_start_watching(void)
{
    static int is_registered;
    pthread_t thread;

    is_registered = is_registered ||
                    ((atexit(uct_ze_parts_at_exit) == 0) &&
                     (pthread_atfork(NULL, NULL, uct_ze_parts_in_child) == 0));
    if (uct_ze_parts.is_watched || !is_registered ||
        (uct_ze_base_open() != UCS_OK)) {
        return uct_ze_parts.is_watched;
    }

    uct_ze_parts.is_watched = 1;
    if (pthread_create(&thread, NULL, uct_ze_parts_watch, NULL) == 0) {
        pthread_detach(thread);
    } else {
        uct_ze_parts_stop_watching();
    }
    return uct_ze_parts.is_watched;
}

/*
 * For the rest of this thread's life, closing the descriptor succeeds and does
 * nothing. Opening it again after the close would race with every other thread.
 */
static int uct_ze_thread_spare_fd(int fd)
{
    struct sock_filter steps[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
                     offsetof(struct seccomp_data, nr)),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_close, 0, 3),
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
                     offsetof(struct seccomp_data, args)),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)fd, 0, 1),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    struct sock_fprog filter = {ucs_static_array_size(steps), steps};

    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter, 0, 0) == 0;
}

/* Linux gets as far as the missing filter only if it would take one. */
static int uct_ze_thread_can_spare_fds(void)
{
    if ((prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0) &&
        (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, NULL, 0, 0) != 0) &&
        (errno == EFAULT)) {
        return 1;
    }

    ucs_diag("ze: a thread may not have a seccomp filter, so memory that spans "
             "tiles is not exported: %m");
    return 0;
}

/* A number that comes to name another file leaves the part unusable. */
int uct_ze_parts_take(uct_ze_parts_t *parts, unsigned index, int fd)
{
    struct stat file;

    if (!uct_ze_thread_spare_fd(fd)) {
        return 0;
    }

    parts->at[index].fd = fd;
    if ((parts->at[index].inode == 0) && (fstat(fd, &file) == 0)) {
        parts->at[index].device = file.st_dev;
        parts->at[index].inode  = file.st_ino;
    }
    return 1;
}

static void *uct_ze_parts_fetch_alone(void *arg)
{
    uct_ze_parts_t *parts = arg;

    /* First, as the handles cannot be taken back otherwise. */
    if (uct_ze_thread_can_spare_fds()) {
        parts->fetch(&parts->memory, parts->count, parts);
    }
    return NULL;
}

static void uct_ze_parts_fetch(uct_ze_parts_t *parts)
{
    sigset_t all, saved;
    pthread_t thread;

    /* No handler of the application's may run under the filter. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    if (pthread_create(&thread, NULL, uct_ze_parts_fetch_alone, parts) == 0) {
        pthread_join(thread, NULL);
    }
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
}

/*
 * Appends all the parts to the first one's descriptor, or none. The driver may
 * close one at any time.
 */
static int uct_ze_parts_duplicate(const uct_ze_parts_t *parts,
                                  uct_ze_fds_t *fds)
{
    for (unsigned i = 1; i < parts->count; ++i) {
        if (!uct_ze_part_is(parts, i, parts->at[i].fd) ||
            !uct_ze_fds_add_duplicate(fds, parts->at[i].fd) ||
            !uct_ze_part_is(parts, i, fds->at[i])) {
            while (fds->count > 1) {
                close(fds->at[--fds->count]);
            }
            return 0;
        }
    }
    return 1;
}

/*
 * The caller holds the lock. Another allocation in the same place is gone, and
 * need not wait for the thread.
 */
static uct_ze_parts_t *uct_ze_parts_find(const uct_ze_memory_t *memory)
{
    uct_ze_parts_t *parts, *next;

    ucs_list_for_each_safe (parts, next, &uct_ze_parts.list, link) {
        if (parts->memory.driver != memory->driver) {
            continue;
        }
        if (parts->memory.id == memory->id) {
            return parts;
        }
        if (parts->memory.base - memory->base < memory->size) {
            uct_ze_parts_release(parts);
        }
    }
    return NULL;
}

/* The caller holds the lock. `fd` has just been opened. */
static uct_ze_error_t uct_ze_parts_create(const uct_ze_memory_t *memory,
                                          uint32_t count, int fd,
                                          uct_ze_parts_t **parts_p)
{
    struct rlimit limit;

    /* The application keeps half of its descriptors. */
    if ((getrlimit(RLIMIT_NOFILE, &limit) != 0) ||
        ((rlim_t)fd >= limit.rlim_cur / 2)) {
        return UCT_ZE_ERR_NO_FDS;
    }

    /* Nothing tells when the physical memory behind a mapping is freed. */
    if ((uct_ze_memory_ask_virtual(memory) !=
         ZE_RESULT_ERROR_INVALID_ARGUMENT) ||
        !uct_ze_parts_start_watching()) {
        return UCT_ZE_ERR_TILES;
    }

    *parts_p = ucs_calloc(1, sizeof(**parts_p), "ze_parts");
    if (*parts_p == NULL) {
        return UCT_ZE_ERR_NO_MEMORY;
    }

    (*parts_p)->memory = *memory;
    (*parts_p)->count  = count;
    ucs_list_add_head(&uct_ze_parts.list, &(*parts_p)->link);
    return UCT_ZE_OK;
}

uct_ze_error_t uct_ze_parts_export(const uct_ze_memory_t *memory,
                                   uint32_t count, uct_ze_parts_fetch_t fetch,
                                   uct_ze_fds_t *fds)
{
    uct_ze_error_t error = UCT_ZE_OK;
    uct_ze_parts_t *parts;

    pthread_mutex_lock(&uct_ze_parts.lock);
    parts = uct_ze_parts_find(memory);
    if (parts == NULL) {
        error = uct_ze_parts_create(memory, count, fds->at[0], &parts);
    }
    if ((error == UCT_ZE_OK) && !uct_ze_parts_duplicate(parts, fds)) {
        parts->fetch = fetch;
        uct_ze_parts_fetch(parts);
        if (!uct_ze_parts_duplicate(parts, fds)) {
            error = uct_ze_error_blame(UCT_ZE_ERR_TILES);
        }
    }
    pthread_mutex_unlock(&uct_ze_parts.lock);
    return error;
}
