"""`itertools`, `heapq`, and the builtins and functions of NumPy that are like them."""

import bisect
import collections
import functools
import heapq
import itertools
import math
import operator

import numpy as np

from treadle.compiler.frontend import calls, iteration_routines, list_routines
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.values import AbstractValue, StaticObject
from treadle.language import compensation

_ITERTOOLS = (
    *("accumulate", "chain", "combinations", "combinations_with_replacement", "count"),
    *("islice", "pairwise", "permutations", "product", "repeat", "takewhile"),
    *("compress", "cycle", "dropwhile", "starmap", "groupby", "zip_longest"),
)
_HEAPQ = ("heapify", "heappop", "heappush", "heappushpop", "heapreplace", "nlargest", "nsmallest")
_BISECT = ("bisect_left", "bisect_right", "insort_right")
ROUTINES = {
    **{getattr(itertools, name): getattr(iteration_routines, name) for name in _ITERTOOLS},
    **{getattr(heapq, name): getattr(list_routines, name) for name in _HEAPQ},
    **{getattr(bisect, name): getattr(list_routines, name) for name in _BISECT},
    math.fsum: compensation.fsum,
    filter: iteration_routines.filtered,
    map: iteration_routines.mapped,
    sorted: list_routines.sorted_copy,
    functools.cache: list_routines.cache,
    functools.lru_cache: list_routines.lru_cache,
    functools.reduce: iteration_routines.reduce,
    operator.attrgetter: list_routines.attribute_getter,
    operator.itemgetter: list_routines.item_getter,
    collections.deque: list_routines.deque,
    np.ndenumerate: iteration_routines.ndenumerate,
    np.ndindex: iteration_routines.ndindex,
}


def _compiles_as(function: object, routine: StaticObject) -> None:
    @handles(function)
    def handler(context: Context, /, *args: AbstractValue, **named: AbstractValue) -> AbstractValue:
        if function is collections.deque and context.has_heap:
            from treadle.compiler.frontend.containers import methods

            return methods.filled(context, "deque", *args, **named)
        return calls.call_function(context, routine, args, named)


for _function, _routine in ROUTINES.items():
    _compiles_as(_function, StaticObject(_routine))
