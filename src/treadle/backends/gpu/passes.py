"""The passes that only a GPU needs."""

from collections.abc import Sequence

from treadle.capture.reads import Recorder
from treadle.compiler.ir.nodes import Kernel, Parameter, Value
from treadle.compiler.ir.types import POINTER
from treadle.compiler.passes.privatisation import offer_sums
from treadle.registry import HOST


def own_passes(kernel: Kernel, offered: Sequence[Parameter], recorder: Recorder | None) -> Kernel:
    if recorder is None:  # Host code passes it only the device's memory.
        return _ask_for_scratch(kernel)
    return offer_sums(_ask_for_scratch(_mark_tables(kernel, recorder)))


def _ask_for_scratch(kernel: Kernel) -> Kernel:
    """A pointer for each buffer that a launch supplies. Its axis is the size of an element.

    The slots come in the order of the buffers, and are first filled as those of their capacities.
    """
    slots = {parameter.value: parameter.slot for parameter in kernel.parameters}
    pointers = (
        Parameter(
            Value(POINTER),
            slots[b.capacity]._replace(part="scratch", axis=b.element.size, dtype="uint64"),
            None,
            16,
        )
        for b in kernel.buffers
        if b.capacity
    )
    return kernel._replace(parameters=(*kernel.parameters, *pointers))


def _mark_tables(kernel: Kernel, recorder: Recorder) -> Kernel:
    """Host arrays that a GPU kernel reads travel inside the launch, at other addresses."""
    return kernel._replace(
        parameters=tuple(
            parameter._replace(slot=parameter.slot._replace(part="table"), alignment=1)
            if parameter.slot.part == "pointer"
            and getattr(recorder.reads[parameter.slot.read].found, "device", None) == HOST
            else parameter
            for parameter in kernel.parameters
        )
    )
