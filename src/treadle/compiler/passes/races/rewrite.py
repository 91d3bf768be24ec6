"""Turns accumulations into atomics, and puts claims ahead of the accesses that need them."""

import functools
from dataclasses import replace

from treadle.compiler.ir.builder import Builder
from treadle.compiler.ir.nodes import (
    TRUE,
    Atomic,
    Check,
    Constant,
    Effect,
    Kernel,
    Let,
    Load,
    Operand,
    Region,
    Statement,
    Store,
    Value,
)
from treadle.compiler.ir.operations import identity
from treadle.compiler.ir.traversal import results, with_regions
from treadle.compiler.ir.types import BOOL, UINT8
from treadle.compiler.passes.races.accesses import Flow
from treadle.compiler.passes.races.claims import Claims
from treadle.compiler.passes.races.updates import Update, keeping_nan
from treadle.tuples import NamedTuple


class Plan(NamedTuple):
    atomic: dict[Statement, Update]  # by the store
    claims: dict[Statement, list[tuple[Operand, int]]]  # each array that it may reach, and a class
    tables: dict[tuple[Operand, ...], tuple[int, int, str]]  # an array's read, granule and name


def rewrite(flow: Flow, plan: Plan, builder: Builder, interleaved: bool) -> Kernel:
    kernel = flow.kernel
    if not (plan.atomic or plan.claims):
        return kernel
    starts: dict[Statement, Constant] = {}
    imaginary = {u.imaginary.store.statement: u for u in plan.atomic.values() if u.imaginary}
    for update in plan.atomic.values():
        if update.absorbed:
            type = results(update.load.statement)[0].type
            second = update.store.statement in imaginary
            # In place of the old value, NaN would hide the operand from a comparison.
            operation = keeping_nan(update.operation, type)
            starts[update.load.statement] = identity(operation, type)[second]
    conditions = {c: new for update in plan.atomic.values() for c, new in update.checks.items()}
    claims = Claims(kernel, builder, interleaved) if plan.claims else None
    names: dict[Operand, str] = {}
    for arrays, (read, granule, name) in plan.tables.items():
        assert claims is not None
        claims.watch(arrays, read, granule)
        names |= dict.fromkeys(arrays, name)
    sizes = {access.statement: access.size for access in flow.accesses}

    def claim(statement: Load | Store | Atomic, array: Operand, kind: int) -> tuple[()]:
        assert claims is not None
        claims.claim(array, statement.address, sizes[statement], kind, names[array])
        return ()

    def accumulate(store: Store, update: Update) -> None:
        values, address = [store.value], store.address
        if update.imaginary is not None:
            return  # It is done with the other part.
        if store in imaginary:
            real = imaginary[store].store.statement
            assert isinstance(real, Store)
            values, address = [real.value, store.value], real.address
        operation = update.operation
        if store.value.type == BOOL:
            values = [builder.let("convert", store.value, type=UINT8)]
        builder.body.append(
            Atomic(Value(values[0].type), operation, address, tuple(values), store.at)
        )

    def rewritten(region: Region) -> Region:
        def build() -> tuple[Operand, ...] | None:
            for statement in region.body:
                builder.at = statement.at
                for array, kind in plan.claims.get(statement, ()):
                    assert isinstance(statement, Load | Store | Atomic)
                    pointer = statement.address.pointer
                    here = TRUE if pointer is array else builder.let("eq", pointer, array)
                    builder.branch(here, functools.partial(claim, statement, array, kind))
                if statement in starts:
                    builder.body.append(
                        Let(results(statement)[0], "convert", (starts[statement],), statement.at)
                    )
                elif isinstance(statement, Check) and statement in conditions:
                    builder.body.append(replace(statement, condition=conditions[statement]))
                elif isinstance(statement, Store) and statement in plan.atomic:
                    accumulate(statement, plan.atomic[statement])
                else:
                    builder.body.append(with_regions(statement, rewritten))
                if claims and isinstance(statement, Effect) and statement.operation == "barrier":
                    claims.pass_barrier()
            return region.yields

        return builder.nested(build)

    body, yields = rewritten(kernel.region)
    return kernel._replace(
        region=Region((*builder.body, *body), yields),
        parameters=(*kernel.parameters, *(claims.parameters if claims else ())),
        buffers=(*kernel.buffers, *(claims.buffers if claims else ())),
    )
