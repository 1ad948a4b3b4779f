#include "ze_run.h"

#include <uct/ze/engine/ze_setup.h>

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

/* In seconds: until a wait gives up its core, and between checks of the GPU */
#define UCT_ZE_RUN_SPIN            100e-6
#define UCT_ZE_RUN_HEALTH_INTERVAL 0.05

/* All jobs of a GPU share its compute ring, so they may as well take turns. */
typedef struct {
    pthread_mutex_t lock;
    uct_ze_cmdq_t *cmdq;
    ucs_status_t status; /* an error once the GPU is lost or hung */
} uct_ze_lane_t;

/* One wait, whose time counts only while the process runs */
typedef struct {
    const uct_ze_device_t *device;
    double last;
    double waited;
    double next_check;
} uct_ze_wait_t;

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
static ze_module_handle_t uct_ze_run_module(const uct_ze_program_t *program,
                                            const uct_ze_device_t *device)
{
    if (!uct_ze_run_is_configured || uct_ze_is_inherited ||
        (uct_ze_run_config.gather == UCS_NO) ||
        ((uct_ze_run_config.gather != UCS_YES) &&
         !uct_ze_device_can_rebind(device))) {
        return NULL;
    }
    return uct_ze_setup_program(program, device, 0, &uct_ze_run_config);
}

int uct_ze_run_has_kernel(const uct_ze_device_t *device, uct_ze_job_kind_t kind)
{
    return uct_ze_run_module(uct_ze_run_program(kind), device) != NULL;
}

static uct_ze_wait_t uct_ze_wait_begin(const uct_ze_device_t *device)
{
    return (uct_ze_wait_t){device, uct_ze_seconds(), 0,
                           UCT_ZE_RUN_HEALTH_INTERVAL};
}

/* An event on a lost GPU stays "not ready" for ever, so ask the device too. */
static ucs_status_t uct_ze_wait_step(uct_ze_wait_t *wait, double timeout)
{
    double now = uct_ze_seconds();

    wait->waited += ucs_min(now - wait->last, UCT_ZE_RUN_HEALTH_INTERVAL);
    wait->last = now;
    if (wait->waited > UCT_ZE_RUN_SPIN) {
        sched_yield();
    }
    if (wait->waited < wait->next_check) {
        return UCS_OK;
    }

    wait->next_check = wait->waited + UCT_ZE_RUN_HEALTH_INTERVAL;
    if (uct_ze_device_status(wait->device) == ZE_RESULT_ERROR_DEVICE_LOST) {
        UCT_ZE_LOG_ERROR(UCS_LOG_LEVEL_ERROR, UCT_ZE_ERR_LOST,
                         "ze: %s cannot run a kernel", wait->device->name);
        return UCS_ERR_IO_ERROR;
    }
    if (wait->waited > timeout) {
        UCT_ZE_LOG_ERROR(UCS_LOG_LEVEL_ERROR, UCT_ZE_ERR_HUNG,
                         "ze: %s has not finished a kernel in %g seconds",
                         wait->device->name, timeout);
        return UCS_ERR_TIMED_OUT;
    }
    return UCS_OK;
}

/* Returns UCS_ERR_BUSY if the job is yet to be done, as it was given up. */
static ucs_status_t uct_ze_run_await(const uct_ze_device_t *device,
                                     uct_ze_slot_t *slot, double patience)
{
    uct_ze_wait_t wait  = uct_ze_wait_begin(device);
    double timeout      = patience + uct_ze_run_config.copy_timeout;
    ucs_status_t status = UCS_OK;

    while ((status == UCS_OK) &&
           (uct_ze_slot_query(slot) != ZE_RESULT_SUCCESS)) {
        if ((wait.waited > patience) && !uct_ze_slot_has_started(slot) &&
            uct_ze_slot_cancel(slot)) {
            return UCS_ERR_BUSY;
        }
        status = uct_ze_wait_step(&wait, timeout);
    }
    return ((status == UCS_OK) && slot->is_cancelled) ? UCS_ERR_BUSY : status;
}

/* Likewise, also if there is no launch. */
static ucs_status_t uct_ze_run_launch(uct_ze_lane_t *lane,
                                      const uct_ze_device_t *device,
                                      const uct_ze_work_t *work, double seconds)
{
    const uct_ze_program_t *program = uct_ze_run_program(work->job.kind);
    const uct_ze_config_t *config   = &uct_ze_run_config;
    ze_module_handle_t module       = uct_ze_run_module(program, device);
    uct_ze_kernel_t kernel;
    uct_ze_slot_t *slot;
    ucs_status_t status;

    if ((lane->cmdq == NULL) && (module != NULL) &&
        (uct_ze_kernel_init(&kernel, program, device, module,
                            config->gather_share) == UCS_OK)) {
        lane->cmdq = uct_ze_cmdq_create_for_kernel(&kernel, config);
    }
    if (lane->cmdq == NULL) {
        return UCS_ERR_BUSY;
    }

    if (uct_ze_cmdq_is_blocked(lane->cmdq)) {
        status = UCS_ERR_BUSY;
    } else if (uct_ze_cmdq_submit(lane->cmdq, UCT_ZE_MODE_KERNEL,
                                  &work->job.row, 1, &slot) == UCS_OK) {
        status = uct_ze_run_await(device, slot, config->gather_wait + seconds);
    } else {
        return UCS_ERR_BUSY;
    }

    uct_ze_status_add(UCT_ZE_STATUS_KERNEL_LAUNCHES, status == UCS_OK);
    uct_ze_status_add(UCT_ZE_STATUS_KERNEL_HELD_UP, status == UCS_ERR_BUSY);
    return status;
}

/*
 * Arc B does not fence a launch's signal, which may thus have been under way as
 * we gave the launch up. It has arrived by the end of the fallback.
 */
static ucs_status_t uct_ze_run_outlast(uct_ze_lane_t *lane,
                                       const uct_ze_device_t *device)
{
    uct_ze_wait_t wait  = uct_ze_wait_begin(device);
    ucs_status_t status = UCS_OK;

    while ((status == UCS_OK) && (lane->cmdq != NULL) &&
           uct_ze_cmdq_runs_cancelled(lane->cmdq)) {
        status = uct_ze_wait_step(&wait, uct_ze_run_config.copy_timeout);
    }
    return status;
}

ucs_status_t uct_ze_run(const uct_ze_device_t *device,
                        const uct_ze_work_t *work,
                        const uct_ze_fallback_t *fallback)
{
    uct_ze_lane_t *lane = &uct_ze_lanes[device->index]
                                       [uct_ze_run_program(work->job.kind)->id];
    ucs_status_t status;

    pthread_mutex_lock(&lane->lock);
    status = lane->status;
    if (status == UCS_OK) {
        status = uct_ze_run_launch(lane, device, work, fallback->seconds);
    }
    if (status == UCS_ERR_BUSY) {
        fallback->run(fallback->arg);
        status = uct_ze_run_outlast(lane, device);
    }
    lane->status = status;
    pthread_mutex_unlock(&lane->lock);

    uct_ze_device_note_status(device, status);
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
