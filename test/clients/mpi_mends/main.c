/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

/*
 * mpi_mends MEMORY CASE: runs one case on two or more ranks. Rank 0 then prints
 * the bytes that ze_ipc copied direct and that ze_copy copied, on all ranks.
 */

#include "mends.h"

#include "tools/common/counters.h"

#include <string.h>

int rank, next, previous;
const char *memory;

void *place(const void *bytes, size_t length)
{
    void *buffer = allocate(memory, 0, length);

    copy(buffer, bytes, length);
    return buffer;
}

long word(long seed, size_t index)
{
    return (seed << 32) + (long)index + 1;
}

long *numbered(const char *kind, long seed, size_t count)
{
    long *buffer = (long *)allocate(kind, 0, count * sizeof(long));
    long *words  = (long *)allocate("malloc", 0, count * sizeof(long));

    for (size_t i = 0; i < count; ++i) {
        words[i] = word(seed, i);
    }
    copy(buffer, words, count * sizeof(long));
    free(words);
    return buffer;
}

void expect(const long *buffer, long seed, size_t first, size_t count)
{
    long *words = (long *)allocate("malloc", 0, count * sizeof(long));

    copy(words, buffer, count * sizeof(long));
    for (size_t i = 0; i < count; ++i) {
        require(words[i] == word(seed, first + i), "a word is wrong");
    }
    free(words);
}

static const mend_t *find(const mend_t *mend, const char *name)
{
    while ((mend->name != NULL) && (strcmp(mend->name, name) != 0)) {
        ++mend;
    }
    return (mend->name != NULL) ? mend : NULL;
}

int main(int argc, char **argv)
{
    unsigned long bytes[2];
    int level, num_ranks;
    const mend_t *mend;

    require(argc == 3, "give the memory and a case");
    memory = argv[1];
    mend   = find(window_mends, argv[2]) ?: find(other_mends, argv[2]);
    require(mend != NULL, "there is no such case");

    level = strstr(argv[2], "threads") ? MPI_THREAD_MULTIPLE :
                                         MPI_THREAD_SINGLE;
    MPI_Init_thread(&argc, &argv, level, &level);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &num_ranks);
    next     = (rank + 1) % num_ranks;
    previous = (rank + num_ranks - 1) % num_ranks;
    if (strcmp(memory, "malloc") != 0) {
        open_gpus(rank);
    }

    mend->run();

    bytes[0] = ze_tool_counter("ze_ipc", "bytes");
    bytes[1] = ze_tool_counter("ze_copy", "bytes");
    MPI_Allreduce(MPI_IN_PLACE, bytes, 2, MPI_UNSIGNED_LONG, MPI_SUM, WORLD);
    if (rank == 0) {
        printf("%lu %lu\n", bytes[0], bytes[1]);
    }
    MPI_Finalize();
    return EXIT_SUCCESS;
}
