/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * What ucx_ze_info finds out. All of it lies in memory that is shared with the
 * child processes that do the finding, so it holds no pointers into their
 * heaps.
 */

#ifndef INFO_H
#define INFO_H

#include <uct/ze/base/ze_init.h>
#include <uct/ze/base/ze_link.h>
#include <uct/ze/base/ze_usage.h>

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>

#define INFO_MAX_GPUS    64
#define INFO_MAX_TILES   8
#define INFO_MAX_ENGINES 16
#define INFO_MAX_NAME    64
#define INFO_MAX_TEXT    1024
#define INFO_MAX_LIST    16384
#define INFO_MAX_NOTES   2
#define INFO_ALL_PIDS    (-1)
#define INFO_MASK        "ZE_AFFINITY_MASK"
#define INFO_PCI_FORMAT  "%04x:%02x:%02x.%x"

/* In it a pair opens its GPUs, and UCX connects the two. */
#define INFO_FIRST_STEP "the start"

/* Prints into an array, and cuts what does not fit. */
#define INFO_SET(_array, ...) info_format(_array, sizeof(_array), __VA_ARGS__)

typedef struct {
    bool json;
    bool check;
    uint64_t gpus; /* a bit for each GPU to check; none for all */
    double timeout;
    bool listen;         /* for the tool of another pod, to check with it */
    const char *connect; /* that pod's host, or NULL */
    unsigned port;
    pid_t pid;    /* whose status to show in place of the machine; or 0 */
    double watch; /* seconds between two showings; 0 for just one */
    bool prometheus;
} info_options_t;

/* A command queue group */
typedef struct {
    bool computes;
    unsigned count;
} info_engine_t;

typedef struct {
    char name[INFO_MAX_NAME]; /* GPU1, or GPU1.0, as in the plugin's messages */
    char model[ZE_MAX_DEVICE_NAME];
    char uuid[INFO_MAX_NAME];
    char pci[INFO_MAX_NAME]; /* empty if unknown */
    bool is_integrated;
    uct_ze_usage_t usage;
    unsigned num_engines;
    info_engine_t engines[INFO_MAX_ENGINES];
} info_device_t;

typedef enum {
    INFO_ACCESS_UNKNOWN,
    INFO_ACCESS_NO,
    INFO_ACCESS_YES
} info_access_t;

typedef struct {
    info_access_t access;
    uct_ze_link_t link;
} info_peer_t;

/* A root device */
typedef struct {
    info_device_t device;
    unsigned driver;
    unsigned num_tiles;
    info_device_t tiles[INFO_MAX_TILES];
    info_peer_t peers[INFO_MAX_GPUS];
    char mask[INFO_MAX_TEXT]; /* that shows only this GPU; empty if unknown */
    unsigned masked_ordinal;  /* of this GPU, under that mask */
} info_gpu_t;

typedef struct {
    char version[INFO_MAX_NAME];
    char api[INFO_MAX_NAME];
} info_driver_t;

typedef struct {
    char loader[INFO_MAX_NAME];
    bool is_simulated;
    unsigned num_drivers;
    unsigned num_gpus;
    info_driver_t drivers[UCT_ZE_MAX_DRIVERS];
    info_gpu_t gpus[INFO_MAX_GPUS];
    char error[INFO_MAX_TEXT]; /* why the survey is incomplete */
} info_machine_t;

typedef struct {
    const char *state; /* a literal; ucx_ze_info(1) lists them */
    bool works;
    char path[PATH_MAX];        /* of the module that UCX loaded */
    char staged[INFO_MAX_LIST]; /* UCX_ZE_STAGE_PAIRS, as the plugin read it */
    char socket_dir[PATH_MAX];  /* likewise, UCX_ZE_IPC_SOCKET_DIR */
    char reason[INFO_MAX_TEXT];
    char remedy[INFO_MAX_TEXT];
} info_plugin_t;

typedef enum {
    INFO_GET,
    INFO_PUT,
    INFO_NUM_OPS
} info_op_t;

#define INFO_NUM_WORKS 3

typedef struct {
    const char *name;
    const char *heading;
    size_t block_size;
    size_t blocks;
} info_work_t;

/* From the fastest to the slowest */
typedef enum {
    INFO_PATH_DIRECT,
    INFO_PATH_RELAYED, /* by ze_ipc, through a host buffer */
    INFO_PATH_STAGED,  /* by UCP, over its other transports */
    INFO_NUM_PATHS
} info_path_t;

/* One kind of work, in one direction */
typedef struct {
    bool is_done;
    bool is_wrong;
    bool is_wrong_without_kernel;
    bool is_gathered; /* in the last round */
    info_path_t path;
    double bandwidth;
} info_copy_t;

/* What a warning of the plugin's tells, from the least to the most serious */
typedef enum {
    INFO_CAUSE_UNKNOWN,
    INFO_CAUSE_MAYBE_COMPRESSED,
    INFO_CAUSE_COMPRESSED,
    INFO_CAUSE_KERNEL_TEST,
    INFO_CAUSE_TEST_COPY,
    INFO_NUM_CAUSES
} info_cause_t;

/* From the log of one process */
typedef struct {
    info_cause_t cause;
    char text[INFO_MAX_TEXT];
} info_message_t;

/* From the worst to the best */
typedef enum {
    INFO_CORRUPT,
    INFO_HUNG,
    INFO_FAILED,
    INFO_FALLBACK,
    INFO_STAGED, /* as the user asked */
    INFO_DIRECT,
    INFO_NUM_VERDICTS
} info_verdict_t;

/* One run of two processes */
typedef struct {
    unsigned gpus[2]; /* the initiator's and the target's */
    bool is_masked;   /* so that each process sees only its own GPU */
    int status;       /* as ze_tool_join() returned it */
    info_copy_t copies[INFO_NUM_OPS][INFO_NUM_WORKS];
    const char *fd_route;       /* a literal, or NULL */
    bool lacks_rma;             /* as UCX_PROTO_ENABLE is off */
    bool has_compressed_memory; /* which one card can still import */
    char step[INFO_MAX_NAME];
    char errors[2][INFO_MAX_TEXT]; /* of each process */
    info_message_t messages[2];
    info_verdict_t verdict;
    info_path_t path; /* the slowest that a copy took */
    info_cause_t cause;
    char reason[INFO_MAX_TEXT];
    char remedy[INFO_MAX_TEXT];
} info_pair_t;

typedef struct {
    unsigned num_pairs;
    unsigned num_bad;
    info_pair_t pairs[INFO_MAX_GPUS * INFO_MAX_GPUS];
    info_pair_t masked[INFO_MAX_GPUS * INFO_MAX_GPUS]; /* where is_masked */
    char *setting; /* UCX_ZE_STAGE_PAIRS for all that corrupt, or NULL */
    unsigned num_notes;
    char notes[INFO_MAX_NOTES][INFO_MAX_TEXT];
} info_check_t;

typedef struct {
    info_options_t options;
    info_machine_t machine;
    info_plugin_t plugin;
    info_check_t check;
} info_t;

extern const char *const info_op_names[INFO_NUM_OPS];
extern const char *const info_path_names[INFO_NUM_PATHS];
extern const char *const info_verdict_names[INFO_NUM_VERDICTS];
extern const info_work_t info_works[INFO_NUM_WORKS];

static inline bool info_has_pod(const info_options_t *options)
{
    return options->listen || (options->connect != NULL);
}

/* process.c */
void info_fail(const char *format, ...)
        __attribute__((noreturn, format(printf, 1, 2)));
pid_t info_fork(void);

/*
 * Waits for a child that starts the driver. Returns what ze_tool_join() does.
 */
int info_join_survey(const info_t *info, pid_t pid);

/* Runs the function in a child, and waits for it likewise. */
int info_in_child(info_t *info, void (*function)(info_t *));

/* message.c */
void info_format(char *text, size_t size, const char *format, ...)
        __attribute__((format(printf, 3, 4)));

/*
 * Keeps an error of UCX's or a warning of the plugin's out of the log: the
 * first of those with the most serious cause.
 */
void info_catch_message(info_message_t *message);

/* Says how a child ended, from what ze_tool_join() returned. */
const char *info_describe_end(int status);

/* options.c. Exits on a bad option. */
void info_parse_options(int argc, char **argv, info_options_t *options);
void info_reject(const char *format, ...)
        __attribute__((noreturn, format(printf, 1, 2)));

/*
 * machine.c and plugin.c. These start the driver, so only a child calls them.
 */
void info_survey_machine(info_t *info);
void info_examine_plugin(info_t *info);

/* The wheel's launcher sets it to the version of the NIXL whose UCX we use. */
#define INFO_NIXL_VARIABLE "ZE_INFO_NIXL"

/* Or else this one, to the version of the libucx wheel */
#define INFO_LIBUCX_VARIABLE "ZE_INFO_LIBUCX"

/* machine.c. Leaves the text as it is if the driver does not answer. */
void info_ask_uuid(ze_device_handle_t handle, char text[INFO_MAX_NAME]);

/* mask.c. Fills in each GPU's mask. */
void info_find_masks(info_t *info);

/* check.c */
void info_check(info_t *info);

/* pods.c. Runs the one pair, and exits if the other pod does not take part. */
void info_check_pod(info_t *info);

/* notes.c */
void info_add_notes(info_t *info);

/*
 * copies.c. The first comes before the fork, and both children call the second.
 */
void info_copies_prepare(void);
void info_copies_run(info_pair_t *pair, unsigned rank, unsigned ordinal,
                     int sock);

/* stage.c */
bool info_stage_is_asked(const info_t *info, const info_pair_t *pair);

/* Writes the setting for one pair. Returns whether it would change anything. */
bool info_stage_suggest(const info_t *info, const info_pair_t *pair,
                        char setting[INFO_MAX_TEXT]);

/*
 * Adds the pair to the check's setting, after those that the user has listed.
 */
void info_stage_collect(info_t *info, const info_pair_t *pair);

/* verdict.c */
void info_judge(info_t *info, info_pair_t *pair);
bool info_is_bad(const info_t *info, const info_pair_t *pair);
bool info_is_compressed(const info_pair_t *pair);

/* print_text.c, print_check.c and print_json.c */
const char *info_or_unknown(const char *text);
void info_print_text(const info_t *info);
void info_print_check_text(const info_t *info);
void info_print_json(const info_t *info);

#endif
