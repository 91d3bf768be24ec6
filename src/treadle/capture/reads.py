"""Records every outside value that a compilation reads, and reads the same paths again later.

The front end has no other way to reach a Python value. So when `replay` finds the same
fingerprints, compiling again would give the same code.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, TypeAlias

from treadle.capture.adapters import adapted
from treadle.capture.arrays import ArrayFingerprint
from treadle.capture.fingerprints import Fingerprint, fingerprint, fingerprint_from
from treadle.capture.steps import RELATIONS, STEPS
from treadle.tuples import NamedTuple

# A read's steps from its root. Unlike its position in a list, this is the same in every
# compilation of a kernel.
Path: TypeAlias = tuple[Any, ...]


class Read(NamedTuple):
    """One step from an earlier read. Root 0 is the kernel's function, then come its arguments."""

    parent: int  # -1 for a root
    step: str
    key: Any
    constant: bool | None  # whether a number found here is compiled in, as for `fingerprint`
    found: Fingerprint

    @classmethod
    def from_fields(cls, fields: tuple[Any, ...]) -> "Read":
        """Rebuild a read from nested plain tuples."""
        return cls._make((*fields[:-1], fingerprint_from(fields[-1])))

    def on_device(self, kind: str) -> "Read":
        """As if an array that it found were on that kind of device."""
        if not isinstance(self.found, ArrayFingerprint):
            return self
        return self._replace(found=self.found._replace(device=kind))


def _follow(parent: int, step: str, key: Any, values: list[Any], roots: Sequence[Any]) -> Any:
    if parent < 0:
        return adapted(roots[key])
    return adapted(STEPS[step](values[parent], values[key] if step in RELATIONS else key))


def replay(reads: Sequence[Read], roots: Sequence[Any]) -> list[Any] | None:
    """Today's value for each read, or None if any would compile differently."""
    values: list[Any] = []
    for parent, step, key, constant, found in reads:
        value = _follow(parent, step, key, values, roots)
        if fingerprint(value, constant) != found:
            return None
        values.append(value)
    return values


def followed(reads: Sequence[Read], roots: Sequence[Any]) -> Iterator[tuple[Fingerprint, Any]]:
    """Today's fingerprint and value for each read, for as long as the paths can be followed."""
    values: list[Any] = []
    for read in reads:
        try:
            values.append(_follow(read.parent, read.step, read.key, values, roots))
        except (AttributeError, LookupError, TypeError, ValueError):
            return  # An earlier value has changed kind, so this step no longer applies to it.
        yield fingerprint(values[-1], read.constant), values[-1]


def refresh(reads: Sequence[Read], roots: Sequence[Any]) -> Iterator[Read]:
    """The reads that can be followed, with today's fingerprints."""
    for read, (found, _) in zip(reads, followed(reads, roots), strict=False):
        yield read._replace(found=found)


def path_of(reads: Sequence[Read], position: int) -> Path:
    """The steps that lead to a read."""
    read = reads[position]
    return (*(path_of(reads, read.parent) if read.parent >= 0 else ()), read.step, read.key)


def changed_numbers(reads: Sequence[Read], roots: Sequence[Any]) -> set[Path]:
    """The paths of compiled-in numbers and strings that now have another value of the same type."""
    return {
        path_of(reads, position)
        for position, (old, new) in enumerate(zip(reads, refresh(reads, roots), strict=False))
        if old.found.kind == new.found.kind and old != new
        if (old.found.kind == "constant" and old.found.name == new.found.name)
        or (old.found.kind == "literal" and old.parent < 0)
    }


def name_of(reads: Sequence[Read], position: int, root_names: Sequence[str]) -> str:
    """A read as the user would spell it, such as `model.table.rows`."""
    read = reads[position]
    if read.parent < 0:
        return root_names[int(read.key)]
    if read.step in ("global", "cell", "default"):
        return str(read.key)
    if read.step == "python since":
        return f"sys.version_info >= (3, {read.key})"
    owner = name_of(reads, read.parent, root_names)
    if read.step == "longer than":
        return f"{owner}.shape[{read.key[0]}] > {read.key[1]}"
    if read.step == "unit stride":
        return f"{owner}.strides[{read.key}] == {owner}.itemsize"
    if read.step == "entry":
        return f"{owner}[{read.key!r}]"
    if read.step in ("item", "size"):
        return f"{owner}{'.shape' * (read.step == 'size')}[{read.key}]"
    return f"{owner}.{read.key}" if isinstance(read.key, str) else owner


def is_captured(reads: Sequence[Read], position: int) -> bool:
    """Whether a read goes through a global, a closure cell, a default or a class attribute."""
    return bool({"global", "cell", "default", "member"} & set(path_of(reads, position)[::2]))


class Recorder:
    """The reads of one compilation, with the values that they found."""

    def __init__(self, roots: Sequence[Any], changing: Collection[Path] = ()) -> None:
        self.reads: list[Read] = []
        self.values: list[Any] = []
        # Numbers that would be compiled in, had they not been seen to change.
        self.demoted: set[int] = set()
        self._roots = roots
        self._changing = changing
        self._changed_within = {path[:-1] for path in changing}
        self._positions: dict[tuple[Any, ...], int] = {}

    def read(
        self, parent: int, step: str, key: Any, constant: bool | None, pinned: bool = False
    ) -> int:
        """Take a step and return its position. A `pinned` constant is never demoted."""
        identity = (parent, step, key, constant, pinned)
        if identity not in self._positions:
            value = _follow(parent, step, key, self.values, self._roots)
            position = self._positions[identity] = len(self.reads)
            if constant and not pinned and self._changing and parent >= 0:
                path = (*path_of(self.reads, parent), step, key)
                # Where one number of a list or a dict has changed, the others will too.
                changing = path in self._changing or (
                    self.reads[parent].found.kind in ("list", "dict")
                    and path[:-1] in self._changed_within
                )
                if changing and fingerprint(value, False).kind == "number":
                    constant = False
                    self.demoted.add(position)
            self.reads.append(Read(parent, step, key, constant, fingerprint(value, constant)))
            self.values.append(value)
        return self._positions[identity]

    def has_changed(self, parent: int, step: str, key: Any) -> bool:
        """Whether the number one step on has been compiled in before, with another value."""
        return (*path_of(self.reads, parent), step, key) in self._changing

    def peek(self, parent: int, step: str, key: Any) -> Any:
        """The value one step on, only to decide how to `read` it."""
        return _follow(parent, step, key, self.values, self._roots)
