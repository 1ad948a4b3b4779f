/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Chooses how a blocking reduction on GPU memory runs. We stand in front of
 * coll/tuned's fixed rules, so another component, or rules that the user has
 * given, still win. The redirected calls may come from any thread.
 */

#ifndef MCA_ZE_TUNED_H
#define MCA_ZE_TUNED_H

void mca_ze_tuned_redirect(void);

#endif
