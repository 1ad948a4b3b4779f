/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/* MPI-IO, in the current folder. Each rank reads what the next one wrote. */

#include "calls.h"

/* NOLINTBEGIN(clang-analyzer-optin.mpi.*): it knows only MPI_Wait */

#define IN(_call)  (_call)->in, (_call)->count, (_call)->type
#define OUT(_call) (_call)->out, (_call)->count, (_call)->type

/* Makes a call on the part of the file that belongs to a rank. */
#define RUN(_blocking, _nonblocking, _owner, ...) \
    do { \
        MPI_Offset _offset   = (MPI_Offset)(_owner) * call->size; \
        MPI_Request _request = MPI_REQUEST_NULL; \
        if (call->variant & NONBLOCKING) { \
            _nonblocking(file, _offset, __VA_ARGS__, &_request); \
        } else { \
            _blocking(file, _offset, __VA_ARGS__, MPI_STATUS_IGNORE); \
        } \
        wait_for(&_request); \
        barrier(); \
    } while (0)

static MPI_File open_file(void)
{
    MPI_File file;

    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(MPI_COMM_WORLD, "mpi_calls.data",
                  MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                  MPI_INFO_NULL, &file);
    return file;
}

static void independent(const call_t *call)
{
    MPI_File file = open_file();

    RUN(MPI_File_write_at, MPI_File_iwrite_at, rank, IN(call));
    RUN(MPI_File_read_at, MPI_File_iread_at, next, OUT(call));
    MPI_File_close(&file);
}

static void collective(const call_t *call)
{
    MPI_File file = open_file();

    RUN(MPI_File_write_at_all, MPI_File_iwrite_at_all, rank, IN(call));
    RUN(MPI_File_read_at_all, MPI_File_iread_at_all, next, OUT(call));
    MPI_File_close(&file);
}

/*
 * The ranks' numbers alternate in the file, so a collective has to sort them.
 */
static void view_as(MPI_File file, int owner)
{
    MPI_Datatype type;

    barrier();
    MPI_Type_create_resized(MPI_UNSIGNED, 0, RANKS * sizeof(unsigned), &type);
    MPI_Type_commit(&type);
    MPI_File_set_view(file, owner * (MPI_Offset)sizeof(unsigned), MPI_UNSIGNED,
                      type, "native", MPI_INFO_NULL);
    MPI_Type_free(&type);
}

static void through_view(const call_t *call)
{
    MPI_File file = open_file();

    view_as(file, rank);
    MPI_File_write_all(file, IN(call), MPI_STATUS_IGNORE);
    view_as(file, next);
    MPI_File_read_all(file, OUT(call), MPI_STATUS_IGNORE);
    MPI_File_close(&file);
}

static void split(const call_t *call)
{
    MPI_File file = open_file();

    MPI_File_write_at_all_begin(file, (MPI_Offset)rank * call->size, IN(call));
    MPI_File_write_at_all_end(file, call->in, MPI_STATUS_IGNORE);
    barrier();
    MPI_File_seek(file, (MPI_Offset)next * call->size, MPI_SEEK_SET);
    MPI_File_read_all_begin(file, OUT(call));
    MPI_File_read_all_end(file, call->out, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
}

static void ordered(const call_t *call)
{
    MPI_File file = open_file();

    MPI_File_write_ordered(file, IN(call), MPI_STATUS_IGNORE);
    barrier();
    MPI_File_seek_shared(file, 0, MPI_SEEK_SET);
    MPI_File_read_ordered(file, OUT(call), MPI_STATUS_IGNORE);
    MPI_File_close(&file);
}

/* The file ends halfway through each read. */
static void beyond_end(const call_t *call)
{
    MPI_Offset start = (RANKS * (MPI_Offset)call->size) - (call->size / 2);
    MPI_File file    = open_file();
    MPI_Request request;
    MPI_Status status;
    int count;

    RUN(MPI_File_write_at, MPI_File_iwrite_at, rank, IN(call));
    if (call->variant & NONBLOCKING) {
        MPI_File_iread_at(file, start, OUT(call), &request);
        MPI_Wait(&request, &status);
    } else {
        MPI_File_read_at(file, start, OUT(call), &status);
    }
    MPI_Get_count(&status, call->type, &count);
    require(count == call->count / 2, "a short read has the wrong count");

    /* Past the end, a collective read leaves garbage in host memory too. */
    MPI_File_read_at_all(file, start, call->out + call->extent, call->count,
                         call->type, MPI_STATUS_IGNORE);
    copy(call->out + (3 * call->extent / 2), call->in, call->extent / 2);
    MPI_File_close(&file);
}

static void from_bottom(const call_t *call)
{
    MPI_Datatype in  = absolute_type(call, call->in);
    MPI_Datatype out = absolute_type(call, call->out);
    MPI_File file    = open_file();

    RUN(MPI_File_write_at, MPI_File_iwrite_at, rank, MPI_BOTTOM, 1, in);
    RUN(MPI_File_read_at, MPI_File_iread_at, next, MPI_BOTTOM, 1, out);
    MPI_File_close(&file);
    MPI_Type_free(&in);
    MPI_Type_free(&out);
}

/* NOLINTEND(clang-analyzer-optin.mpi.*) */

const case_t file_cases[] = {{"file", independent, NONBLOCKING | GAPS},
                             {"file_all", collective, NONBLOCKING | GAPS},
                             {"file_view", through_view, GAPS},
                             {"file_split", split, GAPS},
                             {"file_ordered", ordered, 0},
                             {"file_end", beyond_end, NONBLOCKING | GAPS},
                             {"file_bottom", from_bottom, 0},
                             {NULL, NULL, 0}};
