/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * Has Open MPI choose the components that suit the plugin, where nobody has set
 * anything else. It belongs to the op component because Open MPI starts that
 * after it has read its settings, and before it chooses how to communicate.
 */

#ifndef MCA_ZE_DEFAULTS_H
#define MCA_ZE_DEFAULTS_H

void mca_ze_defaults_change(void);

#endif
