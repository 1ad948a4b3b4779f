/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* Datatypes in each kind of call. The CPU's MPI_Unpack() makes the model. */

#include "kernels.h"
#include "trace.h"

#define SIDE 64
#define EDGE (SIDE + 2)
#define CUBE ((size_t)EDGE * EDGE * EDGE)

typedef struct {
    field_t in, out;
    MPI_Datatype from, to;
    MPI_Win window;
    MPI_Aint displacement; /* of an accumulation */
} move_t;

/* Expects in the output what the input of that rank has. */
static void require_moved(move_t *move, int origin)
{
    size_t length = move->in.count * sizeof(long);
    long *source = malloc(length), *packed = malloc(length);
    int ends[2] = {0};

    for (size_t i = 0; i < move->in.count; ++i) {
        source[i] = word(i, origin);
    }
    MPI_Pack(source, 1, move->from, packed, (int)length, &ends[0], WORLD);
    MPI_Unpack(packed, ends[0], &ends[1], move->out.expected, 1, move->to,
               WORLD);
    require_field(&move->in);
    require_field(&move->out);
    free(source);
    free(packed);
}

static move_t make_move(size_t words, MPI_Datatype from, MPI_Datatype to)
{
    return (move_t){.in   = make_field(words, rank),
                    .out  = make_field(words, 15),
                    .from = from,
                    .to   = to};
}

static void sendrecv(void *arg)
{
    const move_t *move = arg;

    MPI_Sendrecv(move->in.buffer, 1, move->from, next, 0, move->out.buffer, 1,
                 move->to, previous, 0, WORLD, MPI_STATUS_IGNORE);
}

static void exchange(size_t words, MPI_Datatype from, MPI_Datatype to)
{
    move_t move = make_move(words, from, to);

    measure(sendrecv, &move);
    require_moved(&move, previous);
}

/* A layer of the cube across an axis, with the cube's border or without */
static MPI_Datatype layer(int axis, int place, int side)
{
    int border  = (EDGE - side) / 2;
    int sizes[] = {side, side, side}, starts[] = {border, border, border};
    MPI_Datatype type;

    sizes[axis]  = 1;
    starts[axis] = place;
    MPI_Type_create_subarray(3, (int[]){EDGE, EDGE, EDGE}, sizes, starts,
                             MPI_ORDER_C, MPI_LONG, &type);
    MPI_Type_commit(&type);
    return type;
}

static void face(void)
{
    exchange(CUBE, layer(2, SIDE, SIDE), layer(2, 0, SIDE));
}

/* Nothing has asked for the kernel before. */
static void first_face(void)
{
    move_t move = make_move(CUBE, layer(2, SIDE, SIDE), layer(2, 0, SIDE));

    trace_count(true);
    sendrecv(&move);
    trace_count(false);
    require_moved(&move, previous);
}

static void plane(void)
{
    exchange(CUBE, layer(0, SIDE, EDGE), layer(0, 1, EDGE));
}

/* So small that Arc B takes the buffers from a pool */
static void small_field(void)
{
    exchange(4096, column(1024, 4), column(1024, 3));
}

static void irregular(void)
{
    enum {
        BLOCKS = 1000
    };
    int lengths[BLOCKS], places[BLOCKS], total = 0;
    MPI_Datatype type;

    for (int i = 0; i < BLOCKS; ++i) {
        lengths[i] = 1 + ((i * i) % 5);
        places[i]  = (((i * 7) % BLOCKS) * 8) + (i % 3);
        total += lengths[i];
    }
    MPI_Type_indexed(BLOCKS, lengths, places, MPI_LONG, &type);
    MPI_Type_commit(&type);
    exchange(8UL * BLOCKS, type, column(total, 2));
    MPI_Type_free(&type);
}

/* Each word is sent three times, and the rows arrive from the last on. */
static void overlapping(void)
{
    MPI_Datatype from, rows, to;

    MPI_Type_vector(1000, 3, 1, MPI_LONG, &from);
    MPI_Type_create_resized(column(100, 2), 0, -201L * 8, &rows);
    MPI_Type_create_hindexed_block(1, 30, &(MPI_Aint){29L * 201 * 8}, rows,
                                   &to);
    MPI_Type_commit(&from);
    MPI_Type_commit(&to);
    exchange(30UL * 201, from, to);
}

/* The message ends within the 16 bytes that the kernel would take at a time. */
static void odd_length(void)
{
    MPI_Datatype from, to;
    move_t move;

    MPI_Type_vector(1001, 1, 3, MPI_INT, &from);
    MPI_Type_vector(400, 4, 8, MPI_INT, &to);
    MPI_Type_commit(&from);
    MPI_Type_commit(&to);
    move = make_move(1600, from, to);

    measure(sendrecv, &move);
    for (int i = 0; i < 1001; ++i) {
        long from_word = word(3 * i / 2, previous);

        ((int *)move.out.expected)[(8 * (i / 4)) + (i % 4)] =
                (3 * i % 2 == 0) ? (int)from_word : 0;
    }
    require_field(&move.out);
}

static void pack_and_unpack(void *arg)
{
    static field_t packed;
    const int size     = sizeof(long) * SIDE * SIDE;
    const move_t *move = arg;
    int ends[2]        = {0};

    if (packed.buffer == NULL) {
        packed = make_field(size / sizeof(long), 0);
    }
    MPI_Pack(move->in.buffer, 1, move->from, packed.buffer, size, &ends[0],
             WORLD);
    MPI_Unpack(packed.buffer, size, &ends[1], move->out.buffer, 1, move->to,
               WORLD);
    require((ends[0] == size) && (ends[1] == size), "a position is wrong");
}

static void pack(void)
{
    move_t move = make_move(CUBE, layer(2, 1, SIDE), layer(1, 2, SIDE));

    measure(pack_and_unpack, &move);
    require_moved(&move, rank);
}

static void alltoall_alone(void *arg)
{
    const move_t *move = arg;

    MPI_Alltoall(move->in.buffer, 1, move->from, move->out.buffer, 1, move->to,
                 MPI_COMM_SELF);
}

static void own_share(void)
{
    MPI_Datatype type = column(8192, 4);
    move_t move       = make_move(4UL * 8192, type, type);

    measure(alltoall_alone, &move);
    require_moved(&move, rank);
}

static void open_window(move_t *move, const field_t *field)
{
    MPI_Win_create(field->buffer, (MPI_Aint)(field->count * sizeof(long)), 1,
                   MPI_INFO_NULL, WORLD, &move->window);
    MPI_Win_fence(0, move->window);
}

static void put_step(void *arg)
{
    const move_t *move = arg;

    MPI_Put(move->in.buffer, 1, move->from, next, 0, 1, move->to, move->window);
    MPI_Win_fence(0, move->window);
}

static void put(void)
{
    move_t move = make_move(CUBE, layer(2, SIDE, SIDE), layer(2, 0, SIDE));

    open_window(&move, &move.out);
    measure(put_step, &move);
    MPI_Win_free(&move.window);
    require_moved(&move, previous);
}

static void get_step(void *arg)
{
    const move_t *move = arg;

    MPI_Get(move->out.buffer, 1, move->to, next, 0, 1, move->from,
            move->window);
    MPI_Win_fence(0, move->window);
}

static void get(void)
{
    move_t move = make_move(CUBE, layer(2, SIDE, SIDE), layer(2, 0, SIDE));

    open_window(&move, &move.in);
    measure(get_step, &move);
    MPI_Win_free(&move.window);
    require_moved(&move, next);
}

static void accumulate_step(void *arg)
{
    const move_t *move = arg;

    MPI_Accumulate(move->in.buffer, 1, move->from, next, move->displacement, 1,
                   move->to, MPI_SUM, move->window);
    MPI_Win_fence(0, move->window);
}

static void open_dynamic_window(move_t *move, const field_t *field)
{
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &move->window);
    MPI_Win_attach(move->window, field->buffer,
                   (MPI_Aint)(field->count * sizeof(long)));
    MPI_Sendrecv(&(MPI_Aint){(MPI_Aint)field->buffer}, 1, MPI_AINT, previous, 0,
                 &move->displacement, 1, MPI_AINT, next, 0, WORLD,
                 MPI_STATUS_IGNORE);
    MPI_Win_fence(0, move->window);
}

static void accumulate_in(void (*open)(move_t *, const field_t *))
{
    const int blocks = 1000, stride = 300;
    MPI_Datatype type = column(blocks, stride);
    move_t move       = make_move((size_t)blocks * stride, type, type);

    open(&move, &move.out);
    measure(accumulate_step, &move);
    MPI_Win_free(&move.window);
    for (size_t i = 0; i < move.out.count; i += stride) {
        move.out.expected[i] += 2 * word(i, previous);
    }
    require_field(&move.out);
}

static void accumulate(void)
{
    accumulate_in(open_window);
}

/* Each get and put first fetches the target's key, with a flush of its own. */
static void accumulate_dynamic(void)
{
    accumulate_in(open_dynamic_window);
}

const kernel_case_t datatype_cases[] = {CASE(face),
                                        CASE(first_face),
                                        CASE(plane),
                                        CASE(small_field),
                                        CASE(irregular),
                                        CASE(overlapping),
                                        CASE(odd_length),
                                        CASE(pack),
                                        CASE(own_share),
                                        CASE(put),
                                        CASE(get),
                                        CASE(accumulate),
                                        CASE(accumulate_dynamic),
                                        {NULL, NULL}};
