/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* UCP's memory handle, and the active messages by which it emulates RMA. */

#ifndef UCT_ZE_ABI_UCP_H
#define UCT_ZE_ABI_UCP_H

#include <ucp/core/ucp_context.h>
#include <ucp/core/ucp_mm.h>
#include <ucp/core/ucp_request.h>
#include <ucp/proto/proto_am.h>
#include <ucp/rma/rma.h>
#include <ucp/rma/rma_rndv.h>
#include <ucp/wireup/wireup.h>

#endif
