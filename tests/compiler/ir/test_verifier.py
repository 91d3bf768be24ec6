"""The verifier refuses each kind of illegal IR."""

import pytest

from treadle.compiler.ir.nodes import (
    TRUE,
    Address,
    Block,
    Constant,
    If,
    Jump,
    Kernel,
    Label,
    Let,
    Load,
    Loop,
    Position,
    Region,
    Value,
    integer,
)
from treadle.compiler.ir.types import FLOAT32, INT8, INT64
from treadle.compiler.ir.verifier import InvalidIRError, verify

AT = Position("kernel.py", 1, 0, 0, "kernel", None)
INDEX, A, B, LABEL = Value(INT64), Value(INT64), Value(INT64), Label()
ONE, HALF, NOTHING = integer(1), Constant(FLOAT32, 0.5), Region([], ())


def kernel_of(body):
    return Kernel("kernel", (), (INDEX,), (), Value(INT64), None, (), Region(body, ()))


def add(result, *arguments):
    return Let(result, "add", arguments, AT)


def block(results, *body):
    return Block(results, LABEL, Region(body, None), AT)


ILLEGAL = {
    "defined twice": [add(A, INDEX, ONE), add(A, INDEX, ONE)],
    "outside its scope": [If((), TRUE, Region([add(A, ONE, ONE)], ()), NOTHING, AT), add(B, A, A)],
    "mixes types": [add(A, INDEX, HALF)],
    "wrong number of operands": [add(A, INDEX)],
    "wrong result": [add(A, HALF, HALF)],
    "no operation": [Let(A, "frobnicate", (), AT)],
    "does not take": [Let(A, "sin", (INDEX,), AT)],
    "does not fit": [add(Value(INT8), Constant(INT8, 200), Constant(INT8, 0))],
    "not a bool": [If((), INDEX, NOTHING, NOTHING, AT)],
    "yields the wrong types": [If((A,), TRUE, Region([], (ONE,)), NOTHING, AT)],
    "no enclosing block": [block((), Jump(Label(), (), AT))],
    "gives the wrong types": [block((A,), Jump(LABEL, (HALF,), AT))],
    "does not end its region": [block((), Jump(LABEL, (), AT), add(A, ONE, ONE))],
    "starts with the wrong types": [block((), Loop((A,), (HALF,), Region([], (A,)), AT))],
    "no pointer": [Load((A,), Address(INDEX, (), (), True, True), AT)],
}


def test_legal_ir_passes_until_one_operand_is_changed():
    def counting(start):
        leave = If((), TRUE, Region([Jump(LABEL, (), AT)], None), NOTHING, AT)
        return kernel_of(
            [block((), Loop((A,), (start,), Region([add(B, A, ONE), leave], (B,)), AT))]
        )

    verify(counting(INDEX))
    with pytest.raises(InvalidIRError):
        verify(counting(B))


@pytest.mark.parametrize("rule", ILLEGAL)
def test_illegal_ir_is_refused(rule):
    with pytest.raises(InvalidIRError, match=rule):
        verify(kernel_of(ILLEGAL[rule]))
