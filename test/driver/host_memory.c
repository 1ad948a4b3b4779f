/*
 * The host back end's memory: a sparse memfd for each object. Device memory
 * gets addresses like those of an Intel GPU, at which the CPU faults.
 */

#include "backend.h"
#include "ranges.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define SIM_DEVICE_PAGE  (64UL << 10)
#define SIM_SMALL_OBJECT (4UL << 20)
#define SIM_HOST_PAGE    (4UL << 10)

/* High enough that exported descriptors get the numbers they would on a GPU */
#define SIM_FIRST_PRIVATE_FD 256

static pthread_mutex_t sim_addresses_lock = PTHREAD_MUTEX_INITIALIZER;

/* Intel's driver puts small objects at the very top; here, the first few. */
static sim_ranges_t sim_top_addresses = {
        .whole = {0xfffffffffee00000, 0xffffffffffff0000}};
static sim_ranges_t sim_addresses = {
        .whole = {0xffffd556aa000000, 0xffffff0000000000}};

const bool sim_backend_needs_size_hint = false;

void sim_backend_describe(ze_device_properties_t *props)
{
    snprintf(props->name, sizeof(props->name), "Software GPU in host memory");
}

uintptr_t sim_backend_reserve(size_t size, size_t alignment)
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

void sim_backend_unreserve(uintptr_t address, size_t size)
{
    pthread_mutex_lock(&sim_addresses_lock);
    sim_ranges_give_back((address >= sim_top_addresses.whole.start) ?
                                 &sim_top_addresses :
                                 &sim_addresses,
                         address);
    pthread_mutex_unlock(&sim_addresses_lock);
}

/* Streams find the bytes through the object, so there are no page tables. */
bool sim_backend_map(const sim_backing_t *backing)
{
    return true;
}

void sim_backend_unmap(const sim_backing_t *backing)
{
}

/* Maps the file where the CPU would want it, at any alignment. */
static char *sim_map(int fd, size_t size, size_t alignment)
{
    size_t slack = (alignment > SIM_HOST_PAGE) ? alignment : 0;
    char *area   = mmap(NULL, size + slack, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    size_t head  = SIM_ALIGN_UP((uintptr_t)area, alignment) - (uintptr_t)area;

    if (area == MAP_FAILED) {
        return NULL;
    }
    if (mmap(area + head, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
             fd, 0) == MAP_FAILED) {
        munmap(area, size + slack);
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

/* Takes over the descriptor. */
static ze_result_t sim_attach(ze_memory_type_t type, int fd, size_t size,
                              size_t alignment, sim_backing_t *backing)
{
    bool is_device = (type == ZE_MEMORY_TYPE_DEVICE);
    int high_fd    = fcntl(fd, F_DUPFD_CLOEXEC, SIM_FIRST_PRIVATE_FD);

    if (high_fd >= 0) {
        close(fd);
        fd = high_fd;
    }

    *backing = (sim_backing_t){
            .size    = size,
            .bytes   = sim_map(fd, size, is_device ? 1 : alignment),
            .private = fd};
    backing->address = (uintptr_t)backing->bytes;
    if (is_device && (backing->bytes != NULL)) {
        backing->address = sim_backend_reserve(size, alignment);
    }

    if (backing->address == 0) {
        sim_backend_free(type, backing);
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }
    return ZE_RESULT_SUCCESS;
}

ze_result_t sim_backend_alloc(ze_memory_type_t type, size_t size,
                              size_t alignment, sim_backing_t *backing)
{
    size_t page =
            (type == ZE_MEMORY_TYPE_DEVICE) ? SIM_DEVICE_PAGE : SIM_HOST_PAGE;
    int fd = memfd_create("software-gpu", MFD_CLOEXEC);

    size = SIM_ALIGN_UP(size, page);
    if (fd < 0) {
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }
    if (ftruncate(fd, (off_t)size) != 0) {
        close(fd);
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }

    /* Marks it as ours, in a way that reopening through /proc loses. */
    fcntl(fd, F_SETFL, O_NONBLOCK);
    return sim_attach(type, fd, size, alignment, backing);
}

ze_result_t sim_backend_import(ze_memory_type_t type, int fd, size_t size_hint,
                               sim_backing_t *backing)
{
    struct stat info;
    int own_fd;

    if ((fstat(fd, &info) != 0) || (info.st_size == 0) ||
        (fcntl(fd, F_GET_SEALS) < 0) || !(fcntl(fd, F_GETFL) & O_NONBLOCK)) {
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    }

    own_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return (own_fd < 0) ? ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY :
                          sim_attach(type, own_fd, info.st_size, 1, backing);
}

void sim_backend_free(ze_memory_type_t type, const sim_backing_t *backing)
{
    if ((type == ZE_MEMORY_TYPE_DEVICE) && (backing->address != 0)) {
        sim_backend_unreserve(backing->address, backing->size);
    }
    if (backing->bytes != NULL) {
        munmap(backing->bytes, backing->size);
    }
    close((int)backing->private);
}

int sim_backend_export(ze_memory_type_t type, const sim_backing_t *backing)
{
    return fcntl((int)backing->private, F_DUPFD_CLOEXEC, 0);
}
