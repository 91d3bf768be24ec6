"""Describes a Python value by everything about it that compiled code may depend on.

A fingerprint is a record of strings, ints and bools. It holds no address, file name or hash-seeded
order, so it means the same in another process.
"""

import _thread
import builtins
import collections
import enum
import functools
import types
from typing import Any, TypeAlias

import numpy as np

from treadle.capture import containers
from treadle.capture.arrays import (
    ARRAYS,
    ELEMENT_TYPES,
    ArrayFingerprint,
    Unusable,
    describe_array,
    refusal,
)
from treadle.capture.code_table import CodeTable
from treadle.capture.digests import hex_digest
from treadle.tuples import NamedTuple


class ValueFingerprint(NamedTuple):
    """Of anything but an array that a kernel can take."""

    kind: str
    name: str = ""  # its type, module or class, the hash of its code, or what is refused
    detail: Any = None  # whatever else counts, such as a constant's value or a refusal's remedy
    is_flag: bool = False  # whether a number is an `enum.Flag`


Fingerprint: TypeAlias = ValueFingerprint | ArrayFingerprint


def fingerprint_from(fields: tuple[Any, ...]) -> Fingerprint:
    """Rebuild one from a plain tuple."""
    return ArrayFingerprint(*fields) if fields[0] == "array" else ValueFingerprint(*fields)


# These count by version: what a kernel reads from them is not recorded.
_VERSIONED_PACKAGES = frozenset(
    {"builtins", "cmath", "math", "numpy", "operator", "_operator", "treadle"}
)

_REFUSED: dict[type, tuple[str, str]] = {
    list: ("a subclass of list", "Convert it with `list(...)`."),
    **dict.fromkeys(
        (dict, getattr(builtins, "frozendict", dict)),
        ("a special kind of dict", "Convert it with `dict(...)`."),
    ),
    set: ("a set", "Use a tuple or an array."),
    _thread._local: ("a threading.local", "Pass its fields."),
    frozenset: ("a set", "Use a tuple or an array."),
}
# Their arrays have labels, or are not in memory, and so do not subscript as NumPy's do.
_CONVERTED_BY = {
    **dict.fromkeys(("pandas", "xarray", "polars", "pyarrow"), "`.to_numpy()`"),
    **dict.fromkeys(("dask", "h5py", "zarr", "netCDF4"), "`np.asarray(...)`"),
}

# A launch through Python makes one for each read, and finding it is quicker than making it.
_record = functools.lru_cache(maxsize=1024, typed=True)(ValueFingerprint)

_DICTS = (dict, collections.OrderedDict)
_LITERALS = (str, range, slice, np.dtype, np.finfo, np.iinfo)


class _Missing:
    """The result of reading a name, a cell or an attribute that does not exist."""


MISSING = _Missing()

_CODE_DIGESTS: CodeTable[str] = CodeTable()


def is_versioned(module_name: object) -> bool:
    """Whether a module belongs to Python, NumPy or Treadle."""
    return isinstance(module_name, str) and module_name.partition(".")[0] in _VERSIONED_PACKAGES


def code_digest(code: types.CodeType) -> str:
    """A hash of what the code does and of its lines, counted from its own first line."""
    digest = _CODE_DIGESTS.get(code)
    if digest is None:
        first = code.co_firstlineno
        content = (
            code.co_name,
            code.co_code,
            code.co_exceptiontable,
            [_constant_text(constant, first) for constant in code.co_consts],
            (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars),
            (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
            code.co_flags & 0x2AC,  # *args, **kwargs, and the kinds of generator
            [(start, line and line - first) for start, _, line in code.co_lines()],
        )
        digest = hex_digest(repr(content).encode())
        _CODE_DIGESTS.keep(code, digest)
    return digest


def _constant_text(constant: object, first_line: int) -> str:
    if isinstance(constant, types.CodeType):
        return f"{code_digest(constant)}+{constant.co_firstlineno - first_line}"
    if isinstance(constant, frozenset):
        return repr(sorted(map(repr, constant)))
    return repr(constant)


def number_type(value: object) -> str | None:
    """`int`, `float` or `complex` for Python's weak numbers, a dtype name for others, else None."""
    if isinstance(value, np.generic):
        return ELEMENT_TYPES.get(value.dtype)
    if isinstance(value, bool):
        return "bool"
    if isinstance(value, int):
        return "int"
    if isinstance(value, float):
        return "float"
    return "complex" if isinstance(value, complex) else None


def fingerprint(value: Any, constant: bool | None) -> Fingerprint:
    """Describe `value`. A number's own value is included only if it is to be `constant`.

    If that is None, nor is a string, or the length of a container whose items are alike.
    """
    if isinstance(value, ARRAYS):
        if (unusable := refusal(value)) is None:
            return describe_array(value)
        value = unusable
    number = number_type(value)
    if number is not None:
        described = _describe_number(value, number, constant)
        is_flag = isinstance(value, enum.Flag) and described.kind != "refused"
        return described._replace(is_flag=True) if is_flag else described
    if isinstance(value, types.FunctionType):
        if is_versioned(value.__globals__.get("__name__")):
            return _record("library function", value.__module__, value.__qualname__)
        return _record("function", code_digest(value.__code__))
    if value is MISSING:
        return _record("missing")
    if constant is None and type(value) is str:
        return _record("text")
    if value is None or value is Ellipsis or isinstance(value, _LITERALS):
        return ValueFingerprint("literal", repr(value))
    if isinstance(value, tuple):
        return _record("tuple", "plain" if type(value) is tuple else "named", len(value))
    if constant is None and containers.kind_of(type(value)):
        if found := containers.describe(value):
            return ValueFingerprint("container", type(value).__name__, found.option)
    if type(value) is list:
        return _record("list", "", len(value))
    if type(value) in _DICTS:
        return _describe_dict(value)
    if isinstance(value, types.ModuleType):
        return _record("module", value.__name__ if is_versioned(value.__name__) else "")
    if isinstance(value, type):
        return _record("class", _class_name(value))
    if isinstance(value, types.BuiltinFunctionType | np.ufunc) or _is_numpy_function(value):
        # Before NumPy 2.2, ufuncs have no module.
        of_numpy = isinstance(value, np.ufunc) and getattr(np, value.__name__, None) is value
        module = "numpy" if of_numpy else getattr(value, "__module__", None)
        module = "math" if module == "math.integer" else module  # A bundle serves every Python.
        return _record("builtin", module or "", value.__name__)
    if isinstance(value, enum.Enum):
        return _record("object", _class_name(type(value)), value.name)
    if isinstance(value, Unusable):
        return _record("refused", value.what, value.remedy)
    for refused, reason in _REFUSED.items():
        if isinstance(value, refused):
            return _record("refused", *reason)
    if (converted := needs_converting(value)) is not None:
        return _record("refused", converted.what, converted.remedy)
    if isinstance(value, np.generic):
        return _record(
            "refused", f"a {type(value).__name__}", "Convert it to a bool, an int or a float."
        )
    return _record("object", _class_name(type(value)))


def entry_name(key: Any) -> Any:
    """A dict's key as a plain value that means the same in another process, or else `MISSING`."""
    if type(key) is tuple:
        names = tuple(map(entry_name, key))
        return names if all(type(part) in _PLAIN_KEYS for part in key) else MISSING
    if isinstance(key, enum.Enum):
        return key.value if isinstance(key, int | str) else f"{type(key).__name__}.{key.name}"
    return key if type(key) in _PLAIN_KEYS else MISSING


_PLAIN_KEYS = (str, int, float, bool, type(None))


def _describe_dict(value: dict[Any, Any]) -> ValueFingerprint:
    names = list(map(entry_name, value))
    if MISSING in names:
        remedy = "Use strings, Python's numbers, members of an enum, or tuples."
        return _record("refused", "a dict with another kind of key", remedy)
    return ValueFingerprint(
        "dict", "", repr([*zip(names, [type(k).__name__ for k in value], strict=True)])
    )


def needs_converting(value: Any) -> Unusable | None:
    """Why a kernel cannot take an array of pandas, xarray or their like as it is."""
    for cls in type(value).__mro__ if hasattr(type(value), "__array__") else ():
        library = str(cls.__module__).partition(".")[0]
        if library in _CONVERTED_BY:
            part = "each of its variables" if hasattr(cls, "data_vars") else "it"
            remedy = f"Convert {part} with {_CONVERTED_BY[library]}."
            return Unusable(f"an instance of {library}'s {cls.__name__}", remedy)
    return None


def _describe_number(value: Any, number: str, constant: bool | None) -> ValueFingerprint:
    if constant:
        parts = (value.real, value.imag) if "complex" in number else (value,)
        is_whole = "int" in number or number == "bool"
        return _record(
            "constant", number, hex(int(value)) if is_whole else " ".join(map(_exactly, parts))
        )
    if number == "int" and not -(2**63) <= value < 2**63:
        return _record(
            "refused", "an int beyond 64 signed bits", "Pass `np.uint64(...)` or a float."
        )
    return _record("number", number)


def _exactly(number: Any) -> str:
    """Text for `float.fromhex`. Python's own leaves out the sign of a NaN."""
    text = float(number).hex()
    return "-nan" if text == "nan" and np.signbit(number) else text


def _is_numpy_function(value: object) -> bool:
    if type(value).__name__ == "cython_function_or_method":
        return str(value.__module__).startswith("numpy.random")
    return type(value) is type(np.dot) or type(value).__module__ == "uarray"  # as `scipy.fft.fft`


def _class_name(cls: type) -> str:
    """Users' classes go by bare name: all that matters about them is read member by member."""
    return f"{cls.__module__}.{cls.__name__}" if is_versioned(cls.__module__) else cls.__name__
