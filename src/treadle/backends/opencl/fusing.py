"""Fuses each product and sum that `fma=True` or `fastmath=True` lets share one rounding.

OpenCL C can only allow that for whole expressions, so the text forbids it and calls `fma`.
"""

from treadle.compiler.ir.nodes import Kernel, Let, Region, Statement
from treadle.compiler.ir.traversal import add_let, definitions, with_regions

_FREE = ("fuse", "fast")


def fuse_products(kernel: Kernel) -> Kernel:
    lets = definitions(kernel.region)
    products = {v: s for v, s in lets.items() if s.operation == "mul" and s.rounding in _FREE}

    def fused(total: Let, body: list[Statement]) -> Let:
        for position, operand in enumerate(total.arguments):
            if operand in products:
                given = [*products[operand].arguments, total.arguments[1 - position]]
                if total.operation == "sub":
                    negated = 0 if position else 2
                    given[negated] = add_let(body, total.at, "neg", given[negated])
                return Let(total.result, "multiply_add", tuple(given), total.at)
        return total

    def rewrite(region: Region) -> Region:
        body: list[Statement] = []
        for s in region.body:
            if isinstance(s, Let) and s.operation in ("add", "sub") and s.rounding in _FREE:
                s = fused(s, body) if s.result.type.is_float else s
            body.append(with_regions(s, rewrite))
        return Region(body, region.yields)

    return kernel._replace(region=rewrite(kernel.region)) if products else kernel
