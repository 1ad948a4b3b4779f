#include "ze_setup.h"
#include "ze_objects.h"

#include <uct/ze/base/ze_pair.h>
#include <uct/ze/engine/check/ze_gather_test.h>
#include <uct/ze/engine/check/ze_probe.h>

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

/* The pause after a passing failure doubles from the first to the second. */
#define UCT_ZE_SETUP_MIN_PAUSE 0.1
#define UCT_ZE_SETUP_MAX_PAUSE 30.0

#define UCT_ZE_SETUP_POLL_US 200

/* While a thread works, the members that are not atomic are its own. */
typedef struct {
    atomic_int is_working;
    atomic_int has_passed;
    atomic_uint num_cards; /* of uct_ze_probe_passed(), that passed here too */
    atomic_int has_failed; /* this and the next hold for the process's life */
    atomic_int has_failed_cross_card;
    const uct_ze_device_t *device;
    ze_module_handle_t module;
    uct_ze_config_t config;
    uct_ze_tester_t tester;
    double pause;
    double next_try;
} uct_ze_setup_t;

typedef struct {
    ucs_list_link_t link;
    uct_ze_cmdq_t *cmdq;
} uct_ze_retired_t;

static uct_ze_setup_t uct_ze_setups[UCT_ZE_MAX_DEVICES];

static struct {
    pthread_mutex_t lock;
    pthread_t threads[UCT_ZE_MAX_DEVICES];
    uint64_t joinable; /* a bit for each device */
    int is_exiting;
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
    UCT_ZE_LOG_FALLBACK(
            UCS_LOG_LEVEL_WARN, "the gather kernel cannot be used",
            "ze_ipc: copy engines carry small blocks on %s, which is slower, "
            "as the gather kernel cannot: %s. UCX_ZE_IPC_GATHER=n does the "
            "same without this warning.",
            setup->device->name, reason);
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
                    "ze_ipc: a test copy by the gather kernel between %s and "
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
        error = uct_ze_tester_use_kernel(&setup->tester, setup->module,
                                         &setup->config);
    }
    if ((error == UCT_ZE_OK) && !setup->has_passed) {
        error             = uct_ze_gather_test(&setup->tester);
        setup->has_passed = (error == UCT_ZE_OK);
    }
    if (error == UCT_ZE_OK) {
        error = uct_ze_setup_check_cards(setup);
    }
    uct_ze_tester_cleanup(&setup->tester);
    return error;
}

static void *uct_ze_setup_work(void *arg)
{
    uct_ze_setup_t *setup = arg;
    const char *reason    = uct_ze_gather_obstacle(setup->device);
    uct_ze_error_t error  = (reason == NULL) ? UCT_ZE_OK : UCT_ZE_ERR_DRIVER;

    pthread_setname_np(pthread_self(), "ze_gather_setup");
    if ((error == UCT_ZE_OK) && (setup->module == NULL)) {
        error = uct_ze_error_of(
                uct_ze_gather_build(setup->device, &setup->module));
        reason = "the driver could not build it (is Intel's graphics compiler "
                 "installed?)";
    }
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
        ucs_diag("ze_ipc: the gather kernel is not ready on %s (%s)",
                 setup->device->name, uct_ze_errors[error].cause);
    } else if (error != UCT_ZE_OK) {
        uct_ze_setup_fail(setup, reason);
    }
    setup->is_working = 0;
    return NULL;
}

/* The caller of this and the next two holds the lock. */
static void uct_ze_setup_join(unsigned index)
{
    if (uct_ze_setup.joinable & UCS_BIT(index)) {
        uct_ze_setups[index].tester.must_stop = 1;
        pthread_join(uct_ze_setup.threads[index], NULL);
        uct_ze_setups[index].tester.must_stop = 0;
        uct_ze_setup.joinable &= ~UCS_BIT(index);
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

static void uct_ze_setup_launch(const uct_ze_device_t *device,
                                const uct_ze_config_t *config)
{
    uct_ze_setup_t *setup = &uct_ze_setups[device->index];

    uct_ze_setup_join(device->index);
    setup->device            = device;
    setup->config            = *config;
    setup->tester.is_held_up = 0;
    setup->is_working        = 1;
    if (pthread_create(&uct_ze_setup.threads[device->index], NULL,
                       uct_ze_setup_work, setup) == 0) {
        uct_ze_setup.joinable |= UCS_BIT(device->index);
    } else {
        setup->next_try   = uct_ze_coarse_seconds() + UCT_ZE_SETUP_MAX_PAUSE;
        setup->is_working = 0;
    }
}

/* The driver and its compiler must not be torn down under a thread. */
static void uct_ze_setup_at_exit(void)
{
    if (uct_ze_is_inherited) {
        return;
    }

    pthread_mutex_lock(&uct_ze_setup.lock);
    uct_ze_setup.is_exiting = 1;
    for (unsigned i = 0; i < uct_ze_num_devices(); ++i) {
        uct_ze_setup_join(i);
    }
    pthread_mutex_unlock(&uct_ze_setup.lock);
}

static void uct_ze_setup_register(void)
{
    if (atexit(uct_ze_setup_at_exit) != 0) {
        ucs_warn("ze_ipc: cannot register for exit");
    }
}

static int uct_ze_setup_is_ready(const uct_ze_device_t *device,
                                 int is_cross_card)
{
    const uct_ze_setup_t *setup = &uct_ze_setups[device->index];

    return setup->has_passed && !setup->has_failed &&
           (!is_cross_card ||
            (uct_ze_probe_passed(device, setup->num_cards) == NULL));
}

int uct_ze_setup_has_failed(const uct_ze_device_t *device, int is_cross_card)
{
    const uct_ze_setup_t *setup = &uct_ze_setups[device->index];

    return setup->has_failed || (is_cross_card && setup->has_failed_cross_card);
}

/* Returns whether a thread works on what is missing. */
static int uct_ze_setup_start(const uct_ze_device_t *device, int is_cross_card,
                              const uct_ze_config_t *config)
{
    static pthread_once_t once  = PTHREAD_ONCE_INIT;
    const uct_ze_setup_t *setup = &uct_ze_setups[device->index];

    if (uct_ze_setup_has_failed(device, is_cross_card)) {
        return 0;
    }

    pthread_once(&once, uct_ze_setup_register);
    pthread_mutex_lock(&uct_ze_setup.lock);
    if (!setup->is_working && !setup->has_failed && !uct_ze_setup.is_exiting &&
        (uct_ze_coarse_seconds() >= setup->next_try) &&
        !uct_ze_setup_is_ready(device, is_cross_card)) {
        uct_ze_setup_launch(device, config);
    }
    pthread_mutex_unlock(&uct_ze_setup.lock);
    return setup->is_working;
}

ze_module_handle_t uct_ze_setup_module(const uct_ze_device_t *device,
                                       int is_cross_card,
                                       const uct_ze_config_t *config)
{
    const uct_ze_setup_t *setup = &uct_ze_setups[device->index];

    while (!uct_ze_setup_is_ready(device, is_cross_card) &&
           uct_ze_setup_start(device, is_cross_card, config) &&
           (config->gather == UCS_YES) && !setup->tester.is_held_up) {
        usleep(UCT_ZE_SETUP_POLL_US);
    }
    return uct_ze_setup_is_ready(device, is_cross_card) ? setup->module : NULL;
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
    int is_free;

    pthread_mutex_lock(&uct_ze_setup.lock);
    uct_ze_setup_reap();
    is_free = ucs_list_is_empty(&uct_ze_setup.retired);
    for (unsigned i = 0; i < uct_ze_num_devices(); ++i) {
        uct_ze_setup_join(i);
        is_free &= uct_ze_tester_cleanup(&uct_ze_setups[i].tester);
    }

    for (unsigned i = 0; is_free && (i < uct_ze_num_devices()); ++i) {
        UCT_ZE_DESTROY(zeModuleDestroy, uct_ze_setups[i].module);
        uct_ze_setups[i].has_passed = 0;
        uct_ze_setups[i].num_cards  = 0;
    }
    pthread_mutex_unlock(&uct_ze_setup.lock);
    return is_free;
}
