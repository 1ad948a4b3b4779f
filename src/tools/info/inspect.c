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
static void info_tame_text(char *text, size_t size)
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
    ssize_t length;
    int fd;

    INFO_SET(path, "/proc/%d/comm", pid);
    fd     = open(path, O_RDONLY);
    length = (fd >= 0) ? read(fd, name, INFO_MAX_NAME) : 0;
    if (fd >= 0) {
        close(fd);
    }

    /* The last byte is a newline. */
    info_tame_text(name, (length > 0) ? length : 1);
}

/*
 * A server's workers hold its contexts, and the user may know only the server.
 */
static void info_list_candidates(void)
{
    DIR *listing = opendir("/proc");
    const struct dirent *entry;
    char name[INFO_MAX_NAME];

    while ((listing != NULL) && ((entry = readdir(listing)) != NULL)) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        int fd    = (pid > 0) ? info_open_page(pid) : -1;

        if (fd >= 0) {
            close(fd);
            info_read_name(pid, name);
            fprintf(stderr,
                    "ucx_ze_info: process %d (%s) has the plugin open\n", pid,
                    name);
        }
    }
    if (listing != NULL) {
        closedir(listing);
    }
}

static void info_explain_no_page(pid_t pid, int number)
{
    if (number == ENOENT) {
        info_fail("there is no process %d", pid);
    }
    if (number != ENODATA) {
        info_fail(
                "cannot look into process %d: %s. Run as its user, or as root.",
                pid, strerror(number));
    }

    info_list_candidates();
    info_fail(
            "process %d has no UCX context with this plugin. ucx_ze_info, run "
            "with its environment, says whether UCX loads the plugin.",
            pid);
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

static void info_digest_page(info_status_t *status)
{
    uct_ze_status_page_t *page = &status->page;

    status->num_fallbacks = status->num_peers = 0;
    for (unsigned i = 0;
         (i < UCT_ZE_STATUS_MAX_FALLBACKS) && (page->fallbacks[i].count > 0);
         ++i) {
        uct_ze_status_fallback_t *fallback = &page->fallbacks[i];

        info_tame_text(fallback->cause, sizeof(fallback->cause));
        info_tame_text(fallback->message, sizeof(fallback->message));
        ++status->num_fallbacks;
    }

    for (unsigned i = 0; i < UCT_ZE_STATUS_MAX_PEERS; ++i) {
        if (page->peers[i].pid != 0) {
            status->peers[status->num_peers].entry = page->peers[i];
            info_examine_peer(&status->peers[status->num_peers++]);
        }
    }
    qsort(status->peers, status->num_peers, sizeof(status->peers[0]),
          info_compare_peers);
}

/* Returns 0, or the errno of info_open_page(). */
static int info_read_status(info_status_t *status)
{
    int fd = info_open_page(status->pid);
    ssize_t length;

    if (fd < 0) {
        return errno;
    }

    length = pread(fd, &status->page, sizeof(status->page), 0);
    close(fd);

    /* A page gets its size and its version a moment after its name. */
    if ((length <= 0) || (status->page.version == 0)) {
        return ENODATA;
    }
    if ((length != sizeof(status->page)) ||
        (status->page.version != UCT_ZE_STATUS_VERSION)) {
        info_fail("process %d has another release of the plugin. Use the "
                  "ucx_ze_info that came with it.",
                  status->pid);
    }

    status->time = ze_tool_now();
    info_read_name(status->pid, status->name);
    info_digest_page(status);
    return 0;
}

/* Returns whether the process still has a page. */
static bool info_read_status_after(info_status_t *status, double seconds)
{
    struct timespec pause = {(time_t)seconds,
                             (long)((seconds - (double)(time_t)seconds) * 1e9)};
    uint64_t before[UCT_ZE_STATUS_NUM_PATHS];
    double then = status->time;

    memcpy(before, status->page.counters, sizeof(before));
    nanosleep(&pause, NULL);
    if (info_read_status(status) != 0) {
        return false;
    }

    /* A page that is new has started from 0. */
    status->has_rates = true;
    for (unsigned i = 0; i < UCT_ZE_STATUS_NUM_PATHS; ++i) {
        uint64_t now = status->page.counters[i];

        status->rates[i] =
                (double)((now >= before[i]) ? now - before[i] : now) /
                (status->time - then);
    }
    return true;
}

void info_show_status(const info_options_t *options)
{
    static info_status_t status;
    int number;

    status.pid = options->pid;
    number     = info_read_status(&status);
    if (number != 0) {
        info_explain_no_page(status.pid, number);
    }

    do {
        if (options->json) {
            info_print_status_json(&status);
        } else if (options->prometheus) {
            info_print_metrics(&status);
        } else {
            info_print_status_text(&status);
        }
        if (options->watch > 0) {
            putchar('\n');
        }
        if ((fflush(stdout) != 0) || ferror(stdout)) {
            info_fail("cannot write the report");
        }
    } while ((options->watch > 0) &&
             info_read_status_after(&status, options->watch));
}
