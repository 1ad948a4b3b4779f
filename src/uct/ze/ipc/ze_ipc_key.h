/*
 * What travels between processes: the packed key, and the messages that fetch a
 * descriptor. Both ends are on one machine, so numbers are in its byte order.
 *
 * An exporter grants access to one allocation at a time. It keeps a table in
 * shared memory that importers can only read: word 0 is the exporter's id, and
 * a grant's word holds the grant's serial number until access is withdrawn.
 */

#ifndef UCT_ZE_IPC_KEY_H
#define UCT_ZE_IPC_KEY_H

#include <ucs/sys/compiler_def.h>

#include <level_zero/ze_api.h>

/* Covers all formats here. A key of another version is out of reach. */
#define UCT_ZE_IPC_VERSION 1

#define UCT_ZE_IPC_TABLE_WORDS (1U << 20)
#define UCT_ZE_IPC_TABLE_SIZE  (UCT_ZE_IPC_TABLE_WORDS * sizeof(uint64_t))

/* Proves to the exporter that its bearer was given the key. */
typedef struct {
    uint32_t word;
    uint64_t serial;
    uint8_t secret[16];
} UCS_S_PACKED uct_ze_ipc_ticket_t;

typedef struct {
    uint64_t id; /* random, and the name of its socket */
    uint32_t pid;
    uint32_t pid_namespace;
    uint32_t net_namespace;
    int32_t table_fd;
} UCS_S_PACKED uct_ze_ipc_exporter_t;

/* The backing object, which pooled allocations share, as the exporter sees it
 */
typedef struct {
    uint64_t id;
    uint8_t driver_index; /* ids count from 1 in each driver */
    uint32_t driver_version;
    uint64_t base;
    uint64_t size;
    int32_t fd;
    ze_device_uuid_t device;
    ze_ipc_mem_handle_t handle;
} UCS_S_PACKED uct_ze_ipc_object_t;

/* If the memory could not be exported, all but the version is zero. */
typedef struct {
    uint8_t version;
    uct_ze_ipc_exporter_t exporter;
    uct_ze_ipc_ticket_t ticket;
    uct_ze_ipc_object_t object;
    uint64_t base; /* of the allocation */
    uint64_t size;
} UCS_S_PACKED uct_ze_ipc_key_t;

/* A datagram that carries the socket on which to answer */
typedef struct {
    uint8_t version;
    uct_ze_ipc_ticket_t ticket;
} UCS_S_PACKED uct_ze_ipc_request_t;

/* The answer is one of these bytes. */
enum {
    UCT_ZE_IPC_GRANTED = 1, /* with the table's and the object's descriptors */
    UCT_ZE_IPC_WITHDRAWN  = 2, /* or never granted */
    UCT_ZE_IPC_OTHER_USER = 3
};

#endif
