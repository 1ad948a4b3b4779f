/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * The files that hold the host back end's memory, and what all processes with
 * the same ZE_SIM_STATE use of each tile. Any thread may call these functions.
 *
 * Like a dma-buf, a file carries its owner wherever its descriptor goes. With
 * ZE_SIM_STATE it also has a name and a lock, which the kernel drops with the
 * last descriptor or mapping, in whichever process and however that ends.
 */

#ifndef SIM_LEDGER_H
#define SIM_LEDGER_H

#include "backend.h"

/* Returns a descriptor, or -1, which can mean that the tile is full. */
int sim_part_file_create(const sim_part_t *part);

/* Fills in size and owner. Returns false if the file is none of these. */
bool sim_part_file_describe(int fd, sim_part_t *part);

/* Makes sure of the ledger. Returns false after saying what is wrong. */
bool sim_ledger_check(void);

/* Gives the bytes in use on each of the card's tiles. */
bool sim_ledger_read(unsigned card, uint64_t *used);

#endif
