/* How UCP receives an atomic operation that it emulates by active messages. */

#ifndef UCT_ZE_ABI_UCP_H
#define UCT_ZE_ABI_UCP_H

#include <ucp/core/ucp_context.h>
#include <ucp/rma/rma.h>

#endif
