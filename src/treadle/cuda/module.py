"""`RawModule`: the kernels and variables of a CUDA C++ source or of a binary file."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np

from treadle.backends.cuda.context import gpu
from treadle.backends.cuda.streams import current_ordinal
from treadle.cuda.kernel import LoadedKernel, RawKernel
from treadle.cuda.launch import Loaded
from treadle.cuda.origins import Binary, Source
from treadle.cuda.recipe import checked_name, make_recipe, strings
from treadle.errors import DeviceError
from treadle.runtime.array import make, require_supported
from treadle.runtime.devices import host, zeros

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


class LoadedModule:
    """A module that the driver has loaded on one GPU. It stays loaded while this object lives."""

    ptr: int
    """The `CUmodule`."""
    mapping: dict[str, str]
    """The symbol of each of the `name_expressions`."""

    def __init__(self, loaded: Loaded, mapping: dict[str, str]) -> None:
        self._loaded, self.ptr, self.mapping = loaded, loaded.ptr, mapping

    def get_function(self, name: str) -> LoadedKernel:
        """The kernel that has this symbol."""
        return self._loaded.untyped(checked_name(name))

    def get_global_var(self, name: str) -> int:
        """The address of the variable that has this symbol."""
        return self._loaded.variable(checked_name(name), ordered=False)._pointer


class RawModule:
    """CUDA C++ `code`, or the cubin or PTX file at `path`. Nothing is compiled until it is needed.

    The parameters are those of `cupy.RawModule`. Template instances need not be listed in
    `name_expressions`. `backend="nvcc"` runs `$NVCC` or `nvcc`, and finds only `extern "C"`
    kernels. `-dc` links the device runtime. A GPU that is newer than the compiler gets PTX,
    which does not work with `-dc`. `jitify=True` compiles as C++17 or later; it leaves host headers
    such as `<vector>` empty, and leaves out with a warning any header that is not found.

    Only the sizes of parameters are known for a kernel from `path`, in C++03, or `extern "C"` in a
    namespace. A Python number then becomes the C number of that size, and the driver needs CUDA
    12.4. With NVRTC 12, a source that names a header by a macro is neither cached nor bundled.
    """

    __module__ = "treadle.cuda"

    code: str | None
    """The source, or None if the code comes from a file."""
    file_path: str | None
    """The cubin, PTX or fatbin file, or None if there is a source."""
    options: tuple[str, ...]
    """The compiler's options."""
    backend: str
    """The compiler, which is "nvrtc" or "nvcc"."""
    enable_cooperative_groups: bool
    """Whether launches are cooperative, so that a whole grid can synchronise."""
    name_expressions: tuple[str, ...] | None
    """The template instances and other C++ names that `compile` builds."""

    def __init__(
        self,
        code: str | None = None,
        *,
        path: str | os.PathLike[str] | None = None,
        options: Iterable[str] = (),
        backend: str = "nvrtc",
        translate_cucomplex: bool = False,
        enable_cooperative_groups: bool = False,
        name_expressions: Iterable[str] | None = None,
        jitify: bool | None = None,
    ) -> None:
        if (code is None) == (path is None):
            raise TypeError("give exactly one of `code` and `path`")
        self.code, self.file_path = code, None if path is None else os.fspath(path)
        self.options, self.backend = strings(options, "options"), backend
        self.enable_cooperative_groups = enable_cooperative_groups
        self.name_expressions = None
        if name_expressions is not None:
            if code is None or backend != "nvrtc":
                raise ValueError('`name_expressions` needs `code` and backend="nvrtc"')
            names = strings(name_expressions, "name_expressions")
            self.name_expressions = tuple(map(checked_name, names))
        self._kernels: dict[str, RawKernel] = {}
        self._origin: Source | Binary
        if code is not None:
            recipe = make_recipe(code, self.options, backend, translate_cucomplex, jitify)
            self._origin = Source(recipe, tuple(dict.fromkeys(self.name_expressions or ())))
        elif jitify:
            raise ValueError("jitify needs `code`")
        else:
            self._origin = Binary(str(self.file_path))

    def compile(self, log_stream: TextIO | None = None, *, target: str | None = None) -> None:
        """Compile all the listed names now, in parallel. It needs no GPU.

        `target`, such as "cuda:sm_90", is the current GPU by default. The compiler's messages go
        to `log_stream`.
        """
        self._origin.compile(log_stream, target)

    @property
    def module(self) -> LoadedModule:
        """The plain kernels, listed names and variables, loaded together on the current GPU."""
        if host().recording:
            raise DeviceError("`treadle precompile` uses no GPU, so it loads no module")
        return LoadedModule(*self._origin.whole(gpu(current_ordinal())))

    def get_function(self, name: str) -> RawKernel:
        """A kernel, such as "saxpy" or "gate<float, 2>", compiled if need be."""
        if checked_name(name) not in self._kernels:
            kernel = RawKernel._of(self, name)
            kernel.compile()
            self._kernels.setdefault(name, kernel)
        return self._kernels[name]

    def get_global(self, name: str, dtype: "DTypeLike | None" = None) -> Any:
        """A `__device__` or `__constant__` variable on the current GPU.

        With a `dtype` it is a 1-D `tr.Array` on the variable's memory. Without one it is a
        `cupy.cuda.MemoryPointer`, as in CuPy.
        """
        checked_name(name)
        if dtype is None:
            return self._cupy_pointer(name)
        element = np.dtype(dtype)
        require_supported(np.empty(0, element))
        if host().recording:
            size = self._origin.variable_size(name)
            return zeros(_count(name, size, element), element, device="cuda")
        module, symbol = self._origin.module(gpu(current_ordinal()), name)
        content = module.variable(symbol, ordered=True)
        place = (content._memory, content._device, content._pointer)
        return make(*place, element, (_count(name, content.size, element),), (element.itemsize,))

    def _cupy_pointer(self, name: str) -> Any:
        remedy = f"Ask for a tr.Array instead, as in `get_global({name!r}, np.float32)`."
        if host().recording:
            raise DeviceError(f"`treadle precompile` uses no GPU, and has no pointers.\n{remedy}")
        try:
            from cupy.cuda import MemoryPointer, UnownedMemory
        except ImportError:
            raise TypeError(f"without a dtype, `get_global` needs CuPy.\n{remedy}") from None
        module, symbol = self._origin.module(gpu(current_ordinal()), name)
        view = module.variable(symbol, ordered=False)
        return MemoryPointer(UnownedMemory(view._pointer, view.size, view, module.gpu.ordinal), 0)


def _count(name: str, size: int, dtype: np.dtype[Any]) -> int:
    if size % dtype.itemsize:
        raise ValueError(f"`{name}` has {size} bytes, which is no whole number of {dtype}")
    return size // dtype.itemsize
