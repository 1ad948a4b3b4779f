/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Chooses how a blocking reduction on GPU memory runs. We stand in front of
 * coll/tuned's fixed rules and of coll/han, so another component, or rules that
 * the user has given coll/tuned, still win. The redirected calls may come from
 * any thread.
 */

#ifndef MCA_ZE_TUNED_H
#define MCA_ZE_TUNED_H

void mca_ze_tuned_redirect(void);

#endif
