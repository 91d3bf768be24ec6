"""Finds the pattern of a right side's Jacobian from its compiled code, before each solve.

It holds for every time, state and trajectory. It is found anew because a zero in a shared array,
such as a matrix that multiplies the state, may change between solves. Its analysis is remembered.
"""

import hashlib
from typing import Any

import numpy as np

from treadle.driver.kernel import always_compiled
from treadle.language.items import index
from treadle.language.sparsity import MASK_BITS, dependences
from treadle.ode import methods
from treadle.ode.checks import TooLargeError, is_array, on_host
from treadle.ode.launching import ALWAYS_DENSE, MOST_DENSE, group_size, over, sharing_loops
from treadle.ode.model import Inputs, Model
from treadle.ode.patterns import Sparsity, analysed
from treadle.ode.rows import parameters
from treadle.ode.system import System
from treadle.runtime.transfer import to
from treadle.tensor.placement import Placement

# Factors that fill more of their square than this are quicker as dense ones.
_DENSE_SHARE = 0.4
_MOST_ENTRIES = 20_000_000
_MASKS_AT_ONCE, _REMEMBERED = 1 << 18, 8
_FOUND: dict[tuple[Any, ...], Sparsity | None] = {}


def _trace(masks: Any, first: int, model: Model, inputs: Inputs) -> None:
    """Each item follows `MASK_BITS` of the states."""

    def rates(y: Any, t: Any, row: Any) -> Any:
        system = System(model, parameters(model, inputs, row), row)
        return system.derivatives(t, y, system.p)

    bits = np.arange(model.size) - (first + index()) * MASK_BITS
    marks = np.where((bits >= 0) & (bits < MASK_BITS), 1 << (bits & 31), 0).astype(np.uint32)
    y = np.zeros(model.size, model.real)
    masks[index()] = dependences(rates, y, marks, (model.clock(0), 0))


def with_sparsity(model: Model, inputs: Inputs, placement: Placement) -> Model:
    """The model, which is on a device, with the pattern of its Jacobian if that is sparse."""
    if model.size <= ALWAYS_DENSE or is_array(model.mass):
        return model
    is_stiff = methods.named(model.stepping.method).is_stiff
    return model._replace(sparsity=_sparsity(model, inputs, placement)) if is_stiff else model


def may_need_pivoting(model: Model) -> bool:
    """Whether dense factors might succeed where sparse ones failed, as no shorter step can help."""
    is_stuck = model.constraints is not None or model.stepping.rtol is None
    return model.sparsity is not None and is_stuck and model.size <= MOST_DENSE


def _sparsity(model: Model, inputs: Inputs, placement: Placement) -> Sparsity | None:
    size, threads = model.size, group_size(model, placement.is_gpu)
    most = _MOST_ENTRIES if size > MOST_DENSE else int(_DENSE_SHARE * size * size)
    words = _words(model, inputs, placement, threads, most)
    found = None
    if words is not None:
        key = placement, threads, size, hashlib.blake2b(words.tobytes()).digest()
        if key not in _FOUND or placement.records:
            if len(_FOUND) >= _REMEMBERED:
                _FOUND.clear()
            keys = _keys(words, size, most)
            found = None if keys is None else analysed(keys, size, threads, most)
            found = _FOUND[key] = found and to(found, placement.device)
        else:
            found = _FOUND.get(key)
    if found is None and size > MOST_DENSE:
        raise TooLargeError(
            f'"{model.stepping.method}" takes a dense Jacobian of at most {MOST_DENSE:,} states, '
            f"and that of these {size:,} would have over {most:,} entries once factored. A sum "
            "over all states makes it so, as does a subscript that depends on t, y or a swept p. "
            "Use an explicit method."
        )
    return found


def _words(model: Model, inputs: Inputs, placement: Placement, threads: int, most: int) -> Any:
    """The place and the bits of each mask that is not empty, or None if there are too many."""
    size, found, count = model.size, [], 0
    trace = always_compiled(sharing_loops(_trace, model))
    items = -(-size // MASK_BITS)
    masks = placement.scratch((min(-(-_MASKS_AT_ONCE // size), items), size), np.dtype(np.uint32))
    for first in range(0, items, len(masks)):
        part = min(len(masks), items - first)
        over(trace, part, threads)(masks, first, model, inputs)
        flat = on_host(masks)[:part].ravel()
        places = (flat != 0).nonzero()[0]
        found.append(np.array([places + first * size, flat[places]]))
        if (count := count + len(places)) > most // 4:
            return None
    return np.concatenate(found, axis=1)


def _keys(words: Any, size: int, most: int) -> Any:
    """`row * size + column` for each bit."""
    (items, rows), masks = np.divmod(words[0], size), words[1]
    having = [(masks >> bit & 1).astype(bool) for bit in range(MASK_BITS)]
    if sum(map(np.count_nonzero, having)) > most:
        return None
    first = rows * size + items * MASK_BITS
    return np.concatenate([first[has] + bit for bit, has in enumerate(having)])
