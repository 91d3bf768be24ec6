"""A `NamedTuple` whose classes are quick to define, for the modules that a first launch imports.

The standard one compiles source for each class, which for a hundred of them takes 17 ms.
"""

import collections
import functools
import types
from typing import TYPE_CHECKING, Any

__all__ = ["NamedTuple"]


@functools.cache
def _template(length: int) -> Any:
    return collections.namedtuple("_template", [f"f{n}" for n in range(length)])


def _replace(self: Any, /, **changes: Any) -> Any:
    new = tuple.__new__(type(self), map(changes.pop, self._fields, self))
    if changes:
        raise TypeError(f"{type(self).__name__} has no field {', '.join(changes)}")
    return new


def _shown(self: Any) -> str:
    fields = (f"{name}={value!r}" for name, value in self._asdict().items())
    return f"{type(self).__name__}({', '.join(fields)})"


class _Maker(type):
    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> Any:
        made: Any = type(name, (tuple,), {**namespace, "__slots__": ()})
        fields = made._fields = tuple(made.__annotations__)
        setattr(made, "__match_args__", fields)  # noqa: B010
        template = vars(_template(len(fields)))
        new = template["__new__"].__func__
        code = new.__code__.replace(co_varnames=("_cls", *fields))
        defaults = tuple(namespace[field] for field in fields if field in namespace)
        made.__new__ = staticmethod(types.FunctionType(code, new.__globals__, name, defaults))
        for n, field in enumerate(fields):
            setattr(made, field, template[f"f{n}"])
        for method in ("_make", "_asdict", "__getnewargs__"):
            setattr(made, method, template[method])
        made._replace, made.__repr__ = _replace, namespace.get("__repr__", _shown)
        return made


if TYPE_CHECKING:
    from typing import NamedTuple
else:
    NamedTuple = type.__new__(_Maker, "NamedTuple", (), {})
