"""The heat equation on a plate that is split over MPI ranks: mpirun -n 4 python heat_mpi.py

Each rank has a band of rows, and a halo of its neighbours' rows. A step spoils one more row of the
halo from outside, so a halo of 16 rows lasts for 16 steps, which the kernel can fuse.
"""

import numpy as np
from mpi4py import MPI

import autotune as at

HALO = 16


@at.kernel
def diffuse(u, steps):
    for _ in range(steps):
        lap = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
        u[1:-1, 1:-1] += 0.2 * lap


def transfers(comm):
    """Functions that move an array to this rank's device, and back."""
    on_node = comm.Split_type(MPI.COMM_TYPE_SHARED).rank
    try:
        import cupy

        cupy.cuda.Device(on_node % cupy.cuda.runtime.getDeviceCount()).use()
    except (ImportError, RuntimeError):  # no CuPy, or no GPU
        return np.array, np.asarray
    return cupy.array, cupy.asnumpy


def solve(comm, plate, shape, steps):
    """`plate(rows, columns)` gives the start. Returns this rank's band, without its halo."""
    rank, size, (rows, columns) = comm.rank, comm.size, shape
    if rows // size < HALO:
        raise ValueError(f"each rank needs {HALO} rows")
    above, top = (rank - 1, HALO) if rank > 0 else (MPI.PROC_NULL, 0)
    below, bottom = (rank + 1, HALO) if rank < size - 1 else (MPI.PROC_NULL, 0)
    first, end = rows * rank // size, rows * (rank + 1) // size

    to_device, to_host = transfers(comm)
    u = to_device(plate(np.arange(first - top, end + bottom), np.arange(columns)))
    band = u[top : len(u) - bottom]

    def exchange(edge, receiver, halo, sender):  # through the host, so that any MPI will do
        received = np.empty(halo.shape, halo.dtype)
        comm.Sendrecv(to_host(edge), receiver, recvbuf=received, source=sender)
        halo[...] = to_device(received)

    for done in range(0, steps, HALO):
        diffuse(u, min(HALO, steps - done))
        exchange(band[:HALO], above, u[len(u) - bottom :], below)
        exchange(band[-HALO:], below, u[:top], above)
    return to_host(band)


def patches(rows, columns):
    return ((rows[:, None] // 50 + columns // 70) % 3).astype(np.float32)


def main(shape=(4000, 2048), steps=160):
    comm = MPI.COMM_WORLD
    bands = comm.gather(solve(comm, patches, shape, steps))
    searches = comm.gather(at.stats().searches)
    if comm.rank == 0:
        whole = solve(MPI.COMM_SELF, patches, shape, steps)
        assert np.array_equal(np.vstack(bands), whole)
        print(f"The same bits on {comm.size} ranks as on one. Searches by rank: {searches}")


if __name__ == "__main__":
    main()
