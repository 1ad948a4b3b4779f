/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Finds and reads the status page of a running process, which takes no part. */

#include "status.h"

#include <tools/common/child.h>

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define INFO_STATUS_LINK "/memfd:" UCT_ZE_STATUS_NAME " (deleted)"

/* Returns -1 with errno, which is ENODATA if the process has no page. */
static int info_open_page(pid_t pid)
{
    char path[INFO_MAX_NAME], link[sizeof(INFO_STATUS_LINK)];
    int fd = -1, number = ENODATA;
    const struct dirent *entry;
    DIR *listing;

    INFO_SET(path, "/proc/%d/fd", pid);
    listing = opendir(path);
    if (listing == NULL) {
        return -1;
    }

    while ((fd < 0) && ((entry = readdir(listing)) != NULL)) {
        ssize_t length;

        INFO_SET(path, "/proc/%d/fd/%s", pid, entry->d_name);
        length = readlink(path, link, sizeof(link));
        if ((length < 0) && (errno == EACCES)) {
            number = EACCES;
        } else if ((length == sizeof(link) - 1) &&
                   (memcmp(link, INFO_STATUS_LINK, length) == 0)) {
            fd = open(path, O_RDONLY | O_NONBLOCK);
        }
    }
    closedir(listing);
    errno = number;
    return fd;
}

/* The process chose these bytes, and may be writing them now. */
static void info_make_printable(char *text, size_t size)
{
    text[size - 1] = '\0';
    for (; *text != '\0'; ++text) {
        if (!isprint((unsigned char)*text)) {
            *text = '?';
        }
    }
}

static void info_read_name(pid_t pid, char name[INFO_MAX_NAME])
{
    char path[INFO_MAX_NAME];
    ssize_t length = 0;
    int fd;

    INFO_SET(path, "/proc/%d/comm", pid);
    fd = open(path, O_RDONLY);
    if (fd >= 0) {
        length = read(fd, name, INFO_MAX_NAME);
        close(fd);
    }

    /* The last byte is a newline. */
    info_make_printable(name, (length > 0) ? length : 1);
}

static void info_examine_peer(info_status_peer_t *peer)
{
    char path[INFO_MAX_NAME], byte;
    struct stat own;

    peer->state   = NULL;
    peer->name[0] = '\0';
    if ((stat("/proc/self/ns/pid", &own) != 0) ||
        (own.st_ino != peer->entry.pid_namespace)) {
        return;
    }

    /* Unlike its folder, this link goes before the parent has reaped it. */
    INFO_SET(path, "/proc/%u/exe", peer->entry.pid);
    if ((readlink(path, &byte, 1) < 0) && (errno == ENOENT)) {
        peer->state = "exited";
    } else {
        peer->state = "running";
        info_read_name((pid_t)peer->entry.pid, peer->name);
    }
}

static int info_compare_peers(const void *first, const void *second)
{
    uint32_t a = ((const info_status_peer_t *)first)->entry.pid;
    uint32_t b = ((const info_status_peer_t *)second)->entry.pid;

    return (a > b) - (a < b);
}

/*
 * In another PID namespace, only the process can tell that a peer has gone. A
 * dead one stays for as long as its memory does.
 */
static bool info_is_listed(const info_status_peer_t *peer)
{
    const uct_ze_status_peer_t *entry = &peer->entry;

    if (entry->mapped_bytes > 0) {
        return true;
    }
    if ((entry->paths == 0) && !entry->is_client) {
        return false;
    }
    if (peer->state == NULL) {
        return entry->endpoints > 0;
    }
    return strcmp(peer->state, "running") == 0;
}

static void info_digest_page(info_status_t *status)
{
    uct_ze_status_page_t *page = &status->page;

    info_make_printable(page->release, sizeof(page->release));
    info_make_printable(page->host, sizeof(page->host));
    memcpy(status->staged, &page->counters[UCT_ZE_STATUS_STAGED],
           sizeof(status->staged));
    for (unsigned i = 1; i < INFO_NUM_REASONS; ++i) {
        page->counters[UCT_ZE_STATUS_STAGED] += status->staged[i];
    }

    for (unsigned i = 0;
         (i < UCT_ZE_STATUS_MAX_FALLBACKS) && (page->fallbacks[i].count > 0);
         ++i) {
        uct_ze_status_fallback_t *fallback = &page->fallbacks[i];

        info_make_printable(fallback->cause, sizeof(fallback->cause));
        info_make_printable(fallback->message, sizeof(fallback->message));
        ++status->num_fallbacks;
    }

    for (unsigned i = 0; i < UCT_ZE_STATUS_MAX_PEERS; ++i) {
        info_status_peer_t *peer = &status->peers[status->num_peers];

        if (page->peers[i].pid != 0) {
            peer->entry = page->peers[i];
            info_make_printable(peer->entry.host, sizeof(peer->entry.host));
            info_examine_peer(peer);
            status->num_peers += info_is_listed(peer);
        }
    }
    qsort(status->peers, status->num_peers, sizeof(status->peers[0]),
          info_compare_peers);
}

/* Returns 0, EPROTO for another release's page, or info_open_page()'s errno. */
static int info_add_status(info_statuses_t *all, pid_t pid)
{
    int fd = info_open_page(pid);
    info_status_t *status;
    ssize_t length;

    if (fd < 0) {
        return errno;
    }

    all->at = reallocarray(all->at, all->count + 1, sizeof(*status));
    if (all->at == NULL) {
        info_fail("no memory for the status");
    }
    status = memset(&all->at[all->count], 0, sizeof(*status));
    length = pread(fd, &status->page, sizeof(status->page), 0);
    close(fd);

    /* A page gets its size and its version a moment after its name. */
    if ((length <= 0) || (status->page.version == 0)) {
        return ENODATA;
    }
    if ((length != sizeof(status->page)) ||
        (status->page.version != UCT_ZE_STATUS_VERSION)) {
        fprintf(stderr,
                "ucx_ze_info: process %d has another release of the plugin. "
                "Use the ucx_ze_info that came with it.\n",
                pid);
        return EPROTO;
    }

    status->pid  = pid;
    status->time = ze_tool_now();
    info_read_name(pid, status->name);
    info_digest_page(status);
    ++all->count;
    return 0;
}

static info_statuses_t info_read_all(void)
{
    info_statuses_t all = {.is_all = true};
    DIR *listing        = opendir("/proc");
    const struct dirent *entry;

    if (listing == NULL) {
        info_fail("cannot list /proc: %m");
    }
    while ((entry = readdir(listing)) != NULL) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

        if (pid > 0) {
            info_add_status(&all, pid);
        }
    }
    closedir(listing);
    return all;
}

static void info_explain_no_page(pid_t pid, int number)
{
    info_statuses_t all;

    if (number == EPROTO) {
        exit(EXIT_FAILURE);
    }
    if (number == ENOENT) {
        info_fail("there is no process %d", pid);
    }
    if (number != ENODATA) {
        info_fail(
                "cannot look into process %d: %s. Run as its user, or as root.",
                pid, strerror(number));
    }

    /* A server's workers hold its contexts, and the user may not know them. */
    all = info_read_all();
    for (unsigned i = 0; i < all.count; ++i) {
        fprintf(stderr, "ucx_ze_info: process %d (%s) has the plugin open\n",
                all.at[i].pid, all.at[i].name);
    }
    info_fail(
            "process %d has no UCX context with this plugin. ucx_ze_info, run "
            "with its environment, says whether UCX loads the plugin.",
            pid);
}

static void info_find_rates(info_status_t *status, const info_statuses_t *old)
{
    const info_status_t *before = NULL;

    for (unsigned i = 0; i < old->count; ++i) {
        if (old->at[i].pid == status->pid) {
            before = &old->at[i];
        }
    }
    if (before == NULL) {
        return;
    }

    status->has_rates = true;
    for (unsigned i = 0; i < UCT_ZE_STATUS_NUM_PATHS; ++i) {
        uint64_t now  = status->page.counters[i];
        uint64_t then = before->page.counters[i];

        /* A page that is new has started from 0. */
        if (now < then) {
            then = 0;
        }
        status->rates[i] = (double)(now - then) / (status->time - before->time);
    }
}

/* Replaces the reading before. Returns what info_add_status() does. */
static int info_read_anew(info_statuses_t *all, pid_t pid)
{
    info_statuses_t old = *all;
    int number          = 0;

    if (pid == INFO_ALL_PIDS) {
        *all = info_read_all();
    } else {
        *all   = (info_statuses_t){0};
        number = info_add_status(all, pid);
    }
    for (unsigned i = 0; i < all->count; ++i) {
        info_find_rates(&all->at[i], &old);
    }
    free(old.at);
    return number;
}

static void info_print_statuses(const info_options_t *options,
                                const info_statuses_t *all)
{
    if (options->json) {
        info_print_status_json(all);
    } else if (options->prometheus) {
        info_print_metrics(all);
    } else {
        info_print_status_text(all);
    }
    if (options->watch > 0) {
        putchar('\n');
    }
    if ((fflush(stdout) != 0) || ferror(stdout)) {
        info_fail("cannot write the report");
    }
}

void info_show_status(const info_options_t *options)
{
    time_t seconds        = (time_t)options->watch;
    struct timespec pause = {seconds,
                             (long)((options->watch - (double)seconds) * 1e9)};
    info_statuses_t all   = {0};
    int number            = info_read_anew(&all, options->pid);

    if (number != 0) {
        info_explain_no_page(options->pid, number);
    }

    do {
        info_print_statuses(options, &all);
        nanosleep(&pause, NULL);
    } while ((options->watch > 0) && (info_read_anew(&all, options->pid) == 0));
    free(all.at);
}
