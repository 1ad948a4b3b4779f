/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "ze_setup.h"
#include "ze_objects.h"

#include <uct/ze/base/ze_pair.h>
#include <uct/ze/engine/check/ze_gather_test.h>
#include <uct/ze/engine/check/ze_probe.h>
#include <uct/ze/engine/check/ze_work_test.h>

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

/* The pause after a passing failure doubles from the first to the second. */
#define UCT_ZE_SETUP_MIN_PAUSE 0.1
#define UCT_ZE_SETUP_MAX_PAUSE 30.0

#define UCT_ZE_SETUP_POLL_US 200

/* In seconds: far longer than a free ring takes for what was abandoned there */
#define UCT_ZE_SETUP_LAST_WAIT 0.1

/* While a thread works, the members that are not atomic are its own. */
typedef struct {
    atomic_int is_working;
    atomic_int is_building; /* from the thread's creation to its module */
    atomic_int has_passed;
    atomic_uint num_cards; /* of uct_ze_probe_passed(), that passed here too */
    atomic_int has_failed; /* this and the next hold for the process's life */
    atomic_int has_failed_cross_card;
    const uct_ze_program_t *program;
    const uct_ze_device_t *device;
    ze_module_handle_t module;
    uct_ze_config_t config;
    uct_ze_tester_t tester;
    double pause;
    double next_try;
    pthread_t thread; /* this and the next are under the lock */
    int is_joinable;
} uct_ze_setup_t;

typedef struct {
    ucs_list_link_t link;
    uct_ze_cmdq_t *cmdq;
} uct_ze_retired_t;

static const struct {
    const char *title;
    const char *cause;   /* for the status page */
    const char *instead; /* what happens without it */
    uct_ze_error_t (*test)(uct_ze_tester_t *tester);
} uct_ze_setup_kinds[] = {
        [UCT_ZE_PROGRAM_GATHER] = {"gather", "the gather kernel cannot be used",
                                   "copy engines carry small blocks",
                                   uct_ze_gather_test},
        [UCT_ZE_PROGRAM_PACK]   = {"pack", "the pack kernel cannot be used",
                                   "MPI's datatypes go block by block",
                                   uct_ze_pack_test},
        [UCT_ZE_PROGRAM_REDUCE] = {
                "reduction", "the reduction kernel cannot be used",
                "the CPU computes MPI's reductions", uct_ze_reduce_test}};

static uct_ze_setup_t uct_ze_setups[UCT_ZE_MAX_DEVICES][UCT_ZE_NUM_PROGRAMS];

#define uct_ze_setup_for_each(_setup) \
    for (unsigned _i = 0; _i < uct_ze_num_devices(); ++_i) \
        ucs_carray_for_each (_setup, uct_ze_setups[_i], UCT_ZE_NUM_PROGRAMS)

static struct {
    pthread_mutex_t lock;
    int is_exiting;
    uct_ze_abi_trap_t exit_trap;
    ucs_list_link_t retired;
} uct_ze_setup = {.lock    = PTHREAD_MUTEX_INITIALIZER,
                  .retired = UCS_LIST_INITIALIZER(&uct_ze_setup.retired,
                                                  &uct_ze_setup.retired)};

static int uct_ze_setup_may_pass(uct_ze_error_t error)
{
    return (error == UCT_ZE_ERR_NO_MEMORY) || (error == UCT_ZE_ERR_BUSY);
}

static void uct_ze_setup_fail(uct_ze_setup_t *setup, const char *reason)
{
    const uct_ze_program_id_t id = setup->program->id;

    UCT_ZE_LOG_FALLBACK(
            UCS_LOG_LEVEL_WARN, uct_ze_setup_kinds[id].cause,
            "ze: %s on %s, which is slower, as the %s kernel cannot: %s. "
            "UCX_ZE_IPC_GATHER=n does the same without this warning.",
            uct_ze_setup_kinds[id].instead, setup->device->name,
            uct_ze_setup_kinds[id].title, reason);
    setup->has_failed = 1;
}

static uct_ze_error_t uct_ze_setup_check_cards(uct_ze_setup_t *setup)
{
    const uct_ze_probed_t *next;
    uct_ze_error_t error;
    char name[24];

    while (!setup->has_failed_cross_card &&
           ((next = uct_ze_probe_passed(setup->device, setup->num_cards)) !=
            NULL)) {
        error = uct_ze_probe_test(&setup->tester, next->probe);
        if (error == UCT_ZE_ERR_CORRUPT) {
            UCT_ZE_LOG_FALLBACK(
                    UCS_LOG_LEVEL_WARN,
                    "the gather kernel failed its test copy",
                    "ze: a test copy by the gather kernel between %s and "
                    "the GPU at %s succeeded with wrong bytes. Copy engines, "
                    "which passed, carry all blocks to and from other cards.",
                    setup->device->name,
                    uct_ze_card_name(next->card, name, sizeof(name)));
            setup->has_failed_cross_card = 1;
        } else if (error == UCT_ZE_OK) {
            ++setup->num_cards;
        } else {
            return error;
        }
    }
    return UCT_ZE_OK;
}

static uct_ze_error_t uct_ze_setup_check(uct_ze_setup_t *setup)
{
    uct_ze_error_t error;

    /* A launch that we stopped waiting for, as UCX closed, may be there yet. */
    if (uct_ze_tester_is_stuck(&setup->tester)) {
        return UCT_ZE_ERR_BUSY;
    }

    error = uct_ze_gather_test_allocate(&setup->tester, setup->device);
    if (error == UCT_ZE_OK) {
        error = uct_ze_tester_use_kernel(&setup->tester, setup->program,
                                         setup->module, &setup->config);
    }
    if ((error == UCT_ZE_OK) && !setup->has_passed) {
        error = uct_ze_setup_kinds[setup->program->id].test(&setup->tester);
        setup->has_passed = (error == UCT_ZE_OK);
    }
    if ((error == UCT_ZE_OK) && (setup->program->id == UCT_ZE_PROGRAM_GATHER)) {
        error = uct_ze_setup_check_cards(setup);
    }
    uct_ze_tester_cleanup(&setup->tester);
    return error;
}

static void *uct_ze_setup_work(void *arg)
{
    uct_ze_setup_t *setup = arg;
    const char *reason = uct_ze_program_obstacle(setup->program, setup->device);
    uct_ze_error_t error = (reason == NULL) ? UCT_ZE_OK : UCT_ZE_ERR_DRIVER;

    if ((error == UCT_ZE_OK) && (setup->module == NULL)) {
        error  = uct_ze_error_of(uct_ze_program_build(
                setup->program, setup->device, &setup->module));
        reason = "the driver could not build it (is Intel's graphics compiler "
                 "installed?)";
    }
    setup->is_building = 0;
    if (error == UCT_ZE_OK) {
        error  = uct_ze_setup_check(setup);
        reason = (error == UCT_ZE_ERR_HUNG) ? "its check did not finish" :
                                              "it failed its check";
    }

    if (uct_ze_setup_may_pass(error)) {
        setup->pause =
                ucs_min(ucs_max(2 * setup->pause, UCT_ZE_SETUP_MIN_PAUSE),
                        UCT_ZE_SETUP_MAX_PAUSE);
        setup->next_try = uct_ze_coarse_seconds() + setup->pause;
        ucs_diag("ze: the %s kernel is not ready on %s (%s)",
                 uct_ze_setup_kinds[setup->program->id].title,
                 setup->device->name, uct_ze_errors[error].cause);
    } else if (error != UCT_ZE_OK) {
        uct_ze_setup_fail(setup, reason);
    }
    setup->is_working = 0;
    return NULL;
}

/* The caller of this and the next two holds the lock. */
static void uct_ze_setup_join(uct_ze_setup_t *setup)
{
    if (setup->is_joinable) {
        setup->tester.must_stop = 1;
        pthread_join(setup->thread, NULL);
        setup->tester.must_stop = 0;
        setup->is_joinable      = 0;
    }
}

static void uct_ze_setup_reap(void)
{
    uct_ze_retired_t *retired, *next;

    ucs_list_for_each_safe (retired, next, &uct_ze_setup.retired, link) {
        if (!uct_ze_cmdq_is_blocked(retired->cmdq)) {
            uct_ze_cmdq_destroy(retired->cmdq);
            ucs_list_del(&retired->link);
            ucs_free(retired);
        }
    }
}

static void uct_ze_setup_launch(const uct_ze_program_t *program,
                                const uct_ze_device_t *device,
                                const uct_ze_config_t *config)
{
    uct_ze_setup_t *setup = &uct_ze_setups[device->index][program->id];

    uct_ze_setup_join(setup);
    setup->program           = program;
    setup->device            = device;
    setup->config            = *config;
    setup->tester.is_held_up = 0;
    setup->is_working        = 1;
    setup->is_building       = 1;
    if (ucs_pthread_create(&setup->thread, uct_ze_setup_work, setup,
                           "ze_gather_setup") == UCS_OK) {
        setup->is_joinable = 1;
    } else {
        setup->next_try    = uct_ze_coarse_seconds() + UCT_ZE_SETUP_MAX_PAUSE;
        setup->is_building = 0;
        setup->is_working  = 0;
    }

    /* Without the trap, nothing else keeps an exit from the compiler. */
    while (setup->is_building && (uct_ze_setup.exit_trap.function == NULL)) {
        usleep(UCT_ZE_SETUP_POLL_US);
    }
}

/* The driver must not be torn down under a thread. */
static void uct_ze_setup_at_exit(void)
{
    uct_ze_setup_t *setup;

    if (uct_ze_is_inherited) {
        return;
    }

    pthread_mutex_lock(&uct_ze_setup.lock);
    uct_ze_setup.is_exiting = 1;
    uct_ze_setup_for_each (setup) {
        uct_ze_setup_join(setup);
    }
    pthread_mutex_unlock(&uct_ze_setup.lock);
}

/*
 * The compiler registers its destructors as it runs, so exit() would call them
 * before any handler of ours, and crash a build.
 */
static _Noreturn void uct_ze_setup_on_exit(int status)
{
    uct_ze_setup_at_exit();
    uct_ze_abi_trap_remove(&uct_ze_setup.exit_trap);
    exit(status);
}

void uct_ze_setup_prepare(void)
{
    uct_ze_abi_trap_set(&uct_ze_setup.exit_trap, "exit", uct_ze_setup_on_exit);
}

static void uct_ze_setup_register(void)
{
    if (atexit(uct_ze_setup_at_exit) != 0) {
        ucs_warn("ze: cannot register for exit");
    }
}

static int uct_ze_setup_is_ready(const uct_ze_setup_t *setup,
                                 const uct_ze_device_t *device,
                                 int is_cross_card)
{
    return setup->has_passed && !setup->has_failed &&
           (!is_cross_card ||
            (uct_ze_probe_passed(device, setup->num_cards) == NULL));
}

static int uct_ze_setup_is_hopeless(const uct_ze_setup_t *setup,
                                    int is_cross_card)
{
    return setup->has_failed || (is_cross_card && setup->has_failed_cross_card);
}

int uct_ze_setup_has_failed(const uct_ze_device_t *device, int is_cross_card)
{
    return uct_ze_setup_is_hopeless(
            &uct_ze_setups[device->index][UCT_ZE_PROGRAM_GATHER],
            is_cross_card);
}

/* Returns whether a thread works on what is missing. */
static int uct_ze_setup_start(const uct_ze_program_t *program,
                              const uct_ze_device_t *device, int is_cross_card,
                              const uct_ze_config_t *config)
{
    static pthread_once_t once  = PTHREAD_ONCE_INIT;
    const uct_ze_setup_t *setup = &uct_ze_setups[device->index][program->id];

    if (uct_ze_setup_is_hopeless(setup, is_cross_card)) {
        return 0;
    }

    pthread_once(&once, uct_ze_setup_register);
    pthread_mutex_lock(&uct_ze_setup.lock);
    if (!setup->is_working && !setup->has_failed && !uct_ze_setup.is_exiting &&
        (uct_ze_coarse_seconds() >= setup->next_try) &&
        !uct_ze_setup_is_ready(setup, device, is_cross_card)) {
        uct_ze_setup_launch(program, device, config);
    }
    pthread_mutex_unlock(&uct_ze_setup.lock);
    return setup->is_working;
}

ze_module_handle_t uct_ze_setup_module(const uct_ze_program_t *program,
                                       const uct_ze_device_t *device,
                                       int is_cross_card,
                                       const uct_ze_config_t *config)
{
    const uct_ze_setup_t *setup = &uct_ze_setups[device->index][program->id];

    while (!uct_ze_setup_is_ready(setup, device, is_cross_card) &&
           uct_ze_setup_start(program, device, is_cross_card, config) &&
           (config->gather == UCS_YES) && !setup->tester.is_held_up) {
        usleep(UCT_ZE_SETUP_POLL_US);
    }
    if (uct_ze_setup_is_ready(setup, device, is_cross_card)) {
        return setup->module;
    }
    return NULL;
}

void uct_ze_setup_retire(uct_ze_cmdq_t *cmdq)
{
    uct_ze_retired_t *retired;

    if (uct_ze_is_inherited || !uct_ze_cmdq_is_blocked(cmdq)) {
        uct_ze_cmdq_destroy(cmdq);
        return;
    }

    retired = ucs_calloc(1, sizeof(*retired), "ze_retired_cmdq");
    pthread_mutex_lock(&uct_ze_setup.lock);
    uct_ze_setup_reap();
    if (retired != NULL) {
        retired->cmdq = cmdq;
        ucs_list_add_tail(&uct_ze_setup.retired, &retired->link);
    }
    pthread_mutex_unlock(&uct_ze_setup.lock);
}

int uct_ze_setup_cleanup(void)
{
    double deadline = uct_ze_seconds() + UCT_ZE_SETUP_LAST_WAIT;
    uct_ze_setup_t *setup;
    int is_free;

    pthread_mutex_lock(&uct_ze_setup.lock);
    uct_ze_setup_reap();
    while (!ucs_list_is_empty(&uct_ze_setup.retired) &&
           (uct_ze_seconds() < deadline)) {
        usleep(UCT_ZE_SETUP_POLL_US);
        uct_ze_setup_reap();
    }
    is_free = ucs_list_is_empty(&uct_ze_setup.retired);
    uct_ze_setup_for_each (setup) {
        uct_ze_setup_join(setup);
        is_free &= uct_ze_tester_cleanup(&setup->tester);
    }

    uct_ze_setup_for_each (setup) {
        if (is_free) {
            UCT_ZE_DESTROY(zeModuleDestroy, setup->module);
            setup->has_passed = 0;
            setup->num_cards  = 0;
        }
    }
    pthread_mutex_unlock(&uct_ze_setup.lock);
    return is_free;
}
