"""The executable statement of what legal IR is."""

import functools
from collections.abc import Sequence

from treadle.compiler.ir.functions import callees
from treadle.compiler.ir.nodes import (
    Accumulate,
    Address,
    Atomic,
    Block,
    Call,
    Check,
    Constant,
    For,
    If,
    Jump,
    Kernel,
    Label,
    Let,
    Load,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
    Value,
)
from treadle.compiler.ir.operations import OPERATIONS
from treadle.compiler.ir.traversal import operands, results
from treadle.compiler.ir.types import BOOL, INT64, POINTER, Type


class InvalidIRError(Exception):
    """A stage of the compiler has produced illegal IR. This is always a fault in Treadle."""


def verify(kernel: Kernel) -> None:
    """Raise `InvalidIRError` unless scopes, types and jumps are all in order."""
    _Verifier().region(kernel.region, kernel.inputs, ())
    for function in callees(kernel.region):
        _Verifier().region(function.region, function.parameters, function.region.yields or ())


def _require(condition: bool, rule: str) -> None:
    if not condition:
        raise InvalidIRError(rule)


def _same_types(given: Sequence[Operand], wanted: Sequence[Operand]) -> bool:
    return [operand.type for operand in given] == [value.type for value in wanted]


class _Verifier:
    def __init__(self) -> None:
        self.defined: set[Value] = set()
        self.visible: set[Value] = set()
        self.blocks: dict[Label, Block] = {}

    def define(self, values: Sequence[Value], scope: list[Value]) -> None:
        _require(self.defined.isdisjoint(values), "a value is defined twice")
        self.defined.update(values)
        self.visible.update(values)
        scope.extend(values)

    def use(self, used: Sequence[Operand]) -> None:
        for operand in used:
            if type(operand) is not Constant:
                if operand not in self.visible:
                    raise InvalidIRError("a value is used outside its scope")
            elif operand.type.is_integer:
                fits = operand.type.least <= operand.value <= operand.type.greatest
                _require(fits, "a constant does not fit its type")

    def region(self, region: Region, inputs: Sequence[Value], outputs: Sequence[Operand]) -> None:
        scope: list[Value] = []
        self.define(inputs, scope)
        for statement in region.body:
            self.use(operands(statement))
            if type(statement) is Let:
                types = [argument.type for argument in statement.arguments]
                _verify_let(statement.operation, statement.result.type, *types)
                self.define((statement.result,), scope)
                continue
            self.statement(statement)
            self.define(() if isinstance(statement, Accumulate) else results(statement), scope)
            if isinstance(statement, Jump | Loop):
                last = statement is region.body[-1] and region.yields is None
                _require(last, "a jump or a loop does not end its region")
        if region.yields is not None:
            self.use(region.yields)
            _require(_same_types(region.yields, outputs), "a region yields the wrong types")
        self.visible.difference_update(scope)

    def statement(self, statement: Statement) -> None:
        match statement:
            case Load(loaded, address):
                _verify_address(address)
                _require(len({value.type for value in loaded}) == 1, "a load mixes types")
            case Store(address):
                _verify_address(address)
            case Atomic(result, _, address, arguments):
                _verify_address(address)
                _require(all(a.type == result.type for a in arguments), "an atomic mixes types")
            case Check(condition):
                _require(condition.type == BOOL, "a condition is not a bool")
            case If(joined, condition, then, otherwise):
                _require(condition.type == BOOL, "a condition is not a bool")
                self.region(then, (), joined)
                self.region(otherwise, (), joined)
            case Block(joined, label, region):
                self.blocks[label] = statement
                self.region(region, (), joined)
                del self.blocks[label]
            case Loop(carried, initial, region):
                _require(_same_types(initial, carried), "a loop starts with the wrong types")
                if isinstance(statement, For):
                    header = (statement.counter, statement.stop, statement.step)
                    _require(statement.counter in carried, "a loop does not carry its counter")
                    _require(
                        all(each.type.kind == "i" for each in header),
                        "a counted loop does not count in integers",
                    )
                self.region(region, carried, carried)
            case Call(given, function, arguments):
                _require(
                    _same_types(arguments, function.parameters), "a call has the wrong arguments"
                )
                returned = function.region.yields
                _require(
                    returned is None or _same_types(returned, given), "a call has the wrong results"
                )
            case Jump(label, values):
                _require(label in self.blocks, "a jump names no enclosing block")
                wanted = self.blocks[label].results
                _require(_same_types(values, wanted), "a jump gives the wrong types")


def _verify_address(address: Address) -> None:
    _require(address.pointer.type == POINTER, "an address has no pointer")
    _require(len(address.indices) == len(address.strides), "an index has no stride")
    _require(all(index.type.kind == "i" for index in address.indices), "an index is no integer")
    _require(all(stride.type == INT64 for stride in address.strides), "a stride is no int64")


@functools.lru_cache(maxsize=4096)
def _verify_let(name: str, result: Type, *arguments: Type) -> None:
    _require(name in OPERATIONS, f"there is no operation {name}")
    operation = OPERATIONS[name]
    if name == "lookup":
        _require(arguments[0] == INT64 and len(arguments) > 1, "a lookup needs an index")
        arguments = arguments[1:]
    else:
        _require(len(arguments) == operation.arity, f"{name} has the wrong number of operands")
    if name == "select":
        _require(arguments[0] == BOOL, "a condition is not a bool")
        arguments = arguments[1:]
    type = arguments[0]
    _require(all(each == type for each in arguments), f"{name} mixes types")
    _require(type.kind in operation.kinds, f"{name} does not take {type.name}")
    if operation.result != "given":
        _require(
            result == (BOOL if operation.result == "bool" else type), f"{name} has the wrong result"
        )
    elif name == "bitcast":
        _require(result.bits == type.bits, "bitcast changes the width")
    elif name == "convert":
        _require(result != BOOL or type == BOOL, "convert makes a bool of a number")
        from_float = type.is_float and result.is_integer
        _require(not from_float or result == INT64, "a float converts to int64 only")
