"""A launch or a `tr.jit` call as an `Operator`. The front end tells what it reads and stores."""

import contextlib
import inspect
import random
import types
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from treadle.capture.adapters import adapted
from treadle.capture.arrays import DeviceArray, address_of
from treadle.capture.fingerprints import code_digest
from treadle.capture.reads import name_of
from treadle.capture.steps import STEPS
from treadle.compiler.job import Options
from treadle.driver.dispatcher import Dispatcher, Range
from treadle.driver.kernel import Launch
from treadle.driver.skeletons import Filled
from treadle.frameworks import operators, surveys
from treadle.frameworks.calls import NUMBERS, Call, no_tensor
from treadle.frameworks.operators import Spec, UntraceableError
from treadle.runtime import layouts

_APART = 1 << 44  # the distance between the addresses of two arrays that have no memory


class CompiledCall(Call):
    """Of a user's kernel or `tr.jit` function."""

    is_users, _gives_numbers = True, False

    def __init__(
        self,
        dispatcher: Dispatcher,
        over: Range,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        spec_of: Callable[[Any], Spec],
    ) -> None:
        function, options = dispatcher.function, dispatcher.options
        own = options if options.is_function else Options()
        super().__init__(function.__name__, (function, args, kwargs), own)
        self._dispatcher, self._label = dispatcher, code_digest(function.__code__)
        self._over = Range(over.inline_cache, over.extents, over.group, None, over.ranges)
        self._stream = None if options.is_function else over.stream
        leaves = [_phantom(n, spec_of(leaf)) for n, leaf in enumerate(self.skeleton.leaves)]
        filled = self.skeleton.fill(leaves, True)
        self._survey, values = self._surveyed(filled)
        reads, names = self._survey.reads, dispatcher.signature.names
        numbers = {n: _number_of(x) for n, x in enumerate(values) if isinstance(x, np.ndarray)}
        self.reached = {n for n in numbers.values() if n is not None}
        self._read = {id(value) for value in values}
        if self._survey.may_change_objects:
            self.skeleton.watch()
        if self._survey.reads_more:
            self.reached, self._read = {*range(len(leaves))}, {*super()._arrays_read()}
        self._reads_of_leaves = {leaf: read for read, leaf in numbers.items()}
        self.stored = {numbers.get(read) for read in self._survey.written}  # type: ignore[misc]
        self.misplaced = [
            no_tensor(f"`{name_of(reads, read, names)}`")
            for read in self._survey.written
            if numbers.get(read) is None
        ]
        self._constants = _constant_arguments(dispatcher, reads)
        self._states = _generators_in(values) if self._survey.draws else {}
        # A skeleton keeps no modules or classes, nor the globals of their methods.
        self._beyond = [
            (values[read.parent], read.step, read.key, values[n], n)
            for n, read in enumerate(reads)
            if read.step in ("global", "field", "member") and isinstance(values[n], NUMBERS)
            if _is_beyond(reads, values, n)
        ]

    def _surveyed(self, filled: Filled) -> tuple[surveys.Survey, list[Any]]:
        function, args, kwargs = filled.root
        dispatcher = self._dispatcher.with_function(function)
        return surveys.survey(dispatcher, self._over, args, kwargs)

    def name_of(self, leaf: int) -> str:
        names = self._dispatcher.signature.names
        return f"`{name_of(self._survey.reads, self._reads_of_leaves[leaf], names)}`"

    def __call__(self, *arrays: Any) -> Sequence[Any]:
        if self._form is None or not (self._gives_numbers and _is_on_accelerator(arrays[0])):
            return super().__call__(*arrays)
        # The function itself would wait for its numbers, to give them to Python.
        count = len(self._form.paths) + len(self.written)
        stage, run = self.compiled(arrays, frozenset(), tuple(range(count)))
        results: Sequence[Any] = run(stage, operators.with_axes(arrays))
        return results

    def shapes(self, *specs: Spec) -> Sequence[Spec]:
        found = super().shapes(*specs)
        self._gives_numbers = not (
            all(spec.shape for spec in found) or self._survey.may_change_objects
        )
        return found

    def _arrays_read(self) -> Collection[int]:
        return self._read

    def _run(self, function: Any, args: Any, kwargs: Any) -> Any:
        over, found = self._over, list[Any]()
        if self._states and self._form is not None:
            raise self._draws()
        stream = found if self._options.is_function else self._stream
        over = Range(over.inline_cache, over.extents, over.group, stream, over.ranges)
        self._dispatcher.with_function(function).launch(over, args, kwargs)
        if self._survey.has_containers and self._form is None and self.skeleton.is_overwritten:
            raise no_tensor("an array in a container")
        return found[-1] if found else None

    def _callable(self, function: Any) -> Any:
        if self._options.is_function:
            return function
        return Launch(self._dispatcher.with_function(function), self._over)

    def _draws(self) -> UntraceableError:
        return UntraceableError(
            f"`{self.name}` draws from NumPy's or Python's generators, so it cannot be traced or "
            "batched. Pass it the numbers, or use `tr.random`."
        )

    def _forms(self, specs: Sequence[Spec]) -> list[Any] | None:
        if not self._options.is_function:
            return [None]
        if self._states:
            raise self._draws()
        arrays = [adapted(_phantom(n, spec)) for n, spec in enumerate(specs)]
        return surveys.result_forms(*self._surveyed(self._filled(arrays)))

    def needs_the_data(self, specs: Sequence[Spec]) -> bool:
        return self._survey.may_change_objects or super().needs_the_data(specs)

    @contextlib.contextmanager
    def _replaying(self) -> Iterator[None]:
        """A derivative runs the function again, which must read and draw the same numbers."""
        for parent, step, key, value, read in self._beyond:
            if (now := STEPS[step](parent, key)) is not value and now != value:
                name = name_of(self._survey.reads, read, self._dispatcher.signature.names)
                raise RuntimeError(
                    f"`{name}` has changed since `{self.name}` was called, so its derivative "
                    "cannot be found. Pass that number as an argument."
                )
        later = {generator: _state_of(generator) for generator in self._states}
        _set_states(self._states)
        try:
            yield
        finally:
            _set_states(later)


def _is_on_accelerator(array: Any) -> bool:
    return isinstance(adapted(array), DeviceArray)


def _phantom(number: int, spec: Spec) -> Any:
    """Another library's array, as far as the front end can tell, with its number in its address."""
    interface = {"version": 3, "shape": tuple(map(int, spec.shape)), "typestr": spec.dtype.str}
    interface["data"] = layouts.ORIGIN + number * _APART, False
    return _Phantom(interface)


class _Phantom:
    def __init__(self, interface: dict[str, Any]) -> None:
        self.__array_interface__ = interface


def _number_of(array: Any) -> int | None:
    distance = address_of(array) - layouts.ORIGIN
    return distance // _APART if distance >= 0 else None


def _is_beyond(reads: Sequence[Any], values: Sequence[Any], read: int) -> bool:
    if reads[read].step == "field" and not isinstance(values[reads[read].parent], types.ModuleType):
        read = reads[read].parent
    while read >= 0 and not isinstance(values[read], type | types.ModuleType):
        read = reads[read].parent
    return read >= 0


def _constant_arguments(dispatcher: Dispatcher, reads: Sequence[Any]) -> set[int | str]:
    """By their positions and by their names. Root n is read n."""
    signature, code = dispatcher.signature, dispatcher.function.__code__
    found: set[int | str] = set()
    for position, name in enumerate(signature.names[1:]):
        if reads[1 + position].constant:
            found |= {name, position} if position < code.co_argcount else {name}
            if code.co_flags & inspect.CO_VARARGS and position == code.co_argcount:
                found |= {*range(position, position + reads[1 + position].found.detail)}
    return found


def _generators_in(values: Sequence[Any]) -> dict[Any, Any]:
    """Each that a function may draw from, with its state."""
    classes = (np.random.Generator, np.random.RandomState, random.Random)
    owners = [getattr(x, "__self__", x) if callable(x) else x for x in (*values, random.random)]
    found = [np.random.mtrand._rand, *(owner for owner in owners if isinstance(owner, classes))]
    return {generator: _state_of(generator) for generator in found}


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return (
        generator.getstate() if isinstance(generator, random.Random) else generator.get_state(False)
    )


def _set_states(states: dict[Any, Any]) -> None:
    for generator, state in states.items():
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = state
        else:
            (generator.setstate if isinstance(generator, random.Random) else generator.set_state)(
                state
            )
