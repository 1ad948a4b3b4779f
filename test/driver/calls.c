/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "calls.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define SIM_NAME(_table, _entry, _minor)        "ze" #_table #_entry,
#define SIM_SYSMAN_NAME(_table, _entry, _minor) "zes" #_table #_entry,

static const char *const sim_functions[] = {
        SIM_CORE_FUNCTIONS(SIM_NAME)
                SIM_SYSMAN_FUNCTIONS(SIM_SYSMAN_NAME) "zexMemGetIpcHandles",
        "zexMemOpenIpcHandles", "zeIntelMemMapDeviceMemToHost", NULL};

static struct {
    pthread_once_t once;
    bool is_started;
    atomic_bool is_armed;
    pthread_mutex_t lock; /* guards the rest */
    sim_failure_t plan;   /* whose nth counts down to 1 */
    const char *failed;
} sim_calls = {.once = PTHREAD_ONCE_INIT, .lock = PTHREAD_MUTEX_INITIALIZER};

static const char *sim_find_function(const char *name)
{
    const char *const *known = sim_functions;

    while ((*known != NULL) && (strcmp(*known, name) != 0)) {
        ++known;
    }
    return *known;
}

static bool sim_calls_plan(const sim_failure_t *failure)
{
    sim_failure_t plan = *failure;

    if (failure->function != NULL) {
        plan.function = sim_find_function(failure->function);
        if (plan.function == NULL) {
            sim_refuse(0, "there is no function '%s' to fail",
                       failure->function);
            return false;
        }
    }
    if (plan.result == ZE_RESULT_SUCCESS) {
        plan.result = ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
    }

    pthread_mutex_lock(&sim_calls.lock);
    sim_calls.plan     = plan;
    sim_calls.is_armed = (plan.nth > 0);
    if (plan.nth > 0) {
        sim_calls.failed = NULL;
    }
    pthread_mutex_unlock(&sim_calls.lock);
    return true;
}

static void sim_calls_read_environment(void)
{
    size_t nth = 0, lasting = 0, result = 0, spares = 0;

    if (!sim_read_number("ZE_SIM_FAIL_CALL", 0, SIZE_MAX, &nth) ||
        !sim_read_number("ZE_SIM_FAIL_LASTING", 0, 1, &lasting) ||
        !sim_read_number("ZE_SIM_FAIL_RESULT", 0, INT32_MAX, &result) ||
        !sim_read_number("ZE_SIM_FAIL_SPARES_RELEASES", 0, 1, &spares)) {
        return;
    }

    sim_calls.is_started = sim_calls_plan(
            &(sim_failure_t){nth, lasting, (ze_result_t)result,
                             getenv("ZE_SIM_FAIL_FUNCTION"), spares});
}

bool sim_calls_start(void)
{
    pthread_once(&sim_calls.once, sim_calls_read_environment);
    return sim_calls.is_started;
}

bool sim_calls_fail(const sim_failure_t *failure)
{
    sim_calls_start();
    return sim_calls_plan(failure);
}

const char *sim_calls_failed_function(void)
{
    const char *function;

    pthread_mutex_lock(&sim_calls.lock);
    function = sim_calls.failed;
    pthread_mutex_unlock(&sim_calls.lock);
    return function;
}

static bool sim_is_release(const char *function)
{
    static const char *const words[] = {"Destroy",  "Free",  "PutIpc",
                                        "CloseIpc", "Evict", "Unmap"};

    for (size_t i = 0; i < sizeof(words) / sizeof(words[0]); ++i) {
        if (strstr(function, words[i]) != NULL) {
            return true;
        }
    }
    return false;
}

static ze_result_t sim_calls_follow_plan(const char *function)
{
    sim_failure_t *plan = &sim_calls.plan;

    if (!sim_calls.is_armed ||
        ((plan->function != NULL) && (strcmp(plan->function, function) != 0)) ||
        (plan->spares_releases && sim_is_release(function))) {
        return ZE_RESULT_SUCCESS;
    }
    if (plan->nth > 1) {
        --plan->nth;
        return ZE_RESULT_SUCCESS;
    }

    if (sim_calls.failed == NULL) {
        sim_calls.failed = function;
        sim_refuse(0, "failing %s as planned", function);
    }
    sim_calls.is_armed = plan->is_lasting;
    return plan->result;
}

ze_result_t sim_calls_enter(const char *function)
{
    ze_result_t result;

    sim_calls_start();
    ++sim_totals.calls;
    if (!sim_calls.is_armed) {
        return ZE_RESULT_SUCCESS;
    }

    pthread_mutex_lock(&sim_calls.lock);
    result = sim_calls_follow_plan(function);
    pthread_mutex_unlock(&sim_calls.lock);
    return result;
}
