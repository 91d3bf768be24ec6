"""Lowers the body of a `tr.jit` function."""

from treadle.compiler.frontend import calls
from treadle.compiler.frontend.context import Context, Frame
from treadle.compiler.frontend.host import requests
from treadle.compiler.frontend.host.state import Host
from treadle.compiler.ir.nodes import Block, Region, Statement


def run(context: Context, frame: Frame) -> None:
    """Each `return` hands its own value to Python, so that none is joined with another."""
    host = context.host = Host()
    context.on_host = context.follows_numpy = True
    body, at = list[Statement](), context.at
    with context.appending_to(body):
        result = calls.run(context, frame)
        context.frames.append(frame)
        requests.give_back(context, result)
    context.emit(Block((), host.exit, Region(body, None), at))
