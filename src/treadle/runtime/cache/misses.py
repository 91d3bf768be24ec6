"""Says why a kernel has to be compiled, by comparing the call with earlier compilations."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from treadle.capture.arrays import ArrayFingerprint
from treadle.capture.fingerprints import Fingerprint
from treadle.capture.reads import Read, followed, name_of
from treadle.compiler.job import Job
from treadle.runtime.cache import store
from treadle.runtime.cache.kernels import tuples
from treadle.tuples import NamedTuple

_NAMED = 3


class Precedent(NamedTuple):
    """An earlier compilation. `agrees` says whether a value still has a recorded fingerprint."""

    job: Job
    versions: dict[str, str]
    reads: tuple[Read, ...]
    agrees: Callable[[Fingerprint, Fingerprint, Any], bool] = lambda old, new, _: old == new


def _name(function: Any) -> str:
    return store.digest((function.__code__.co_filename, function.__qualname__))


def note(function: Any, job: Job, versions: dict[str, str], reads: Sequence[Read]) -> None:
    """Remember a function's latest compilation, to explain its next."""
    content = json.dumps([job, versions, reads]).encode()
    store.write("latest", _name(function), content, f"note on {function.__name__}")


def latest(function: Any) -> list[Precedent]:
    content = store.read("latest", _name(function))
    try:
        job, versions, reads = tuples(json.loads(content or b"null"))
        return [Precedent(Job.from_fields(job), versions, tuple(map(Read.from_fields, reads)))]
    except (TypeError, ValueError):  # There is none, or another release wrote it.
        return []


def explain(
    precedents: Iterable[Precedent], today: Precedent, roots: Sequence[Any], names: Sequence[str]
) -> str:
    """What differs from the closest precedent."""
    found = [_differences(precedent, today, roots, names) for precedent in precedents]
    if not found:
        return "no bundle or cache holds it"
    closest = min(found, key=len)
    more = f"; and {len(closest) - _NAMED} more" if len(closest) > _NAMED else ""
    return "; ".join(closest[:_NAMED]) + more or "its cache entry is missing or damaged"


def _differences(
    old: Precedent, new: Precedent, roots: Sequence[Any], names: Sequence[str]
) -> list[str]:
    found = [
        f"the version of {part} changed from {version} to {new.versions[part]}"
        for part, version in old.versions.items()
        if new.versions.get(part, version) != version
    ]
    if old.job.target != new.job.target:
        one, other = (job.target.name for job in (old.job, new.job))
        found.append(f"it was built for {one}, not {other if one != other else 'these features'}")
    for label, before, after in (
        ("the range's", old.job.geometry, new.job.geometry),
        ("the option", old.job.options, new.job.options),
    ):
        pairs = zip(before._fields, before, after, strict=True)
        found += [f"{label} `{field}` changed from {a} to {b}" for field, a, b in pairs if a != b]
    stale: set[int] = set()
    for position, (now, value) in enumerate(followed(old.reads, roots)):
        read = old.reads[position]
        if read.parent in stale:
            stale.add(position)
        elif not old.agrees(read.found, now, value):
            stale.add(position)
            found.append(_change(name_of(old.reads, position, names), read.found, now))
    return found


def _change(name: str, old: Fingerprint, new: Fingerprint) -> str:
    if old.kind == new.kind == "function":
        return f"the code of `{name}` changed"
    before, after = _described(old), _described(new)
    if isinstance(old, ArrayFingerprint) and isinstance(new, ArrayFingerprint) and before == after:
        return f"the alignment of `{name}` changed from {old.alignment} to {new.alignment} bytes"
    return f"`{name}` changed from {before} to {after}"


def _described(found: Fingerprint) -> str:
    if isinstance(found, ArrayFingerprint):
        traits = {"strided": found.unit_stride, "unaligned": found.alignment, "huge": found.narrow}
        unusual = "".join(f"{word} " for word, is_usual in traits.items() if not is_usual)
        return f"a {found.rank}-D {unusual}{found.name} array on {found.device}"
    name, detail = found.name, found.detail
    match found.kind:
        case "constant" if "complex" not in name:
            number = float.fromhex(detail) if "float" in name else int(detail, 16)
            return repr(number) if name in ("int", "float") else f"{name}({number})"
        case "number" | "constant":
            return f"a number of type {name}"
        case "tuple":
            return f"a tuple of {detail}"
        case "literal" | "refused":
            return name
        case "missing":
            return "undefined"
        case "function":
            return "a function"
    return " ".join(filter(None, (found.kind, name, detail)))
