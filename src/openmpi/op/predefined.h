/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The op module for MPI's predefined reductions. It sits on top of the
 * functions that Open MPI has chosen, and stages their operands where needed.
 * Open MPI creates the modules as it starts; any thread may then reduce.
 */

#ifndef MCA_ZE_PREDEFINED_H
#define MCA_ZE_PREDEFINED_H

#include <openmpi/base/abi.h>

ompi_op_base_module_t *mca_ze_predefined_query(ompi_op_t *op, int *priority_p);

#endif
