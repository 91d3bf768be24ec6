"""Decides which devices solve a problem."""

from typing import Any

from treadle.ode.problem import Problem
from treadle.ops.places import HOST, Place
from treadle.runtime import rehearsal
from treadle.runtime.devices import find_gpu


def chosen(device: Any) -> list[Place]:
    """The devices that the user named, each once."""
    names = device if isinstance(device, list | tuple) else [device]
    if not names:
        raise ValueError("device is an empty list: name at least one")
    gpus = [find_gpu(name) for name in names]
    if rehearsal.active:  # The solve is rehearsed once for each kind of device.
        return [Place("cuda:0") if rehearsal.planned_for.get() == "cuda" else HOST]
    return list(dict.fromkeys(HOST if gpu is None else Place(gpu.name) for gpu in gpus))


def implied(problem: Problem, home: Place) -> list[Place]:
    """With no device named, a solve runs where its arrays are."""
    if rehearsal.active:
        return chosen(home.device)
    for name in problem.swept:
        device = getattr(problem.inputs, name).device
        if device != home.device:
            raise ValueError(
                f"{'t_span' if name in ('t0', 't1') else name} is on {device}, but other arrays "
                f"are on {home.device}. Move it with tr.to, or pass device= to have it copied."
            )
    return [Place(home.device)]
