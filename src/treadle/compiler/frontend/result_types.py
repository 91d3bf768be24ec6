"""Runs the front end only as far as the type of one value."""

from collections.abc import Collection, Sequence
from typing import Any, NoReturn

import numpy as np

from treadle.capture.reads import Path, Recorder
from treadle.compiler.frontend import calls
from treadle.compiler.frontend.context import Context, MustBeConstant
from treadle.compiler.frontend.entry import lower
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.static_arrays import vectors
from treadle.compiler.frontend.survey import Survey
from treadle.compiler.frontend.values import (
    AbstractValue,
    Complex,
    List,
    Scalar,
    StaticObject,
    Tuple,
    Vector,
)
from treadle.compiler.job import Job
from treadle.errors import CompileError
from treadle.language.introspection import report_type


class _Reported(Exception):  # noqa: N818
    """Ends the lowering. Its argument is the type."""


@handles(report_type)
def _report_type(context: Context, aval: AbstractValue) -> NoReturn:
    raise _Reported(type_of(context, aval))


def type_of(context: Context, aval: AbstractValue) -> Any:
    match aval:
        case Scalar() | Complex():
            cls = calls.call(context, StaticObject(type), [aval])
            assert isinstance(cls, StaticObject)
            return cls.value
        case Vector(shape):
            return np.dtype((vectors.kind_of(aval)[0].name, shape))
        case Tuple(items) if not isinstance(aval, List):
            return tuple(type_of(context, item) for item in items)
    return None


def reported_type(
    job: Job, roots: Sequence[Any], names: list[str], changing: Collection[Path], lenient: bool
) -> tuple[Any, Recorder]:
    """The type of what `roots[0]` gives to `report_type`, or None if it never gets there.

    `lenient` passes over the statements that only the interpreter can run.
    """
    recorder = Recorder(roots, changing)
    try:
        lower(job, recorder, names, {}, Survey() if lenient else None)  # Overrides change no type.
    except _Reported as reported:
        return reported.args[0], recorder
    except (MustBeConstant, CompileError):
        if not recorder.demoted:
            raise
        return reported_type(job, roots, names, (), lenient)
    return None, recorder
