"""Rewrites a region so that some values take companions along, through branches and loops."""

from collections.abc import Sequence
from dataclasses import replace

from treadle.compiler.ir.nodes import (
    Block,
    If,
    Jump,
    Label,
    Loop,
    Operand,
    Region,
    Statement,
    Value,
)
from treadle.compiler.passes.autodiff.host import Surroundings
from treadle.compiler.passes.autodiff.markers import RULE, opening
from treadle.compiler.passes.host_builder import HostBuilder


class Threader:
    """A subclass says what the companions are. It appends with `builder`, or with the host."""

    def __init__(self, around: Surroundings) -> None:
        self.around, self.host, self.builder = around, around.host, HostBuilder(around.host.sites)
        self._blocks: dict[Label, Block] = {}

    def fresh(self, values: Sequence[Value]) -> tuple[Value, ...]:
        """New values for the companions of those that a construct defines."""
        raise NotImplementedError

    def extended(self, given: tuple[Operand, ...], values: Sequence[Value]) -> tuple[Operand, ...]:
        """What is handed to `values`, and then what is handed to those of `fresh`."""
        raise NotImplementedError

    def leaf(self, statement: Statement) -> None:
        """Append one that holds no code to rewrite, and what is to follow it."""
        raise NotImplementedError

    def region(self, region: Region, outputs: Sequence[Value]) -> Region:
        outer, self.builder.body = self.builder.body, []
        body, yields = self.builder.body, None
        with self.host.appending_to(body):
            for statement in region.body:
                self.host.at = self.builder.at = statement.at
                self.statement(statement)
            yields = region.yields and self.extended(region.yields, outputs)
        self.builder.body = outer
        return Region(body, yields)

    def statement(self, statement: Statement) -> None:
        match statement:
            case If(joined, condition, then, otherwise, at):
                arms = self.region(then, joined), self.region(otherwise, joined)
                statement = If((*joined, *self.fresh(joined)), condition, *arms, at)
            case Block(joined, label, region, at) if not opening(statement, RULE):
                self._blocks[label] = statement
                inner = self.region(region, joined)
                statement = Block((*joined, *self.fresh(joined)), label, inner, at)
            case Loop(carried, initial, region, at):
                every, initial = (*carried, *self.fresh(carried)), self.extended(initial, carried)
                inner = self.region(region, carried)
                statement = replace(statement, carried=every, initial=initial, region=inner)
            case Jump(label, values, at):
                statement = Jump(label, self.extended(values, self._blocks[label].results), at)
            case _:
                return self.leaf(statement)
        return self.builder.body.append(statement)
