"""A call, with any arguments, as an `Operator` of the arrays that it reaches."""

import contextlib
import functools
import types
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from treadle.capture.adapters import adapted
from treadle.capture.arrays import ARRAYS, DeviceArray, Unusable, stand_in
from treadle.capture.fingerprints import code_digest
from treadle.capture.placeholders import Placeholder
from treadle.compiler.job import Options
from treadle.driver.skeletons import Filled, Path, Skeleton, array_classes, set_parts
from treadle.frameworks import operators
from treadle.frameworks.operators import Operator, Positions, Spec, UntraceableError

NUMBERS = (int, float, complex, np.number, np.bool_)
_UNREAD = Unusable("an array that the call itself does not read", "Make the call read it.")


class Entry(NamedTuple):
    """A library's call, of a function that compiled code can call too."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    out: Any = None  # the array or the tuple that it stores to, and returns
    constants: Collection[int | str] = ()  # the arguments to compile in
    # For a first derivative: takes the call, which is filled, the wanted arrays in it and the
    # cotangent. It gives their gradients, or None to leave them to the compiler.
    pullback: Callable[..., Sequence[Any] | None] | None = None
    kind: Any = None  # a subclass of `LibraryCall` that has derivatives of its own


class Source(NamedTuple):
    """A leaf as one of the operator's arrays, or as a part of one."""

    position: int
    layout: tuple[int, tuple[int, ...], tuple[int, ...]] | None = None


class Call(Operator):
    """Its results are the numbers and arrays of the call's result, and then what it stores to.

    `stored` and `reached` are sets of leaves. Before it runs, `take` must choose its arrays.
    """

    stored: set[int]
    reached: set[int]
    is_users = False  # whether its code may see that arrays overlap

    def __init__(self, name: str, root: tuple[Any, Any, Any], options: Options) -> None:
        self.name, self.skeleton, self._options = name, Skeleton(root), options
        self._label, self._constants = name, set[int | str]()
        self._form: Skeleton | None = None
        self._changes: list[tuple[Any, list[Any], list[Any]]] = []
        self._is_fresh, self._is_traced = True, False
        self.whole_numbers: set[int] = set()  # the results that are integers, and no arrays
        self._moved: dict[tuple[int, str], tuple[Any, Any]] = {}

    def take(self, sources: Sequence[Source | Any]) -> None:
        """Each leaf has a source, or stays a constant."""
        self._sources = [_UNREAD if each is None else each for each in sources]
        self.written = tuple(sorted({sources[n].position for n in self.stored}))
        self.skeleton.keep(self._arrays_read())

    def _arrays_read(self) -> Collection[int]:
        return {id(array) for array in self.skeleton.arrays}

    def _run(self, function: Any, args: Any, kwargs: Any) -> Any:
        return function(*args, **kwargs)

    def _callable(self, function: Any) -> Any:
        """What compiled code is to call."""
        return function

    def _forms(self, specs: Sequence[Spec]) -> list[Any] | None:
        return None

    def _replaying(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def _filled(self, arrays: Sequence[Any], replaced: Collection[int] = ()) -> Filled:
        leaves = [
            source
            if not isinstance(source, Source)
            else Placeholder(n)
            if source.position in replaced
            else _part(arrays[source.position], source.layout)
            for n, source in enumerate(self._sources)
        ]
        # As JAX would, it brings NumPy's arrays to its device.
        first = adapted(arrays[0]) if self.skeleton.arrays else None
        move = (
            functools.partial(self._on, first._device) if isinstance(first, DeviceArray) else None
        )
        is_fresh = self._is_fresh and not self._is_traced
        changed = [node for node, *_ in self._changes] if replaced else ()
        return self.skeleton.fill(leaves, is_fresh, move, changed)

    def _on(self, device: Any, array: Any) -> Any:
        if array.dtype.kind not in "biufc" or not array.ndim:
            return array
        if (key := (id(array), device.name)) not in self._moved:
            self._moved[key] = array, device.upload(array)
        return self._moved[key][1]

    def __call__(self, *given: Any) -> Sequence[Any]:
        arrays = [_copy(x) if n in self.written else x for n, x in enumerate(given)]
        filled = self._filled(arrays)
        self._is_fresh = False
        result, changes = self._run(*filled.root), [*filled.changes()]
        if changes and self._form is not None:
            raise TypeError(
                f"`{self.name}` changes an object that it is given, which a trace would not "
                "repeat. Return the new values instead."
            )
        self._changes = [(node, [*now], new) for node, now, new in changes]
        form = _form_of(result, [[now[key] for key in new] for _, now, new in changes])
        leaves = form.leaves
        self._note_numbers(form)
        form.release()
        if self._form is not None and form.paths != self._form.paths:
            # One array may be returned twice on only some paths.
            leaves = [operators._picked((result,), path) for path in self._form.paths]
        self._form = self._form or form
        return [*leaves, *(arrays[n] for n in self.written)]

    def shapes(self, *specs: Spec) -> Sequence[Spec]:
        self._is_traced = True
        known = self._forms(specs)
        results = known or self._tried(specs)
        forms = [_form_of(result, []) for result in results]
        outlines = [(form.paths, [np.shape(x) for x in form.leaves]) for form in forms]
        # A call whose result is empty would be dropped, and so never seen to be wrong.
        is_empty = not known and any(0 in shape for shape in outlines[0][1])
        is_empty = is_empty and not any(0 in spec.shape for spec in specs)
        if is_empty or any(outline != outlines[0] for outline in outlines):
            raise UntraceableError(
                f"the shapes of the results of `{self.name}` depend on the data, so it cannot be "
                "traced. Make what decides them a constant, or call it outside the trace."
            )
        columns = zip(*(form.leaves for form in forms), strict=True)
        found = [Spec(np.shape(each[0]), np.result_type(*each)) for each in columns]
        self._note_numbers(forms[0])
        forms[0].release()
        self._form = self._form or forms[0]
        return [*found, *(specs[n] for n in self.written)]

    def _note_numbers(self, form: Skeleton) -> None:
        found = enumerate(form.leaves if self._form is None else ())
        self.whole_numbers |= {n for n, x in found if isinstance(x, int | np.integer | np.bool_)}

    def is_argument(self, leaf: int) -> bool:
        """Whether it is one of a `tr.jit` function, and not just within one."""
        return self._options.is_function and len(self.skeleton.paths[leaf]) == 2

    def name_of(self, leaf: int) -> str:
        return "its output"

    def needs_the_data(self, specs: Sequence[Spec]) -> bool:
        """Whether only a run shows all that it does."""
        return self._forms(specs) is None

    def _tried(self, specs: Sequence[Spec]) -> list[Any]:
        """Results for made-up data, of which some must suit it."""
        results, errors = [], []
        for first, last in ((0.25, 0.75), (-1.0, 1.0), (1.0, 8.0)):
            samples = [_sample(spec, first, last) for spec in specs]
            try:
                with warnings.catch_warnings(action="ignore"):
                    results.append(self._run(*self._filled(samples).root))
            except (ArithmeticError, AssertionError, LookupError, ValueError) as error:
                errors.append(error)
        if not results:
            errors[0].add_note(
                f"`{self.name}` was run on made-up data, to find its results' shapes."
            )
            raise errors[0]
        return results

    def finish(self, results: Sequence[Any]) -> Any:
        """The call's result around these, once its changes to objects have reached the caller."""
        assert self._form is not None
        result, changed = self._form.fill(results[: len(self._form.paths)], True).root
        for (node, keys, new), values in zip(self._changes, changed, strict=True):
            parts = node.found | dict(zip(new, values, strict=True))
            set_parts(node.item, {key: parts[key] for key in keys})
        return result

    def _path(self, position: int) -> Path | int:
        """That of a result, from the pair of the call's result and the call."""
        assert self._form is not None
        if position >= len(self._form.paths):
            return self.written[position - len(self._form.paths)]
        path = self._form.paths[position]
        if path[0][1] == 0:
            return path
        node, _, new = self._changes[path[1][1]]
        return (path[0], *node.path, (not node.is_plain, new[path[2][1]]), *path[3:])

    def compiled(
        self, arrays: Sequence[Any], varying: frozenset[int], used: Positions
    ) -> tuple[Any, Callable[[Any, tuple[Any, ...]], Any]]:
        replaced = varying.union(self.written)
        function, args, kwargs = self._filled(arrays, replaced).root
        fixed = operators.Fixed
        args = [fixed(x) if n in self._constants else x for n, x in enumerate(args)]
        kwargs = {name: fixed(x) if name in self._constants else x for name, x in kwargs.items()}
        views = tuple(
            operators.View(source.position, not arrays[source.position].ndim, source.layout)
            if isinstance(source, Source) and source.position in replaced
            else None
            for source in self._sources
        )
        held = operators.Held(self._callable(function), args, kwargs)

        def run(stage: Any, arrays: tuple[Any, ...]) -> Any:
            with self._replaying():
                return operators.runner(self._label, self._options)(stage, arrays)

        return operators.Pure(held, views, self.written, tuple(map(self._path, used))), run


def _form_of(result: Any, changed: list[list[Any]]) -> Skeleton:
    return Skeleton((result, changed), (*ARRAYS, *NUMBERS, *array_classes()), in_code=False)


def _copy(array: Any) -> Any:
    return array.clone() if hasattr(array, "requires_grad") else adapted(array).copy()


def _part(array: Any, layout: Any) -> Any:
    if layout is None:
        return array
    offset, shape, strides = layout
    if not isinstance(array, np.ndarray):
        return array.as_strided(shape, strides, array.storage_offset() + offset)
    return np.lib.stride_tricks.as_strided(
        array[offset:], shape, [n * array.itemsize for n in strides]
    )


def _sample(spec: Spec, first: float, last: float) -> Any:
    """It increases, and a square matrix has an inverse. An integer serves as a count."""
    if spec.dtype.kind not in "fc":
        return np.full(spec.shape, 0 if spec.shape else int(last), spec.dtype)
    sample = np.linspace(last, first, int(np.prod(spec.shape)))[::-1].reshape(spec.shape)
    if len(spec.shape) > 1 and spec.shape[-1] == spec.shape[-2] and first > 0:
        sample = sample + np.eye(spec.shape[-1]) * spec.shape[-1] * last
    return sample.astype(spec.dtype)


class LibraryCall(Call):
    def __init__(self, entry: Entry) -> None:
        function = entry.function
        name = getattr(function, "__name__", type(function).__name__).strip("_")
        super().__init__(name, (function, entry.args, entry.kwargs), Options())
        self._constants, self._pullback = set(entry.constants), entry.pullback
        outs = (
            entry.out if isinstance(entry.out, tuple) else () if entry.out is None else (entry.out,)
        )
        places = {id(leaf): n for n, leaf in enumerate(self.skeleton.leaves)}
        self.reached = {*places.values()}
        self.stored = {places[id(out)] for out in outs if id(out) in places}
        self._is_in_place = bool(outs)
        if not all(id(out) in places for out in outs):
            raise no_tensor("the output")
        given = (*entry.args, *entry.kwargs.values())
        codes = [code_digest(x.__code__) for x in given if isinstance(x, types.FunctionType)]
        self._label = " ".join((getattr(function, "_text", name), *codes))

    def _run(self, function: Any, args: Any, kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        return None if self._is_in_place else result

    def _forms(self, specs: Sequence[Spec]) -> list[Any] | None:
        function, args, kwargs = self._filled([stand_in(*spec) for spec in specs]).root
        form = getattr(function, "_result_form", None)
        return [None] if self._is_in_place else form and [form(*args, **kwargs)]

    def vjp(self, wanted: Positions, used: Positions) -> Operator:
        if self._pullback is None:
            return super().vjp(wanted, used)
        return _OwnPullback(self, operators.Pullback, wanted, used)


class _OwnPullback(operators.Derivative):
    inner: LibraryCall

    def __call__(self, *arrays: Any) -> Sequence[Any]:
        call, wanted = self.inner, [arrays[n] for n in self.wanted]
        assert call._pullback is not None
        found = call._pullback(call._filled(arrays[:-1]).root, wanted, arrays[-1])
        return super().__call__(*arrays) if found is None else found


def no_tensor(name: str) -> TypeError:
    return TypeError(
        f"{name} is stored to by a call that PyTorch or JAX is following, so it must be a tensor. "
        "Or make it within a `tr.jit` function, and return it."
    )
