/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "types.h"

#include <stdint.h>

/* NOLINTBEGIN(misc-no-recursion): `depth` bounds it */

typedef struct {
    MPI_Datatype type;
    MPI_Aint start, length; /* of its bytes */
    MPI_Aint extent;
    MPI_Aint unit; /* the size of the basic type, which keeps all aligned */
} part_t;

static uint64_t state;

void seed_random(unsigned seed)
{
    state = seed * UINT64_C(0x9e3779b97f4a7c15);
}

int below(int limit)
{
    state = (state * UINT64_C(6364136223846793005)) + 1;
    return (int)((state >> 33) % limit);
}

static part_t measure(MPI_Datatype type, MPI_Aint unit)
{
    part_t part = {.type = type, .unit = unit};
    MPI_Aint lower;

    MPI_Type_get_true_extent(type, &part.start, &part.length);
    MPI_Type_get_extent(type, &lower, &part.extent);
    return part;
}

/* Mostly none, as a type without gaps takes MPI's shortcuts. */
static int gap(void)
{
    return (below(3) == 0) ? 1 + below(3) : 0;
}

static void vector(part_t part, MPI_Datatype *type_p)
{
    int length = 1 + below(4), stride = length + gap();

    if (below(4) == 0) {
        stride = -stride;
    }
    MPI_Type_vector(1 + below(5), length, stride, part.type, type_p);
}

/* Three blocks, of which one may be empty, in any rotation */
static void indexed(part_t part, MPI_Datatype *type_p)
{
    int lengths[3], places[3], first = below(3), end = below(7) - 3;

    for (int i = 0; i < 3; ++i) {
        int index = (first + i) % 3;

        lengths[index] = below(3) + (i != 1);
        places[index]  = end + gap();
        end            = places[index] + lengths[index];
    }
    MPI_Type_indexed(3, lengths, places, part.type, type_p);
}

static void shifted(part_t part, MPI_Datatype *type_p)
{
    MPI_Aint offset = (below(41) - 10) * part.unit;

    MPI_Type_create_hindexed_block(1, 1 + below(8), &offset, part.type, type_p);
}

static void subarray(part_t part, MPI_Datatype *type_p)
{
    int sizes[2], lengths[2], starts[2];

    for (int i = 0; i < 2; ++i) {
        lengths[i] = 1 + below(3);
        starts[i]  = gap();
        sizes[i]   = starts[i] + lengths[i] + gap();
    }
    MPI_Type_create_subarray(2, sizes, lengths, starts,
                             below(2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN,
                             part.type, type_p);
}

static void resized(part_t part, MPI_Datatype *type_p)
{
    const MPI_Aint lower[] = {0, 0, part.start, part.start - part.unit};
    MPI_Aint extent        = part.length + (gap() * part.unit);

    MPI_Type_create_resized(part.type, lower[below(4)], extent, type_p);
}

static void structure(part_t part, part_t other, MPI_Datatype *type_p)
{
    MPI_Aint offsets[2] = {(below(9) - 4) * part.unit};

    offsets[1] = offsets[0] + part.start + part.length + (gap() * part.unit) -
                 other.start;
    MPI_Type_create_struct(2, (int[]){1, 1}, offsets,
                           (MPI_Datatype[]){part.type, other.type}, type_p);
    MPI_Type_free(&other.type);
}

static part_t build(MPI_Datatype basic, MPI_Aint unit, int depth)
{
    void (*const constructors[])(part_t, MPI_Datatype *) = {
            vector, indexed, shifted, subarray, resized, resized};
    int choice = below(7);
    MPI_Datatype type;
    part_t part;

    if (depth == 0) {
        MPI_Type_contiguous(1 + below(3), basic, &type);
        return measure(type, unit);
    }

    part = build(basic, unit, depth - 1);
    if (choice < 6) {
        constructors[choice](part, &type);
    } else {
        structure(part, build(basic, unit, below(depth)), &type);
    }
    MPI_Type_free(&part.type);

    /* Bounds that were set further down may now be too narrow. */
    part = measure(type, unit);
    if (part.extent < part.length) {
        resized(part, &type);
        MPI_Type_free(&part.type);
    }
    return measure(type, unit);
}

/* NOLINTEND(misc-no-recursion) */

MPI_Datatype random_type(MPI_Datatype basic, int depth)
{
    MPI_Datatype type;
    int size;

    MPI_Type_size(basic, &size);
    type = build(basic, size, depth).type;
    MPI_Type_commit(&type);
    return type;
}
