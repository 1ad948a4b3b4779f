/* Level Zero objects for tests that use the driver directly. */

#ifndef TEST_OBJECTS_H
#define TEST_OBJECTS_H

#include "../../driver/extensions.h"

#include <common/buffer.h>

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A structure of Level Zero's, empty but for its type and its extension */
template <typename T, typename Type> T blank(Type type, void *next = nullptr)
{
    T value = {};

    value.stype = type;
    value.pNext = next;
    return value;
}

/* All that a function of Level Zero lists */
template <typename T, typename Function, typename... Arguments>
std::vector<T> list_of(Function function, Arguments... arguments)
{
    uint32_t count = 0;

    MUST(function(arguments..., &count, nullptr));
    std::vector<T> entries(count);
    MUST(function(arguments..., &count, entries.data()));
    return entries;
}

template <typename T> T *find_function(const Gpu &gpu, const char *name)
{
    void *function = nullptr;

    MUST(zeDriverGetExtensionFunctionAddress(gpu.driver, name, &function));
    return reinterpret_cast<T *>(function);
}

inline void *allocate(const Gpu &gpu, size_t size)
{
    return ze_tool_gpu_alloc(&gpu, UCS_MEMORY_TYPE_ZE_DEVICE, size);
}

/* What the usable-memory extension says; UINT64_MAX if it says nothing */
inline uint64_t usable_memory(ze_device_handle_t device)
{
    sim_usable_memory_t usable = {SIM_USABLE_MEMORY_TYPE, nullptr, UINT64_MAX};
    auto props                 = blank<ze_device_properties_t>(
            ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES, &usable);

    MUST(zeDeviceGetProperties(device, &props));
    return usable.free_bytes;
}

inline bool lists_usable_memory(const Gpu &gpu)
{
    for (const auto &extension : list_of<ze_driver_extension_properties_t>(
                 zeDriverGetExtensionProperties, gpu.driver)) {
        if (strcmp(extension.name, SIM_USABLE_MEMORY_NAME) == 0) {
            return true;
        }
    }
    return false;
}

struct Properties : ze_memory_allocation_properties_t {
    Properties(const Gpu &gpu, const void *address)
        : ze_memory_allocation_properties_t()
    {
        stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES;
        MUST(zeMemGetAllocProperties(gpu.context, address, this, &device));
    }

    ze_device_handle_t device = nullptr;
};

using Range                 = std::pair<void *, size_t>;
inline const Range no_range = {nullptr, 0};

inline Range range_of(const Gpu &gpu, const void *address)
{
    Range range;

    return (zeMemGetAddressRange(gpu.context, address, &range.first,
                                 &range.second) == ZE_RESULT_SUCCESS) ?
                   range :
                   no_range;
}

struct Handle : ze_ipc_mem_handle_t {
    Handle() = default;

    Handle(const Gpu &gpu, const void *address) : ze_ipc_mem_handle_t()
    {
        MUST(zeMemGetIpcHandle(gpu.context, address, this));
    }

    template <typename T> T at(size_t offset) const
    {
        T value;

        memcpy(&value, data + offset, sizeof(value));
        return value;
    }

    int fd() const
    {
        return at<int>(0);
    }

    uint64_t pool_offset() const
    {
        return at<uint64_t>(8);
    }

    /* As the plugin opens it: a local descriptor, and no process or offset */
    ze_result_t open(const Gpu &gpu, int local_fd, void **address_p) const
    {
        ze_ipc_mem_handle_t local = *this;

        memset(local.data, 0, 30);
        memcpy(local.data, &local_fd, sizeof(local_fd));
        return zeMemOpenIpcHandle(gpu.context, gpu.device, local, 0, address_p);
    }
};

/* Turns compression off, in Intel's driver and in ours. */
inline Environment uncompressed(Environment environment)
{
    environment["NEOReadDebugKeys"]               = "1";
    environment["RenderCompressedBuffersEnabled"] = "0";
    return environment;
}

inline bool is_open(int fd)
{
    return fcntl(fd, F_GETFD) >= 0;
}

/* Hands the peer rank the means to take a descriptor; see receive_fd. */
inline void send_fd(const Rank &rank, int fd)
{
    rank.send(getpid());
    rank.send(fd);
    rank.meet();
}

inline int receive_fd(const Rank &rank)
{
    int pidfd =
            static_cast<int>(syscall(SYS_pidfd_open, rank.receive<pid_t>(), 0));
    int fd = static_cast<int>(
            syscall(SYS_pidfd_getfd, pidfd, rank.receive<int>(), 0));

    close(pidfd);
    rank.meet();
    return fd;
}

/* Both of our drivers, and every Intel GPU, list it first. */
constexpr uint32_t compute_group = 0;

/* An asynchronous queue with one event, by default on the copy engine */
struct Engine {
    explicit Engine(const Gpu &gpu) : Engine(gpu, gpu.copy_group)
    {
    }

    Engine(const Gpu &gpu, uint32_t group)
    {
        ze_command_queue_desc_t queue_desc = {
                ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
                nullptr,
                group,
                0,
                0,
                ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
                ZE_COMMAND_QUEUE_PRIORITY_NORMAL};
        ze_command_list_desc_t list_desc = {ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC,
                                            nullptr, group, 0};
        ze_event_pool_desc_t pool_desc   = {ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
                                            nullptr,
                                            ZE_EVENT_POOL_FLAG_HOST_VISIBLE, 1};
        ze_event_desc_t event_desc = {ZE_STRUCTURE_TYPE_EVENT_DESC, nullptr, 0,
                                      ZE_EVENT_SCOPE_FLAG_HOST,
                                      ZE_EVENT_SCOPE_FLAG_HOST};
        ze_fence_desc_t fence_desc = {ZE_STRUCTURE_TYPE_FENCE_DESC, nullptr, 0};

        MUST(zeCommandListCreateImmediate(gpu.context, gpu.device, &queue_desc,
                                          &immediate));
        MUST(zeCommandQueueCreate(gpu.context, gpu.device, &queue_desc,
                                  &queue));
        MUST(zeCommandListCreate(gpu.context, gpu.device, &list_desc, &list));
        MUST(zeFenceCreate(queue, &fence_desc, &fence));
        MUST(zeEventPoolCreate(gpu.context, &pool_desc, 0, nullptr, &pool));
        MUST(zeEventCreate(pool, &event_desc, &event));
    }

    ~Engine()
    {
        zeCommandListDestroy(immediate);
        zeCommandListDestroy(list);
        zeFenceDestroy(fence);
        zeCommandQueueDestroy(queue);
        zeEventDestroy(event);
        zeEventPoolDestroy(pool);
    }

    ze_command_list_handle_t immediate = nullptr, list = nullptr;
    ze_command_queue_handle_t queue = nullptr;
    ze_fence_handle_t fence         = nullptr;
    ze_event_pool_handle_t pool     = nullptr;
    ze_event_handle_t event         = nullptr;
};

#endif
