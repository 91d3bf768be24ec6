"""Packs private memory for the width of a vector.

The front end interleaves as many copies as any vector has lanes. A narrower one would use a part of
each cache line, and only some of the cache's sets.
"""

import functools
import math
from dataclasses import replace

from treadle.compiler.ir.functions import callees, make_function
from treadle.compiler.ir.nodes import (
    LANE_LIMIT,
    Address,
    Atomic,
    Call,
    Constant,
    Effect,
    Function,
    Kernel,
    Let,
    Load,
    Operand,
    Region,
    Statement,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.traversal import (
    add_let,
    joined_operands,
    operands,
    reachable,
    substituted,
    users_of,
    walk,
    with_regions,
)
from treadle.compiler.ir.types import INT64, POINTER
from treadle.compiler.passes.addresses import element_size
from treadle.compiler.passes.simplify import simplify, simplify_region


def interleave_private_memory(kernel: Kernel, width: int) -> Kernel:
    """For vectors of `width` items. Where that is 1, `linear_index` goes if it can."""
    if any(parameter.slot.part == "copies" for parameter in kernel.parameters):
        from treadle.compiler.passes.scratch import with_copies

        items = math.prod(kernel.group.shape if kernel.group else ())
        kernel = with_copies(kernel, -(-items // width) * width)
    pointers = _private_pointers(kernel) if kernel.buffers and kernel.group is None else None
    if pointers is None:
        return kernel
    kernel = _packed(kernel, pointers, width)
    lane: dict[Operand, Operand] = {kernel.linear_index: integer(0)} if width == 1 else {}
    return simplify(kernel._replace(region=substituted(kernel.region, lane)))


def _packed(kernel: Kernel, pointers: set[Operand], copies: int) -> Kernel:
    shift = (LANE_LIMIT // copies).bit_length() - 1
    functions: dict[Function, Function] = {}

    def packed(access: Load | Store | Atomic, lane: Value, body: list[Statement]) -> Address:
        """An address is `lane * size`, as the term of stride one has it, plus multiples of 64."""
        let = functools.partial(add_let, body, access.at)
        terms: list[tuple[Operand, Operand]] = []
        for index, stride in zip(access.address.indices, access.address.strides, strict=True):
            if stride == integer(1):
                type = index.type  # A function has been through `reduce_bit_widths` already.
                own = lane if type is lane.type else let("exact_convert", lane, type=type)
                own = let("mul", own, Constant(type, element_size(access)))
                rest = let("shr", let("sub", index, own), Constant(type, shift))
                terms += (own, stride), (rest, stride)
            elif isinstance(stride, Constant):
                terms.append((index, integer(int(stride.value) >> shift)))
            else:
                terms.append((index, let("shr", stride, integer(shift))))
        indices, strides = (tuple(term[n] for term in terms) for n in range(2))
        return access.address._replace(indices=indices, strides=strides)

    def rewrite(region: Region, lane: Value) -> Region:
        body: list[Statement] = []
        for s in region.body:
            if isinstance(s, Load | Store | Atomic) and s.address.pointer in pointers:
                s = replace(s, address=packed(s, lane, body))
            elif isinstance(s, Call) and not pointers.isdisjoint(s.arguments):
                s = Call(s.results, with_lane(s.function), (*s.arguments, lane), s.at)
            body.append(with_regions(s, lambda inner: rewrite(inner, lane)))
        return Region(body, region.yields)

    def with_lane(old: Function) -> Function:
        if old not in functions:
            region = simplify_region(rewrite(old.region, lane := Value(INT64)))
            functions[old] = make_function(old.name, (*old.parameters, lane), region, old.at)
        return functions[old]

    buffers = tuple(
        b._replace(copies=copies) if b.pointer in pointers else b for b in kernel.buffers
    )
    return kernel._replace(region=rewrite(kernel.region, kernel.linear_index), buffers=buffers)


def _private_pointers(kernel: Kernel) -> set[Operand] | None:
    """Those to buffers of fixed length. None if they go where they cannot be followed.

    Records and complex numbers are left out, since `_packed` takes an access for a whole element.
    """
    fixed = (b for b in kernel.buffers if b.copies == LANE_LIMIT and not b.capacity)
    own = {b.pointer for b in fixed if b.element.kind in "biuf"}
    bodies = [kernel.region, *(function.region for function in callees(kernel.region))]
    statements = [statement for body in bodies for statement in walk(body)]
    joins = (join for body in bodies for join in joined_operands(body).items())
    sources = {value: given for value, given in joins if value.type == POINTER}
    for s in statements:
        if isinstance(s, Let) and s.result.type == POINTER:
            sources[s.result] = [a for a in s.arguments if a.type == POINTER]
        elif isinstance(s, Call):
            for parameter, argument in zip(s.function.parameters, s.arguments, strict=True):
                if parameter.type == POINTER:
                    sources.setdefault(parameter, []).append(argument)
    pointers = reachable(own, users_of(sources))
    if any(
        isinstance(p, Constant) or p not in pointers for v in pointers - own for p in sources[v]
    ):
        return None
    for statement in statements:
        if isinstance(statement, Load | Store | Atomic):
            if statement.address.pointer in pointers and not _has_lane_term(statement.address):
                return None
        elif isinstance(statement, Effect) and not pointers.isdisjoint(operands(statement)):
            return None
    return pointers


def _has_lane_term(address: Address) -> bool:
    constants = [int(s.value) for s in address.strides if isinstance(s, Constant)]
    return [stride for stride in constants if stride % LANE_LIMIT] == [1]
