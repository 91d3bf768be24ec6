"""Prints the greatest error of each math function, for the table in docs/math.md.

Functions of one argument also get every 251st float32. The special functions were measured with
`--count 100000`, and the K functions with `--count 30000`.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import scipy.special

import treadle as tr

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import accuracy
import special_accuracy


def worst(name, arrays, device):
    """The greatest error on these arguments, and where it is."""
    out = tr.empty(arrays[0].shape, dtype=arrays[0].dtype, device=device)
    accuracy.apply(out, accuracy.FUNCTIONS[name][0], *tr.to(arrays, device))
    errors = accuracy.errors(name, arrays, tr.to(out, "cpu"))
    return errors.max(), [float(array[errors.argmax()]) for array in arrays]


def report_special(name, dtype, count, device):
    """Beside SciPy's own error, on the same arguments."""
    function, arrays = getattr(scipy.special, name), special_accuracy.arguments(name, dtype, count)
    out = tr.empty(arrays[0].shape, dtype=dtype, device=device)
    accuracy.apply(out, function, *tr.to(arrays, device))
    ours, theirs = special_accuracy.errors(name, arrays, tr.to(out, "cpu"), function(*arrays))
    where = [float(array[ours.argmax()]) for array in arrays]
    print(f"{name:9} {dtype.__name__} {ours.max():5.2f} ULP at {where}; SciPy {theirs.max():.3g}")


def sweep(stride):
    """Every `stride`th float32, a few million at a time."""
    for start in range(0, 2**32, stride << 22):
        stop = min(start + (stride << 22), 2**32)
        yield (np.arange(start, stop, stride).astype(np.uint32).view(np.float32),)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*accuracy.FUNCTIONS, *special_accuracy.CASES])
    parser.add_argument("--count", type=int, default=200_000, help="arguments of each sort")
    parser.add_argument("--stride", type=int, default=251, help="1 tries every float32")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    for name in options.names:
        for dtype in (np.float32, np.float64):
            if name in special_accuracy.CASES:  # Each value takes mpmath up to milliseconds.
                report_special(name, dtype, options.count // 100, options.device)
                continue
            slow = dtype == np.float64 and "erf" in name  # Only mpmath is wide enough.
            arrays = accuracy.arguments(name, dtype, options.count // (20 if slow else 1))
            found = [worst(name, arrays, options.device)]
            if dtype == np.float32 and name not in accuracy.BINARY:
                found += [worst(name, part, options.device) for part in sweep(options.stride)]
            error, where = max(found)
            print(f"{name:6} {dtype.__name__} {error:5.2f} ULP at {where}", flush=True)


if __name__ == "__main__":
    main()
