/*
 * The CUDA back end's streams. As on an Intel GPU, an event is a word in host
 * memory that the GPU writes.
 */

#include "cuda_api.h"

#include <uct/ze/engine/ze_segment.h>

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

struct sim_stream {
    CUstream stream;
    LIST_ENTRY(sim_stream) link;
};

static const char sim_gather_ptx[] = {
#include "gather.ptx.inc"
        0};

static CUfunction sim_gather_function;
static pthread_mutex_t sim_streams_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, sim_stream) sim_streams;

static void sim_load_kernel(void)
{
    CUmodule module;

    if ((sim_gather_ptx[0] != '\0') &&
        SIM_CUDA(cuModuleLoadData, &module, sim_gather_ptx)) {
        SIM_CUDA(cuModuleGetFunction, &sim_gather_function, module,
                 UCT_ZE_GATHER_KERNEL);
    }
}

bool sim_backend_has_kernel(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, sim_load_kernel);
    return sim_gather_function != NULL;
}

sim_stream_t *sim_stream_create(sim_device_t *device, sim_engine_t *engine)
{
    sim_stream_t *stream = malloc(sizeof(*stream));

    if ((stream == NULL) ||
        !SIM_CUDA(cuStreamCreate, &stream->stream, CU_STREAM_NON_BLOCKING)) {
        free(stream);
        return NULL;
    }

    pthread_mutex_lock(&sim_streams_lock);
    LIST_INSERT_HEAD(&sim_streams, stream, link);
    pthread_mutex_unlock(&sim_streams_lock);
    return stream;
}

void sim_stream_destroy(sim_stream_t *stream)
{
    pthread_mutex_lock(&sim_streams_lock);
    LIST_REMOVE(stream, link);
    pthread_mutex_unlock(&sim_streams_lock);

    SIM_CUDA(cuStreamDestroy, stream->stream);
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

static bool sim_cuda_run(CUstream stream, const sim_command_t *command)
{
    /* Only the GPU reads the table, so a fault can only take its last row. */
    uint32_t count = command->launch.count - ((command->opcode == SIM_GATHER) &&
                                              command->launch.is_faulty);
    void *arguments[] = {(void *)&command->src, &count};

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
        return SIM_CUDA(cuStreamWaitValue32, stream, command->dst, 1,
                        CU_STREAM_WAIT_VALUE_EQ);
    default:
        return SIM_CUDA(cuLaunchKernel, sim_gather_function,
                        command->launch.columns, command->launch.rows, 1,
                        command->launch.group_size, 1, 1, 0, stream, arguments,
                        NULL);
    }
}

ze_result_t sim_stream_submit(sim_stream_t *stream,
                              const sim_command_t *command)
{
    return sim_cuda_run(stream->stream, command) ? ZE_RESULT_SUCCESS :
                                                   ZE_RESULT_ERROR_DEVICE_LOST;
}

/* Each command has gone to the GPU already. */
void sim_stream_flush(sim_stream_t *stream)
{
}

static ze_result_t sim_cuda_query(CUstream stream)
{
    switch (sim_cuda()->cuStreamQuery(stream)) {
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
    return sim_cuda_query(stream->stream);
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
    sim_stream_t *stream;

    pthread_mutex_lock(&sim_streams_lock);
    LIST_FOREACH (stream, &sim_streams, link) {
        SIM_CUDA(cuStreamSynchronize, stream->stream);
    }
    pthread_mutex_unlock(&sim_streams_lock);
}

/* After a fault, every call in the context fails. */
bool sim_backend_is_lost(void)
{
    return sim_cuda_query(NULL) == ZE_RESULT_ERROR_DEVICE_LOST;
}
