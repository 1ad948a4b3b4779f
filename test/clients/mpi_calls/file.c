/* MPI-IO, in the current folder. Each rank reads what the next one wrote. */

#include "calls.h"

/* NOLINTBEGIN(clang-analyzer-optin.mpi.*): it knows only MPI_Wait */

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

    RUN(MPI_File_write_at, MPI_File_iwrite_at, rank, call->in, call->count,
        call->type);
    RUN(MPI_File_read_at, MPI_File_iread_at, next, call->out, call->count,
        call->type);
    MPI_File_close(&file);
}

static void collective(const call_t *call)
{
    MPI_File file = open_file();

    RUN(MPI_File_write_at_all, MPI_File_iwrite_at_all, rank, call->in,
        call->count, call->type);
    RUN(MPI_File_read_at_all, MPI_File_iread_at_all, next, call->out,
        call->count, call->type);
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
                             {"file_bottom", from_bottom, 0},
                             {NULL, NULL, 0}};
