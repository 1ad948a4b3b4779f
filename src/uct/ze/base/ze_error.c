/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_error.h"

#include <fcntl.h>
#include <unistd.h>

#define UCT_ZE_SEE_LOG "UCX_LOG_LEVEL=diag and the kernel log may say why."
#define UCT_ZE_MORE_FILES \
    "Raise the limit on open files (ulimit -n) in both processes."
#define UCT_ZE_SHARE_FOLDER \
    "Set UCX_ZE_IPC_SOCKET_DIR in both processes to a directory that both " \
    "containers mount."
#define UCT_ZE_COMPRESSION_OFF \
    "Start the process that owns it with NEOReadDebugKeys=1 " \
    "RenderCompressedBuffersEnabled=0, or allocate it as virtual memory."

/* clang-format off */
#define UCT_ZE_STAGES UCS_ERR_UNREACHABLE, UCT_ZE_STAGE
#define UCT_ZE_RELAYS UCS_ERR_UNREACHABLE, UCT_ZE_RELAY

const uct_ze_error_info_t uct_ze_errors[UCT_ZE_ERR_LAST] = {
    [UCT_ZE_ERR_DRIVER] = {UCT_ZE_STAGES,
        "a call to the driver failed", UCT_ZE_SEE_LOG},
    [UCT_ZE_ERR_NO_MEMORY] = {UCS_ERR_NO_MEMORY, UCT_ZE_FAIL_OPERATION,
        "there was not enough memory",
        "Leave more of the host's and the GPU's memory free."},
    [UCT_ZE_ERR_NO_FDS] = {UCT_ZE_STAGES,
        "no file descriptor is left", UCT_ZE_MORE_FILES},
    [UCT_ZE_ERR_FILE_SIZE] = {UCT_ZE_STAGES,
        "shared memory counts against the limit on file size",
        "Raise that limit (ulimit -f) in both processes."},
    [UCT_ZE_ERR_SYSTEM] = {UCT_ZE_STAGES,
        "a system call failed", UCT_ZE_SHARE_FOLDER},
    [UCT_ZE_ERR_BUSY] = {UCT_ZE_STAGES,
        "the application's work holds up the GPU", "Try again later."},
    [UCT_ZE_ERR_LOST] = {UCS_ERR_IO_ERROR, UCT_ZE_FAIL_ENDPOINT,
        "the GPU is lost", "Restart the process to use it again."},
    [UCT_ZE_ERR_HUNG] = {UCS_ERR_TIMED_OUT, UCT_ZE_FAIL_ENDPOINT,
        "the GPU is hung, or the application's own work blocks its copy engine",
        "A command list that waits for an event does that. Restart the process "
        "to use it again, or raise UCX_ZE_IPC_TIMEOUT and UCX_ZE_COPY_TIMEOUT."},

    [UCT_ZE_ERR_LAYOUT] = {UCT_ZE_STAGES,
        "the GPU's driver gives IPC handles of an unknown layout",
        "Update the plugin."},
    [UCT_ZE_ERR_PARTIAL] = {UCT_ZE_STAGES,
        "that virtual memory maps a part of a physical object, and the driver "
        "does not tell which", "Map whole physical objects."},
    [UCT_ZE_ERR_TILES] = {UCT_ZE_STAGES,
        "it spans tiles, and not all of its parts can be exported",
        "Allocate it on one tile."},
    [UCT_ZE_ERR_MAYBE_COMPRESSED] = {UCT_ZE_STAGES,
        "it may be compressed, which drivers up to 26.09 do not tell",
        UCT_ZE_COMPRESSION_OFF " Before 26.01, a Python program that sets its "
        "title also needs SPT_NOENV=1."},
    [UCT_ZE_ERR_COMPRESSED_AGAIN] = {UCT_ZE_STAGES,
        "that memory is compressed, and this Linux would make it plain for "
        "another process or card only until the driver next binds it",
        UCT_ZE_COMPRESSION_OFF},
    [UCT_ZE_ERR_NO_ONE_DMABUF] = {UCT_ZE_STAGES,
        "it spans several tiles or allocations",
        "Use ZE_FLAT_DEVICE_HIERARCHY=FLAT, and register each allocation alone."},
    [UCT_ZE_ERR_REMAPPABLE] = {UCT_ZE_STAGES,
        "it is virtual memory, whose old pages a NIC would keep after a remapping",
        "Allocate it with zeMemAllocDevice."},
    [UCT_ZE_ERR_TOO_MANY_KEYS] = {UCT_ZE_STAGES,
        "a process can have 1048573 keys out at once",
        "Register fewer and larger buffers."},

    [UCT_ZE_ERR_NAMESPACE] = {UCT_ZE_STAGES,
        "other namespace", UCT_ZE_SHARE_FOLDER},
    [UCT_ZE_ERR_USER] = {UCT_ZE_STAGES,
        "other user",
        "Run both as one user, or set UCX_ZE_IPC_ANY_USER=y in both."},
    [UCT_ZE_ERR_ROUTE_OFF] = {UCT_ZE_STAGES,
        "ruled out by UCX_ZE_IPC_FD_ROUTE", "Unset UCX_ZE_IPC_FD_ROUTE."},
    [UCT_ZE_ERR_PROTOCOL] = {UCT_ZE_STAGES,
        "Protocol error", "Give both the same plugin."},

    [UCT_ZE_ERR_PEER_EXPORT] = {UCT_ZE_STAGES,
        "its export failed", "That process's log says why."},
    [UCT_ZE_ERR_PEER_DRIVER] = {UCT_ZE_STAGES,
        "it has another GPU driver version", "Give both the same driver."},
    [UCT_ZE_ERR_WITHDRAWN] = {UCS_ERR_CONNECTION_RESET, UCT_ZE_FAIL_OPERATION,
        "it has deregistered or freed the buffer", "Get a new key from it."},
    [UCT_ZE_ERR_HOLE] = {UCS_ERR_INVALID_ADDR, UCT_ZE_FAIL_OPERATION,
        "it has no memory mapped at that address, or none that allows this",
        "Have it map the range first."},
    [UCT_ZE_ERR_GONE] = {UCS_ERR_CONNECTION_RESET, UCT_ZE_FAIL_ENDPOINT,
        "it has closed UCX or exited", "Close the endpoint."},
    [UCT_ZE_ERR_SILENT] = {UCS_ERR_ENDPOINT_TIMEOUT, UCT_ZE_FAIL_ENDPOINT,
        "it has not answered in time",
        "See whether it is stopped, or raise UCX_ZE_IPC_PEER_TIMEOUT."},

    [UCT_ZE_ERR_RELAY_FULL] = {UCS_ERR_NO_MEMORY, UCT_ZE_FAIL_OPERATION,
        "a hung GPU keeps all the room that it has for relays",
        "Raise UCX_ZE_IPC_RELAY_MAX_SIZE in that process."},
    [UCT_ZE_ERR_UNREGISTERED] = {UCS_ERR_INVALID_ADDR, UCT_ZE_FAIL_ENDPOINT,
        "it has not registered all of that range",
        "Keep within the range that the key was packed for."},
    [UCT_ZE_ERR_PEER_COPY] = {UCS_ERR_IO_ERROR, UCT_ZE_FAIL_ENDPOINT,
        "its half of the copy failed", "That process's log says why."},

    [UCT_ZE_ERR_STAGE_PAIRS] = {UCT_ZE_RELAYS,
        "UCX_ZE_STAGE_PAIRS says so", "Unset it for direct copies."},
    [UCT_ZE_ERR_NO_ACCESS] = {UCT_ZE_RELAYS,
        "they have no peer access",
        "Put them behind one PCIe switch or root complex, with ACS off."},
    [UCT_ZE_ERR_NO_IMPORT] = {UCT_ZE_RELAYS,
        "the driver refused the import", UCT_ZE_SEE_LOG},
    [UCT_ZE_ERR_TWO_DRIVERS] = {UCT_ZE_RELAYS,
        "they belong to different drivers", "Give both the same driver."},
    [UCT_ZE_ERR_COMPRESSED] = {UCT_ZE_RELAYS,
        "that memory is compressed",
        UCT_ZE_COMPRESSION_OFF " With driver 25.48 or later, showing that "
        "process both cards helps too."},
    [UCT_ZE_ERR_CORRUPT] = {UCT_ZE_RELAYS,
        "a test copy between them succeeded with wrong bytes",
        "The PCIe path between the two cards is at fault."},
    [UCT_ZE_ERR_UNCHECKED] = {UCT_ZE_RELAYS,
        "the test copy between them could not be made",
        "UCX_LOG_LEVEL=diag shows why, in both processes."}};
/* clang-format on */

uct_ze_error_t uct_ze_error_of(ucs_status_t status)
{
    switch (status) {
    case UCS_OK:
        return UCT_ZE_OK;
    case UCS_ERR_NO_MEMORY:
        return UCT_ZE_ERR_NO_MEMORY;
    case UCS_ERR_TIMED_OUT:
        return UCT_ZE_ERR_HUNG;
    default:
        return UCT_ZE_ERR_DRIVER;
    }
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the builtin writes it */
ucs_log_level_t uct_ze_warning_level(char *was_given)
{
    if (__atomic_exchange_n(was_given, 1, __ATOMIC_RELAXED)) {
        return UCS_LOG_LEVEL_DIAG;
    }
    return UCS_LOG_LEVEL_WARN;
}

uct_ze_error_t uct_ze_error_blame(uct_ze_error_t otherwise)
{
    int spare = open("/", O_PATH | O_CLOEXEC);

    if (spare < 0) {
        return UCT_ZE_ERR_NO_FDS;
    }
    close(spare);
    return otherwise;
}
