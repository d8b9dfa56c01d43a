"""The kernels that are measured, written as a user would write them."""

import itertools

import autotune as at

NEIGHBOURS = tuple(itertools.product((-1, 0, 1), repeat=3))
VELOCITIES = tuple(c for c in NEIGHBOURS if sum(map(abs, c)) < 3)
WEIGHTS = tuple((1 / 3, 1 / 18, 1 / 36)[sum(map(abs, c))] for c in VELOCITIES)
OMEGA = 1.25


@at.kernel
def jacobi(src, dst):
    for i, j, k in at.grid(dst, halo=1):
        dst[i, j, k] = (
            src[i - 1, j, k]
            + src[i + 1, j, k]
            + src[i, j - 1, k]
            + src[i, j + 1, k]
            + src[i, j, k - 1]
            + src[i, j, k + 1]
        ) / 6


@at.kernel
def box_filter(src, dst):
    for i, j, k in at.grid(dst, halo=1):
        total = 0.0
        for di, dj, dk in NEIGHBOURS:
            total += src[i + di, j + dj, k + dk]
        dst[i, j, k] = total / 27


@at.kernel
def copy(a, out):
    for p in at.grid(out):
        out[p] = a[p]


@at.kernel
def add(a, b, out):
    for p in at.grid(out):
        out[p] = a[p] + b[p]


@at.kernel
def multiply(a, b, out):
    for p in at.grid(out):
        out[p] = a[p] * b[p]


@at.kernel
def add_and_increment(a, b, out):
    for p in at.grid(out):
        out[p] = a[p] + b[p] + 1


@at.kernel
def add_fields(x):
    for i, j, k, h in at.grid(x.shape[0], x.shape[1], x.shape[2], x.shape[4]):
        x[i, j, k, 3, h] = x[i, j, k, 0, h] + x[i, j, k, 1, h] + x[i, j, k, 2, h]


@at.kernel
def copy_field(x):
    for i, j, k, h in at.grid(x.shape[0], x.shape[1], x.shape[2], x.shape[4]):
        x[i, j, k, 3, h] = x[i, j, k, 0, h]


@at.func
def along(c, ux, uy, uz):
    """The dot product with a lattice velocity, without multiplying by its zeros."""
    total = 0.0
    for component, u in zip(c, (ux, uy, uz), strict=True):
        if component:
            total = total + u if component > 0 else total - u
    return total


@at.func
def collide(f, dst, i, j, k):
    rho = ux = uy = uz = 0.0
    for q, (cx, cy, cz) in enumerate(VELOCITIES):
        rho += f[q]
        if cx:
            ux += cx * f[q]
        if cy:
            uy += cy * f[q]
        if cz:
            uz += cz * f[q]
    volume = 1 / rho
    ux, uy, uz = ux * volume, uy * volume, uz * volume
    rest = 1 - 1.5 * (ux * ux + uy * uy + uz * uz)
    for q, c in enumerate(VELOCITIES):
        cu = along(c, ux, uy, uz)
        dst[i, j, k, q] = f[q] + OMEGA * (WEIGHTS[q] * rho * (rest + cu * (3 + 4.5 * cu)) - f[q])


@at.kernel
def lattice_boltzmann(src, dst):
    for i, j, k in at.grid(dst.shape[:3], halo=1):
        f = at.local(19, src.dtype)
        for q, (cx, cy, cz) in enumerate(VELOCITIES):
            f[q] = src[i - cx, j - cy, k - cz, q]
        collide(f, dst, i, j, k)


@at.kernel
def periodic_lattice_boltzmann(src, dst):
    nx, ny, nz, _ = dst.shape
    for i, j, k in at.grid(nx, ny, nz):
        f = at.local(19, src.dtype)
        for q, (cx, cy, cz) in enumerate(VELOCITIES):
            f[q] = src[(i - cx) % nx, (j - cy) % ny, (k - cz) % nz, q]
        collide(f, dst, i, j, k)


@at.kernel
def periodic_jacobi(src, dst):
    nx, ny, nz = dst.shape
    for i, j, k in at.grid(dst):
        total = src[(i - 1) % nx, j, k] + src[(i + 1) % nx, j, k]
        total += src[i, (j - 1) % ny, k] + src[i, (j + 1) % ny, k]
        total += src[i, j, (k - 1) % nz] + src[i, j, (k + 1) % nz]
        dst[i, j, k] = total / 6


@at.kernel
def guarded_jacobi(src, dst):
    nx, ny, nz = dst.shape
    for i, j, k in at.grid(dst):
        if 0 < i < nx - 1 and 0 < j < ny - 1 and 0 < k < nz - 1:
            total = src[i - 1, j, k] + src[i + 1, j, k] + src[i, j - 1, k] + src[i, j + 1, k]
            dst[i, j, k] = (total + src[i, j, k - 1] + src[i, j, k + 1]) / 6
        else:
            dst[i, j, k] = src[i, j, k]


@at.kernel
def sum_of_squares(x, total):
    for p in at.grid(x):
        total[0] += x[p] ** 2


@at.kernel
def sum_rows(x, sums):
    for i, j in at.grid(x):
        sums[i] += x[i, j]


@at.kernel
def sum_columns(x, sums):
    for i, j in at.grid(x):
        sums[j] += x[i, j]


@at.kernel
def matrix_vector(a, x, y):
    for i, j in at.grid(a):
        y[i] += a[i, j] * x[j]


@at.kernel
def histogram(x, counts):
    for i in at.grid(x):
        counts[x[i]] += 1
