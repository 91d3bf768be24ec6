"""The passes that only a CPU needs."""

from collections.abc import Sequence

from treadle.capture.reads import Recorder
from treadle.compiler.ir.nodes import Kernel, Parameter, Store
from treadle.compiler.ir.traversal import walk
from treadle.compiler.passes.dce import eliminate_dead_code
from treadle.compiler.passes.privatisation import privatise_reductions
from treadle.compiler.passes.simplify import simplify
from treadle.compiler.pipeline import run_passes

_WIDE_VECTOR = 16  # lanes


def own_passes(kernel: Kernel, offered: Sequence[Parameter], recorder: Recorder | None) -> Kernel:
    stored = (s.value.type for s in walk(kernel.region) if isinstance(s, Store))
    if kernel.mapping.width >= _WIDE_VECTOR and any(t.is_integer and t.size <= 2 for t in stored):
        from treadle.compiler.passes.subword import narrow_to_subwords

        kernel = run_passes(kernel, narrow_to_subwords, simplify, eliminate_dead_code)
    return privatise_reductions(kernel, offered, recorder.values if recorder else ())
