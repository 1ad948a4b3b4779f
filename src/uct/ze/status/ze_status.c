/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_status.h"
#include "ze_file.h"

#include <ucs/sys/math.h>
#include <ucs/vfs/base/vfs_cb.h>
#include <ucs/vfs/base/vfs_obj.h>

#include <ze_version.h>

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

/* A peer's entry is among so many from the place that its PID gives. */
#define UCT_ZE_STATUS_PEER_WINDOW 16

uct_ze_status_page_t *uct_ze_status_page;

static struct {
    pthread_mutex_t lock; /* guards all of the page but its counters */
    int fd;
    uint64_t uses;
    uint32_t pid_namespace;
    atomic_int num_staged, num_unreached;
    const char *formats[UCT_ZE_STATUS_MAX_FALLBACKS];
} uct_ze_status = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* UCX's answer is stale after a fork, and without /proc it is the host's. */
uint32_t uct_ze_namespace(const char *kind)
{
    struct stat info;
    char path[32];

    snprintf(path, sizeof(path), "/proc/self/ns/%s", kind);
    return (stat(path, &info) == 0) ? info.st_ino : 0;
}

void uct_ze_host_name(char name[UCT_ZE_HOST_NAME_MAX])
{
    struct utsname names = {0};

    uname(&names);
    memcpy(name, names.nodename, UCT_ZE_HOST_NAME_MAX);

    /* Linux allows any bytes, and peers put the name into their logs. */
    for (size_t i = 0; (i < UCT_ZE_HOST_NAME_MAX) && (name[i] != '\0'); ++i) {
        if ((name[i] < ' ') || (name[i] > '~')) {
            name[i] = '?';
        }
    }
}

static void uct_ze_status_lock(void)
{
    pthread_mutex_lock(&uct_ze_status.lock);
}

static void uct_ze_status_unlock(void)
{
    pthread_mutex_unlock(&uct_ze_status.lock);
}

/* It goes past UCX's hooks, whose locks a forked child cannot have. */
static void uct_ze_status_drop_page(void)
{
    if (uct_ze_status_page != NULL) {
        syscall(SYS_munmap, uct_ze_status_page, sizeof(*uct_ze_status_page));
        close(uct_ze_status.fd);
        uct_ze_status_page = NULL;
    }
}

/* The page is the parent's, and so is any thread that held the lock. */
static void uct_ze_status_in_child(void)
{
    pthread_mutex_init(&uct_ze_status.lock, NULL);
    uct_ze_status_drop_page();
}

static void uct_ze_status_register(void)
{
    pthread_atfork(NULL, NULL, uct_ze_status_in_child);
}

void uct_ze_status_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int fd                     = memfd_create(UCT_ZE_STATUS_NAME, MFD_CLOEXEC);
    uct_ze_status_page_t *page = MAP_FAILED;

    /* Before ze_ipc registers, whose handler in a child changes counters */
    pthread_once(&once, uct_ze_status_register);
    if ((fd >= 0) && (fchmod(fd, S_IRUSR) == 0) &&
        (uct_ze_file_grow(fd, sizeof(*page)) == 0)) {
        page = (void *)syscall(SYS_mmap, NULL, sizeof(*page),
                               PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0L);
    }
    if (page == MAP_FAILED) {
        ucs_diag("ze: cannot publish a status for ucx_ze_info --pid: %m");
        if (fd >= 0) {
            close(fd);
        }
        return;
    }

    snprintf(page->release, sizeof(page->release), "%s", UCT_ZE_VERSION);
    uct_ze_host_name(page->host);
    page->version = UCT_ZE_STATUS_VERSION;
    uct_ze_status_lock();
    uct_ze_status.pid_namespace = uct_ze_namespace("pid");
    uct_ze_status.num_staged    = 0;
    uct_ze_status.num_unreached = 0;
    uct_ze_status.fd            = fd;
    uct_ze_status_page          = page;
    uct_ze_status_unlock();
}

void uct_ze_status_stop(void)
{
    uct_ze_status_lock();
    uct_ze_status_drop_page();
    uct_ze_status_unlock();
}

static uct_ze_status_failure_t uct_ze_status_failure_of(ucs_status_t status)
{
    switch (status) {
    case UCS_ERR_CONNECTION_RESET:
        return UCT_ZE_STATUS_PEER_GONE;
    case UCS_ERR_ENDPOINT_TIMEOUT:
        return UCT_ZE_STATUS_PEER_TIMEOUT;
    case UCS_ERR_TIMED_OUT:
        return UCT_ZE_STATUS_GPU_TIMEOUT;
    case UCS_ERR_IO_ERROR:
        return UCT_ZE_STATUS_GPU_ERROR;
    case UCS_ERR_NO_MEMORY:
        return UCT_ZE_STATUS_NO_MEMORY;
    case UCS_ERR_INVALID_ADDR:
    case UCS_ERR_INVALID_PARAM:
        return UCT_ZE_STATUS_BAD_ADDRESS;
    default:
        return UCT_ZE_STATUS_OTHER;
    }
}

void uct_ze_status_note_failure(ucs_status_t status)
{
    if ((uct_ze_status_page != NULL) && (status != UCS_ERR_CANCELED)) {
        __atomic_add_fetch(
                &uct_ze_status_page->failures[uct_ze_status_failure_of(status)],
                1, __ATOMIC_RELAXED);
    }
}

/* The caller holds the lock, and takes an entry out before it changes it. */
static void uct_ze_status_count_peer(const uct_ze_status_peer_t *peer, int sign)
{
    if (peer->endpoints == 0) {
        return;
    }
    if (peer->paths & UCS_BIT(UCT_ZE_STATUS_STAGED)) {
        uct_ze_status.num_staged += sign;
    } else if ((peer->paths == 0) && !peer->is_client &&
               (peer->pid_namespace != uct_ze_status.pid_namespace)) {
        uct_ze_status.num_unreached += sign;
    }
}

uct_ze_status_peer_counts_t uct_ze_status_peer_counts(void)
{
    return (uct_ze_status_peer_counts_t){uct_ze_status.num_staged,
                                         uct_ze_status.num_unreached};
}

/* A new process may have an old one's PID, and a request tells no id. */
static int uct_ze_status_peer_is(const uct_ze_status_peer_t *peer,
                                 const uct_ze_status_name_t *name)
{
    return (peer->pid == name->pid) &&
           (peer->pid_namespace == name->pid_namespace) &&
           ((peer->id == name->id) || (peer->id == 0) || (name->id == 0));
}

static int uct_ze_status_peer_is_less_needed(const uct_ze_status_peer_t *peer,
                                             const uct_ze_status_peer_t *other)
{
    if ((peer->mapped_bytes == 0) != (other->mapped_bytes == 0)) {
        return peer->mapped_bytes == 0;
    }
    return peer->last_use < other->last_use;
}

/* The caller holds the lock. With no room, an idle peer gives up its entry. */
static uct_ze_status_peer_t *
uct_ze_status_peer(const uct_ze_status_name_t *name)
{
    uct_ze_status_peer_t *peer, *oldest = NULL;

    for (unsigned i = 0; i < UCT_ZE_STATUS_PEER_WINDOW; ++i) {
        peer = &uct_ze_status_page
                        ->peers[(name->pid + name->pid_namespace + i) %
                                UCT_ZE_STATUS_MAX_PEERS];
        if (uct_ze_status_peer_is(peer, name)) {
            peer->id |= name->id;
            peer->last_use = ++uct_ze_status.uses;
            return peer;
        }
        if ((oldest == NULL) ||
            uct_ze_status_peer_is_less_needed(peer, oldest)) {
            oldest = peer;
        }
    }

    uct_ze_status_count_peer(oldest, -1);
    *oldest = (uct_ze_status_peer_t){.pid           = name->pid,
                                     .pid_namespace = name->pid_namespace,
                                     .id            = name->id,
                                     .last_use      = ++uct_ze_status.uses};
    return oldest;
}

/* Takes the lock. Without a page, the changes go to an entry that none sees. */
static uct_ze_status_peer_t *
uct_ze_status_begin_change(const uct_ze_status_name_t *name, const char *host)
{
    static uct_ze_status_peer_t unseen;
    uct_ze_status_peer_t *peer = &unseen;

    uct_ze_status_lock();
    if (uct_ze_status_page != NULL) {
        peer = uct_ze_status_peer(name);
    } else {
        unseen = (uct_ze_status_peer_t){.paths = UINT32_MAX};
    }
    if (host != NULL) {
        memcpy(peer->host, host, UCT_ZE_HOST_NAME_MAX);
    }
    uct_ze_status_count_peer(peer, -1);
    return peer;
}

static void uct_ze_status_end_change(const uct_ze_status_peer_t *peer)
{
    if (uct_ze_status_page != NULL) {
        uct_ze_status_count_peer(peer, 1);
    }
    uct_ze_status_unlock();
}

void uct_ze_status_note_path(uct_ze_status_name_t peer, const char *host,
                             uct_ze_status_counter_t path)
{
    uct_ze_status_peer_t *entry = uct_ze_status_begin_change(&peer, host);
    int is_new                  = !(entry->paths & UCS_BIT(path));

    entry->paths |= UCS_BIT(path);
    uct_ze_status_end_change(entry);

    if (is_new) {
        ucs_info("ze_ipc: the path to the memory of process %u is %s", peer.pid,
                 uct_ze_status_path_name(path));
    }
}

void uct_ze_status_note_mapped(uct_ze_status_name_t peer, int64_t bytes)
{
    uct_ze_status_lock();
    uct_ze_status_add(UCT_ZE_STATUS_MAPPED_BYTES, bytes);
    uct_ze_status_add(UCT_ZE_STATUS_MAPPINGS, (bytes > 0) ? 1 : -1);
    if (uct_ze_status_page != NULL) {
        uint64_t *mapped = &uct_ze_status_peer(&peer)->mapped_bytes;

        /* The entry may be newer than the mapping. */
        *mapped = ucs_max((int64_t)*mapped + bytes, 0);
    }
    uct_ze_status_unlock();
}

void uct_ze_status_note_client(uct_ze_status_name_t peer, const char *host)
{
    uct_ze_status_peer_t *entry = uct_ze_status_begin_change(&peer, host);

    entry->is_client = 1;
    uct_ze_status_end_change(entry);
}

void uct_ze_status_note_endpoints(uct_ze_status_name_t peer, int change)
{
    uct_ze_status_peer_t *entry = uct_ze_status_begin_change(&peer, NULL);
    int64_t count               = (int64_t)entry->endpoints + change;

    entry->endpoints = ucs_max(count, 0);
    uct_ze_status_end_change(entry);
}

/* The caller holds the lock. Returns NULL for a new cause in a full list. */
static uct_ze_status_fallback_t *
uct_ze_status_fallback(const char *cause, int is_repeat, const char *format)
{
    uct_ze_status_fallback_t *same_cause = NULL;

    for (unsigned i = 0; i < UCT_ZE_STATUS_MAX_FALLBACKS; ++i) {
        uct_ze_status_fallback_t *entry = &uct_ze_status_page->fallbacks[i];

        if (entry->count == 0) {
            /* One cause must not take the room of those yet to come. */
            if ((same_cause != NULL) &&
                (i >= UCT_ZE_STATUS_MAX_FALLBACKS / 2)) {
                break;
            }
            uct_ze_status.formats[i] = format;
            return entry;
        }
        if (strncmp(entry->cause, cause, sizeof(entry->cause) - 1) == 0) {
            same_cause = entry;
            if (is_repeat && (uct_ze_status.formats[i] == format)) {
                break;
            }
        }
    }
    return same_cause;
}

void uct_ze_status_note_fallback(const char *cause, int is_repeat,
                                 const char *format, ...)
{
    uct_ze_status_fallback_t *entry = NULL;
    int number                      = errno;
    va_list args;

    uct_ze_status_lock();
    if (uct_ze_status_page != NULL) {
        entry = uct_ze_status_fallback(cause, is_repeat, format);
    }
    if ((entry != NULL) && (entry->count == 0)) {
        va_start(args, format);
        vsnprintf(entry->message, sizeof(entry->message), format, args);
        va_end(args);
        snprintf(entry->cause, sizeof(entry->cause), "%s", cause);
    }
    if (entry != NULL) {
        __atomic_add_fetch(&entry->count, 1, __ATOMIC_RELEASE);
    }
    uct_ze_status_unlock();
    errno = number;
}

/* UCX's own reader does not expect other threads to count meanwhile. */
static void uct_ze_status_show(void *folder, ucs_string_buffer_t *text,
                               void *counter, uint64_t unused)
{
    unsigned long value =
            __atomic_load_n((unsigned long *)counter, __ATOMIC_ACQUIRE);

    ucs_vfs_show_primitive(folder, text, &value, UCS_VFS_TYPE_ULONG);
}

void uct_ze_status_publish(void *folder, const char *name, void *counter)
{
    ucs_vfs_obj_add_ro_file(folder, uct_ze_status_show, counter, 0, "%s", name);
}
