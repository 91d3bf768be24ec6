"""Hard arguments for each math function, and its error on them in units in the last place."""

import functools
import math

import mpmath as mp
import numpy as np
import scipy.special

import treadle as tr

# Each function as a kernel calls it, on arrays, and in mpmath.
FUNCTIONS = {
    **{
        name: (getattr(math, name), getattr(np, name), getattr(mp, name))
        for name in """exp expm1 log log10 log1p sin cos tan asin acos atan atan2 sinh cosh tanh
            asinh acosh atanh""".split()
    },
    "cbrt": (math.cbrt, np.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x))),
    "hypot": (math.hypot, np.hypot, mp.hypot),
    "exp2": (math.exp2, np.exp2, lambda x: 2**x),
    "log2": (math.log2, np.log2, lambda x: mp.log(x, 2)),
    "pow": (math.pow, np.power, mp.power),
    "erf": (math.erf, scipy.special.erf, mp.erf),
    "erfc": (math.erfc, scipy.special.erfc, lambda x: mp.erfc(min(max(x, -40), 40))),
}
BINARY = ("atan2", "pow", "hypot")


@tr.kernel
def apply(out, function, *arrays):
    i = tr.index()
    out[i] = function(arrays[0][i]) if len(arrays) == 1 else function(arrays[0][i], arrays[1][i])


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, info.eps, 0.5, 1, 1.5, 2, 3]
    sizes += [1 - info.epsneg, 1 + info.eps, 2 / info.eps - 1, 2 / info.eps, info.max / 1.5]
    sizes = np.array([*sizes, info.max, np.inf, np.nan], dtype)
    return np.concatenate([sizes, -sizes])


def neighbours(values, dtype, reach):
    """The values, and `reach` floats on each side of each."""
    bits = np.asarray(values, dtype).view(f"i{np.dtype(dtype).itemsize}")
    return (bits[:, None] + np.arange(-reach, reach + 1, dtype=bits.dtype)).ravel().view(dtype)


@functools.cache
def near_right_angles(dtype):
    """In each binade, the floats nearest to multiples of pi / 2, found by continued fractions."""
    info, found = np.finfo(dtype), []
    with mp.workprec(1500):
        fixed = int(2**1400 * 2 / mp.pi)
    for exponent in range(-info.nmant, info.maxexp - info.nmant):
        denominator = 2 ** (1400 - exponent)
        numerator, before, mantissa = fixed % denominator, 0, 1
        while (following := denominator // numerator * mantissa + before) < 2 << info.nmant:
            numerator, denominator = denominator % numerator, numerator
            before, mantissa = mantissa, following
        found += [math.ldexp(mantissa, exponent), math.ldexp(before, exponent)]
    return np.array(found, dtype)


def _any_floats(dtype, count, random):
    return np.frombuffer(random.bytes(count * np.dtype(dtype).itemsize), dtype)


def _unary_arguments(name, dtype, count, random):
    info = np.finfo(dtype)
    ends = np.log([float(info.smallest_subnormal), float(info.smallest_normal), float(info.max)])
    joints = [*ends, *ends / math.log(2), 0.5, 1, 2, 4, 6, 0.5**0.5, 2**0.5, math.log(2) / 2]
    joints += [math.pi / 4, *2.0 ** np.array([17, 45, 49, 75, 101]), info.smallest_normal]
    spans = {"exp": -ends[0], "expm1": ends[2], "exp2": -ends[0] / math.log(2)}
    spans |= dict.fromkeys(("sinh", "cosh"), ends[2] + 1)
    joints += [ends[2] + math.log(2), 2.0**28]
    span = spans.get(name, math.sqrt(-ends[0]))
    sizes = [
        _any_floats(dtype, count, random),
        *(random.uniform(0, limit, count) for limit in (1, 4, span)),
        2 ** random.uniform(-info.nmant - 4, 2 * info.nmant, count),
        1 + random.uniform(-1, 1, count) ** 9,
        random.uniform(0, info.smallest_normal, count // 8),
        neighbours(joints, dtype, 3),
    ]
    if name in ("sin", "cos", "tan"):
        sizes.append(near_right_angles(dtype))
    x = np.concatenate([part.astype(dtype) for part in sizes])
    signs = random.choice([-1, 1], x.size, p=[0.1, 0.9] if name == "log" else None)
    return (np.concatenate([x * signs.astype(dtype), special_values(dtype)]),)


def _binary_arguments(name, dtype, count, random):
    (x,) = _unary_arguments(name, dtype, count // 2, random)
    if name == "pow":  # Spread the results over the whole range, where errors are magnified most.
        reach = -math.log(np.finfo(dtype).smallest_subnormal)
        related = random.uniform(-reach, reach, x.size) / np.log(np.abs(x))
        related = np.where(x < 0, np.rint(related), related)
    else:
        related = x * random.uniform(-3, 3, x.size)
    left, right = np.meshgrid(special_values(dtype), special_values(dtype))
    return (
        np.concatenate([x, x, left.ravel()]),
        np.concatenate([related.astype(dtype), random.permutation(x), right.ravel()]),
    )


def arguments(name, dtype, count):
    """About `6 * count` random arguments, and those at which the function is likeliest to fail."""
    choose = _binary_arguments if name in BINARY else _unary_arguments
    with np.errstate(all="ignore"):
        return choose(name, dtype, count, np.random.default_rng(0))


def _true_values(name, arrays):
    """The exact results, each as a float64 and what that lacks, in units of its spacing."""
    _, on_arrays, precise = FUNCTIONS[name]
    rough = on_arrays(*(array.astype(np.float64) for array in arrays))
    lacking = np.zeros(rough.shape)
    if arrays[0].dtype == np.float32:
        return rough, lacking
    unit = spacing(rough, np.float64)
    if np.finfo(np.longdouble).nmant >= 63 and "erf" not in name:
        wide = on_arrays(*(array.astype(np.longdouble) for array in arrays))
        return rough, np.nan_to_num((wide - rough) / unit, posinf=0, neginf=0).astype(float)
    # NumPy is right about zeros and infinities, which have no sign or no meaning in mpmath.
    ordinary = np.all([np.isfinite(array) & (array != 0) for array in arrays], axis=0)
    with mp.workprec(160):  # A power loses as many bits as its exponent has.
        for k in np.flatnonzero(ordinary & np.isfinite(rough)):
            exact = precise(*(mp.mpf(array[k]) for array in arrays))
            lacking[k] = (exact - rough[k]) / unit[k]
    return rough, lacking


def spacing(values, dtype):
    info = np.finfo(dtype)
    _, exponent = np.frexp(np.clip(np.abs(values), float(info.smallest_normal), float(info.max)))
    return np.ldexp(1.0, exponent - 1 - info.nmant)


def errors(name, arrays, results):
    """Each result's error in ULP. A wrong sign, NaN or infinity counts as an infinite error."""
    with np.errstate(all="ignore"):
        rough, lacking = _true_values(name, arrays)
        rounded = rough.astype(results.dtype)
        error = np.abs((results - rough) / spacing(rough, results.dtype) - lacking)
    error[np.isnan(error) | (np.signbit(results) != np.signbit(rough))] = np.inf
    error[(np.isinf(rounded) & (results == rounded)) | (np.isnan(rough) & np.isnan(results))] = 0
    return error
