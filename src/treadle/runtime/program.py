"""What a loaded kernel does on any device: pack its launch data, and raise its failures."""

import builtins
import operator
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle.capture.arrays import address_of
from treadle.compiler.job import AS_REAL_PART, AS_STR, Failure, Geometry, Interface, Slot
from treadle.runtime.memory import MemorySpace
from treadle.runtime.race_checks import RaceChecker
from treadle.tuples import NamedTuple

if TYPE_CHECKING:
    from treadle.runtime.shadows import Shadows
    from treadle.runtime.stubs.guards import Guards

_FORMATS = {
    **{"bool": "?7x", "int8": "b7x", "int16": "h6x", "int32": "i4x", "int64": "q"},
    **{"uint8": "B7x", "uint16": "H6x", "uint32": "I4x", "uint64": "Q"},
    **{"float16": "e6x", "float32": "f4x", "float64": "d"},
}


def layout_of(slots: Sequence[Slot], before: int = 0, after: int = 0) -> struct.Struct:
    return struct.Struct(f"<{8 * before}x{''.join(_FORMATS[slot.dtype] for slot in slots)}{after}Q")


class Site(NamedTuple):
    """A failure, with its class and its place in today's source."""

    failure: Failure
    exception: type[BaseException]
    file: str
    line: int

    def text(self, payload: Sequence[int]) -> str:
        words, texts, real = iter(payload), [], None
        for part in self.failure.message:
            if isinstance(part, str):
                texts.append(part)
                continue
            dtype, style = part
            number = np.frombuffer(next(words).to_bytes(8, "little"), dtype)[0]
            if real is not None:
                number = np.result_type(dtype, np.complex64).type(real, number)
            real = number if style == AS_REAL_PART else None
            if real is None:
                texts.append(str(number) if style == AS_STR else format(number, style))
        return "".join(texts)

    def error(self, payload: Sequence[int]) -> BaseException:
        from treadle.capture.notebooks import cell_name
        from treadle.capture.source import line_of

        text, place = self.text(payload), f'File "{self.file}", line {self.line}'
        if cell := cell_name(self.file):  # It may have been edited since, so show the line too.
            place = f"{cell}, line {self.line}\n    {line_of(self.file, self.line).strip()}"
        if self.exception is IndexError:
            return IndexError(f"{text}\n  {place}")
        try:
            error = self.exception(text) if self.failure.message else self.exception()
        except TypeError:  # Its constructor wants other arguments than one message.
            error = self.exception.__new__(self.exception, text)
        error.add_note(f"  {place}")
        return error


def exception_named(name: str) -> Any:
    """The class for a failure that names it: a builtin, or NumPy's `LinAlgError`."""
    return getattr(builtins, name, None) or getattr(np.linalg, name)


def site_of(failures: Sequence[Failure], sources: Mapping[int, Any], number: int) -> Site:
    """Where the failure that compiled code reported by number comes from."""
    from treadle.capture.source import start_of

    failure = failures[number - 1]
    named, code = failure.exception, sources[failure.function]
    exception = exception_named(named) if isinstance(named, str) else sources[named]
    file, first = start_of(code)
    return Site(failure, exception, file, first + failure.line)


class Program:
    """A kernel that is ready to run on one device."""

    stub_lends = False  # whether its stub gives results as arrays of the library that lent its own

    def __init__(
        self,
        device: MemorySpace,
        name: str,
        geometry: Geometry,
        interface: Interface,
        before: int = 0,
        after: int = 0,
    ) -> None:
        """The slots lie between `before` zero words and `after` words that the device adds."""
        self.device, self.name, self.geometry, self.interface = device, name, geometry, interface
        self.prints = any(failure.exception == "print" for failure in interface.failures)
        self.layout, self.first_slot = layout_of(interface.slots, before, after), before
        self.race_checker = RaceChecker(
            interface.sharing, interface.reads, interface.written, geometry
        )
        self.shadowed = [slot for slot in interface.slots if slot.part in ("claims", "sums")]

    def launch(
        self, values: list[Any], extents: tuple[int, ...], stream: object, names: Sequence[str]
    ) -> None:
        """Run one item for each point of `extents`. `values` are what the reads found."""
        self.race_checker.refuse_broadcasts(values, extents, names)
        copied = self.race_checker.inputs_to_copy(values, extents, names)
        if not (copied or self.shadowed):
            return self.start(values, extents, stream, {})
        from treadle.runtime import shadows
        from treadle.runtime.duplicates import Duplicates

        with self.device.queue(stream):
            duplicates = Duplicates(([read] for read in copied), values, self.device)
            duplicates.refill()
            values, group = duplicates.values, self.geometry.group or ()
            made = {
                slot: shadows.claims(slot, values, extents, group, self.device)
                if slot.part == "claims"
                else shadows.sums(slot, self.interface, values, extents, self.device)
                for slot in self.shadowed
            }
            return self.start(values, extents, stream, {s: m for s, m in made.items() if m})

    def start(
        self, values: list[Any], extents: tuple[int, ...], stream: object, shadows: "Shadows"
    ) -> None:
        """The device's part of `launch`."""
        raise NotImplementedError

    def schedule(self, extents: tuple[int, ...]) -> tuple[int, ...] | None:
        """The numbers that spread a range over the device, or None if one call cannot run it."""
        raise NotImplementedError

    def group_for(self, extents: tuple[int, ...]) -> tuple[int, ...] | None:
        """The shape of the groups in which a range runs, if the device makes any."""
        return self.geometry.group

    def suits_a_stub(self, values: list[Any]) -> bool:
        return not self.prints

    def emit_launch(
        self, guards: "Guards", data: int, scheduled: Callable[[int], int], stream: object
    ) -> None:
        """End a stub whose launch data starts at register `data`.

        `scheduled(n)` gives a register that holds the nth number of the schedule.
        """
        raise NotImplementedError

    def frozen(self, values: list[Any], extents: tuple[int, ...]) -> Callable[[], bool] | None:
        """As in `driver/frozen.py`, on a device whose launches end before they return."""
        return None

    def fits_groups(self, extents: tuple[int, ...]) -> bool:
        remainders = map(operator.mod, extents, self.geometry.group or ())
        return not (self.interface.whole_groups and any(remainders))

    def sources(self, values: list[Any]) -> dict[int, Any]:
        """The code objects and exception classes that describe failures. They hold no arrays."""
        failures = self.interface.failures
        classes = {f.exception: values[f.exception] for f in failures if type(f.exception) is int}
        return {**classes, **{f.function: values[f.function].__code__ for f in failures}}

    def slot_values(
        self,
        values: list[Any],
        extents: tuple[int, ...],
        shadows: "Shadows",
        tables: Mapping[int, int],
    ) -> list[Any]:
        data = []
        for slot in self.interface.slots:
            if slot.part == "pointer":
                data.append(address_of(values[slot.read]))
            elif slot.part == "object":
                data.append(id(values[slot.read]))
            elif slot.part == "table":
                data.append(tables[slot.read])
            elif slot.part in ("claims", "sums"):
                data.append(shadows[slot].word if slot in shadows else 0)
            else:
                data.append(slot.number(values, extents))
        return data
