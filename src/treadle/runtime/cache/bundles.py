"""The bundles that this process has loaded, and the search for a kernel in them."""

import functools
import os
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle.capture.fingerprints import Fingerprint
from treadle.capture.reads import followed
from treadle.compiler.job import Interface, Job, Target
from treadle.registry import backend
from treadle.runtime.cache import store
from treadle.runtime.cache.kernels import Suits, tuples
from treadle.tuples import NamedTuple

if TYPE_CHECKING:
    from treadle.runtime.cache.misses import Precedent

_loaded: dict[str, "Bundle | None"] = {}


def requirements() -> dict[str, Any]:
    """What a bundle's maker and its user must share. Python and llvmlite may differ."""
    numpy = int(np.__version__.partition(".")[0])
    return {"compiler": store.own_version(), "numpy": numpy, "assertions": __debug__}


class Match(NamedTuple):
    """A kernel for a call. Its `codes` are alternatives: a cubin, and then PTX."""

    interface: Interface
    codes: list[bytes]
    values: list[Any]


class Bundle:
    def __init__(self, manifest: dict[str, Any], code: bytes) -> None:
        self.manifest, self._code = manifest, code

    def code(self, spans: Sequence[Sequence[int]]) -> list[bytes]:
        return [self._code[start : start + size] for start, size in spans]

    def kernels(self, name: str) -> Iterator[tuple[Job, Interface, Any]]:
        for entry in self.manifest["kernels"].get(name, ()):
            job, interface = tuples(entry["job"]), tuples(entry["interface"])
            yield Job.from_fields(job), Interface.from_fields(interface), entry["code"]

    def agrees(self, recorded: Fingerprint, found: Fingerprint, value: Any) -> bool:
        """Functions are recorded by their text. Known bytecode saves reading it."""
        if not recorded.kind == found.kind == "function":
            return recorded == found
        known = self.manifest["bytecode"].get(found.name)
        return recorded.name in known if known else recorded.name == _text_digest(value)


def _text_digest(function: types.FunctionType) -> str | None:
    from treadle.capture.source import NoSourceError, source_digest

    try:
        return source_digest(function)
    except NoSourceError:
        return None


def load_bundle(path: "str | os.PathLike[str]") -> bool:
    """Use the kernels in a file made by `treadle precompile`, and return whether it is usable.

    One that is missing, damaged or from another release gives a warning, and kernels compile.
    """
    from treadle.runtime.cache.bundle_format import UnusableBundleError, decode

    path = os.path.abspath(path)
    try:
        manifest, code = decode(path)
        for key, needed in requirements().items():
            if manifest["requires"][key] != needed:
                raise UnusableBundleError(_MISMATCHES[key].format(**manifest))
    except (OSError, UnusableBundleError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        warned, _loaded[path] = path in _loaded and _loaded[path] is None, None
        if not warned:
            warnings.warn(
                f"Treadle cannot use the bundle {path}: {cause}. Its kernels will be compiled; "
                "build it again with `treadle precompile`.",
                RuntimeWarning,
                stacklevel=2,
            )
        return False
    _loaded[path] = Bundle(manifest, code)
    return True


_MISMATCHES = {
    "compiler": "it was built by another release of Treadle ({release})",
    "numpy": "it was built with another major version of NumPy",
    "assertions": "Python's -O flag was set differently when it was built",
}


@functools.cache
def _load_from_environment() -> None:
    for path in filter(None, os.environ.get("TREADLE_BUNDLE", "").split(os.pathsep)):
        load_bundle(path)


def _bundles() -> list[Bundle]:
    _load_from_environment()
    return [bundle for bundle in _loaded.copy().values() if bundle is not None]


def _merit(target: Target) -> int:
    """Higher for the newer of two targets that a device runs."""
    return int(backend(target.device, "description").merit(target))


def find(
    job: Job, roots: Sequence[Any], runs: Callable[[Target], bool], suits: Suits
) -> Match | None:
    """The best code for a call among the targets that its device `runs`."""
    candidates = [
        (built.target, bundle, interface, spans)
        for bundle in _bundles()
        for built, interface, spans in bundle.kernels(roots[0].__code__.co_name)
        if built._replace(function=job.function, signature=job.signature, target=job.target) == job
        and runs(built.target)
    ]
    for _, bundle, interface, spans in sorted(candidates, key=lambda each: -_merit(each[0])):
        reads, values, today = [], [], followed(interface.reads, roots)
        for read, (found, value) in zip(interface.reads, today, strict=False):
            if not bundle.agrees(read.found, found, value):
                break
            reads.append(read._replace(found=found))
            values.append(value)
        # A bundle is there so that nothing is compiled, even where that would give better code.
        interface = interface._replace(sharing=interface.sharing._replace(triggers=()))
        if len(values) == len(interface.reads) and suits(interface, values):
            return Match(interface._replace(reads=tuple(reads)), bundle.code(spans), values)
    return None


def find_piece(kind: str, name: str, runs: Callable[[Target], bool]) -> bytes | None:
    """The best build of something that is not a Python kernel."""
    pieces = [
        (Target(*piece["target"]), bundle, piece["code"])
        for bundle in _bundles()
        for piece in bundle.manifest["pieces"].get(f"{kind}/{name}", ())
    ]
    for target, bundle, spans in sorted(pieces, key=lambda each: -_merit(each[0])):
        if runs(target):
            return bundle.code(spans)[0]
    return None


def precedents(name: str, runs: Callable[[Target], bool], target: Target) -> list["Precedent"]:
    """The bundled kernels of a name. One that the device `runs` counts as built for `target`."""
    from treadle.runtime.cache.misses import Precedent

    return [
        Precedent(
            job._replace(target=target) if runs(job.target) else job,
            {},
            interface.reads,
            bundle.agrees,
        )
        for bundle in _bundles()
        for job, interface, _ in bundle.kernels(name)
    ]
