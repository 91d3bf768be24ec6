"""The table from Python's, NumPy's and Treadle's functions to the code that compiles them."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

from treadle.compiler.frontend.values import Term

# Takes the context, then the call's arguments as terms.
Handler: TypeAlias = Callable[..., Term]
_Handler = TypeVar("_Handler", bound=Handler)

# By identity, since a callee need not be hashable. The function is kept to keep its id taken.
HANDLERS: dict[int, tuple[object, Handler]] = {}


def handles(*functions: object) -> Callable[[_Handler], _Handler]:
    """Make the decorated function what a call to any of `functions` compiles to."""

    def register(handler: _Handler) -> _Handler:
        HANDLERS.update({id(function): (function, handler) for function in functions})
        return handler

    return register


def handler_for(function: object) -> Handler | None:
    entry = HANDLERS.get(id(function))
    return entry and entry[1]
