/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Level Zero objects for tests that use the driver directly. */

#ifndef TEST_OBJECTS_H
#define TEST_OBJECTS_H

#include "../../driver/extensions.h"

#include <common/buffer.h>

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <thread>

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

/* Skips the test unless the GPUs are Arc B cards that a test may break. */
inline void need_simulated_arc()
{
    if ((driver_name() != "host") && (driver_name() != "intel")) {
        skip_test("needs the simulated or the emulated Arc B cards");
    }
}

/* Runs one rank on the first card of those. */
inline void run_on_arc(const std::function<void(Gpu &)> &body,
                       const Environment &environment = all_gpus)
{
    auto rank = [&](const Rank &) {
        need_simulated_arc();
        Gpu gpu(0);

        body(gpu);
    };

    run_alone(rank, environment);
}

/* Runs one rank on our driver, whichever the other tests use. */
inline void run_simulated(const std::function<void(Gpu &)> &body,
                          const Environment &environment = {})
{
    auto rank = [&](const Rank &) {
        Gpu gpu(0);

        body(gpu);
    };

    run_alone(rank, on_software_driver(environment));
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

inline ze_result_t make_resident(const Gpu &gpu, void *address, size_t size = 1)
{
    return zeContextMakeMemoryResident(gpu.context, gpu.device, address, size);
}

inline ze_result_t evict(const Gpu &gpu, void *address)
{
    return zeContextEvictMemory(gpu.context, gpu.device, address, 1);
}

/* Device memory that nothing has touched, and so is resident nowhere */
struct Untouched : Region {
    Untouched(Gpu &gpu, size_t size, void *extension = nullptr)
        : Region(gpu, create(gpu, size, extension), size)
    {
    }

    Untouched(const Untouched &)            = delete;
    Untouched &operator=(const Untouched &) = delete;

    ~Untouched()
    {
        EXPECT_EQ(zeMemFree(gpu.context, data), ZE_RESULT_SUCCESS);
    }

    static void *create(const Gpu &gpu, size_t size, void *extension)
    {
        auto desc = blank<ze_device_mem_alloc_desc_t>(
                ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC, extension);
        void *address;

        MUST(zeMemAllocDevice(gpu.context, &desc, size, 0, gpu.device,
                              &address));
        return address;
    }
};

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

    /* Where the default layout has the flag */
    static constexpr size_t compression_flag = 62;

    bool is_compressed() const
    {
        return at<bool>(compression_flag);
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

inline ze_result_t append_copy(ze_command_list_handle_t list, void *dst,
                               const void *src, size_t length,
                               ze_event_handle_t signal = nullptr)
{
    return zeCommandListAppendMemoryCopy(list, dst, src, length, signal, 0,
                                         nullptr);
}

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

    /* Closes the regular list, and submits it with the fence. */
    ze_result_t execute()
    {
        MUST(zeCommandListClose(list));
        return zeCommandQueueExecuteCommandLists(queue, 1, &list, fence);
    }

    ze_command_list_handle_t immediate = nullptr, list = nullptr;
    ze_command_queue_handle_t queue = nullptr;
    ze_fence_handle_t fence         = nullptr;
    ze_event_pool_handle_t pool     = nullptr;
    ze_event_handle_t event         = nullptr;
};

/* Holds up an engine with a list that waits for the host. */
struct Gate : Engine {
    Gate(const Gpu &gpu, uint32_t group) : Engine(gpu, group)
    {
        MUST(zeCommandListAppendWaitOnEvents(immediate, 1, &event));
    }

    ~Gate()
    {
        open();
        zeCommandListHostSynchronize(immediate, UINT64_MAX);
    }

    void open() const
    {
        zeEventHostSignal(event);
    }

    /* Whether the call returns only after the gate has opened, 0.1 s later */
    bool holds_up(const std::function<void()> &call) const
    {
        std::atomic<bool> is_opening(false);
        std::thread opener([&] {
            usleep(100000);
            is_opening = true;
            open();
        });

        call();
        bool has_waited = is_opening;
        opener.join();
        return has_waited;
    }
};

/* Whether the driver takes it for host memory of its own */
inline bool is_pinned(const Gpu &gpu, const void *address)
{
    auto props = blank<ze_memory_allocation_properties_t>(
            ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES);

    zeMemGetAllocProperties(gpu.context, address, &props, nullptr);
    return props.type == ZE_MEMORY_TYPE_HOST;
}

inline bool balances_numa()
{
    return std::ifstream("/proc/sys/kernel/numa_balancing").get() > '0';
}

inline void need_settled_pages()
{
    if (balances_numa()) {
        skip_test("nothing is pinned while Linux's NUMA balancing is on");
    }
}

/* An in-order list of the compute engine whose copies go as SYCL's do */
struct SyclQueue {
    explicit SyclQueue(const Gpu &gpu)
    {
        const sim_copy_offload_t hint = {SIM_COPY_OFFLOAD_TYPE, nullptr, true};
        auto desc                     = blank<ze_command_queue_desc_t>(
                ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);

        desc.pNext = &hint;
        desc.flags = ZE_COMMAND_QUEUE_FLAG_IN_ORDER;
        desc.mode  = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS;
        MUST(zeCommandListCreateImmediate(gpu.context, gpu.device, &desc,
                                          &list));
    }

    SyclQueue(const SyclQueue &)            = delete;
    SyclQueue &operator=(const SyclQueue &) = delete;

    ~SyclQueue()
    {
        zeCommandListHostSynchronize(list, UINT64_MAX);
        zeCommandListDestroy(list);
    }

    ze_command_list_handle_t list = nullptr;
};

#endif
