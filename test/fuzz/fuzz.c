/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "fuzz.h"

#include <tools/common/gpu.h>
#include <uct/ze/ipc/ze_ipc.h>

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>

/* Far more than a copy, a queue or a request in progress holds */
#define FUZZ_SPARE_FDS 64

static uct_md_h fuzz_md;
static uct_worker_h fuzz_worker;
static uct_iface_h fuzz_iface;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    fuzz_start();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_one(&(fuzz_input_t){data, size});
    return 0;
}

uint8_t fuzz_byte(fuzz_input_t *input)
{
    if (input->size == 0) {
        return 0;
    }
    --input->size;
    return *input->data++;
}

int fuzz_alter(fuzz_input_t *input, void *bytes, size_t length)
{
    uint8_t before[sizeof(uct_ze_ipc_reply_t)], *at = bytes;

    FUZZ_CHECK(length <= sizeof(before));
    memcpy(before, bytes, length);
    for (unsigned places = fuzz_byte(input) % 8; places > 0; --places) {
        size_t high  = (length > UINT8_MAX) ? fuzz_byte(input) : 0;
        size_t start = ((high << 8) + fuzz_byte(input)) % length;
        size_t end   = start + 1 + (fuzz_byte(input) % 32);

        for (size_t i = start; (i < end) && (i < length); ++i) {
            at[i] ^= fuzz_byte(input);
        }
    }
    return memcmp(before, bytes, length) != 0;
}

void fuzz_bind(void)
{
    FUZZ_CHECK(uct_ze_abi_bind(dlsym(RTLD_DEFAULT, "ucs_load_modules"), 1) ==
               NULL);
}

static void fuzz_open_worker(void)
{
    ucs_async_context_t *async;
    uct_md_config_t *config;

    fuzz_bind();
    uct_ze_abi_register(&uct_ze_ipc_component, &uct_ze_ipc_tl);
    FUZZ_CHECK(uct_md_config_read(&uct_ze_ipc_component, NULL, NULL, &config) ==
               UCS_OK);
    FUZZ_CHECK(uct_md_open(&uct_ze_ipc_component, "ze_ipc", config, &fuzz_md) ==
               UCS_OK);
    uct_config_release(config);
    FUZZ_CHECK(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK,
                                        &async) == UCS_OK);
    FUZZ_CHECK(uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &fuzz_worker) ==
               UCS_OK);
}

static ucs_status_t fuzz_on_error(void *arg, uct_ep_h ep, ucs_status_t status)
{
    return UCS_OK;
}

uct_iface_h fuzz_open(void)
{
    const uct_iface_params_t params = {
            .field_mask  = UCT_IFACE_PARAM_FIELD_OPEN_MODE |
                           UCT_IFACE_PARAM_FIELD_DEVICE |
                           UCT_IFACE_PARAM_FIELD_ERR_HANDLER,
            .open_mode   = UCT_IFACE_OPEN_MODE_DEVICE,
            .mode.device = {"ze_ipc", "ze_ipc"},
            .err_handler = fuzz_on_error};
    uct_iface_config_t *config;
    uct_iface_h iface;

    if (fuzz_worker == NULL) {
        /* The plugin starts Level Zero only after the application has. */
        FUZZ_CHECK(ze_tool_gpu_count() > 0);
        fuzz_open_worker();
    }
    FUZZ_CHECK(uct_md_iface_config_read(fuzz_md, "ze_ipc", NULL, NULL,
                                        &config) == UCS_OK);
    FUZZ_CHECK(uct_iface_open(fuzz_md, fuzz_worker, &params, config, &iface) ==
               UCS_OK);
    uct_config_release(config);
    uct_iface_progress_enable(iface, UCT_PROGRESS_SEND);
    fuzz_iface = (fuzz_iface != NULL) ? fuzz_iface : iface;
    return iface;
}

void fuzz_pattern(uint8_t *bytes, size_t offset, size_t length)
{
    for (size_t i = 0; i < length; ++i) {
        bytes[i] = 1 + ((offset + i) % 251);
    }
}

int fuzz_has_pattern(const uint8_t *bytes, size_t offset, size_t length)
{
    static uint8_t expected[FUZZ_BUFFER_SIZE];

    fuzz_pattern(expected, offset, length);
    return memcmp(bytes, expected, length) == 0;
}

static uct_ze_ipc_key_t fuzz_pack(void *address, size_t length)
{
    uct_ze_ipc_key_t key;
    uct_mem_h memh;

    FUZZ_CHECK(uct_md_mem_reg(fuzz_md, address, length, UCT_MD_MEM_ACCESS_RMA,
                              &memh) == UCS_OK);
    FUZZ_CHECK(uct_md_mkey_pack(fuzz_md, memh, &key) == UCS_OK);
    return key;
}

fuzz_keys_t fuzz_export(void)
{
    static uint8_t bytes[FUZZ_BUFFER_SIZE];
    static ze_tool_gpu_t gpu;
    fuzz_keys_t keys;
    void *buffer;

    fuzz_open();
    fuzz_pattern(bytes, 0, sizeof(bytes));
    FUZZ_CHECK(ze_tool_gpu_open(&gpu, 0) == ZE_RESULT_SUCCESS);

    /* The first key makes the probe, which must not fill the range's hole. */
    fuzz_pack(ze_tool_gpu_alloc(&gpu, UCS_MEMORY_TYPE_ZE_DEVICE, 1), 1);
    buffer = ze_tool_gpu_alloc(&gpu, UCS_MEMORY_TYPE_ZE_DEVICE, sizeof(bytes));
    FUZZ_CHECK(ze_tool_gpu_copy(&gpu, buffer, bytes, sizeof(bytes)) ==
               ZE_RESULT_SUCCESS);

    keys.buffer = fuzz_pack(buffer, sizeof(bytes));
    keys.range  = fuzz_pack(buffer, 2 * sizeof(bytes));
    FUZZ_CHECK((keys.range.object == UCT_ZE_IPC_OBJECT_PIECES) &&
               (keys.buffer.size == sizeof(bytes)));
    return keys;
}

fuzz_keys_t fuzz_export_in_child(void)
{
    fuzz_keys_t keys;
    int ends[2];

    FUZZ_CHECK(pipe(ends) == 0);
    if (fork() == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        keys = fuzz_export();
        FUZZ_CHECK(write(ends[1], &keys, sizeof(keys)) == sizeof(keys));
        for (;;) {
            pause();
        }
    }
    close(ends[1]);
    FUZZ_CHECK(read(ends[0], &keys, sizeof(keys)) == sizeof(keys));
    close(ends[0]);
    return keys;
}

static ucs_status_t fuzz_copy(uct_rkey_t rkey, uint64_t address,
                              const uct_iov_t *iov)
{
    uint64_t device[8], peer[8];
    const uct_ep_params_t params = {.field_mask = UCT_EP_PARAM_FIELD_IFACE |
                                                  UCT_EP_PARAM_FIELD_DEV_ADDR |
                                                  UCT_EP_PARAM_FIELD_IFACE_ADDR,
                                    .iface      = fuzz_iface,
                                    .dev_addr   = (void *)device,
                                    .iface_addr = (void *)peer};
    ucs_status_t status;
    uct_ep_h ep;

    /*
     * The key alone says whose memory it is. A failure is the endpoint's end.
     */
    uct_iface_get_device_address(fuzz_iface, (void *)device);
    uct_iface_get_address(fuzz_iface, (void *)peer);
    FUZZ_CHECK(uct_ep_create(&params, &ep) == UCS_OK);

    status = uct_ep_get_zcopy(ep, iov, 1, address, rkey, NULL);
    while (status == UCS_INPROGRESS) {
        uct_worker_progress(fuzz_worker);
        status = uct_ep_flush(ep, 0, NULL);
    }
    uct_ep_destroy(ep);
    return status;
}

fuzz_outcome_t fuzz_get(const uct_ze_ipc_key_t *key, uint64_t base,
                        size_t offset)
{
    uint8_t got[64] = {0};
    uct_rkey_bundle_t bundle;
    ucs_status_t status;

    if (uct_rkey_unpack(&uct_ze_ipc_component, key, &bundle) != UCS_OK) {
        return FUZZ_NOT_UNPACKED;
    }
    status = fuzz_copy(
            bundle.rkey, base + offset,
            &(uct_iov_t){.buffer = got, .length = sizeof(got), .count = 1});
    uct_rkey_release(&uct_ze_ipc_component, &bundle);
    if (status != UCS_OK) {
        return FUZZ_NOT_COPIED;
    }

    return fuzz_has_pattern(got, offset, sizeof(got)) ? FUZZ_RIGHT_BYTES :
                                                        FUZZ_WRONG_BYTES;
}

static int fuzz_server;

static void *fuzz_serve(void *answer)
{
    for (;;) {
        uct_ze_ipc_request_t request;
        uct_ze_ipc_message_t message = {.data   = &request,
                                        .length = sizeof(request)};

        if ((recv(fuzz_server, &request, 1, MSG_PEEK) > 0) &&
            (uct_ze_ipc_socket_receive(fuzz_server, &message) == 0)) {
            ((fuzz_answer_func_t)answer)(&request, message.fds[0]);
            uct_ze_ipc_message_close_fds(&message);
        }
    }
}

void fuzz_stand_in(uint64_t exporter, fuzz_answer_func_t answer)
{
    struct sockaddr_un address;
    socklen_t length = uct_ze_ipc_socket_address(NULL, exporter, &address);
    pthread_t thread;

    fuzz_server = socket(AF_UNIX, SOCK_DGRAM, 0);
    FUZZ_CHECK(fuzz_server >= 0);
    FUZZ_CHECK(bind(fuzz_server, (struct sockaddr *)&address, length) == 0);
    FUZZ_CHECK(pthread_create(&thread, NULL, fuzz_serve, (void *)answer) == 0);
}

void fuzz_check_fds(void)
{
    static int limit;
    int lowest_free = open("/", O_PATH);

    close(lowest_free);
    limit = (limit != 0) ? limit : lowest_free + FUZZ_SPARE_FDS;
    FUZZ_CHECK((lowest_free >= 0) && (lowest_free < limit));
}
