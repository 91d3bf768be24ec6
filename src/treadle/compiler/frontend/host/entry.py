"""Lowers the body of a `tr.jit` function."""

from treadle.compiler.frontend import calls, scopes
from treadle.compiler.frontend.containers import arguments, fields
from treadle.compiler.frontend.containers.forms import Inference
from treadle.compiler.frontend.context import Context, Frame
from treadle.compiler.frontend.host import requests
from treadle.compiler.frontend.host.state import Host
from treadle.compiler.frontend.open_arrays import MustBeInMemory
from treadle.compiler.ir.nodes import Block, Region, Statement
from treadle.errors import CompileError


def begin(context: Context, inference: Inference | None, unrolls: bool) -> None:
    """Before the arguments are read. `inference` is what earlier passes have found."""
    context.host = Host(inference or Inference(unrolls), arguments.Given())
    context.on_host = context.follows_numpy = True
    context.host.inference.begin(context)
    arguments.begin(context)
    fields.begin(context)


def run(context: Context, frame: Frame) -> None:
    """Each `return` hands its own value to Python, so that none is joined with another."""
    host, body, at = context.host, list[Statement](), context.at
    assert host is not None
    if scopes.is_generator(frame.definition):
        context.fail(
            "a generator cannot be called from Python",
            "Return a list, or loop over the generator in another `tr.jit` function.",
        )
    try:
        with context.appending_to(body):
            result = calls.run(context, frame)
            context.frames.append(frame)
            requests.give_back(context, result)
        context.frames[:], context.at, context.site, context.heap = [frame], at, (0, 0), {}
        frame.variables = {}
        with context.appending_to(host.given.start_up):
            arguments.take(context)
        fields.prepare(context)
        host.inference.end()
    except CompileError as error:
        if not host.inference.is_stale:
            arguments.close_short(context, error)
    if host.inference.is_stale:
        raise MustBeInMemory(set())
    context.emit(Block((), host.exit, Region((*host.prologue, *body), None), at))
