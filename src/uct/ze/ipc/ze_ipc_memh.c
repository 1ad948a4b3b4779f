#include "ze_ipc_memh.h"
#include "ze_ipc_config.h"
#include "ze_ipc_server.h"

#include <uct/ze/base/ze_compression.h>
#include <uct/ze/engine/ze_probe.h>

/* More than one, so that the search for freed objects outruns new exports */
#define UCT_ZE_IPC_SEARCH_PER_EXPORT 4

/* Few enough that packing hardly waits for the lock */
#define UCT_ZE_IPC_SEARCH_PER_TURN 64UL

/* Each costs a call to the driver, also in a process that is idle. */
#define UCT_ZE_IPC_SEARCH_PER_WATCH 4096UL

#define UCT_ZE_IPC_PUTS_POLL_US 100

/* The table of grants is full. UCS_ERR_EXCEEDS_LIMIT stands for descriptors. */
#define UCT_ZE_IPC_ERR_NO_WORD UCS_ERR_NO_RESOURCE

static void uct_ze_ipc_memh_drop(uct_ze_ipc_grant_t *grant)
{
    if (grant->key.is_range) {
        grant->memh->range = NULL;
        uct_ze_ipc_grant_withdraw(grant);
    } else {
        uct_ze_ipc_keyset_remove(&grant->memh->allocations, &grant->key);
        uct_ze_ipc_export_withdraw(grant);
    }
}

static void uct_ze_ipc_memh_drop_key(void *key)
{
    uct_ze_ipc_memh_drop(ucs_container_of(key, uct_ze_ipc_grant_t, key));
}

static void uct_ze_ipc_memh_drop_freed(size_t budget)
{
    uct_ze_ipc_grant_t *grant;

    while ((grant = uct_ze_ipc_export_find_freed(&budget)) != NULL) {
        uct_ze_ipc_memh_drop(grant);
    }
}

static uct_ze_ipc_grant_t *uct_ze_ipc_memh_grant(uct_ze_ipc_memh_t *memh,
                                                 int is_piece)
{
    uct_ze_ipc_grant_t *grant = uct_ze_ipc_grant_create();

    if (grant == NULL) {
        ucs_diag("ze_ipc: cannot grant access: %m");
        return NULL;
    }

    /*
     * Without the socket, peers may still get through by pidfd_getfd. A piece
     * is granted by the server, which must not start again as it is stopped.
     */
    grant->key.exporter.has_socket =
            is_piece ? memh->range->key.exporter.has_socket :
                       uct_ze_ipc_server_start(grant->key.exporter.id,
                                               uct_ze_ipc_memh_answer);
    grant->key.registration = memh->id;
    grant->memh             = memh;
    return grant;
}

static ucs_status_t uct_ze_ipc_memh_why_no_grant(void)
{
    return uct_ze_ipc_grant_is_at_limit() ? UCT_ZE_IPC_ERR_NO_WORD :
                                            UCS_ERR_IO_ERROR;
}

static ucs_status_t uct_ze_ipc_memh_add(uct_ze_ipc_memh_t *memh,
                                        const uct_ze_memory_t *memory,
                                        int is_piece, uct_ze_ipc_key_t *key)
{
    uct_ze_ipc_grant_t *grant;
    ucs_status_t status;

    uct_ze_ipc_memh_drop_freed(UCT_ZE_IPC_SEARCH_PER_EXPORT);
    grant = uct_ze_ipc_memh_grant(memh, is_piece);
    if (grant == NULL) {
        return uct_ze_ipc_memh_why_no_grant();
    }

    status = uct_ze_ipc_export_attach(grant, memory);
    if (status != UCS_OK) {
        uct_ze_ipc_grant_withdraw(grant);
        return status;
    }

    status = uct_ze_ipc_keyset_add(&memh->allocations, &grant->key);
    if (status != UCS_OK) {
        uct_ze_ipc_export_withdraw(grant);
        return status;
    }

    /* A mapping may show only its object's start, with the next behind it. */
    if (is_piece) {
        grant->key.object.size =
                memory->base + memory->size - grant->key.object.base;
    }
    grant->key.seal = uct_ze_ipc_key_checksum(&grant->key);
    *key            = grant->key;
    return UCS_OK;
}

static ucs_status_t uct_ze_ipc_memh_key(uct_ze_ipc_memh_t *memh,
                                        const uct_ze_memory_t *memory,
                                        int is_piece, uct_ze_ipc_key_t *key)
{
    uct_ze_ipc_key_t *known;

    while ((known = uct_ze_ipc_keyset_find(&memh->allocations, memory->base,
                                           memory->size)) != NULL) {
        if (uct_ze_ipc_key_describes(known, memory)) {
            *key = *known;
            return UCS_OK;
        }

        /* Another allocation has its place, so it was freed. */
        uct_ze_ipc_memh_drop_key(known);
    }
    return uct_ze_ipc_memh_add(memh, memory, is_piece, key);
}

/* Importers go on using the pieces they know, until those are withdrawn. */
static void uct_ze_ipc_memh_check_pieces(uct_ze_ipc_memh_t *memh,
                                         uint64_t address, uint64_t length)
{
    uint64_t end = address + length;
    uct_ze_ipc_key_t *piece;
    uct_ze_memory_t memory;

    while ((address < end) &&
           ((piece = uct_ze_ipc_keyset_find(&memh->allocations, address,
                                            end - address)) != NULL)) {
        address = piece->base + piece->size;
        if ((uct_ze_memory_query(piece->base, &memory) != UCS_OK) ||
            !uct_ze_ipc_key_describes(piece, &memory)) {
            uct_ze_ipc_memh_drop_key(piece);
        }
    }
}

/*
 * A peer that meets a piece which can never be imported has no fallback left.
 * So the pieces up to the first hole are exported now.
 */
static ucs_status_t uct_ze_ipc_memh_export_pieces(uct_ze_ipc_memh_t *memh,
                                                  uintptr_t address,
                                                  size_t length)
{
    uct_ze_ipc_key_t piece;
    uct_ze_memory_t memory;

    for (uintptr_t at = address; (at - address < length) &&
                                 (uct_ze_memory_query(at, &memory) == UCS_OK) &&
                                 (memory.type == UCS_MEMORY_TYPE_ZE_DEVICE);
         at           = memory.base + memory.size) {
        ucs_status_t status = uct_ze_ipc_memh_key(memh, &memory, 1, &piece);

        if ((status == UCT_ZE_ERR_OFFSET) || (status == UCS_ERR_UNSUPPORTED) ||
            (status == UCT_ZE_ERR_MAYBE_COMPRESSED)) {
            return status;
        }
    }
    return UCS_OK;
}

static ucs_status_t uct_ze_ipc_memh_range_key(uct_ze_ipc_memh_t *memh,
                                              uintptr_t address, size_t length,
                                              uct_ze_ipc_key_t *key)
{
    if (memh->range == NULL) {
        memh->range = uct_ze_ipc_memh_grant(memh, 0);
    }
    if (memh->range == NULL) {
        return uct_ze_ipc_memh_why_no_grant();
    }

    memh->range->key.is_range = 1;
    uct_ze_ipc_memh_check_pieces(memh, address, length);
    *key      = memh->range->key;
    key->base = address;
    key->size = length;
    key->seal = uct_ze_ipc_key_checksum(key);
    return uct_ze_ipc_memh_export_pieces(memh, address, length);
}

/* Staging from such a GPU would end our process, so its memory is a hole. */
static int uct_ze_ipc_memh_is_lost(const uct_ze_memory_t *memory,
                                   ucs_status_t status)
{
    if ((status == UCS_OK) || !uct_ze_device_is_lost(memory->device)) {
        return 0;
    }

    UCT_ZE_WARN_ONCE("ze_ipc: %s is lost, and peers cannot map its memory. "
                     "Restart the process to use it again.",
                     memory->device->name);
    return 1;
}

static ucs_status_t uct_ze_ipc_memh_try_pack(uct_ze_ipc_memh_t *memh,
                                             uintptr_t address, size_t length,
                                             uct_ze_ipc_key_t *key)
{
    uct_ze_memory_t memory;
    ucs_status_t status = uct_ze_memory_query(address, &memory);
    int is_single;

    /* It only passes for device memory; see uct_ze_abi_safe_type(). */
    if ((status == UCS_OK) && (memory.driver != NULL) &&
        (memory.type != UCS_MEMORY_TYPE_ZE_DEVICE)) {
        return UCS_ERR_NO_DEVICE;
    }

    /* A hole must fail the peer's operation; staged, it would fail us. */
    uct_ze_memory_note_use(&memory);
    is_single =
            (memory.type == UCS_MEMORY_TYPE_ZE_DEVICE) &&
            uct_ze_range_contains(memory.base, memory.size, address, length);

    /* A peer that uses pidfd_getfd cannot ask for it. */
    if (is_single) {
        uct_ze_probe_offer(memory.device);
    }

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    if (is_single) {
        status = uct_ze_ipc_memh_key(memh, &memory, 0, key);
    }
    if (!is_single || uct_ze_ipc_memh_is_lost(&memory, status)) {
        status = uct_ze_ipc_memh_range_key(memh, address, length, key);
    }
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
    return status;
}

static void uct_ze_ipc_memh_explain(uintptr_t address, ucs_status_t status)
{
    if (status == UCS_ERR_UNSUPPORTED) {
        UCT_ZE_WARN_ONCE(
                "ze_ipc: the GPU's driver gives IPC handles of an unknown "
                "layout; peers stage through the host. Update the plugin.");
    } else if (status == UCT_ZE_ERR_OFFSET) {
        UCT_ZE_WARN_ONCE(
                "ze_ipc: virtual memory at 0x%lx maps a part of a physical "
                "object, and the driver does not tell which; peers stage it "
                "through the host. Map whole physical objects.",
                address);
    } else if (status == UCT_ZE_ERR_MAYBE_COMPRESSED) {
        UCT_ZE_WARN_ONCE(
                "ze_ipc: the buffer at 0x%lx may be compressed, which drivers "
                "up to 26.09 do not tell a peer; peers stage it through the "
                "host. Start this process with " UCT_ZE_COMPRESSION_OFF
                ", or allocate virtual memory.",
                address);
    } else if (status == UCT_ZE_IPC_ERR_NO_WORD) {
        UCT_ZE_WARN_ONCE("ze_ipc: a process can have %u keys out at once; "
                         "peers stage further buffers through the host. "
                         "Register fewer and larger buffers.",
                         UCT_ZE_IPC_TABLE_WORDS - UCT_ZE_IPC_WORD_FIRST_GRANT);
    } else if (status != UCS_ERR_NO_DEVICE) {
        UCT_ZE_WARN_ONCE(
                "ze_ipc: cannot export the buffer at 0x%lx; peers stage it "
                "through the host. Check the limit on open files (ulimit -n); "
                "UCX_LOG_LEVEL=diag shows the cause.",
                address);
    }
}

void uct_ze_ipc_memh_pack(uct_ze_ipc_memh_t *memh, uintptr_t address,
                          size_t length, int shows_puts, uct_ze_ipc_key_t *key)
{
    ucs_status_t status =
            uct_ze_ipc_memh_try_pack(memh, address, ucs_max(length, 1), key);

    if (status != UCS_OK) {
        uct_ze_ipc_memh_explain(address, status);
        *key      = (uct_ze_ipc_key_t){.version = UCT_ZE_IPC_VERSION};
        key->seal = uct_ze_ipc_key_checksum(key);
    } else if (shows_puts) {
        key->shows_puts = 1;
        key->seal       = uct_ze_ipc_key_checksum(key);
    }
}

static uint8_t uct_ze_ipc_memh_piece(uct_ze_ipc_memh_t *memh, uint64_t address,
                                     uct_ze_ipc_key_t *piece)
{
    uct_ze_memory_t memory;
    ucs_status_t status;

    if ((address - memh->address >= memh->length) ||
        (uct_ze_memory_query(address, &memory) != UCS_OK) ||
        (memory.type != UCS_MEMORY_TYPE_ZE_DEVICE)) {
        return UCT_ZE_IPC_HOLE;
    }

    status = uct_ze_ipc_memh_key(memh, &memory, 1, piece);
    if (uct_ze_ipc_memh_is_lost(&memory, status)) {
        return UCT_ZE_IPC_HOLE;
    }
    if (status != UCS_OK) {
        uct_ze_ipc_memh_explain(address, status);
        return UCT_ZE_IPC_CANNOT;
    }
    return UCT_ZE_IPC_GRANTED;
}

/* The descriptors are the caller's to close. */
static uint8_t uct_ze_ipc_memh_export_again(uct_ze_ipc_grant_t *grant,
                                            uct_ze_fds_t *fds)
{
    uct_ze_object_t object;
    uct_ze_memory_t memory;
    ucs_status_t status;

    if ((uct_ze_memory_query(grant->key.base, &memory) != UCS_OK) ||
        !uct_ze_ipc_key_describes(&grant->key, &memory)) {
        return UCT_ZE_IPC_WITHDRAWN;
    }

    status = uct_ze_handle_export(&memory, &object);
    if (uct_ze_ipc_memh_is_lost(&memory, status)) {
        return UCT_ZE_IPC_WITHDRAWN;
    }
    if (status != UCS_OK) {
        uct_ze_ipc_memh_explain(memory.base, status);
        return UCT_ZE_IPC_CANNOT;
    }

    /* Another thread may have put a new buffer there meanwhile. */
    *fds = object.fds;
    return uct_ze_memory_has_id(memory.driver, memory.base, memory.id) ?
                   UCT_ZE_IPC_GRANTED :
                   UCT_ZE_IPC_WITHDRAWN;
}

static void uct_ze_ipc_memh_answer_fds(uct_ze_ipc_grant_t *grant, int client)
{
    uct_ze_ipc_reply_t reply = {.answer = UCT_ZE_IPC_GRANTED};
    uct_ze_fds_t made        = {0};

    if (grant->key.object.fds.count == 0) {
        reply.answer = uct_ze_ipc_memh_export_again(grant, &made);
    }
    uct_ze_ipc_server_reply(client, &reply, grant->key.exporter.table_fd,
                            (made.count > 0) ? &made : &grant->key.object.fds);
    uct_ze_fds_close(&made);
}

/* Without the lock, as making the probe takes the GPU's time. */
static void uct_ze_ipc_memh_answer_probe(const uct_ze_ipc_key_t *key,
                                         int client)
{
    const ze_device_uuid_t uuid = key->object.device;
    uct_ze_fds_t fds = {1, {uct_ze_probe_offer(uct_ze_device_by_uuid(&uuid))}};
    uct_ze_ipc_reply_t reply = {.answer = (fds.at[0] >= 0) ?
                                                  UCT_ZE_IPC_GRANTED :
                                                  UCT_ZE_IPC_CANNOT};

    uct_ze_ipc_server_reply(client, &reply, key->exporter.table_fd, &fds);
}

static int uct_ze_ipc_request_fits(const uct_ze_ipc_request_t *request,
                                   const uct_ze_ipc_key_t *key)
{
    if (key->is_range) {
        return request->question == UCT_ZE_IPC_ASK_PIECE;
    }
    return ((request->question == UCT_ZE_IPC_ASK_FDS) ||
            (request->question == UCT_ZE_IPC_ASK_PROBE)) &&
           (request->argument == key->seal);
}

void uct_ze_ipc_memh_answer(const uct_ze_ipc_request_t *request, int client)
{
    uct_ze_ipc_reply_t reply = {.answer = UCT_ZE_IPC_WITHDRAWN};
    uct_ze_ipc_key_t probed  = {0};
    uct_ze_ipc_grant_t *grant;

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    grant = uct_ze_ipc_grant_find(&request->ticket);
    if ((grant == NULL) || !uct_ze_ipc_request_fits(request, &grant->key)) {
        uct_ze_ipc_server_reply(client, &reply, -1, NULL);
    } else if (request->question == UCT_ZE_IPC_ASK_FDS) {
        uct_ze_ipc_memh_answer_fds(grant, client);
    } else if (request->question == UCT_ZE_IPC_ASK_PIECE) {
        reply.answer = uct_ze_ipc_memh_piece(grant->memh, request->argument,
                                             &reply.piece);
        uct_ze_ipc_server_reply(client, &reply, -1, NULL);
    } else {
        probed = grant->key;
    }
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);

    if (probed.version != 0) {
        uct_ze_ipc_memh_answer_probe(&probed, client);
    }
}

uct_ze_ipc_memh_t *uct_ze_ipc_memh_create(uintptr_t address, size_t length)
{
    static _Atomic uint64_t last_id;
    uct_ze_ipc_memh_t *memh = ucs_calloc(1, sizeof(*memh), "ze_ipc_memh");

    if (memh != NULL) {
        memh->address = address;
        memh->length  = length;
        memh->id      = ++last_id;
    }
    return memh;
}

void uct_ze_ipc_memh_destroy(uct_ze_ipc_memh_t *memh)
{
    uct_ze_ipc_keyset_t *allocations = &memh->allocations;

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    if (memh->range != NULL) {
        uct_ze_ipc_memh_drop(memh->range);
    }
    while (allocations->count > 0) {
        uct_ze_ipc_memh_drop_key(allocations->keys[allocations->count - 1]);
    }
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);

    uct_ze_ipc_keyset_cleanup(allocations);
    ucs_free(memh);
}

ucs_status_t uct_ze_ipc_memh_invalidate(uct_ze_ipc_memh_t *memh)
{
    double end  = uct_ze_coarse_seconds() + uct_ze_ipc_config.peer_timeout;
    uint64_t id = memh->id;
    uintptr_t address = memh->address;

    uct_ze_ipc_memh_destroy(memh);
    while (uct_ze_ipc_grant_has_puts(id)) {
        if (uct_ze_coarse_seconds() > end) {
            ucs_warn("ze_ipc: a peer has not reported the end of its put to "
                     "0x%lx in %g seconds. It is stopped or calls no progress; "
                     "if its GPU is held up too, the put may still land.",
                     address, uct_ze_ipc_config.peer_timeout);
            return UCS_ERR_TIMED_OUT;
        }
        usleep(UCT_ZE_IPC_PUTS_POLL_US);
    }
    return UCS_OK;
}

void uct_ze_ipc_memh_on_free(uintptr_t address)
{
    uct_ze_ipc_grant_t *grant;
    uct_ze_memory_t memory;

    if ((uct_ze_memory_query(address, &memory) == UCS_OK) &&
        (memory.type == UCS_MEMORY_TYPE_ZE_DEVICE)) {
        address = memory.base;
    }

    pthread_mutex_lock(&uct_ze_ipc_grant_lock);
    while ((grant = uct_ze_ipc_export_find_grant(address)) != NULL) {
        uct_ze_ipc_memh_drop(grant);
    }
    pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
}

void uct_ze_ipc_memh_watch(void)
{
    size_t seen = 0, count;

    do {
        pthread_mutex_lock(&uct_ze_ipc_grant_lock);
        count = uct_ze_ipc_export_count();
        uct_ze_ipc_memh_drop_freed(ucs_min(count, UCT_ZE_IPC_SEARCH_PER_TURN));
        pthread_mutex_unlock(&uct_ze_ipc_grant_lock);
        seen += UCT_ZE_IPC_SEARCH_PER_TURN;
    } while (seen < ucs_min(count, UCT_ZE_IPC_SEARCH_PER_WATCH));
}

void uct_ze_ipc_memh_withdraw_all(void)
{
    uct_ze_ipc_grant_for_each(uct_ze_ipc_memh_drop);
}
