/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* The parts are in a treap, whose every node knows the widest gap below it. */

#include "ranges.h"
#include "sim.h"

#include <stdlib.h>

/* A gap starts at a multiple of this, as no part is aligned to less. */
#define SIM_RANGE_UNIT 64

typedef struct sim_range_node {
    sim_range_t range;
    sim_range_t span; /* of the subtree */
    size_t widest;    /* of the gaps within the span */
    uint64_t priority;
    struct sim_range_node *left, *right;
} sim_range_node_t;

static size_t sim_gap(uintptr_t from, uintptr_t to)
{
    return (to > from) ? to - from : 0;
}

static size_t sim_widest(const sim_range_node_t *child, uintptr_t end,
                         uintptr_t next_start)
{
    size_t gap = sim_gap(SIM_ALIGN_UP(end, SIM_RANGE_UNIT), next_start);

    return SIM_MAX(child->widest, gap);
}

static sim_range_node_t *sim_summarize(sim_range_node_t *node)
{
    const sim_range_node_t *left = node->left, *right = node->right;
    size_t before = 0, after = 0;

    node->span = node->range;
    if (left != NULL) {
        node->span.start = left->span.start;
        before           = sim_widest(left, left->span.end, node->range.start);
    }
    if (right != NULL) {
        node->span.end = right->span.end;
        after          = sim_widest(right, node->range.end, right->span.start);
    }
    node->widest = SIM_MAX(before, after);
    return node;
}

/* NOLINTBEGIN(misc-no-recursion): the depth is logarithmic. */

static sim_range_node_t *sim_join(sim_range_node_t *low, sim_range_node_t *high)
{
    if ((low == NULL) || (high == NULL)) {
        return (low != NULL) ? low : high;
    }
    if (low->priority > high->priority) {
        low->right = sim_join(low->right, high);
        return sim_summarize(low);
    }
    high->left = sim_join(low, high->left);
    return sim_summarize(high);
}

/* The parts that start below the address go to *low, and the rest to *high. */
static void sim_split(sim_range_node_t *node, uintptr_t address,
                      sim_range_node_t **low, sim_range_node_t **high)
{
    if (node == NULL) {
        *low = *high = NULL;
    } else if (node->range.start < address) {
        sim_split(node->right, address, &node->right, high);
        *low = sim_summarize(node);
    } else {
        sim_split(node->left, address, low, &node->left);
        *high = sim_summarize(node);
    }
}

/* Moves *start up to the first gap that fits, or else past the subtree. */
static bool sim_seek(const sim_range_node_t *node, size_t size,
                     size_t alignment, uintptr_t *start)
{
    if (node == NULL) {
        return false;
    }
    if (sim_gap(*start, node->span.start) >= size) {
        return true;
    }
    if (node->widest < size) {
        *start = SIM_ALIGN_UP(node->span.end, alignment);
        return false;
    }
    if (sim_seek(node->left, size, alignment, start) ||
        (sim_gap(*start, node->range.start) >= size)) {
        return true;
    }
    *start = SIM_ALIGN_UP(node->range.end, alignment);
    return sim_seek(node->right, size, alignment, start);
}

/* NOLINTEND(misc-no-recursion) */

static uint64_t sim_scramble(uint64_t value)
{
    for (int round = 0; round < 3; ++round) {
        value = (value ^ (value >> 29)) * 0x9e3779b97f4a7c15;
    }
    return value;
}

bool sim_ranges_add(sim_ranges_t *ranges, uintptr_t start, size_t size)
{
    sim_range_node_t *node = malloc(sizeof(*node));
    sim_range_node_t *low, *high;

    if (node == NULL) {
        return false;
    }

    *node = (sim_range_node_t){.range    = {start, start + size},
                               .priority = sim_scramble(start)};
    sim_split(ranges->taken, start, &low, &high);
    ranges->taken = sim_join(sim_join(low, sim_summarize(node)), high);
    return true;
}

uintptr_t sim_ranges_take(sim_ranges_t *ranges, size_t size, size_t alignment)
{
    uintptr_t start = SIM_ALIGN_UP(ranges->whole.start, alignment);

    sim_seek(ranges->taken, size, alignment, &start);
    if ((start < ranges->whole.start) ||
        (sim_gap(start, ranges->whole.end) < size)) {
        return 0;
    }
    return sim_ranges_add(ranges, start, size) ? start : 0;
}

const sim_range_t *sim_ranges_find(const sim_ranges_t *ranges,
                                   uintptr_t address)
{
    const sim_range_node_t *node = ranges->taken;

    while ((node != NULL) &&
           ((address < node->range.start) || (address >= node->range.end))) {
        node = (address < node->range.start) ? node->left : node->right;
    }
    return (node != NULL) ? &node->range : NULL;
}

void sim_ranges_give_back(sim_ranges_t *ranges, uintptr_t start)
{
    sim_range_node_t *low, *rest, *node, *high;

    sim_split(ranges->taken, start, &low, &rest);
    sim_split(rest, start + 1, &node, &high);
    free(node);
    ranges->taken = sim_join(low, high);
}
