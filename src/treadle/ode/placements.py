"""Decides which devices solve a problem."""

from typing import Any

from treadle.ode.names import at
from treadle.ode.problem import Problem
from treadle.runtime.devices import find_device
from treadle.tensor.placement import HOST, Placement


def chosen(device: Any) -> list[Placement]:
    """The devices that the user named, each once."""
    names = device if isinstance(device, list | tuple) else [device]
    if not names:
        raise ValueError("device is an empty list: name at least one")
    found = [find_device(name) for name in names]
    if recording := found[0].recording:  # The solve is traced once for each kind of device.
        found = [find_device(recording.meant_for.get() or HOST.device)]
    return list(dict.fromkeys(Placement(each.name) for each in found))


def of(problem: Problem, home: Placement, device: Any) -> list[Placement]:
    return implied(problem, home) if device is None else chosen(device)


def implied(problem: Problem, home: Placement) -> list[Placement]:
    """With no device named, a solve runs where its arrays are."""
    if home.records:
        return chosen(home.device)
    for path in problem.columns:
        # Lists of times are sorted on the host, and so are copied in any case.
        if path[0] == "inputs" and (device := at(problem, path).device) != home.device:
            name = path[1]
            raise ValueError(
                f"{'t_span' if name in ('t0', 't1') else name} is on {device}, but other arrays "
                f"are on {home.device}. Move it with tr.to, or pass device= to have it copied."
            )
    return [Placement(home.device) if home.library else home]
