# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""A halo exchange and an allreduce on GPU memory, with mpi4py and dpctl.

    buildlib/run mpirun -n 4 buildlib/mpi4py examples/mpi_halo.py

Each rank owns a square tile of a periodic grid, with a border of one cell that
mirrors its neighbours. A solver would run its kernels between the MPI calls.
"""

from typing import Any

import dpctl
import dpctl.memory
import numpy as np
from mpi4py import MPI

N = 64  # cells along a tile's side
PITCH = N + 2

world = MPI.COMM_WORLD
grid = world.Create_cart(MPI.Compute_dims(world.size, 2), periods=[True, True])
gpus = dpctl.get_devices(backend="level_zero", device_type="gpu")
queue = dpctl.SyclQueue(gpus[grid.rank % len(gpus)])


def to_gpu(array: Any) -> Any:
    memory = dpctl.memory.MemoryUSMDevice(array.nbytes, queue=queue)
    memory.copy_from_host(array.reshape(-1).view(np.uint8))
    return memory


def as_buffer(memory: Any) -> Any:
    """mpi4py does not know SYCL's array interface, so give it the address."""
    address, _ = memory.__sycl_usm_array_interface__["data"]
    return MPI.buffer.fromaddress(address, memory.nbytes)


def cells(memory: Any, row: int, column: int, datatype: Any) -> list[Any]:
    return [as_buffer(memory)[8 * (row * PITCH + column) :], 1, datatype]


tile = to_gpu(np.full((PITCH, PITCH), float(grid.rank)))
a_row = MPI.DOUBLE.Create_contiguous(N).Commit()
a_column = MPI.DOUBLE.Create_vector(N, 1, PITCH).Commit()
up, down = grid.Shift(0, 1)
left, right = grid.Shift(1, 1)

# MPI does not wait for the kernels that write a buffer.
queue.wait()
for edge, to, border, source, datatype in [
    ((1, 1), up, (N + 1, 1), down, a_row),
    ((N, 1), down, (0, 1), up, a_row),
    ((1, 1), left, (1, N + 1), right, a_column),
    ((1, N), right, (1, 0), left, a_column),
]:
    sent, received = cells(tile, *edge, datatype), cells(tile, *border, datatype)
    grid.Sendrecv(sent, to, recvbuf=received, source=source)

result = tile.copy_to_host().view(np.float64).reshape(PITCH, PITCH)
borders = [result[0, 1:-1], result[-1, 1:-1], result[1:-1, 0], result[1:-1, -1]]
right_cells = (np.transpose(borders) == [up, down, left, right]).sum()

# It stands for a residual that a kernel has left on the GPU.
total = to_gpu(np.array([right_cells], np.float64))
grid.Allreduce(MPI.IN_PLACE, [as_buffer(total), MPI.DOUBLE], MPI.SUM)
if grid.rank == 0:
    count = total.copy_to_host().view(np.float64)[0]
    print(f"{count:.0f} of {4 * N * grid.size} border cells are right")
