"""Keeps `torch.compile` from tracing into Treadle, and has it make each call one node of its graph.

Dynamo would otherwise try to compile the launcher and the compiler, and turn their NumPy into
PyTorch. It has to be told before it meets their first frame, and it may be imported at any time.
"""

import contextlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from treadle.hooks import DYNAMO

_DYNAMO = "torch._dynamo"


def keep_out() -> None:
    if _DYNAMO in sys.modules:
        _tell(sys.modules[_DYNAMO])
    else:
        sys.meta_path.insert(0, _AfterImport())


def _tell(dynamo: Any) -> None:
    dynamo.trace_rules.add("treadle")
    # With a version of PyTorch that lacks what this needs, each call is a graph break.
    with contextlib.suppress(AttributeError, ImportError, TypeError):
        DYNAMO.load()


class _AfterImport:
    """Finds no module itself. It stands in for the loader of Dynamo, until that loads."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if name == _DYNAMO else ():
            if (spec := finder.find_spec(name, path, target)) is not None:
                self._loader: Any = spec.loader
                spec.loader = self  # type: ignore[assignment]
                return spec
        return None

    def create_module(self, spec: ModuleSpec) -> Any:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = module.__spec__.loader = self._loader  # type: ignore[union-attr]
        self._loader.exec_module(module)
        _tell(module)
