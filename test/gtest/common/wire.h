/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The tests' own end of ze_ipc's sockets, which keeps to no rule. */

#ifndef TEST_WIRE_H
#define TEST_WIRE_H

#include "keys.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <system_error>
#include <unistd.h>

template <typename T> std::string bytes_of(const T &value)
{
    return {reinterpret_cast<const char *>(&value), sizeof(value)};
}

template <typename T> T parse(const std::string &bytes)
{
    T value = {};

    bytes.copy(reinterpret_cast<char *>(&value), sizeof(value));
    return value;
}

inline std::string flipped(std::string bytes, size_t bit)
{
    bytes[bit / 8] = static_cast<char>(bytes[bit / 8] ^ (1 << (bit % 8)));
    return bytes;
}

inline int new_socket(int domain, int type)
{
    int sock = socket(domain, type, 0);

    if (sock < 0) {
        throw std::system_error(errno, std::generic_category(), "socket");
    }
    return sock;
}

struct Message {
    /* Returns 0 or an errno value. */
    int send(int sock, int flags = 0)
    {
        size_t size = fds.size() * sizeof(int);
        std::vector<cmsghdr> control(2 + (size / sizeof(cmsghdr)));
        iovec iov     = {bytes.data(), bytes.size()};
        msghdr header = {nullptr,          0, &iov, 1, control.data(),
                         CMSG_SPACE(size), 0};

        control[0].cmsg_len   = CMSG_LEN(size);
        control[0].cmsg_level = SOL_SOCKET;
        control[0].cmsg_type  = SCM_RIGHTS;
        std::copy(fds.begin(), fds.end(), reinterpret_cast<int *>(&control[1]));
        return (sendmsg(sock, &header, flags | MSG_NOSIGNAL) < 0) ? errno : 0;
    }

    /* An empty one, once the far end is closed */
    static Message receive(int sock)
    {
        Message message = {std::string(KiB, '\0'), {}};
        std::vector<cmsghdr> control(8);
        iovec iov     = {message.bytes.data(), KiB};
        msghdr header = {nullptr,
                         0,
                         &iov,
                         1,
                         control.data(),
                         control.size() * sizeof(cmsghdr),
                         0};

        message.bytes.resize(std::max(recvmsg(sock, &header, 0), 0L));
        if (control[0].cmsg_len > 0) {
            auto *first = reinterpret_cast<int *>(&control[1]);

            message.fds.assign(first,
                               first + ((control[0].cmsg_len - CMSG_LEN(0)) /
                                        sizeof(int)));
        }
        return message;
    }

    void close_fds() const
    {
        std::for_each(fds.begin(), fds.end(), close);
    }

    std::string bytes;
    std::vector<int> fds;
};

/* Connects a new socket to the exporter's abstract name, or binds it there. */
inline int open_socket(uint64_t exporter, decltype(connect) join = connect)
{
    sockaddr_un address = {AF_UNIX, {}};
    int sock            = new_socket(AF_UNIX, SOCK_DGRAM);
    int length = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1,
                          "ucx-ze-%016lx", exporter);

    MUST(join(sock, reinterpret_cast<sockaddr *>(&address),
              offsetof(sockaddr_un, sun_path) + 1 + length));
    return sock;
}

inline std::string piece_request(const uct_ze_ipc_key_t &key, uint64_t address)
{
    return bytes_of(uct_ze_ipc_request_t{
            UCT_ZE_IPC_VERSION, UCT_ZE_IPC_ASK_OPEN, key.ticket, address, {}});
}

inline std::string fds_request(const uct_ze_ipc_key_t &key)
{
    return piece_request(key, key.base);
}

inline Message ask(const uct_ze_ipc_key_t &key, const std::string &request)
{
    int server = open_socket(key.exporter.id), pair[2];

    MUST(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair));
    MUST((Message{request, {pair[1]}}.send(server)));
    close(pair[1]);
    Message reply = Message::receive(pair[0]);
    close(pair[0]);
    close(server);
    return reply;
}

#endif
