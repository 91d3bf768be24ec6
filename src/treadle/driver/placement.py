"""Decides where a kernel runs, from the arrays that it uses."""

from collections.abc import Sequence
from typing import Any

from treadle.capture.arrays import DeviceArray, is_writable
from treadle.capture.reads import is_captured, name_of
from treadle.compiler.job import TABLE_BYTES, Interface
from treadle.registry import HOST
from treadle.runtime.devices import Device, find_device, host


def device_for(
    interface: Interface, values: Sequence[Any], names: Sequence[str], named: str | None = None
) -> Device:
    """The one device that all the arrays are on, apart from small captured host tables.

    If there are no others, it is the one that is `named`.
    """
    accelerators: dict[Device, int] = {}
    hosted = []
    for read in interface.arrays:
        if isinstance(values[read], DeviceArray):
            accelerators.setdefault(values[read]._device, read)
        else:
            hosted.append(read)
    if not accelerators:
        is_free = named and all(_is_table(interface, values, read) for read in hosted)
        return find_device(named) if named and is_free else host()
    (device, first), *others = accelerators.items()
    room = device.description.table_bytes

    def mixed(read: int, place: str, detail: str = "") -> ValueError:
        one, other = (name_of(interface.reads, position, names) for position in (read, first))
        return ValueError(
            f"`{one}` is on {place} and `{other}` is on {device.name}, but a kernel's arrays "
            f'must be on one device.{detail}\nMove it with tr.to({one}, "{device.name}").'
        )

    if others:
        raise mixed(others[0][1], others[0][0].name)
    for read in hosted:
        if not is_captured(interface.reads, read):
            raise mixed(read, HOST)
        if read in interface.written:
            raise mixed(
                read, HOST, " A captured host array travels with a launch only if it is just read."
            )
    if sum(values[read].nbytes for read in hosted) > room:
        largest = max(hosted, key=lambda read: values[read].nbytes)
        raise mixed(
            largest,
            HOST,
            f" Captured host arrays travel with a launch only up to {room} bytes in all.",
        )
    return device


def _is_table(interface: Interface, values: Sequence[Any], read: int) -> bool:
    is_small = values[read].nbytes <= TABLE_BYTES
    return is_small and is_captured(interface.reads, read) and read not in interface.written


def require_writable(interface: Interface, values: Sequence[Any], names: Sequence[str]) -> None:
    for read in interface.written:
        if not is_writable(values[read]):
            name = name_of(interface.reads, read, names)
            raise ValueError(
                f"`{name}` is read-only, but the kernel stores to it. Pass a writable copy."
            )
