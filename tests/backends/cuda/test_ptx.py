"""The adjustments to PTX, checked with NVIDIA's own assembler."""

import numpy as np
import pytest

import treadle as tr
from treadle.backends.cuda import cubins, ptx


@pytest.mark.parametrize("live, bounded", [(2, False), (90, True)])
def test_a_large_group_bounds_registers_only_where_it_must(live, bounded):
    @tr.kernel
    def mix(out):
        values = [out[tr.index() + n] for n in tr.unroll(range(live))]
        for _ in range(len(out)):
            values = [values[n - 1] * values[n] for n in tr.unroll(range(live))]
        with tr.racy():
            out[tr.index()] = sum(values)

    text = mix.over(1024, group=1024).compile_for("cuda:sm_90", np.zeros(2000, np.float32)).asm
    given = []
    ptx.assembled(text.encode(), lambda code: given.append(code) or cubins.assemble(code, "sm_90"))
    assert [b".maxntid" in code for code in given] == [False, True][: 1 + bounded]


def test_no_store_is_narrower_than_its_register():
    @tr.kernel
    def triple(x):
        x[tr.index()] *= 3

    unaligned = np.zeros(41, np.uint8)[1:].view(np.float64)
    text = triple.over(5, group=5).compile_for("cuda:sm_90", unaligned).asm
    stores = [line for line in text.splitlines() if "st.global.b8" in line]
    assert len(stores) == 8 and all("cvt.u8" in line for line in stores)


@pytest.mark.parametrize("dtype", [np.int32, np.uint64, np.float32, np.float64])
def test_an_atomic_whose_old_value_is_unused_sends_nothing_back(dtype):
    @tr.kernel
    def tally(totals, seen):
        tr.atomic_add(totals, 0, 1)
        seen[tr.index()] = tr.atomic_add(totals, 1, 1)

    text = tally.over(4).compile_for("cuda:sm_90", np.zeros(2, dtype), np.zeros(4, dtype)).asm
    additions = [line.split(".")[0].strip() for line in text.splitlines() if "global.add" in line]
    assert additions == ["red", "atom"] and cubins.assemble(text.encode(), "sm_90")
