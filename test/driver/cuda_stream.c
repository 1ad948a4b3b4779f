/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The CUDA back end's streams. As on an Intel GPU, an event is a word in host
 * memory that the GPU writes, and all streams of an engine feed one ring. A
 * ring is one of CUDA's streams.
 */

#include "cuda_api.h"
#include "memory.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

typedef struct sim_ring {
    CUstream stream;
    pthread_mutex_t lock; /* held throughout a submission */
    sim_stream_t *last;   /* that submitted, if it lives */
    SLIST_ENTRY(sim_ring) link;
} sim_ring_t;

struct sim_stream {
    sim_ring_t *ring;
    CUevent end; /* of its work, once another stream's has followed */
    bool is_submitting;
    bool is_drained; /* by the last command of this submission */
};

static const char sim_gather_ptx[] = {
#include "gather.ptx.inc"
        0};

static CUfunction sim_functions[SIM_NUM_KERNELS];
static pthread_mutex_t sim_rings_lock = PTHREAD_MUTEX_INITIALIZER;
static SLIST_HEAD(, sim_ring) sim_rings; /* none is ever destroyed */

static void sim_load_kernel(void)
{
    CUmodule module;

    if ((sim_gather_ptx[0] == '\0') ||
        !SIM_CUDA(cuModuleLoadData, &module, sim_gather_ptx)) {
        return;
    }

    for (unsigned i = 0; i < SIM_NUM_KERNELS; ++i) {
        SIM_CUDA(cuModuleGetFunction, &sim_functions[i], module,
                 sim_kernel_names[i]);
    }
}

bool sim_backend_has_kernel(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, sim_load_kernel);
    return sim_functions[SIM_KERNEL_GATHER] != NULL;
}

/* Is called with the lock held. */
static sim_ring_t *sim_ring_get(sim_engine_t *engine)
{
    sim_ring_t *ring;

    if (engine->ring != NULL) {
        return engine->ring;
    }

    ring = calloc(1, sizeof(*ring));
    if ((ring == NULL) ||
        !SIM_CUDA(cuStreamCreate, &ring->stream, CU_STREAM_NON_BLOCKING)) {
        free(ring);
        return NULL;
    }

    pthread_mutex_init(&ring->lock, NULL);
    SLIST_INSERT_HEAD(&sim_rings, ring, link);
    engine->ring = ring;
    return ring;
}

sim_stream_t *sim_stream_create(sim_device_t *device, sim_engine_t *engine)
{
    sim_stream_t *stream = calloc(1, sizeof(*stream));

    if (stream == NULL) {
        return NULL;
    }

    pthread_mutex_lock(&sim_rings_lock);
    stream->ring = sim_ring_get(engine);
    pthread_mutex_unlock(&sim_rings_lock);
    if ((stream->ring == NULL) ||
        !SIM_CUDA(cuEventCreate, &stream->end, CU_EVENT_DISABLE_TIMING)) {
        free(stream);
        return NULL;
    }
    return stream;
}

void sim_stream_destroy(sim_stream_t *stream)
{
    pthread_mutex_lock(&stream->ring->lock);
    if (stream->ring->last == stream) {
        stream->ring->last = NULL;
    }
    pthread_mutex_unlock(&stream->ring->lock);

    SIM_CUDA(cuEventDestroy, stream->end);
    free(stream);
}

/* Writes the pattern once, and then doubles what is there. */
static bool sim_cuda_fill(CUstream stream, const sim_command_t *command)
{
    size_t done = SIM_MIN(command->length, command->pattern.size);
    bool ok     = true;

    for (size_t i = 0; ok && (i < done); ++i) {
        ok = SIM_CUDA(cuMemsetD8Async, command->dst + i,
                      command->pattern.bytes[i], 1, stream);
    }
    for (; ok && (done < command->length); done *= 2) {
        ok = SIM_CUDA(cuMemcpyAsync, command->dst + done, command->dst,
                      SIM_MIN(done, command->length - done), stream);
    }
    return ok;
}

static bool sim_cuda_launch(CUstream stream, const sim_command_t *command)
{
    /* Only the GPU reads the table, so a fault can only take its last row. */
    uint32_t count    = command->launch.count - command->launch.is_faulty;
    void *arguments[] = {(void *)&command->src,
                         (void *)&command->launch.buffers[0],
                         (void *)&command->launch.buffers[1]};

    if (command->launch.kernel == SIM_KERNEL_GATHER) {
        arguments[1] = &count;
    }
    return SIM_CUDA(cuLaunchKernel, sim_functions[command->launch.kernel],
                    command->launch.columns, command->launch.rows, 1,
                    command->launch.group_size, 1, 1, 0, stream, arguments,
                    NULL);
}

static bool sim_cuda_run(CUstream stream, const sim_command_t *command)
{
    switch (command->opcode) {
    case SIM_COPY:
        return SIM_CUDA(cuMemcpyAsync, command->dst, command->src,
                        command->length, stream);
    case SIM_FILL:
        return sim_cuda_fill(stream, command);
    case SIM_WRITE:
        return SIM_CUDA(cuStreamWriteValue32, stream, command->dst,
                        command->length, CU_STREAM_WRITE_VALUE_DEFAULT);
    case SIM_WAIT:
        return SIM_CUDA(cuStreamWaitValue32, stream, command->dst,
                        command->length + 1, CU_STREAM_WAIT_VALUE_GEQ);
    default:
        return sim_cuda_launch(stream, command);
    }
}

/* CUDA returns from a copy to ordinary memory only when that is done. */
static bool sim_cuda_has_waited(const sim_command_t *command)
{
    bool has_waited;

    if ((command->opcode != SIM_COPY) || !command->has_ordinary_memory) {
        return false;
    }

    pthread_rwlock_rdlock(&sim_memory_lock);
    has_waited = sim_object_find(command->dst) == NULL;
    pthread_rwlock_unlock(&sim_memory_lock);
    return has_waited;
}

ze_result_t sim_stream_submit(sim_stream_t *stream,
                              const sim_command_t *command)
{
    sim_ring_t *ring = stream->ring;

    if (!stream->is_submitting) {
        pthread_mutex_lock(&ring->lock);
        if ((ring->last != NULL) && (ring->last != stream)) {
            SIM_CUDA(cuEventRecord, ring->last->end, ring->stream);
        }
        ring->last            = stream;
        stream->is_submitting = true;
        stream->is_drained    = false;
    }

    if (stream->is_drained && (command->opcode == SIM_WRITE)) {
        *(_Atomic uint32_t *)command->dst = command->length;
        return ZE_RESULT_SUCCESS;
    }
    stream->is_drained = sim_cuda_has_waited(command);
    return sim_cuda_run(ring->stream, command) ? ZE_RESULT_SUCCESS :
                                                 ZE_RESULT_ERROR_DEVICE_LOST;
}

/* Each command has gone to the GPU already. */
void sim_stream_flush(sim_stream_t *stream)
{
    if (stream->is_submitting) {
        stream->is_submitting = false;
        pthread_mutex_unlock(&stream->ring->lock);
    }
}

static ze_result_t sim_cuda_result(CUresult answer)
{
    switch (answer) {
    case CUDA_SUCCESS:
        return ZE_RESULT_SUCCESS;
    case CUDA_ERROR_NOT_READY:
        return ZE_RESULT_NOT_READY;
    default:
        return ZE_RESULT_ERROR_DEVICE_LOST;
    }
}

ze_result_t sim_stream_query(sim_stream_t *stream)
{
    sim_ring_t *ring = stream->ring;
    CUresult answer;

    pthread_mutex_lock(&ring->lock);
    answer = (ring->last == stream) ? sim_cuda()->cuStreamQuery(ring->stream) :
                                      sim_cuda()->cuEventQuery(stream->end);
    pthread_mutex_unlock(&ring->lock);
    return sim_cuda_result(answer);
}

/* The GPU needs no help. */
void sim_backend_poll(void)
{
}

/* CUDA does not tell what a stream still has to do. */
bool sim_backend_is_using(const sim_backing_t *backing, bool counts_indirect)
{
    return false;
}

void sim_backend_drain(void)
{
    sim_ring_t *ring;

    pthread_mutex_lock(&sim_rings_lock);
    SLIST_FOREACH(ring, &sim_rings, link)
    {
        SIM_CUDA(cuStreamSynchronize, ring->stream);
    }
    pthread_mutex_unlock(&sim_rings_lock);
}

/* After a fault, every call in the context fails. */
bool sim_backend_is_lost(void)
{
    return sim_cuda_result(sim_cuda()->cuStreamQuery(NULL)) ==
           ZE_RESULT_ERROR_DEVICE_LOST;
}
