"""Decides where a kernel runs, from the arrays that it uses."""

from collections.abc import Sequence
from typing import Any

from treadle.capture.arrays import DeviceArray, is_writable
from treadle.capture.reads import is_captured, name_of
from treadle.compiler.job import TABLE_BYTES, Interface


def device_name(interface: Interface, values: Sequence[Any], names: Sequence[str]) -> str:
    """The one device that all the arrays are on, apart from small captured host tables."""
    gpus: dict[int, int] = {}
    hosted = []
    for read in interface.arrays:
        if isinstance(values[read], DeviceArray):
            gpus.setdefault(values[read]._ordinal, read)
        else:
            hosted.append(read)
    if not gpus:
        return "cpu"
    (ordinal, first), *others = gpus.items()
    device = f"cuda:{ordinal}"

    def mixed(read: int, place: str, detail: str = "") -> ValueError:
        one, other = (name_of(interface.reads, position, names) for position in (read, first))
        return ValueError(
            f"`{one}` is on {place} and `{other}` is on {device}, but a kernel's arrays must be "
            f'on one device.{detail}\nMove it with tr.to({one}, "{device}").'
        )

    if others:
        raise mixed(others[0][1], f"cuda:{others[0][0]}")
    for read in hosted:
        if not is_captured(interface.reads, read):
            raise mixed(read, "cpu")
        if read in interface.written:
            raise mixed(
                read, "cpu", " A captured host array travels with a launch only if it is just read."
            )
    if sum(values[read].nbytes for read in hosted) > TABLE_BYTES:
        largest = max(hosted, key=lambda read: values[read].nbytes)
        raise mixed(
            largest,
            "cpu",
            f" Captured host arrays travel with a launch only up to {TABLE_BYTES} bytes in all.",
        )
    return device


def require_writable(interface: Interface, values: Sequence[Any], names: Sequence[str]) -> None:
    for read in interface.written:
        if not is_writable(values[read]):
            name = name_of(interface.reads, read, names)
            raise ValueError(
                f"`{name}` is read-only, but the kernel stores to it. Pass a writable copy."
            )
