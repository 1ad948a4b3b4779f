/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The texts that explain a failure. */

#include "info.h"

#include <tools/common/child.h>
#include <ucs/config/global_opts.h>
#include <ucs/debug/log_def.h>

#include <pthread.h>
#include <stdarg.h>
#include <string.h>
#include <sys/wait.h>

/* UCX's asynchronous thread logs too, and so does the kernel's set-up. */
static pthread_mutex_t info_message_lock = PTHREAD_MUTEX_INITIALIZER;
static info_message_t *info_message;

/* Whether the user's log level would hide warnings */
static bool info_is_quiet;

void info_format(char *text, size_t size, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(text, size, format, args);
    va_end(args);
}

static info_cause_t info_find_cause(const char *text)
{
    static const char *const phrases[INFO_NUM_CAUSES] = {
            [INFO_CAUSE_MAYBE_COMPRESSED] = "may be compressed",
            [INFO_CAUSE_COMPRESSED]       = "that memory is compressed",
            [INFO_CAUSE_KERNEL_TEST]      = "a test copy by the gather kernel",
            [INFO_CAUSE_TEST_COPY] =
                    "a test copy between them succeeded with wrong bytes"};
    info_cause_t cause = INFO_NUM_CAUSES - 1;

    while ((cause != INFO_CAUSE_UNKNOWN) &&
           (strstr(text, phrases[cause]) == NULL)) {
        --cause;
    }
    return cause;
}

/* Returns whether it kept the message. One that it displaces is printed. */
static bool info_keep_message(const info_message_t *message)
{
    bool is_first, is_kept;

    pthread_mutex_lock(&info_message_lock);
    is_first = info_message->text[0] == '\0';
    is_kept  = is_first || (message->cause > info_message->cause);
    if (is_kept && !is_first) {
        fprintf(stderr, "ucx_ze_info: %s\n", info_message->text);
    }
    if (is_kept) {
        *info_message = *message;
    }
    pthread_mutex_unlock(&info_message_lock);
    return is_kept;
}

static ucs_log_func_rc_t info_log(const char *file, unsigned line,
                                  const char *function, ucs_log_level_t level,
                                  const ucs_log_component_config_t *config,
                                  const char *format, va_list args)
{
    bool is_ours   = strstr(file, "/ze_") != NULL;
    bool is_hidden = info_is_quiet && (level == UCS_LOG_LEVEL_WARN);
    info_message_t message;

    if ((level <= UCS_LOG_LEVEL_ERROR) ||
        (is_ours && (level == UCS_LOG_LEVEL_WARN))) {
        vsnprintf(message.text, sizeof(message.text), format, args);
        message.cause = info_find_cause(message.text);
        is_hidden |= info_keep_message(&message);
    }
    return is_hidden ? UCS_LOG_FUNC_RC_STOP : UCS_LOG_FUNC_RC_CONTINUE;
}

void info_catch_message(info_message_t *message)
{
    char level[INFO_MAX_NAME] = "";

    /* Only a warning tells that the plugin's test copies were wrong. */
    ucs_global_opts_get_value("LOG_LEVEL", level, sizeof(level));
    info_is_quiet = (strcasecmp(level, "error") == 0) ||
                    (strcasecmp(level, "fatal") == 0);
    if (info_is_quiet) {
        ucs_global_opts_set_value("LOG_LEVEL", "warn");
    }

    info_message = message;
    ucs_log_push_handler(info_log);
}

const char *info_describe_end(int status)
{
    static char text[INFO_MAX_NAME];

    if (status == ZE_TOOL_CHILD_HUNG) {
        return "did not finish in time";
    }
    if (WIFSIGNALED(status)) {
        INFO_SET(text, "died of signal %d (%s)", WTERMSIG(status),
                 strsignal(WTERMSIG(status)));
    } else {
        INFO_SET(text, "exited with status %d", WEXITSTATUS(status));
    }
    return text;
}
