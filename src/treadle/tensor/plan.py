"""A plan: the arrays to make and the steps to run, for calls whose arguments look alike."""

import collections
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from treadle.capture.adapters import adapted
from treadle.runtime.devices import find_device
from treadle.tensor import blas, kinds
from treadle.tensor.fusing import with_fma
from treadle.tensor.kinds import Kind
from treadle.tensor.placement import HOST, Placement
from treadle.tensor.stages import OUTPUT, Launch, Layout, Layouts, packed
from treadle.tensor.tree import Access, Index
from treadle.tensor.views import restrided

# Allocating on a GPU takes longer than a launch, so a plan keeps temporaries up to this size.
_KEPT_BYTES = 2**16


class Clear(NamedTuple):
    """Fills an array with zeros."""

    arguments: tuple[str]


class Multiply(NamedTuple):
    """A matrix product, with the kernels that stand in for a missing library."""

    product: blas.Product
    otherwise: list["Step"]

    @property
    def arguments(self) -> list[str | int]:
        """Those of the kernels."""
        return [source for step in self.otherwise for source in step.arguments]


Step: TypeAlias = Launch | Clear | Multiply
_Ready: TypeAlias = tuple[Callable[..., Any], Callable[[list[Any]], Sequence[Any]]]


class Draft:
    """The arrays and the steps of a plan that is being made."""

    def __init__(self, placement: Placement, layouts: Layouts, fma: bool | None) -> None:
        self.placement, self.costs, self.fma = placement, placement.costs, fma
        self.layouts = dict(layouts)
        self.results: dict[str, Layout] = {}
        self.temporaries: dict[str, Layout] = {}
        self.views: dict[str, tuple[str, Layout]] = {}
        self.steps: list[Step] = []
        self.unwritten: set[str] = set()

    def result(self, name: str, layout: Layout) -> None:
        """Declare a new array to return. It counts as zeros until something is stored in it."""
        self.layouts[name] = self.results[name] = layout
        self.unwritten.add(name)

    def temporary(self, role: str, kind: Kind, indices: Sequence[Index]) -> Access:
        name = f"_{role}{len(self.temporaries) + 1}"
        layout = packed([index.size for index in indices], kinds.dtype_of(kind))
        self.layouts[name] = self.temporaries[name] = layout
        return Access(name, layout.kind, indices)

    def view(self, name: str, layout: Layout) -> str:
        """Declare another layout of an array, from the same first element."""
        base = self.views[name][0] if name in self.views else name
        known = (view for view, seen in self.views.items() if seen == (base, layout))
        view = next(known, f"_view{len(self.views) + 1}")
        self.views[view], self.layouts[view] = (base, layout), layout
        return view

    def launch(self, launch: Launch, *targets: Access | None) -> None:
        names = (self.views.get(t.name, (t.name,))[0] for t in targets if t)
        written = ", ".join(map(shown, names)) or "adjoint"
        self.steps.append(launch._replace(description=f"{written}: {launch.description}"))

    def clear(self, name: str) -> None:
        if name in self.unwritten:
            self.unwritten.remove(name)
            self.steps += [Clear((name,))] * (0 not in self.layouts[name].shape)


class Plan:
    """Each value has a place in a list: those `given`, the integers, new arrays, and then views."""

    def __init__(self, draft: Draft, given: Sequence[str]) -> None:
        for name in draft.results:
            draft.clear(name)
        placement, results, temporaries = draft.placement, draft.results, draft.temporaries
        self.steps, self._temporaries = draft.steps, temporaries
        self._fma, self._device = draft.fma, find_device(placement.device)
        used = dict.fromkeys(source for step in self.steps for source in step.arguments)
        self._integers = [source for source in used if isinstance(source, int)]
        views = {name: view for name, view in draft.views.items() if name in used}
        keys = [*given, *self._integers, *results, *temporaries, *views]
        self._positions = {key: position for position, key in enumerate(keys)}
        self._views = [(self._positions[base], *view[:2]) for base, view in views.values()]
        self._is_foreign = bool(placement.library)
        new, scratch = (
            (np.empty,) * 2 if placement == HOST else (placement.result, placement.scratch)
        )
        self._results = [functools.partial(new, a.shape, a.dtype) for a in results.values()]
        self._scratch = [functools.partial(scratch, a.shape, a.dtype) for a in temporaries.values()]
        size = sum(math.prod(a.shape) * a.dtype.itemsize for a in temporaries.values())
        self._is_small = size <= _KEPT_BYTES
        self._spare: collections.deque[list[Any]] = collections.deque(maxlen=1)
        self._ready = [self._prepared(step) for step in self.steps]

    def _prepared(self, step: Step) -> _Ready:
        if isinstance(step, Clear):
            return _clear, self._getter(step.arguments)
        if isinstance(step, Launch):
            launch = with_fma(step.kernel, self._fma).over(step.extents, step.group)
            return launch, self._getter(step.arguments)
        arrays = self._getter([matrices.name for matrices in step.product])
        otherwise = [self._prepared(inner) for inner in step.otherwise]

        def multiply(*values: Any) -> None:
            for run, arguments in () if step.product.run(*arrays([*values])) else otherwise:
                run(*arguments([*values]))

        return multiply, tuple

    def _getter(self, keys: Sequence[str | int]) -> Callable[[list[Any]], Sequence[Any]]:
        first, *others = (self._positions[key] for key in keys)
        return operator.itemgetter(first, *others) if others else lambda values: (values[first],)

    def run(self, values: list[Any]) -> list[Any]:
        """The results, given the arguments as kernels see them."""
        results: list[Any] = [*map(operator.call, self._results)]
        values = values + self._integers
        values += map(adapted, results) if self._is_foreign else results
        scratch = None
        if self._scratch:
            # A CUDA graph may be replayed at any time, so it must have temporaries to itself.
            reuses = self._is_small and not self._device.is_capturing()
            scratch = (reuses and self._take_spare()) or [make() for make in self._scratch]
            values += scratch
        for base, shape, strides in self._views:
            values.append(restrided(values[base], shape, strides))
        for run, arguments in self._ready:
            run(*arguments(values))
        if scratch and reuses:
            self._spare.append(scratch)
        return results

    def _take_spare(self) -> list[Any] | None:
        """While a call has them, other threads make their own."""
        try:
            return self._spare.pop()
        except IndexError:
            return None

    def describe(self, output: str) -> list[str]:
        lines = [self._described(step).replace(OUTPUT, output) for step in self.steps]
        lines = [f"  {number}. {line}" for number, line in enumerate(lines, 1)]
        lines += [
            f"  {name[1:]} is a temporary {layout.dtype} array of shape {layout.shape}"
            for name, layout in self._temporaries.items()
        ]
        return lines or ["  nothing to do"]

    def _described(self, step: Step) -> str:
        if isinstance(step, Clear):
            return f"{shown(*step.arguments)}: fill with zeros"
        if isinstance(step, Launch):
            return step.description
        library = self._device.description.blas
        if not self._device.has_blas():
            missing = f" ({library} was not found)" if library else ""
            return "; then ".join(map(self._described, step.otherwise)) + missing
        (count, rows, columns), inner = step.product.result.shape, step.product.left.shape[2]
        text = f"{shown(step.product.result.name)}: {library} multiplies "
        text += f"{rows} x {inner} by {inner} x {columns}"
        return text + (f", {count} times" if count > 1 else "")


def shown(name: str) -> str:
    """The plan's own arrays have an underscore in front, which users' names cannot."""
    return name if name == OUTPUT else name.removeprefix("_")


def _clear(array: Any) -> None:
    array[...] = 0
