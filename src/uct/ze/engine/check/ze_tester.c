/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_tester.h"

#include <uct/ze/engine/ze_objects.h>

#include <math.h>
#include <unistd.h>

/* So few that each work-group takes several segments */
#define UCT_ZE_TESTER_GROUPS 5

#define UCT_ZE_TESTER_POLL_US     50
#define UCT_ZE_TESTER_MAX_POLL_US 2000

/* In seconds: for an idle GPU to start a launch, and between two polls */
#define UCT_ZE_TESTER_GRACE    0.1
#define UCT_ZE_TESTER_MAX_STEP 0.05

/* In seconds: what a first launch may take longer to start than later ones */
#define UCT_ZE_TESTER_LATE 1e-3

uct_ze_error_t uct_ze_tester_allocate(uct_ze_tester_t *tester,
                                      const uct_ze_device_t *device,
                                      size_t host_size, size_t scratch_size)
{
    uct_ze_error_t error;

    tester->device = device;
    if (tester->scratch == 0) {
        error = uct_ze_error_of(uct_ze_alloc_exportable(device, scratch_size,
                                                        &tester->scratch));
        if (error != UCT_ZE_OK) {
            return error;
        }
    }
    return uct_ze_error_of(
            uct_ze_need_host_memory(device, host_size, (void **)&tester->host));
}

static uct_ze_error_t uct_ze_tester_configure(uct_ze_tester_t *tester,
                                              uct_ze_mode_t mode,
                                              double timeout)
{
    if (!uct_ze_tester_rest(tester)) {
        return UCT_ZE_ERR_HUNG;
    }

    tester->mode   = mode;
    tester->config = (uct_ze_config_t){.max_cmd_lists = 1,
                                       .batch_size = UCT_ZE_TESTER_MAX_SEGMENTS,
                                       .copy_timeout = timeout};
    return UCT_ZE_OK;
}

uct_ze_error_t uct_ze_tester_use_copy_engine(uct_ze_tester_t *tester,
                                             uct_ze_mode_t mode,
                                             int is_cross_card, double timeout)
{
    const uct_ze_device_t *device = tester->device;
    uct_ze_error_t error = uct_ze_tester_configure(tester, mode, timeout);

    if (error != UCT_ZE_OK) {
        return error;
    }

    tester->cmdq = uct_ze_cmdq_create(
            device,
            (is_cross_card && (device->num_link_engines > 0)) ?
                    device->link_group :
                    device->copy_group,
            0, &tester->config);
    return (tester->cmdq != NULL) ? UCT_ZE_OK : UCT_ZE_ERR_NO_MEMORY;
}

uct_ze_error_t uct_ze_tester_use_kernel(uct_ze_tester_t *tester,
                                        const uct_ze_program_t *program,
                                        ze_module_handle_t module,
                                        const uct_ze_config_t *config)
{
    uct_ze_error_t error = uct_ze_tester_configure(tester, UCT_ZE_MODE_KERNEL,
                                                   config->copy_timeout);
    uct_ze_kernel_t kernel;

    if (error == UCT_ZE_OK) {
        error = uct_ze_error_of(uct_ze_kernel_init(
                &kernel, program, tester->device, module, 100));
    }
    if (error != UCT_ZE_OK) {
        return error;
    }

    kernel.max_groups          = UCT_ZE_TESTER_GROUPS;
    tester->config.gather_wait = config->gather_wait;
    tester->cmdq = uct_ze_cmdq_create_for_kernel(&kernel, &tester->config);
    return (tester->cmdq != NULL) ? UCT_ZE_OK : UCT_ZE_ERR_NO_MEMORY;
}

/* Returns how long it slept, less any time that the process was stopped. */
static double uct_ze_tester_sleep(double waited)
{
    double start = uct_ze_seconds();

    usleep(ucs_min(UCT_ZE_TESTER_POLL_US + (unsigned long)(waited * 1e5),
                   UCT_ZE_TESTER_MAX_POLL_US));
    return ucs_min(uct_ze_seconds() - start, UCT_ZE_TESTER_MAX_STEP);
}

/* UCT_ZE_OK means that it is worth waiting on. */
static uct_ze_error_t uct_ze_tester_check(uct_ze_tester_t *tester,
                                          double timeout)
{
    ucs_status_t status = uct_ze_slot_check_health(
            tester->unfinished, ZE_RESULT_NOT_READY, timeout);

    /* The work of a lost GPU is over. */
    if (status == UCS_ERR_IO_ERROR) {
        tester->unfinished = NULL;
        return UCT_ZE_ERR_LOST;
    }
    return (status == UCS_INPROGRESS) ? UCT_ZE_OK : UCT_ZE_ERR_HUNG;
}

static uct_ze_error_t uct_ze_tester_await_start(uct_ze_tester_t *tester)
{
    double waited = 0;

    while (!uct_ze_slot_has_started(tester->unfinished)) {
        tester->is_held_up =
                waited > tester->config.gather_wait + UCT_ZE_TESTER_LATE;
        if (uct_ze_tester_check(tester, INFINITY) != UCT_ZE_OK) {
            return UCT_ZE_ERR_LOST;
        }
        if (tester->must_stop &&
            (waited > ucs_min(tester->config.gather_wait + UCT_ZE_TESTER_GRACE,
                              tester->config.copy_timeout))) {
            return UCT_ZE_ERR_BUSY;
        }
        waited += uct_ze_tester_sleep(waited);
    }
    tester->is_held_up         = 0;
    tester->unfinished->waited = 0;
    return UCT_ZE_OK;
}

static uct_ze_error_t uct_ze_tester_await_end(uct_ze_tester_t *tester)
{
    double waited = 0;

    while (uct_ze_tester_is_stuck(tester)) {
        uct_ze_error_t error =
                uct_ze_tester_check(tester, tester->config.copy_timeout);

        if (error != UCT_ZE_OK) {
            return error;
        }
        waited += uct_ze_tester_sleep(waited);
    }
    return UCT_ZE_OK;
}

uct_ze_error_t uct_ze_tester_copy(uct_ze_tester_t *tester,
                                  const uct_ze_segment_t *segments,
                                  unsigned count)
{
    uct_ze_error_t error;

    uct_ze_is_testing = 1;
    error             = uct_ze_error_of(uct_ze_cmdq_submit(
            tester->cmdq, tester->mode, segments, count, &tester->unfinished));
    uct_ze_is_testing = 0;

    tester->is_hung = (error == UCT_ZE_ERR_HUNG);
    if ((error == UCT_ZE_OK) && (tester->mode == UCT_ZE_MODE_KERNEL)) {
        error = uct_ze_tester_await_start(tester);
    }
    return (error == UCT_ZE_OK) ? uct_ze_tester_await_end(tester) : error;
}

int uct_ze_tester_is_stuck(uct_ze_tester_t *tester)
{
    if ((tester->unfinished != NULL) &&
        (uct_ze_slot_query(tester->unfinished) == ZE_RESULT_SUCCESS)) {
        tester->unfinished = NULL;
    }
    return tester->is_hung || (tester->unfinished != NULL);
}

int uct_ze_tester_rest(uct_ze_tester_t *tester)
{
    if (uct_ze_tester_is_stuck(tester)) {
        return 0;
    }
    if (tester->cmdq != NULL) {
        uct_ze_cmdq_destroy(tester->cmdq);
        tester->cmdq = NULL;
    }
    return 1;
}

int uct_ze_tester_cleanup(uct_ze_tester_t *tester)
{
    if (!uct_ze_tester_rest(tester)) {
        return 0;
    }

    uct_ze_free_memory(tester->device, (void *)tester->scratch);
    uct_ze_free_memory(tester->device, tester->host);
    tester->scratch = 0;
    tester->host    = NULL;
    return 1;
}
