"""Where a module's code comes from, a source or a binary file, and which GPU it is wanted for."""

import functools
import os
import threading
from typing import Any, TextIO

from treadle.backends.cuda.context import Context, gpu
from treadle.backends.cuda.device import device_count
from treadle.backends.cuda.streams import current_ordinal
from treadle.cuda.launch import Function, Loaded
from treadle.cuda.library import Library
from treadle.cuda.recipe import Recipe
from treadle.cuda.units import Symbol
from treadle.driver.kernel import wants_line_info
from treadle.runtime.devices import OPENED, host
from treadle.runtime.targets import parse_target

_WITHOUT_GPU = 90
_REMEMBERED = 128

# As in CuPy, equal modules are one module: they share variables, and a second is free.
_libraries: dict[object, Library] = {}
_remembering = threading.RLock()


@functools.cache
def _has_gpu() -> bool:
    return any(device.kind == "cuda" for device in OPENED) or device_count() > 0


def _library(*setting: Any) -> Library:
    key = (*setting, host().recording)
    with _remembering:
        library = _libraries.pop(key, None)
        if library is None or not library.is_current():
            library = Library(*setting)
        _libraries[key] = library
        if len(_libraries) > _REMEMBERED:
            del _libraries[
                next(k for k, v in _libraries.items() if not v.holds_variables or v is library)
            ]
    return library


class Source:
    def __init__(self, recipe: Recipe, listed: tuple[str, ...]) -> None:
        self._recipe, self._listed = recipe, listed
        self._libraries: dict[int, Library] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Source, (self._recipe, self._listed)

    def _for(self, capability: int) -> Library:
        if capability not in self._libraries:
            found = _library(self._recipe, self._listed, capability, wants_line_info())
            self._libraries.setdefault(capability, found)
        return self._libraries[capability]

    def _wanted(self, target: str | None = None) -> list[Library]:
        """What to compile for, when no launch says."""
        if target is not None:
            if target == "cuda" or parse_target(target).device != "cuda":
                raise ValueError(f'CUDA C++ needs a target such as "cuda:sm_90", not {target!r}')
            return [self._for(int(target.partition("_")[2]))]
        if recording := host().recording:
            return [self._for(target.capability) for target in recording.targets_of("cuda")]
        if _has_gpu():
            return [self._for(gpu(current_ordinal()).capability)]
        return [self._for(int(self._recipe.architecture.rstrip("af") or _WITHOUT_GPU))]

    def compile(self, log_stream: TextIO | None, target: str | None) -> None:
        for library in self._wanted(target):
            library.compile(log_stream)

    def prepare(
        self, name: str, log_stream: TextIO | None = None, target: str | None = None
    ) -> list[Symbol]:
        """Compile a kernel, without loading it."""
        return [library.symbol(name, log_stream) for library in self._wanted(target)]

    def function(self, name: str, device: Context) -> Function:
        return self._for(device.capability).function(name, device)

    def variable_size(self, name: str) -> int:
        return max((library.variable(name)[1] for library in self._wanted()), default=0)

    def module(self, device: Context, variable: str) -> tuple[Loaded, str]:
        return self._for(device.capability).module(device, variable)

    def whole(self, device: Context) -> tuple[Loaded, dict[str, str]]:
        return self._for(device.capability).whole(device)


class Binary:
    """A cubin, PTX or fatbin file. It is read when it is first needed."""

    def __init__(self, path: str) -> None:
        self._path = os.path.abspath(path)
        self._loaded: dict[int, Loaded] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Binary, (self._path,)

    def _content(self) -> bytes:
        with open(self._path, "rb") as file:
            return file.read()

    def _on(self, device: Context) -> Loaded:
        if device.ordinal not in self._loaded:
            self._loaded.setdefault(device.ordinal, Loaded(device, self._content()))
        return self._loaded[device.ordinal]

    def _current(self) -> Loaded | None:
        if _has_gpu() and not host().recording:
            return self._on(gpu(current_ordinal()))
        self._content()
        return None

    def compile(self, log_stream: TextIO | None, target: str | None) -> None:
        self._current()

    def prepare(
        self, name: str, log_stream: TextIO | None = None, target: str | None = None
    ) -> list[Symbol]:
        if loaded := self._current():
            loaded.untyped(name)
        return []

    def function(self, name: str, device: Context) -> Function:
        return self._on(device).untyped(name)

    def variable_size(self, name: str) -> int:
        return 0

    def module(self, device: Context, variable: str) -> tuple[Loaded, str]:
        return self._on(device), variable

    def whole(self, device: Context) -> tuple[Loaded, dict[str, str]]:
        return self._on(device), {}
