/* The texts that explain a failure. */

#include "info.h"

#include <tools/common/child.h>
#include <ucs/debug/log_def.h>

#include <stdarg.h>
#include <string.h>
#include <sys/wait.h>

static char *info_message;

void info_format(char *text, size_t size, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(text, size, format, args);
    va_end(args);
}

static ucs_log_func_rc_t info_log(const char *file, unsigned line,
                                  const char *function, ucs_log_level_t level,
                                  const ucs_log_component_config_t *config,
                                  const char *format, va_list args)
{
    bool is_ours = strstr(file, "/ze_") != NULL;
    char *message;

    if (level > (is_ours ? UCS_LOG_LEVEL_WARN : UCS_LOG_LEVEL_ERROR)) {
        return UCS_LOG_FUNC_RC_CONTINUE;
    }

    /* UCX's asynchronous thread logs too. */
    message = __atomic_exchange_n(&info_message, NULL, __ATOMIC_RELAXED);
    if (message == NULL) {
        return UCS_LOG_FUNC_RC_CONTINUE;
    }
    vsnprintf(message, INFO_MAX_TEXT, format, args);
    return UCS_LOG_FUNC_RC_STOP;
}

void info_catch_message(char message[INFO_MAX_TEXT])
{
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
