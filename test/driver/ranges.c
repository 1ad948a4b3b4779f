#include "ranges.h"
#include "sim.h"

#include <stdlib.h>
#include <string.h>

uintptr_t sim_ranges_take(sim_ranges_t *ranges, size_t size, size_t alignment)
{
    uintptr_t start = SIM_ALIGN_UP(ranges->whole.start, alignment);
    sim_range_t *taken;
    size_t at = 0;

    for (; (at < ranges->count) && ((start > ranges->taken[at].start) ||
                                    (size > ranges->taken[at].start - start));
         ++at) {
        start = SIM_ALIGN_UP(ranges->taken[at].end, alignment);
    }
    if ((start > ranges->whole.end) || (size > ranges->whole.end - start)) {
        return 0;
    }

    taken = reallocarray(ranges->taken, ranges->count + 1, sizeof(*taken));
    if (taken == NULL) {
        return 0;
    }

    memmove(&taken[at + 1], &taken[at], (ranges->count - at) * sizeof(*taken));
    taken[at]     = (sim_range_t){start, start + size};
    ranges->taken = taken;
    ++ranges->count;
    return start;
}

static int sim_range_compare(const void *key, const void *entry)
{
    uintptr_t address        = *(const uintptr_t *)key;
    const sim_range_t *range = entry;

    return (address >= range->end) - (address < range->start);
}

const sim_range_t *sim_ranges_find(const sim_ranges_t *ranges,
                                   uintptr_t address)
{
    return (ranges->count == 0) ?
                   NULL :
                   bsearch(&address, ranges->taken, ranges->count,
                           sizeof(sim_range_t), sim_range_compare);
}

void sim_ranges_give_back(sim_ranges_t *ranges, uintptr_t start)
{
    size_t at = sim_ranges_find(ranges, start) - ranges->taken;

    --ranges->count;
    memmove(&ranges->taken[at], &ranges->taken[at + 1],
            (ranges->count - at) * sizeof(sim_range_t));
}
