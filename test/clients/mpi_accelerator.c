/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * mpi_accelerator CASE: checks one behaviour of Open MPI's components, with
 * two GPUs. Most cases call the accelerator module as Open MPI would, as no
 * MPI call over UCX reaches its streams or its queries.
 */

#include "openmpi/base/abi.h"
#include "tools/common/gpu.h"
#include "tools/common/pattern.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <mpi.h>

#define SIZE    ((size_t)9 << 20) /* more than two pieces of a move */
#define THREADS 4
#define ANY     MCA_ACCELERATOR_NO_DEVICE_ID

#define REQUIRE(_condition) require(_condition, #_condition)
#define OK(_call)           REQUIRE((_call) == 0)

extern opal_accelerator_base_module_t opal_accelerator;

static const opal_accelerator_base_module_t *const module = &opal_accelerator;
static ze_tool_gpu_t gpus[2];
static char *device[2], *pattern, *scratch;

static void require(bool condition, const char *text)
{
    if (!condition) {
        fprintf(stderr, "mpi_accelerator: not true: %s\n", text);
        exit(EXIT_FAILURE);
    }
}

static void open_gpu(int index)
{
    OK(ze_tool_gpu_open(&gpus[index], index));
    device[index] =
            ze_tool_gpu_alloc(&gpus[index], UCS_MEMORY_TYPE_ZE_DEVICE, SIZE);
}

static int copy(void *dst, const void *src, size_t length)
{
    return module->mem_copy(ANY, ANY, dst, src, length, 0);
}

static bool holds(int gpu, const char *address, const char *bytes,
                  size_t length)
{
    OK(ze_tool_gpu_copy(&gpus[gpu], scratch, address, length));
    return memcmp(scratch, bytes, length) == 0;
}

/* As OBJ_RELEASE() */
static void release(opal_object_t *object)
{
    if (--object->obj_reference_count == 0) {
        for (int i = 0; object->obj_class->cls_destruct_array[i]; ++i) {
            object->obj_class->cls_destruct_array[i](object);
        }
        free(object);
    }
}

static int wait_for(opal_accelerator_event_t *event)
{
    int result;

    while ((result = module->query_event(ANY, event)) ==
           OPAL_ERR_RESOURCE_BUSY) {
    }
    return result;
}

static void pointers(void)
{
    void *managed = ze_tool_gpu_alloc(gpus, UCS_MEMORY_TYPE_ZE_MANAGED, 64);
    void *pinned  = ze_tool_gpu_alloc(gpus, UCS_MEMORY_TYPE_ZE_HOST, 64);
    uint64_t flags, ids[2];
    const void *host[] = {NULL, pinned, pattern, &flags, &gpus, getenv("PATH")};
    size_t size;
    void *base;
    int id;

    for (size_t i = 0; i < sizeof(host) / sizeof(host[0]); ++i) {
        REQUIRE(module->check_addr(host[i], &id, &flags) == 0);
        REQUIRE(module->get_address_range(ANY, host[i], &base, &size) < 0);
    }
    REQUIRE(module->check_addr(managed, &id, &flags) == 1);
    REQUIRE(flags == 0);

    for (int i = 0; i < 2; ++i) {
        REQUIRE(module->check_addr(device[i] + 99, &id, &flags) == 1);
        REQUIRE((id == i) && (flags == 0));
        REQUIRE((module->get_device(&id) == 0) && (id == i));
        OK(module->get_address_range(ANY, device[i] + 99, &base, &size));
        REQUIRE((base == device[i]) && (size == SIZE));
        OK(module->get_buffer_id(ANY, device[i], &ids[i]));
    }
    REQUIRE(ids[0] != ids[1]);
}

static void devices(void)
{
    ze_pci_ext_properties_t pci = {
            .stype = ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES};
    opal_accelerator_pci_attr_t attr;
    ze_bool_t expected;
    int id, has_access;
    uint64_t flags;
    void *address;

    OK(module->get_device_pci_attr(1, &attr));
    OK(zeDevicePciGetPropertiesExt(gpus[1].device, &pci));
    REQUIRE(attr.bus_id == pci.address.bus);
    OK(module->device_can_access_peer(&has_access, 0, 1));
    OK(zeDeviceCanAccessPeer(gpus[0].device, gpus[1].device, &expected));
    REQUIRE(has_access == expected);

    OK(module->mem_alloc(1, &address, SIZE));
    REQUIRE((module->check_addr(address, &id, &flags) == 1) && (id == 1));
    OK(module->mem_release(ANY, address));
    OK(module->mem_release(ANY, NULL));

    REQUIRE(module->mem_release(ANY, pattern) == OPAL_ERR_BAD_PARAM);
    REQUIRE(module->mem_alloc(99, &address, 1) == OPAL_ERR_BAD_PARAM);
    REQUIRE(module->mem_alloc(0, &address, 1UL << 50) ==
            OPAL_ERR_OUT_OF_RESOURCE);
    REQUIRE(module->get_device_pci_attr(-2, &attr) == OPAL_ERR_BAD_PARAM);
}

static void overlapping_moves(void)
{
    OK(copy(device[0], pattern, SIZE));
    OK(module->mem_move(ANY, ANY, device[0] + 5, device[0], SIZE - 5, 0));
    REQUIRE(holds(0, device[0] + 5, pattern, SIZE - 5));
    OK(module->mem_move(ANY, ANY, device[0], device[0] + 8, SIZE - 8, 0));
    REQUIRE(holds(0, device[0], pattern + 3, SIZE - 8));
}

/* Each copy reads what the one before wrote, on another GPU. */
static void streams(void)
{
    char *result       = calloc(1, SIZE);
    char *const hops[] = {pattern, device[0], device[1], result};
    opal_accelerator_stream_t *stream;
    opal_accelerator_event_t *events[3];

    OK(module->create_stream(ANY, &stream));
    for (int i = 0; i < 3; ++i) {
        OK(module->create_event(ANY, &events[i]));
        OK(module->query_event(ANY, events[i]));
        OK(module->mem_copy_async(ANY, ANY, hops[i + 1], hops[i], SIZE, stream,
                                  0));
        OK(module->record_event(ANY, events[i], stream));
    }

    release(&stream->super);
    OK(wait_for(events[0]));
    REQUIRE(holds(0, device[0], pattern, SIZE));
    OK(wait_for(events[2]));
    REQUIRE(memcmp(result, pattern, SIZE) == 0);
    OK(module->query_event(ANY, events[1]));
    for (int i = 0; i < 3; ++i) {
        release(&events[i]->super);
    }
    free(result);
}

static void bad_copies(void)
{
    OK(ze_tool_gpu_free(&gpus[1], device[1]));
    REQUIRE(copy(device[1], pattern, 8) == OPAL_ERR_BAD_PARAM);
    REQUIRE(copy(device[0] + 1, pattern, SIZE + (4 << 20)) ==
            OPAL_ERR_BAD_PARAM);
    REQUIRE(copy(NULL, device[0], 8) == OPAL_ERR_BAD_PARAM);
    OK(copy(NULL, NULL, 0));
    OK(copy(device[0], pattern, SIZE));
    REQUIRE(holds(0, device[0], pattern, SIZE));
}

/* With ZE_SIM_FATAL_COPY_SIZE=1001 */
static void lost_gpu(void)
{
    opal_accelerator_stream_t *stream;
    opal_accelerator_event_t *event;

    OK(module->create_stream(ANY, &stream));
    OK(module->create_event(ANY, &event));
    OK(module->mem_copy_async(ANY, ANY, device[0], pattern, 1001, stream, 0));
    OK(module->record_event(ANY, event, stream));
    REQUIRE(wait_for(event) == OPAL_ERROR);
    REQUIRE(copy(device[0], pattern, 8) == OPAL_ERROR);
    release(&event->super);
    release(&stream->super);

    OK(copy(device[1], pattern, SIZE));
    REQUIRE(holds(1, device[1], pattern, SIZE));
}

static void flip(void *in, void *inout, int *count_p, MPI_Datatype *type_p)
{
    for (int i = 0; i < *count_p; ++i) {
        ((char *)inout)[i] = (char)(((char *)inout)[i] ^ ((char *)in)[i]);
    }
}

/* The user's operation undoes the predefined one. */
static void reduce_twice(char *in, char *inout, int count)
{
    MPI_Op op;

    MPI_Op_create(flip, 0, &op);
    MPI_Reduce_local(in, inout, count, MPI_UINT8_T, MPI_BXOR);
    MPI_Reduce_local(in, inout, count, MPI_UINT8_T, op);
    MPI_Op_free(&op);
}

/* Together the threads create more operations than can exist at one time. */
static void *work(void *arg)
{
    size_t offset = (uintptr_t)arg * 65536;
    char *in = device[0] + offset, *inout = device[1] + offset, packed[256];
    MPI_Datatype gaps;

    MPI_Type_vector(sizeof(packed), 1, 3, MPI_BYTE, &gaps);
    MPI_Type_commit(&gaps);
    for (int round = 0; round < 100; ++round) {
        const char *bytes = pattern + offset + round;
        int position      = 0;

        OK(copy(in, bytes, 768));
        OK(copy(inout, bytes, 768));
        reduce_twice(in, inout, 768);
        MPI_Pack(inout, 1, gaps, packed, sizeof(packed), &position,
                 MPI_COMM_SELF);
        for (size_t i = 0; i < sizeof(packed); ++i) {
            REQUIRE(packed[i] == bytes[3 * i]);
        }
    }
    MPI_Type_free(&gaps);
    return NULL;
}

static void threads(void)
{
    pthread_t ids[THREADS];

    for (uintptr_t i = 0; i < THREADS; ++i) {
        OK(pthread_create(&ids[i], NULL, work, (void *)i));
    }
    for (int i = 0; i < THREADS; ++i) {
        pthread_join(ids[i], NULL);
    }
}

static void too_many_ops(void)
{
    MPI_Op op;

    for (int i = 0; i < 257; ++i) {
        MPI_Op_create(flip, 0, &op);
    }
    memcpy(scratch, pattern, 64);
    reduce_twice(pattern, scratch, 64);
    REQUIRE(memcmp(scratch, pattern, 64) == 0);
}

static void flip_in_fortran(void *in, void *inout, int *count_p,
                            const MPI_Fint *type_p)
{
    REQUIRE(MPI_Type_f2c(*type_p) == MPI_UINT8_T);
    flip(in, inout, count_p, NULL);
}

/* What a Fortran program calls */
void mpi_op_create_(void *function, const int *commutes_p, MPI_Fint *op_p,
                    MPI_Fint *error_p);

static void fortran_op(void)
{
    MPI_Fint op, error;

    mpi_op_create_(flip_in_fortran, &(int){0}, &op, &error);
    OK(copy(device[0], pattern, 64));
    MPI_Reduce_local(pattern, device[0], 64, MPI_UINT8_T, MPI_Op_f2c(op));
    REQUIRE(holds(0, device[0], (char[64]){0}, 64));
}

/* On two ranks, and without MPI_Init() */
static void one_session(void)
{
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Op op;

    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "all", MPI_INFO_NULL,
                               MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Op_create(flip, 1, &op);

    OK(copy(device[0], pattern, 64));
    MPI_Allreduce(MPI_IN_PLACE, device[0], 64, MPI_UINT8_T, MPI_BOR, comm);
    REQUIRE(holds(0, device[0], pattern, 64));
    MPI_Allreduce(MPI_IN_PLACE, device[0], 64, MPI_UINT8_T, op, comm);
    REQUIRE(holds(0, device[0], (char[64]){0}, 64));

    MPI_Op_free(&op);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
}

/* Open MPI starts and ends its components for each. */
static void two_sessions(void)
{
    one_session();
    one_session();
}

/* On two ranks, which start Level Zero after MPI and share a GPU */
static void late_mask(void)
{
    uint32_t count = 0;

    MPI_Init(NULL, NULL);
    setenv("ZE_AFFINITY_MASK", "0", 1);
    open_gpu(0);
    OK(zeDeviceGet(gpus[0].driver, &count, NULL));
    REQUIRE(count == 1);

    OK(ze_tool_gpu_copy(&gpus[0], device[0], pattern, SIZE));
    MPI_Allreduce(MPI_IN_PLACE, device[0], SIZE, MPI_UINT8_T, MPI_BXOR,
                  MPI_COMM_WORLD);
    memset(pattern, 0, SIZE);
    REQUIRE(holds(0, device[0], pattern, SIZE));
    MPI_Finalize();
}

#define CASE(_name) {#_name, _name}

static const struct {
    const char *name;
    void (*run)(void);
} cases[] = {CASE(pointers),    CASE(devices),      CASE(overlapping_moves),
             CASE(streams),     CASE(bad_copies),   CASE(lost_gpu),
             CASE(threads),     CASE(too_many_ops), CASE(fortran_op),
             CASE(one_session), CASE(two_sessions), CASE(late_mask)};

int main(int argc, char **argv)
{
    size_t index = 0;
    int level;

    REQUIRE(argc == 2);
    while (strcmp(cases[index].name, argv[1]) != 0) {
        REQUIRE(++index < sizeof(cases) / sizeof(cases[0]));
    }

    pattern = malloc(2 * SIZE);
    scratch = malloc(SIZE);
    ze_tool_pattern(pattern, 2 * SIZE, 1, 0);
    if (cases[index].run == late_mask) {
        late_mask();
        return EXIT_SUCCESS;
    }

    open_gpu(0);
    open_gpu(1);
    if (strstr(argv[1], "session") != NULL) {
        cases[index].run();
        return EXIT_SUCCESS;
    }
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    cases[index].run();
    return MPI_Finalize();
}
