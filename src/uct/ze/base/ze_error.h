/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Why memory cannot be exported, imported or copied: what follows from each
 * error, and what the user is told. Any thread may call these functions.
 */

#ifndef UCT_ZE_ERROR_H
#define UCT_ZE_ERROR_H

#include <uct/ze/status/ze_status.h>

/* The table in ze_error.c says what each means. */
typedef enum {
    UCT_ZE_OK,

    /* In this process */
    UCT_ZE_ERR_DRIVER,
    UCT_ZE_ERR_NO_MEMORY,
    UCT_ZE_ERR_NO_FDS,
    UCT_ZE_ERR_FILE_SIZE,
    UCT_ZE_ERR_SYSTEM,
    UCT_ZE_ERR_BUSY,
    UCT_ZE_ERR_LOST,
    UCT_ZE_ERR_HUNG,

    /* Of memory that is to be exported */
    UCT_ZE_ERR_LAYOUT,
    UCT_ZE_ERR_PARTIAL,
    UCT_ZE_ERR_TILES,
    UCT_ZE_ERR_MAYBE_COMPRESSED,
    UCT_ZE_ERR_COMPRESSED_AGAIN,
    UCT_ZE_ERR_NO_ONE_DMABUF,
    UCT_ZE_ERR_REMAPPABLE,
    UCT_ZE_ERR_TOO_MANY_KEYS,

    /* Of a route for descriptors */
    UCT_ZE_ERR_NAMESPACE,
    UCT_ZE_ERR_USER,
    UCT_ZE_ERR_ROUTE_OFF,
    UCT_ZE_ERR_PROTOCOL,

    /* Of a peer */
    UCT_ZE_ERR_PEER_EXPORT,
    UCT_ZE_ERR_PEER_DRIVER,
    UCT_ZE_ERR_WITHDRAWN,
    UCT_ZE_ERR_HOLE,
    UCT_ZE_ERR_GONE,
    UCT_ZE_ERR_SILENT,

    /* Of a peer's half of a relay */
    UCT_ZE_ERR_RELAY_FULL,
    UCT_ZE_ERR_UNREGISTERED,
    UCT_ZE_ERR_PEER_COPY,

    /* Of a pair of GPUs */
    UCT_ZE_ERR_STAGE_PAIRS,
    UCT_ZE_ERR_NO_ACCESS,
    UCT_ZE_ERR_NO_IMPORT,
    UCT_ZE_ERR_TWO_DRIVERS,
    UCT_ZE_ERR_COMPRESSED,
    UCT_ZE_ERR_CORRUPT,
    UCT_ZE_ERR_UNCHECKED,

    UCT_ZE_ERR_LAST
} uct_ze_error_t;

/* What follows where an import meets the error */
typedef enum {
    UCT_ZE_STAGE, /* the owner relays the key's data, or else UCP stages it */
    UCT_ZE_RELAY, /* likewise, but another GPU may be able to import it */
    UCT_ZE_FAIL_OPERATION,
    UCT_ZE_FAIL_ENDPOINT
} uct_ze_effect_t;

typedef struct {
    ucs_status_t status; /* of an operation that meets it */
    uct_ze_effect_t effect;
    const char *cause;  /* a clause */
    const char *remedy; /* sentences */
} uct_ze_error_info_t;

extern const uct_ze_error_info_t uct_ze_errors[UCT_ZE_ERR_LAST];

/* For the status of a call to the driver, or of a submission */
uct_ze_error_t uct_ze_error_of(ucs_status_t status);

/*
 * Logs why data takes a slower path, and lists that in the status page. Below
 * the level of a warning, it counts as a repeat. It reads its arguments twice.
 */
#define UCT_ZE_LOG_FALLBACK(_level, _cause, ...) \
    do { \
        uct_ze_status_note_fallback(_cause, (_level) > UCS_LOG_LEVEL_WARN, \
                                    __VA_ARGS__); \
        ucs_log(_level, __VA_ARGS__); \
    } while (0)

/* Likewise, as a warning the first time that this line is reached */
#define UCT_ZE_WARN_FALLBACK(_cause, ...) \
    do { \
        static char _warned; \
        ucs_log_level_t _level = uct_ze_warning_level(&_warned); \
        UCT_ZE_LOG_FALLBACK(_level, _cause, __VA_ARGS__); \
    } while (0)

/* Logs the text, and then the error's cause and remedy. */
#define UCT_ZE_LOG_ERROR(_level, _error, _format, ...) \
    do { \
        const uct_ze_error_info_t *_info = &uct_ze_errors[_error]; \
        if (uct_ze_error_has_fallback(_error)) { \
            UCT_ZE_LOG_FALLBACK(_level, _info->cause, _format ", as %s. %s", \
                                ##__VA_ARGS__, _info->cause, _info->remedy); \
        } else { \
            ucs_log(_level, _format ", as %s. %s", ##__VA_ARGS__, \
                    _info->cause, _info->remedy); \
        } \
    } while (0)

/* Warns the first time that this line meets each error. */
#define UCT_ZE_WARN_ERROR(_error, ...) \
    do { \
        static char _warned[UCT_ZE_ERR_LAST]; \
        ucs_log_level_t _level = uct_ze_warning_level(&_warned[_error]); \
        UCT_ZE_LOG_ERROR(_level, _error, __VA_ARGS__); \
    } while (0)

/* Warns the first time that this line is reached. */
#define UCT_ZE_WARN_ONCE(...) \
    do { \
        static char _warned; \
        ucs_log_level_t _level = uct_ze_warning_level(&_warned); \
        ucs_log(_level, __VA_ARGS__); \
    } while (0)

/* Ends the message about a setting that is refused. */
#define UCT_ZE_BAD_SETTING \
    "Until that is corrected, no worker opens with the transport."

/* A warning that has been given once is a diagnostic from then on. */
ucs_log_level_t uct_ze_warning_level(char *was_given);

static inline int uct_ze_error_has_fallback(uct_ze_error_t error)
{
    return (error != UCT_ZE_OK) &&
           (uct_ze_errors[error].effect <= UCT_ZE_RELAY);
}

static inline int uct_ze_error_is_of_pair(uct_ze_error_t error)
{
    return uct_ze_errors[error].effect == UCT_ZE_RELAY;
}

/* The driver has no error of its own for a lack of descriptors. */
uct_ze_error_t uct_ze_error_blame(uct_ze_error_t otherwise);

#endif
