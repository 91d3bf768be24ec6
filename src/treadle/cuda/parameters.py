"""The types of a kernel's parameters, as the C++ compiler reports them through parameters.cuh."""

import enum
import re
from typing import NamedTuple, Self

PROBE = "treadle_probe"


class Kind(enum.IntEnum):
    """The numbers are those of the header. UNKNOWN is for code that came without its types."""

    ANY, STRUCT, BOOL, SIGNED, UNSIGNED, REAL, COMPLEX, ADDRESS, CHAR, UNKNOWN = range(10)


class Passing(enum.IntEnum):
    VALUE, POINTER, CONST_POINTER, VIEW, CONTIGUOUS_VIEW = range(5)


_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}
_REALS = {2: "half", 4: "float", 8: "double"}


class Parameter(NamedTuple):
    """All but `passing` and `rank` describe the element. A `float4` has four `lanes`."""

    passing: Passing
    kind: Kind
    size: int
    alignment: int = 1
    lanes: int = 1
    rank: int = 0

    @classmethod
    def decode(cls, code: int) -> Self:
        fields = []
        for base in (8, 128, 16, 8, 4096):
            code, field = divmod(code, base)
            fields.append(field)
        passing, rank, kind, lanes, alignment = fields
        return cls(Passing(passing), Kind(kind), code, alignment, lanes, rank)

    @property
    def lane_size(self) -> int:
        return self.size // self.lanes

    def _element(self) -> str:
        lanes = str(self.lanes) * (self.lanes > 1)
        match self.kind:
            case Kind.SIGNED:
                return "signed " * (self.size == 1) + _INTEGERS[self.lane_size] + lanes
            case Kind.UNSIGNED:
                return f"uint{lanes}" if lanes else f"unsigned {_INTEGERS[self.size]}"
            case Kind.REAL:
                return _REALS[self.lane_size] + lanes
            case Kind.COMPLEX:
                return f"complex<{_REALS[self.size // 2]}>"
            case Kind.STRUCT | Kind.UNKNOWN:
                return f"{self.kind.name.lower()}<{self.size} bytes>"
        return {Kind.ANY: "void", Kind.ADDRESS: "void*"}.get(self.kind, self.kind.name.lower())

    def __str__(self) -> str:
        forms = ("{}", "{}*", "const {}*", "CArray<{}, {}>", "CArray<{}, {}, true>")
        return forms[self.passing].format(self._element(), self.rank)


def probe(name: str, number: int = 0) -> str:
    """The kernel whose symbol describes another."""
    return f"{PROBE}<{number}, decltype(treadle_describe({name}))>"


def read_probe(symbol: str) -> tuple[int, list[int] | None]:
    """A probe's number, and the codes of the parameters, or None if it describes a variable."""
    number, *codes = map(int, re.findall(r"L[ix](\d+)E", symbol))
    return number, codes if "codes" in symbol else None
