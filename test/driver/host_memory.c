/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The host back end's memory: a sparse file for each part of an object. Device
 * memory gets addresses like those of an Intel GPU, at which the CPU faults.
 *
 * A process has too few descriptors and mappings for a file to each of very
 * many objects. So once many files are open, small device memory starts in one
 * arena of anonymous memory, and moves into a file when it is first exported.
 */

#include "ledger.h"
#include "ranges.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define SIM_SMALL_OBJECT      (4UL << 20)
#define SIM_MANY_FILES        256
#define SIM_MAX_FILELESS_SIZE (1UL << 20)
#define SIM_ARENA_SIZE        (32UL << 30)
#define SIM_NO_FILE           UINT64_MAX

/* High enough that exported descriptors get the numbers they would on a GPU */
#define SIM_FIRST_PRIVATE_FD 256

static pthread_mutex_t sim_addresses_lock = PTHREAD_MUTEX_INITIALIZER;

/* Intel's driver puts small objects at the very top; here, the first few. */
static sim_ranges_t sim_top_addresses = {
        .whole = {0xfffffffffee00000, 0xffffffffffff0000}};
static sim_ranges_t sim_addresses = {
        .whole = {0xffffd556aa000000, 0xffffff0000000000}};

static sim_ranges_t sim_arena; /* under the same lock */
static atomic_uint sim_num_files;

const bool sim_backend_is_host = true;

void sim_backend_describe(ze_device_properties_t *props)
{
    snprintf(props->name, sizeof(props->name), "Software GPU in host memory");
}

static uintptr_t sim_addresses_take(size_t size, size_t alignment)
{
    uintptr_t address = 0;

    alignment = SIM_ALIGN_UP(alignment, SIM_DEVICE_PAGE);
    pthread_mutex_lock(&sim_addresses_lock);
    if ((size <= SIM_SMALL_OBJECT) && (alignment == SIM_DEVICE_PAGE)) {
        address = sim_ranges_take(&sim_top_addresses, size, alignment);
    }
    if (address == 0) {
        address = sim_ranges_take(&sim_addresses, size, alignment);
    }
    pthread_mutex_unlock(&sim_addresses_lock);
    return address;
}

static void sim_addresses_give_back(uintptr_t address)
{
    pthread_mutex_lock(&sim_addresses_lock);
    sim_ranges_give_back((address >= sim_top_addresses.whole.start) ?
                                 &sim_top_addresses :
                                 &sim_addresses,
                         address);
    pthread_mutex_unlock(&sim_addresses_lock);
}

/*
 * As in Intel's driver, these are the CPU's addresses, and it faults on them.
 */
uintptr_t sim_backend_reserve(size_t size, size_t alignment)
{
    char *start = mmap(NULL, size + alignment, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    size_t head;

    if (start == MAP_FAILED) {
        return 0;
    }

    head = SIM_ALIGN_UP((uintptr_t)start, alignment) - (uintptr_t)start;
    if (head > 0) {
        munmap(start, head);
    }
    munmap(start + head + size, alignment - head);
    return (uintptr_t)start + head;
}

void sim_backend_unreserve(uintptr_t address, size_t size)
{
    munmap((void *)address, size);
}

/* Streams find the bytes through the object, so there are no page tables. */
bool sim_backend_map(const sim_backing_t *backing)
{
    return true;
}

void sim_backend_unmap(const sim_backing_t *backing)
{
}

/* Returns anonymous memory at any alignment, or NULL. */
static char *sim_map_area(size_t size, size_t alignment)
{
    size_t slack = (alignment > SIM_HOST_PAGE) ? alignment : 0;
    char *area   = mmap(NULL, size + slack, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    size_t head  = SIM_ALIGN_UP((uintptr_t)area, alignment) - (uintptr_t)area;

    if (area == MAP_FAILED) {
        return NULL;
    }
    if (head > 0) {
        munmap(area, head);
    }
    if (slack > head) {
        munmap(area + head + size, slack - head);
    }
    return area + head;
}

/* Returns NULL once the arena is full. */
static char *sim_arena_take(size_t size)
{
    uintptr_t start;

    pthread_mutex_lock(&sim_addresses_lock);
    if (sim_arena.whole.end == 0) {
        start = (uintptr_t)sim_map_area(SIM_ARENA_SIZE, 1);
        sim_arena.whole =
                (sim_range_t){start, (start != 0) ? start + SIM_ARENA_SIZE : 0};

        /* A huge page would make one touched object cost as much as 32. */
        madvise((void *)start, sim_arena.whole.end - start, MADV_NOHUGEPAGE);
    }
    start = sim_ranges_take(&sim_arena, size, SIM_HOST_PAGE);
    pthread_mutex_unlock(&sim_addresses_lock);
    return (char *)start;
}

static void sim_unmap_area(char *bytes, size_t size, bool has_file)
{
    pthread_mutex_lock(&sim_addresses_lock);
    if (sim_ranges_find(&sim_arena, (uintptr_t)bytes) == NULL) {
        pthread_mutex_unlock(&sim_addresses_lock);
        munmap(bytes, size);
        return;
    }

    if (!has_file ||
        (mmap(bytes, size, PROT_READ | PROT_WRITE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1,
              0) != MAP_FAILED)) {
        madvise(bytes, size, has_file ? MADV_NOHUGEPAGE : MADV_DONTNEED);
        sim_ranges_give_back(&sim_arena, (uintptr_t)bytes);
    }
    pthread_mutex_unlock(&sim_addresses_lock);
}

/* Gives the backing the addresses that it lacks, and no file yet. */
static bool sim_lay_out(ze_memory_type_t type, size_t alignment,
                        sim_backing_t *backing)
{
    bool is_device = (type == ZE_MEMORY_TYPE_DEVICE);

    for (unsigned i = 0; i < backing->num_parts; ++i) {
        backing->parts[i].private = SIM_NO_FILE;
    }

    if (backing->bytes == NULL) {
        backing->bytes = sim_map_area(backing->size, is_device ? 1 : alignment);
    }
    backing->address = (uintptr_t)backing->bytes;
    if (is_device && (backing->bytes != NULL)) {
        backing->address = sim_addresses_take(backing->size, alignment);
    }
    return backing->address != 0;
}

static char *sim_part_bytes(const sim_backing_t *backing, unsigned index)
{
    char *start = backing->bytes;

    for (unsigned i = 0; i < index; ++i) {
        start += backing->parts[i].size;
    }
    return start;
}

/* Shows the file in the place of a part. Takes over the descriptor. */
static bool sim_attach(sim_backing_t *backing, unsigned index, int fd)
{
    sim_part_t *part = &backing->parts[index];
    char *start      = sim_part_bytes(backing, index);
    int high_fd;

    if (fd < 0) {
        return false;
    }

    /* No part is empty. NOLINTNEXTLINE(*StdCLibraryFunctions) */
    if (mmap(start, part->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
             fd, 0) == MAP_FAILED) {
        close(fd);
        return false;
    }

    high_fd = fcntl(fd, F_DUPFD_CLOEXEC, SIM_FIRST_PRIVATE_FD);
    if (high_fd >= 0) {
        close(fd);
        fd = high_fd;
    }
    part->private = fd;
    ++sim_num_files;
    return true;
}

ze_result_t sim_backend_alloc(ze_memory_type_t type, size_t alignment,
                              sim_backing_t *backing)
{
    bool needs_files = (type != ZE_MEMORY_TYPE_DEVICE) ||
                       (sim_config.ledger != NULL) ||
                       (backing->size > SIM_MAX_FILELESS_SIZE) ||
                       (sim_num_files < SIM_MANY_FILES);
    bool is_good;

    backing->bytes = needs_files ? NULL : sim_arena_take(backing->size);
    is_good        = sim_lay_out(type, alignment, backing);
    for (unsigned i = 0; is_good && needs_files && (i < backing->num_parts);
         ++i) {
        is_good = sim_attach(backing, i,
                             sim_part_file_create(&backing->parts[i]));
    }
    if (!is_good) {
        sim_backend_free(type, backing);
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_backend_import(ze_memory_type_t type, const int *fds,
                               size_t size_hint, sim_backing_t *backing)
{
    bool is_good;

    for (unsigned i = 0; i < backing->num_parts; ++i) {
        if (!sim_part_file_describe(fds[i], &backing->parts[i])) {
            return ZE_RESULT_ERROR_INVALID_ARGUMENT;
        }
        backing->size += backing->parts[i].size;
    }

    is_good = sim_lay_out(type, 1, backing);
    for (unsigned i = 0; is_good && (i < backing->num_parts); ++i) {
        is_good = sim_attach(backing, i, fcntl(fds[i], F_DUPFD_CLOEXEC, 0));
    }

    /*
     * Linux refuses the CPU host memory that was imported on another card than
     * its maker's first. Here it is so on every card.
     */
    if (is_good && (type == ZE_MEMORY_TYPE_HOST)) {
        backing->address = sim_backend_reserve(backing->size, SIM_HOST_PAGE);
        is_good          = backing->address != 0;
    }
    if (!is_good) {
        sim_backend_free(type, backing);
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }
    return ZE_RESULT_SUCCESS;
}

void sim_backend_free(ze_memory_type_t type, const sim_backing_t *backing)
{
    bool has_file = false;

    if ((type == ZE_MEMORY_TYPE_DEVICE) && (backing->address != 0)) {
        sim_addresses_give_back(backing->address);
    } else if ((backing->address != 0) &&
               (backing->address != (uintptr_t)backing->bytes)) {
        sim_backend_unreserve(backing->address, backing->size);
    }
    for (unsigned i = 0; i < backing->num_parts; ++i) {
        if (backing->parts[i].private != SIM_NO_FILE) {
            close((int)backing->parts[i].private);
            --sim_num_files;
            has_file = true;
        }
    }
    if (backing->bytes != NULL) {
        sim_unmap_area(backing->bytes, backing->size, has_file);
    }
}

bool sim_backend_pin(const sim_backing_t *backing)
{
    return msync(backing->bytes, backing->size, MS_ASYNC) == 0;
}

void sim_backend_unpin(const sim_backing_t *backing)
{
}

/* Pages of zeros stay holes. */
static bool sim_move_to_file(sim_backing_t *backing, unsigned index)
{
    static const char zeros[SIM_HOST_PAGE];
    const char *start = sim_part_bytes(backing, index);
    int fd            = sim_part_file_create(&backing->parts[index]);

    for (size_t at = 0; (fd >= 0) && (at < backing->parts[index].size);
         at += sizeof(zeros)) {
        if ((memcmp(start + at, zeros, sizeof(zeros)) != 0) &&
            (pwrite(fd, start + at, sizeof(zeros), (off_t)at) !=
             sizeof(zeros))) {
            close(fd);
            return false;
        }
    }
    return sim_attach(backing, index, fd);
}

int sim_backend_export(ze_memory_type_t type, sim_backing_t *backing,
                       unsigned part)
{
    if ((backing->parts[part].private == SIM_NO_FILE) &&
        !sim_move_to_file(backing, part)) {
        return -1;
    }
    return fcntl((int)backing->parts[part].private, F_DUPFD_CLOEXEC, 0);
}
