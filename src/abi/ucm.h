/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* How a source of memory events plugs into libucm. */

#ifndef UCT_ZE_ABI_UCM_H
#define UCT_ZE_ABI_UCM_H

#include <ucm/api/ucm.h>
#include <ucs/datastruct/list.h>

typedef struct ucm_event_handler ucm_event_handler_t;

typedef struct ucm_event_installer {
    ucs_status_t (*install)(int events);
    void (*get_existing_alloc)(ucm_event_handler_t *);
    ucs_list_link_t list;
} ucm_event_installer_t;

typedef struct ucm_reloc_patch {
    const char *symbol;
    void *value;
    void *unused_state[4];
} ucm_reloc_patch_t;

/* In UCX's tree this is libucm's own log, as libucs is out of reach there. */
#define ucm_debug ucs_debug

/* Redirects the symbol in all objects, also in those that are loaded later. */
ucs_status_t ucm_reloc_modify(ucm_reloc_patch_t *patch);

/* Writes a jump to `hook` over the start of the function, for all callers. */
ucs_status_t ucm_bistro_patch(void *function, void *hook, const char *symbol,
                              void **original_p, void *restore_point_p);

/* Writes code while other threads may be calling it. */
ucs_status_t ucm_bistro_apply_patch_atomic(void *function, const void *code,
                                           size_t length);

/* Events are dispatched between enter and leave. */
void ucm_event_enter(void);
void ucm_event_dispatch(ucm_event_type_t type, ucm_event_t *event);
void ucm_event_leave(void);

#endif
