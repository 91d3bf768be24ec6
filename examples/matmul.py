"""A tiled matrix product with shared memory and barriers, on the GPU if there is one."""

import numpy as np

import treadle as tr

TILE = 32


@tr.kernel
def matmul(c, a, b):
    """`c = a @ b`, for sizes that are multiples of TILE, in groups of TILE x TILE."""
    i, j = tr.index()
    y, x = tr.local_index()
    tile_a = tr.shared((TILE, TILE), a.dtype)
    tile_b = tr.shared((TILE, TILE), b.dtype)
    total = 0.0
    for start in range(0, a.shape[1], TILE):
        tile_a[y, x] = a[i, start + x]
        tile_b[y, x] = b[start + y, j]
        tr.barrier()
        for k in range(TILE):
            total += tile_a[y, k] * tile_b[k, x]
        tr.barrier()
    c[i, j] = total


def main(device: str = "auto", size: int = 512) -> None:
    a, b = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
    c = tr.empty((size, size), np.float32, device=device)
    matmul.over(c.shape, group=(TILE, TILE))(c, *tr.to((a, b), device))
    error = np.abs(tr.to(c, "cpu") - a.astype(np.float64) @ b).max()
    assert error < 1e-3
    print(f"{size} x {size} product: largest difference from NumPy {error:.1e}")


if __name__ == "__main__":
    main()
