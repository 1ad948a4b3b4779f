/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The application's side of a test: its GPU, and buffers with known bytes. */

#ifndef TEST_BUFFER_H
#define TEST_BUFFER_H

#include "ranks.h"

#include <tools/common/gpu.h>

/* A context of the application's own */
struct Gpu : ze_tool_gpu_t {
    /* Where the process sees fewer GPUs, the ordinal wraps around. */
    explicit Gpu(unsigned ordinal);
    Gpu() : ze_tool_gpu_t()
    {
    } /* none */
    Gpu(const Gpu &)            = delete;
    Gpu &operator=(const Gpu &) = delete;
    ~Gpu();
};

/* Skips the test unless this process sees two GPUs. */
void need_two_gpus();

/* Shows a rank all GPUs, also in the run that gives each rank one. */
inline const Environment all_gpus = {{"ZE_AFFINITY_MASK", ""}};

/* Makes Intel's driver, and ours, pool, reuse and compress allocations. */
inline const Environment one_gpu = {{"ZE_AFFINITY_MASK", "0"},
                                    {"NEOReadDebugKeys", ""}};

/* Bytes that came from another buffer */
struct Piece {
    size_t offset;
    size_t length;
    uint64_t seed;   /* of that buffer */
    size_t position; /* in that buffer */
};

/* Memory that holds the pattern of its seed */
class Region
{
public:
    Region(Gpu &gpu, void *address, size_t size,
           ucs_memory_type_t type = UCS_MEMORY_TYPE_ZE_DEVICE)
        : gpu(gpu), data(static_cast<char *>(address)), size(size), type(type)
    {
    }

    /* Of host memory, in a process that need not see a GPU */
    Region(void *address, size_t size);

    void fill(uint64_t new_seed);

    /* Whether it holds these pieces, and its own pattern everywhere else */
    testing::AssertionResult holds(const std::vector<Piece> &pieces = {}) const;

    uint64_t address() const
    {
        return reinterpret_cast<uint64_t>(data);
    }

    Gpu &gpu;
    char *const data;
    const size_t size;
    const ucs_memory_type_t type;

private:
    void copy(void *dst, const void *src, size_t length) const;

    uint64_t seed = 0;
};

/* As any free is where the hooks could not be installed */
ze_result_t free_unseen(Gpu &gpu, void *address);

class Buffer : public Region
{
public:
    Buffer(Gpu &gpu, size_t size, uint64_t seed,
           ucs_memory_type_t type = UCS_MEMORY_TYPE_ZE_DEVICE);
    Buffer(const Buffer &)            = delete;
    Buffer &operator=(const Buffer &) = delete;
    ~Buffer();

    bool bypass_hooks = false; /* and end with free_unseen() */
};

/* Physical pieces, mapped one after the other in a reserved range */
class VirtualRange
{
public:
    static constexpr size_t piece = 2 * MiB;

    VirtualRange(Gpu &gpu, unsigned num_pieces, unsigned unmapped_tail = 0,
                 size_t piece_size = piece);
    VirtualRange(const VirtualRange &)            = delete;
    VirtualRange &operator=(const VirtualRange &) = delete;
    ~VirtualRange();

    /* Puts new physical memory in the place of one piece. */
    void replace(unsigned index);
    void map(unsigned index);
    void unmap(unsigned index);

    char *data        = nullptr;
    bool bypass_hooks = false; /* as a Buffer's */

private:
    Gpu &gpu;
    const size_t piece_size;
    std::vector<ze_physical_mem_handle_t> pieces;
};

inline const ucs_memory_type_t all_memory_types[] = {
        UCS_MEMORY_TYPE_HOST, UCS_MEMORY_TYPE_ZE_HOST,
        UCS_MEMORY_TYPE_ZE_DEVICE, UCS_MEMORY_TYPE_ZE_MANAGED};

/* Shuffled blocks between buffers of 2 * count * size bytes */
std::vector<Piece> scatter(size_t count, size_t size, uint64_t seed);

#endif
