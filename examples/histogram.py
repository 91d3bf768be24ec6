"""A histogram of bytes: each group counts into shared memory, then adds its counts to the total."""

import numpy as np

import treadle as tr

BINS = 256


@tr.kernel
def histogram(bins, data):
    """Launch it in groups of BINS. Each item strides through the data."""
    counts = tr.shared(BINS, np.int32)
    own = tr.local_index()
    counts[own] = 0
    tr.barrier()
    for i in range(tr.index(), len(data), tr.extent()):
        counts[data[i]] += 1
    tr.barrier()
    bins[own] += counts[own]


def main(device: str = "auto", size: int = 10_000_000) -> None:
    data = np.random.default_rng(0).integers(0, BINS, size, np.uint8)
    bins = tr.zeros(BINS, np.int32, device=device)
    histogram.over(512 * BINS, group=BINS)(bins, tr.to(data, device))
    np.testing.assert_array_equal(tr.to(bins, "cpu"), np.bincount(data, minlength=BINS))
    print(f"{size:,} bytes counted: the same as np.bincount")


if __name__ == "__main__":
    main()
