/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_run.h"

#include <uct/ze/engine/ze_setup.h>

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

/* Seconds until a wait lets other threads have its core */
#define UCT_ZE_RUN_SPIN 100e-6

/* Seconds in which Intel's compiler has built a kernel, with room to spare */
#define UCT_ZE_RUN_SETUP_WAIT 2.0
#define UCT_ZE_RUN_NAP_US     200

/* All jobs of a GPU share its compute ring, so they may as well take turns. */
typedef struct {
    pthread_mutex_t lock;
    uct_ze_cmdq_t *cmdq;
    ucs_status_t status;   /* an error once the GPU is lost or hung */
    atomic_int has_waited; /* for the set-up; this needs no lock */
} uct_ze_lane_t;

/* A zeroed mutex is ready for use in glibc. */
static uct_ze_lane_t uct_ze_lanes[UCT_ZE_MAX_DEVICES][UCT_ZE_NUM_PROGRAMS];

static pthread_mutex_t uct_ze_run_config_lock = PTHREAD_MUTEX_INITIALIZER;
static uct_ze_config_t uct_ze_run_config;
static atomic_int uct_ze_run_is_configured;

void uct_ze_run_configure(const uct_ze_config_t *config)
{
    pthread_mutex_lock(&uct_ze_run_config_lock);
    if (!uct_ze_run_is_configured) {
        uct_ze_run_config               = *config;
        uct_ze_run_config.max_cmd_lists = 1;
        uct_ze_run_config.batch_size    = UCT_ZE_WORK_ROWS;
        uct_ze_run_is_configured        = 1;
    }
    pthread_mutex_unlock(&uct_ze_run_config_lock);
}

static const uct_ze_program_t *uct_ze_run_program(unsigned kind)
{
    return (kind == UCT_ZE_JOB_REDUCE) ? &uct_ze_reduce_program :
                                         &uct_ze_pack_program;
}

/* A GPU that never has kernels gets a warning only if they are asked for. */
static int uct_ze_run_is_wanted(const uct_ze_device_t *device)
{
    return uct_ze_run_is_configured && !uct_ze_is_inherited &&
           (uct_ze_run_config.gather != UCS_NO) &&
           ((uct_ze_run_config.gather == UCS_YES) ||
            uct_ze_device_can_rebind(device));
}

static ze_module_handle_t uct_ze_run_module(const uct_ze_program_t *program,
                                            const uct_ze_device_t *device)
{
    if (!uct_ze_run_is_wanted(device)) {
        return NULL;
    }
    return uct_ze_setup_module(program, device, 0, &uct_ze_run_config);
}

/* The wait has a limit, as the set-up may be behind the application's work. */
int uct_ze_run_has_kernel(const uct_ze_device_t *device, uct_ze_job_kind_t kind,
                          int may_wait)
{
    const uct_ze_program_t *program = uct_ze_run_program(kind);
    uct_ze_lane_t *lane             = &uct_ze_lanes[device->index][program->id];
    double end                      = 0;

    if (may_wait && uct_ze_run_is_wanted(device) &&
        !atomic_exchange(&lane->has_waited, 1) &&
        (uct_ze_program_obstacle(program, device) == NULL)) {
        end = uct_ze_seconds() + UCT_ZE_RUN_SETUP_WAIT;
    }

    while (uct_ze_run_module(program, device) == NULL) {
        if (uct_ze_seconds() >= end) {
            return 0;
        }
        usleep(UCT_ZE_RUN_NAP_US);
    }
    return 1;
}

static ucs_status_t uct_ze_run_fail(const uct_ze_device_t *device,
                                    ucs_status_t status)
{
    uct_ze_error_t error =
            (status == UCS_ERR_TIMED_OUT) ? UCT_ZE_ERR_HUNG : UCT_ZE_ERR_LOST;

    UCT_ZE_LOG_ERROR(UCS_LOG_LEVEL_ERROR, error,
                     "ze: %s has not finished a kernel", device->name);
    uct_ze_device_note_status(device, status);
    return status;
}

/*
 * A launch that starts after all may do any part of the job, with the same
 * bytes, and must end before we return. Arc B does not fence its signal, but
 * one that was under way as we took the row has arrived after the fallback.
 */
static ucs_status_t uct_ze_run_await(const uct_ze_device_t *device,
                                     uct_ze_slot_t *launch, double patience,
                                     const uct_ze_fallback_t *fallback)
{
    double timeout = patience + uct_ze_run_config.copy_timeout;
    double start   = uct_ze_seconds();
    ze_result_t result;

    while ((result = uct_ze_slot_query(launch)) != ZE_RESULT_SUCCESS) {
        double waited       = uct_ze_seconds() - start;
        ucs_status_t status = uct_ze_slot_check_health(launch, result, timeout);

        if (status != UCS_INPROGRESS) {
            return uct_ze_run_fail(device, status);
        }
        if (waited > UCT_ZE_RUN_SPIN) {
            sched_yield();
        }
        if ((waited <= patience) || (launch->num_rows == 0) ||
            uct_ze_slot_has_started(launch)) {
            continue;
        }

        uct_ze_status_add(UCT_ZE_STATUS_KERNEL_HELD_UP, 1);
        uct_ze_slot_take_rows(launch, 1);
        fallback->run(fallback->arg);
        if (!uct_ze_slot_has_started(launch)) {
            uct_ze_slot_abandon(launch);
            return UCS_OK;
        }
    }

    uct_ze_status_add(UCT_ZE_STATUS_KERNEL_LAUNCHES, launch->num_rows);
    return UCS_OK;
}

/* Returns NULL while the kernel is not ready. */
static uct_ze_cmdq_t *uct_ze_run_cmdq(uct_ze_lane_t *lane,
                                      const uct_ze_program_t *program,
                                      const uct_ze_device_t *device)
{
    ze_module_handle_t module = uct_ze_run_module(program, device);
    uct_ze_kernel_t kernel;

    if ((lane->cmdq == NULL) && (module != NULL) &&
        (uct_ze_kernel_init(&kernel, program, device, module,
                            uct_ze_run_config.gather_share) == UCS_OK)) {
        lane->cmdq = uct_ze_cmdq_create_for_kernel(&kernel, &uct_ze_run_config);
    }
    return lane->cmdq;
}

static ucs_status_t
uct_ze_run_on(uct_ze_cmdq_t *cmdq, const uct_ze_device_t *device,
              const uct_ze_work_t *work, const uct_ze_fallback_t *fallback)
{
    double patience = fallback->seconds;
    uct_ze_slot_t *launch;

    if ((cmdq != NULL) && !uct_ze_cmdq_is_blocked(cmdq)) {
        patience += uct_ze_run_config.gather_wait;
    }
    if ((cmdq == NULL) ||
        (uct_ze_cmdq_submit(cmdq, UCT_ZE_MODE_KERNEL, &work->job.row, 1,
                            &launch) != UCS_OK)) {
        fallback->run(fallback->arg);
        return UCS_OK;
    }
    return uct_ze_run_await(device, launch, patience, fallback);
}

ucs_status_t uct_ze_run(const uct_ze_device_t *device,
                        const uct_ze_work_t *work,
                        const uct_ze_fallback_t *fallback)
{
    const uct_ze_program_t *program = uct_ze_run_program(work->job.kind);
    uct_ze_lane_t *lane             = &uct_ze_lanes[device->index][program->id];
    ucs_status_t status;

    pthread_mutex_lock(&lane->lock);
    if (lane->status == UCS_OK) {
        lane->status = uct_ze_run_on(uct_ze_run_cmdq(lane, program, device),
                                     device, work, fallback);
    }
    status = lane->status;
    pthread_mutex_unlock(&lane->lock);
    return status;
}

/* Destroying what a hung GPU uses could block. */
void uct_ze_run_cleanup(void)
{
    uct_ze_lane_t *lane;

    for (unsigned i = 0; i < uct_ze_num_devices(); ++i) {
        ucs_carray_for_each (lane, uct_ze_lanes[i], UCT_ZE_NUM_PROGRAMS) {
            if ((lane->cmdq != NULL) && (lane->status != UCS_ERR_TIMED_OUT)) {
                uct_ze_setup_retire(lane->cmdq);
                lane->cmdq = NULL;
            }
        }
    }
}
