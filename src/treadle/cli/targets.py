"""The `--target` option."""

import argparse
from collections.abc import Iterable

from treadle.cli.usage import UsageError
from treadle.compiler.job import Target
from treadle.registry import KINDS
from treadle.runtime.targets import parse_target


def configure(parser: argparse.ArgumentParser, default: str) -> None:
    """Add the option. `default` says in words what happens without it."""
    parser.add_argument(
        "--target",
        action="append",
        default=[],
        help="a device, or a kind such as cpu:x86-64-v3, cuda:sm_80,sm_90 or opencl:apple; "
        f"may be repeated (default: {default})",
    )


def chosen(texts: Iterable[str]) -> list[Target]:
    """The targets named, each once. After a comma, the device before it may be left out."""
    targets: list[Target] = []
    for text in texts:
        for position, name in enumerate(text.split(",")):
            if position and ":" not in name and name not in KINDS:
                name = f"{targets[-1].device}:{name}"
            try:
                targets.append(parse_target(name))
            except ValueError as error:
                raise UsageError(str(error)) from None
    return list(dict.fromkeys(targets))
