"""Rewrites statements so that each value travels with its tangents, in several directions at once.

A tangent that is zero whatever happens at run time is absent, and costs nothing. The tangent of a
pointer is a second buffer with the same layout.
"""

from collections.abc import Sequence
from typing import NoReturn, TypeAlias

from treadle.compiler.frontend import calls, promotion
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.derivatives import rules
from treadle.compiler.frontend.derivatives.activity import SLOPED, find_activity, sources
from treadle.compiler.frontend.values import Scalar
from treadle.compiler.ir.nodes import (
    TRUE,
    Address,
    Assume,
    Atomic,
    Block,
    Buffer,
    Constant,
    Effect,
    If,
    Jump,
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
from treadle.compiler.ir.operations import constant, fold
from treadle.compiler.ir.traversal import operands, results, walk
from treadle.compiler.ir.types import POINTER

# For each operand, its tangent in each direction in which it has one.
Tangents: TypeAlias = dict[Operand, dict[int, Operand]]

_KEEP_IT_INSIDE = "Return the value, or keep it in a `tr.private` array that the function makes."


def differentiate(
    context: Context, region: Region, tangents: Tangents, buffers: Sequence[Buffer]
) -> Region:
    """Adds to `tangents`, which holds those of the inputs. `buffers` are the region's own."""
    rewriter = _Rewriter(context, tangents, find_activity(region, tangents))
    for buffer in buffers:
        for shadow in rewriter.fresh((buffer.pointer,)):
            context.buffers.append(buffer._replace(pointer=shadow))
            if buffer.pointer in context.vector_memory:
                context.vector_memory[shadow] = context.vector_memory[buffer.pointer]
    rewriter.refuse_effects(region)
    return rewriter.region(region, ())


class _Rewriter:
    def __init__(self, context: Context, tangents: Tangents, active: dict[Operand, set[int]]):
        self.context, self.tangents, self.active = context, tangents, active
        self.blocks: dict[Label, Block] = {}
        self.rounding = "exact"

    def directions(self, operand: Operand) -> list[int]:
        return sorted(self.active.get(operand, ()))

    def refuse(self, statement: Statement, what: str, remedy: str) -> NoReturn:
        self.context.at = statement.at
        self.context.fail(f"cannot differentiate {what}", remedy)

    def refuse_effects(self, region: Region) -> None:
        """Stop wherever a derivative would be lost."""
        own: set[Operand] = set(self.tangents)
        for statement in walk(region):
            own.update(statement.carried if isinstance(statement, Loop) else results(statement))
            if not any(map(self.active.get, operands(statement))):
                continue
            match statement:
                case Store(address, value) if address.pointer not in own and self.active.get(value):
                    self.refuse(statement, "a store to an array from outside", _KEEP_IT_INSIDE)
                case Atomic():
                    self.refuse(statement, "an atomic operation", "Apply it to the results.")
                case Effect(operation=operation) if operation != "print":
                    name = "inline PTX" if operation == "ptx" else "an LLVM intrinsic"
                    self.refuse(statement, name, "Write it with `math` functions.")
                case Let(operation="bitcast"):
                    what = "the bits of a number, as a bitcast or a shuffle takes them"
                    self.refuse(statement, what, "Use arithmetic, or `math.frexp`.")

    def fresh(self, values: Sequence[Value]) -> tuple[Value, ...]:
        """New values for the tangents of those that a construct defines."""
        made = {v: {d: Value(v.type) for d in self.directions(v)} for v in values}
        self.tangents.update({value: dict(each) for value, each in made.items()})
        return tuple(tangent for each in made.values() for tangent in each.values())

    def tangent(self, operand: Operand, direction: int) -> Operand:
        found = self.tangents.get(operand, {}).get(direction)
        if found is None and operand.type == POINTER and isinstance(operand, Value):
            self.context.fail(
                "cannot differentiate a store to what may be an array from outside", _KEEP_IT_INSIDE
            )
        return found or Constant(operand.type, 0.0 if operand.type.is_float else 0)

    def extended(self, given: tuple[Operand, ...], values: Sequence[Value]) -> tuple[Operand, ...]:
        """What is handed to `values`, and then what is handed to their tangents."""
        pairs = zip(given, values, strict=True)
        return (*given, *(self.tangent(g, d) for g, v in pairs for d in self.directions(v)))

    def shadow(self, address: Address, direction: int) -> Address:
        return address._replace(pointer=self.tangent(address.pointer, direction))

    def region(self, region: Region, outputs: Sequence[Value]) -> Region:
        body: list[Statement] = []
        with self.context.appending_to(body):
            for statement in region.body:
                self.context.at = statement.at
                self.statement(statement)
        return Region(body, region.yields and self.extended(region.yields, outputs))

    def statement(self, statement: Statement) -> None:
        context = self.context
        match statement:
            case If(joined, condition, then, otherwise, at):
                arms = self.region(then, joined), self.region(otherwise, joined)
                statement = If((*joined, *self.fresh(joined)), condition, *arms, at)
            case Block(joined, label, region, at):
                self.blocks[label] = statement
                inner = self.region(region, joined)
                statement = Block((*joined, *self.fresh(joined)), label, inner, at)
            case Loop(carried, initial, region, at):
                every, initial = (*carried, *self.fresh(carried)), self.extended(initial, carried)
                statement = Loop(every, initial, self.region(region, carried), at)
            case Jump(label, values, at):
                statement = Jump(label, self.extended(values, self.blocks[label].results), at)
        context.body.append(statement)
        match statement:
            case Let(result) if self.active.get(result):
                # The slopes of weights cancel, as in a flat table, so they count as a user's.
                self.rounding = statement.rounding.replace("library", "written")
                self.tangents[result] = self.let(statement)
            case Load((result,), address, at):
                for direction, value in zip(
                    self.directions(result), self.fresh((result,)), strict=True
                ):
                    context.emit(Load((value,), self.shadow(address, direction), at))
            case Store(address, stored, at) if stored.type.is_float:
                for direction in self.directions(address.pointer):
                    tangent = self.tangent(stored, direction)
                    context.emit(Store(self.shadow(address, direction), tangent, at))
            case Assume(at=at) if statement in context.births:
                for shadow in self.tangents.get(context.births[statement], {}).values():
                    marker = Assume(TRUE, at)
                    context.births[marker] = shadow
                    context.emit(marker)

    def let(self, let: Let) -> dict[int, Operand]:
        name, arguments, directions = let.operation, let.arguments, self.directions(let.result)
        first, last, emit = arguments[0], arguments[-1], self.context.let
        if name == "convert":
            type = let.result.type
            return {d: emit("convert", self.tangent(first, d), type=type) for d in directions}
        if name in ("min", "max"):
            order = (last, first) if name == "min" else (first, last)
            name, arguments = "select", (emit("lt", *order), last, first)
        if name == "select":
            condition, *options = arguments
            return {
                d: emit("select", condition, *(self.tangent(option, d) for option in options))
                for d in directions
            }
        total: dict[int, Operand] = {}
        for position, source in enumerate(sources(let)):
            if self.active.get(source):
                slope = self.slope(let, position)
                for direction, tangent in self.tangents[source].items():
                    term = self.scaled(slope, tangent, name in rules.STEEP)
                    earlier = total.get(direction)
                    total[direction] = self.compute("add", earlier, term) if earlier else term
        if name == "divide":
            return {d: self.compute("divide", top, last) for d, top in total.items()}
        return total

    def slope(self, let: Let, position: int) -> Operand:
        """The derivative by one of `sources(let)`. That of a quotient still lacks its divisor."""
        name, arguments, type = let.operation, let.arguments, let.result.type
        if name in rules.PARTIALS:
            numbers = map(Scalar, (let.result, *arguments))
            slope = calls.routine(self.context, rules.PARTIALS[name][position], *numbers)
            assert isinstance(slope, Scalar)
            return promotion.convert(self.context, slope, type)
        if name in ("mul", "fma") and position < 2:
            return arguments[1 - position]
        if (name, position) == (SLOPED, 1):
            return arguments[1]
        if (name, position) == ("divide", 1):
            return self.compute("neg", let.result)
        if name not in ("add", "sub", "neg", "fma", "divide", SLOPED):
            self.refuse(let, f"the operation `{name}`", "")
        return constant(type, -1 if name == "neg" or (name, position) == ("sub", 1) else 1)

    def scaled(self, slope: Operand, tangent: Operand, steep: bool) -> Operand:
        for known, other in ((slope, tangent), (tangent, slope)):
            if isinstance(known, Constant) and abs(known.value) == 1:
                return other if known.value > 0 else self.compute("neg", other)
        if steep:
            let, zero = self.context.let, constant(slope.type, 0)
            usable = let("or", let("ne", tangent, zero), let("finite", slope))
            slope = let("select", usable, slope, zero)
        return self.compute("mul", slope, tangent)

    def compute(self, operation: str, *arguments: Operand) -> Operand:
        """Arithmetic that may be fused or reordered as far as the primal's may."""
        type = arguments[0].type
        folded = fold(operation, arguments, type)
        if folded is not None:
            return folded
        result = Value(type)
        self.context.emit(Let(result, operation, arguments, self.context.at, self.rounding))
        return result
