/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "buffer.h"

#include <tools/common/pattern.h>

#include <level_zero/ze_ddi.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace
{

constexpr size_t chunk_size = 8 * MiB;

void *allocate(Gpu &gpu, size_t size, ucs_memory_type_t type)
{
    void *address = (type == UCS_MEMORY_TYPE_HOST) ?
                            malloc(size) :
                            ze_tool_gpu_alloc(&gpu, type, size);

    MUST((address != nullptr) ? UCS_OK : UCS_ERR_NO_MEMORY);
    return address;
}

/* Kept, as fresh pages for each call would take most of a test's time */
std::vector<char> &scratch(unsigned which, size_t size)
{
    static thread_local std::vector<char> buffers[2];

    buffers[which].resize(std::max(buffers[which].size(), size));
    return buffers[which];
}

/* The functions behind the loader's own, which no hook sees */
template <typename Table>
Table table_of(ze_result_t (*get)(ze_api_version_t, Table *))
{
    Table table = {};

    EXPECT_EQ(get(ZE_API_VERSION_CURRENT, &table), ZE_RESULT_SUCCESS);
    return table;
}

} // namespace

static Gpu no_gpu;

Gpu::Gpu(unsigned ordinal) : ze_tool_gpu_t()
{
    unsigned count = ze_tool_gpu_count();

    if ((count == 0) && (driver_name() == "system") &&
        (getenv("ZE_TEST_ONE_GPU_EACH") != nullptr)) {
        skip_test("needs a second GPU");
    }
    MUST((count > 0) ? ze_tool_gpu_open(this, ordinal % count) :
                       ZE_RESULT_ERROR_UNINITIALIZED);
}

Gpu::~Gpu()
{
    if (context != nullptr) {
        ze_tool_gpu_close(this);
    }
}

void need_two_gpus()
{
    if (ze_tool_gpu_count() < 2) {
        skip_test("needs a second GPU");
    }
}

Region::Region(void *address, size_t size)
    : Region(no_gpu, address, size, UCS_MEMORY_TYPE_HOST)
{
}

void Region::copy(void *dst, const void *src, size_t length) const
{
    if (type == UCS_MEMORY_TYPE_ZE_DEVICE) {
        MUST(ze_tool_gpu_copy(&gpu, dst, src, length));
    } else {
        memcpy(dst, src, length);
    }
}

void Region::fill(uint64_t new_seed)
{
    char *chunk = scratch(0, std::min(size, chunk_size)).data();

    seed = new_seed;
    for (size_t at = 0; at < size; at += chunk_size) {
        size_t length = std::min(chunk_size, size - at);

        ze_tool_pattern(chunk, length, seed, at);
        copy(data + at, chunk, length);
    }
}

testing::AssertionResult Region::holds(const std::vector<Piece> &pieces) const
{
    char *found  = scratch(0, std::min(size, chunk_size)).data();
    char *wanted = scratch(1, std::min(size, chunk_size)).data();

    for (size_t at = 0; at < size; at += chunk_size) {
        size_t length = std::min(chunk_size, size - at);

        ze_tool_pattern(wanted, length, seed, at);
        for (const Piece &piece : pieces) {
            size_t start = std::max(at, piece.offset);
            size_t end   = std::min(at + length, piece.offset + piece.length);

            if (start < end) {
                ze_tool_pattern(wanted + (start - at), end - start, piece.seed,
                                piece.position + (start - piece.offset));
            }
        }

        copy(found, data + at, length);
        if (memcmp(found, wanted, length) != 0) {
            return testing::AssertionFailure()
                   << "byte "
                   << at + (std::mismatch(found, found + length, wanted).first -
                            found)
                   << " of " << size << " is wrong";
        }
    }
    return testing::AssertionSuccess();
}

ze_result_t free_unseen(Gpu &gpu, void *address)
{
    return table_of(zeGetMemProcAddrTable).pfnFree(gpu.context, address);
}

Buffer::Buffer(Gpu &gpu, size_t size, uint64_t seed, ucs_memory_type_t type)
    : Region(gpu, allocate(gpu, size, type), size, type)
{
    fill(seed);
}

Buffer::~Buffer()
{
    if (type == UCS_MEMORY_TYPE_HOST) {
        free(data);
    } else {
        EXPECT_EQ(bypass_hooks ? free_unseen(gpu, data) :
                                 ze_tool_gpu_free(&gpu, data),
                  ZE_RESULT_SUCCESS);
    }
}

VirtualRange::VirtualRange(Gpu &gpu, unsigned num_pieces,
                           unsigned unmapped_tail, size_t piece_size)
    : gpu(gpu), piece_size(piece_size), pieces(num_pieces + unmapped_tail)
{
    MUST(zeVirtualMemReserve(gpu.context, nullptr, pieces.size() * piece_size,
                             reinterpret_cast<void **>(&data)));
    for (unsigned i = 0; i < num_pieces; ++i) {
        map(i);
    }
}

VirtualRange::~VirtualRange()
{
    for (unsigned i = 0; i < pieces.size(); ++i) {
        if (pieces[i] != nullptr) {
            unmap(i);
        }
    }
    EXPECT_EQ(zeVirtualMemFree(gpu.context, data, pieces.size() * piece_size),
              ZE_RESULT_SUCCESS);
}

void VirtualRange::replace(unsigned index)
{
    unmap(index);
    map(index);
}

void VirtualRange::map(unsigned index)
{
    ze_physical_mem_desc_t desc = {ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC, nullptr,
                                   0, piece_size};

    MUST(zePhysicalMemCreate(gpu.context, gpu.device, &desc, &pieces[index]));
    MUST(zeVirtualMemMap(gpu.context, data + (index * piece_size), piece_size,
                         pieces[index], 0,
                         ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE));
}

void VirtualRange::unmap(unsigned index)
{
    char *address = data + (index * piece_size);

    EXPECT_EQ(bypass_hooks ?
                      table_of(zeGetVirtualMemProcAddrTable)
                              .pfnUnmap(gpu.context, address, piece_size) :
                      zeVirtualMemUnmap(gpu.context, address, piece_size),
              ZE_RESULT_SUCCESS);
    EXPECT_EQ(zePhysicalMemDestroy(gpu.context, pieces[index]),
              ZE_RESULT_SUCCESS);
    pieces[index] = nullptr;
}

std::vector<Piece> scatter(size_t count, size_t size, uint64_t seed)
{
    std::vector<size_t> to(count), from(count);
    std::mt19937 random(count);
    std::vector<Piece> pieces;

    std::iota(to.begin(), to.end(), 0);
    std::iota(from.begin(), from.end(), 0);
    std::shuffle(to.begin(), to.end(), random);
    std::shuffle(from.begin(), from.end(), random);

    /* The gaps show an overrun, and keep the engine from joining blocks. */
    pieces.reserve(count);
    for (size_t i = 0; i < count; ++i) {
        pieces.push_back({2 * size * to[i], size, seed, 2 * size * from[i]});
    }
    return pieces;
}
