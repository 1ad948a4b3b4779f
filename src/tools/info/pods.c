/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Checks the path to the ucx_ze_info of another pod, as a server's transfers
 * would take it. The two meet over TCP, as all else may be what is missing.
 */

#include "info.h"

#include <tools/common/child.h>

#include <netdb.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Changes with the steps of copies.c. */
#define INFO_GREETING "ucx_ze_info 1"

#define INFO_RETRY_MICROSECONDS 100000

/* They limit connect() and accept() too. */
static void info_limit_waits(int sock, double seconds)
{
    struct timeval limit = {.tv_sec = (time_t)seconds + 1};

    setsockopt(sock, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
    setsockopt(sock, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
}

/* On IPv6, which takes IPv4 too, unless the kernel lacks it */
static int info_listen(const info_options_t *options)
{
    struct sockaddr_in6 any = {.sin6_family = AF_INET6,
                               .sin6_port   = htons(options->port)};
    int sock                = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int on = 1, off = 0;

    if (sock < 0) {
        any.sin6_family = AF_INET;
        sock            = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    }
    setsockopt(sock, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
    setsockopt(sock, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    if ((sock < 0) || (bind(sock, (struct sockaddr *)&any, sizeof(any)) != 0) ||
        (listen(sock, 1) != 0)) {
        info_fail("cannot listen on port %u: %m", options->port);
    }
    return sock;
}

static int info_accept(const info_options_t *options, int listener)
{
    int sock;

    info_limit_waits(listener, options->timeout);
    sock = accept(listener, NULL, NULL);
    if (sock < 0) {
        info_fail("no ucx_ze_info --check --connect came to port %u in time",
                  options->port);
    }
    return sock;
}

static int info_connect_any(const struct addrinfo *address, double seconds)
{
    for (; address != NULL; address = address->ai_next) {
        int sock = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

        if (sock < 0) {
            continue;
        }
        info_limit_waits(sock, seconds);
        if (connect(sock, address->ai_addr, address->ai_addrlen) == 0) {
            return sock;
        }
        close(sock);
    }
    return -1;
}

/* The other command may start later than ours. */
static int info_connect(const info_options_t *options)
{
    const struct addrinfo wanted = {.ai_socktype = SOCK_STREAM};
    double deadline              = ze_tool_now() + options->timeout;
    char port[INFO_MAX_NAME];
    struct addrinfo *found;
    int result, sock;

    INFO_SET(port, "%u", options->port);
    result = getaddrinfo(options->connect, port, &wanted, &found);
    if (result != 0) {
        info_fail("cannot find the host '%s': %s", options->connect,
                  gai_strerror(result));
    }

    while ((sock = info_connect_any(found, options->timeout)) < 0) {
        if (ze_tool_now() > deadline) {
            info_fail("no ucx_ze_info --check --listen answers at port %s of "
                      "'%s': %m",
                      port, options->connect);
        }
        usleep(INFO_RETRY_MICROSECONDS);
    }
    freeaddrinfo(found);
    return sock;
}

static void info_greet(int sock, double seconds)
{
    char heard[sizeof(INFO_GREETING)] = "";
    int on                            = 1;

    setsockopt(sock, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    info_limit_waits(sock, seconds);
    send(sock, INFO_GREETING, sizeof(heard), MSG_NOSIGNAL);
    recv(sock, heard, sizeof(heard), MSG_WAITALL);
    if (memcmp(heard, INFO_GREETING, sizeof(heard)) != 0) {
        info_fail("the other end is no ucx_ze_info of this release");
    }
}

/*
 * Each direction has its own connection, as a failure leaves one out of step.
 */
static void info_run_with_pod(const info_t *info, info_pair_t *pair,
                              unsigned rank, int listener)
{
    const info_options_t *options = &info->options;
    pid_t pid;
    int sock;

    if (listener >= 0) {
        sock = info_accept(options, listener);
    } else {
        sock = info_connect(options);
    }
    info_greet(sock, options->timeout);
    INFO_SET(pair->step, INFO_FIRST_STEP);
    pid = info_fork();
    if (pid == 0) {
        info_copies_run(pair, rank, pair->gpus[0], sock);
        exit(EXIT_SUCCESS);
    }
    pair->status = ze_tool_join(&pid, 1, options->timeout);
    close(sock);
}

void info_check_pod(info_t *info)
{
    const info_options_t *options = &info->options;
    int listener                  = options->listen ? info_listen(options) : -1;
    info_pair_t *runs             = info->check.pairs; /* by our rank in each */
    unsigned gpu = (options->gpus != 0) ? __builtin_ctzl(options->gpus) : 0;

    for (unsigned turn = 0; turn < 2; ++turn) {
        unsigned rank = turn ^ options->listen;

        runs[rank].gpus[0] = runs[rank].gpus[1] = gpu;
        info_run_with_pod(info, &runs[rank], rank, listener);
    }

    /* The other pod reports the run in which we were the target. */
    info->check.num_pairs = 1;
    if (runs[1].errors[1][0] != '\0') {
        fprintf(stderr, "ucx_ze_info: as the target: %s\n", runs[1].errors[1]);
    }
}
