"""Shows a `torch.nn.Module` as a plain object, with its parameters and submodules as fields."""

import sys
import weakref
from typing import Any, NoReturn

_HELD = ("_parameters", "_buffers", "_modules")
_STAND_INS: weakref.WeakKeyDictionary[type, type] = weakref.WeakKeyDictionary()


def is_module(cls: type) -> bool:
    return issubclass(cls, getattr(sys.modules.get("torch.nn"), "Module", ()))


def as_plain(module: Any) -> Any:
    nn, own = sys.modules["torch.nn"], vars(module)
    if type(module) in (nn.Sequential, nn.ModuleList, nn.ParameterList):
        return tuple(module)
    if type(module) in (nn.ModuleDict, nn.ParameterDict):
        return dict(module.items())
    held = {name: value for table in _HELD for name, value in own.get(table, {}).items()}
    if not held:
        return module
    if type(module) not in _STAND_INS:
        _STAND_INS[type(module)] = _stand_in(type(module))
    plain: Any = object.__new__(_STAND_INS[type(module)])
    hidden = nn.Module.__annotations__.keys() - {"training"}
    vars(plain).update({name: own[name] for name in own if name not in hidden}, **held)
    return plain


def _stand_in(cls: type) -> type:
    """It has the methods that are not PyTorch's own."""
    bases = (base for base in cls.__mro__[-2::-1] if not base.__module__.startswith("torch."))
    members = {name: member for base in bases for name, member in vars(base).items()}
    members = {n: m for n, m in members.items() if n not in ("__dict__", "__weakref__")}
    members |= {"__setattr__": _refuse, "__module__": __name__}
    if "forward" in members:
        members.setdefault("__call__", members["forward"])
    return type(cls.__name__, (), members)


def _refuse(self: Any, name: str, value: Any) -> NoReturn:
    raise AttributeError("compiled code cannot assign to a field of a torch.nn.Module")
