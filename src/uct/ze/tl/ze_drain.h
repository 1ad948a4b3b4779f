/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Ends the copies of a local buffer as it is deregistered, after which the
 * application may reuse it. Any thread may call these functions.
 *
 * The copies are carried out and not cancelled. An operation names no
 * registration, so a copy in the range may belong to another, or to none.
 */

#ifndef UCT_ZE_DRAIN_H
#define UCT_ZE_DRAIN_H

#include <uct/ze/engine/ze_engine.h>

/* From outside the engine's gate */
void uct_ze_drain_add_engine(uct_ze_engine_t *engine);
void uct_ze_drain_remove_engine(uct_ze_engine_t *engine);

/*
 * Returns once no engine has a copy to or from the range. Their completions
 * still come from progress. Not for UCP's cache, which deregisters under locks
 * that a worker may need; see uct_ze_abi_is_for_cache().
 */
void uct_ze_drain(uintptr_t address, size_t length);

/*
 * The same for the batches that have started, while no other may start there.
 * The count goes up for as long as it waits for nothing but those batches.
 */
void uct_ze_drain_started(uintptr_t address, size_t length, atomic_uint *polls);

/*
 * UCP registers each fragment that it stages, makes a short copy and
 * deregisters it. This spares that deregistration the search of all engines.
 * An empty range takes the note back, as a later operation must.
 */
void uct_ze_drain_note_short_copy(uintptr_t address, size_t length);

#endif
