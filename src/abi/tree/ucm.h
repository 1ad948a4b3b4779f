/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* How a source of memory events plugs into libucm. */

#ifndef UCT_ZE_ABI_UCM_H
#define UCT_ZE_ABI_UCM_H

#include <ucm/bistro/bistro.h>
#include <ucm/bistro/bistro_int.h>
#include <ucm/event/event.h>
#include <ucm/util/log.h>
#include <ucm/util/reloc.h>

#endif
