"""Constant folding, algebraic simplification, if-conversion of logic, and value numbering.

The table of available values is scoped by region, as in dominator-based value numbering (Briggs,
Cooper and Simpson, 1997), so it removes common subexpressions, loads and checks.
"""

from collections import Counter
from collections.abc import Hashable

from treadle.compiler.ir.nodes import (
    FALSE,
    TRUE,
    Block,
    Call,
    Check,
    Constant,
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
    Value,
)
from treadle.compiler.ir.operations import COMPARISONS, COSTLY, constant, fold
from treadle.compiler.ir.traversal import replaced, substitute, walk, with_regions, writes_memory
from treadle.compiler.ir.types import BOOL, FLOAT64, Type

_COMMUTATIVE = frozenset({"add", "mul", "add_fits", "mul_fits", "and", "or", "xor", "eq", "ne"})
# Others can be simplified only if they have a constant operand.
_REWRITTEN = frozenset(
    {"select", "sub", "not", "convert", "exact_convert", "bitcast", *COMPARISONS}
)
_FLATTENED_SIZE = 24


def simplify(kernel: Kernel) -> Kernel:
    """Afterwards a constant is the right operand of a commutative operation."""
    return kernel._replace(region=simplify_region(kernel.region))


def simplify_region(region: Region) -> Region:
    return _Simplifier().region(region)


class _Simplifier:
    def __init__(self) -> None:
        self.new: dict[Operand, Operand] = {}
        self.lets: dict[Operand, Let] = {}
        self.available: dict[Hashable, tuple[Operand, ...]] = {}
        self.jumps: Counter[Label] = Counter()
        self.memory = 0  # changes whenever memory may have

    def region(self, region: Region) -> Region:
        if not (region.body or region.yields):
            return region
        known = len(self.available)
        body: list[Statement] = []
        yields = self.splice(region, body)
        while len(self.available) > known:
            self.available.popitem()
        return Region(tuple(body), yields)

    def splice(self, region: Region, body: list[Statement]) -> tuple[Operand, ...] | None:
        """Append a region's statements to `body`, and return its yields."""
        for statement in region.body:
            if type(statement) is Let:
                self.let(statement, body)
            elif not self.statement(substitute(statement, self.new), body):
                return None
        return None if region.yields is None else replaced(region.yields, self.new)

    def bind(self, results: tuple[Value, ...], given: tuple[Operand, ...] | None) -> bool:
        self.new.update(zip(results, given or (), strict=False))
        return given is not None

    def statement(self, s: Statement, body: list[Statement]) -> bool:
        """Append the statement's simpler form. Returns whether any item gets past it."""
        if type(s) is If:
            return self.branch(s, body)
        if type(s) is Block:
            return self.block(s, body)
        if type(s) is Check:
            if s.condition == TRUE or ("checked", s.condition) in self.available:
                return True
            self.available["checked", s.condition] = ()
            body.append(s)
            return s.condition != FALSE
        if type(s) is Load or type(s) is Call:
            key: Hashable = (
                (s.address, self.memory, len(s.results), s.results[0].type)
                if isinstance(s, Load)
                else (s.function, s.arguments, s.function.reads and self.memory)
            )
            if (known := self.available.get(key)) is not None:
                return self.bind(s.results, known)
            self.available[key] = s.results
        elif isinstance(s, Loop):
            self.memory += any(map(writes_memory, walk(s.region)))
            body.append(with_regions(s, self.region))
            return False
        elif type(s) is Jump:
            self.jumps[s.label] += 1
        else:
            self.memory += writes_memory(s)
        body.append(s)
        return type(s) is not Jump

    def block(self, block: Block, body: list[Statement]) -> bool:
        inner, label = self.region(block.region), block.label
        last = inner.body[-1] if inner.body else None
        if type(last) is Jump and last.label is label and self.jumps[label] == 1:
            inner, self.jumps[label] = Region(inner.body[:-1], last.values), 0
        if not self.jumps[label]:
            body.extend(inner.body)
            return self.bind(block.results, inner.yields)
        body.append(Block(block.results, label, inner, block.at))
        return True

    def branch(self, branch: If, body: list[Statement]) -> bool:
        condition, results = branch.condition, branch.results
        if ("unmet", condition) in self.available:
            condition = FALSE
        if isinstance(condition, Constant):
            taken = branch.then if condition.value else branch.otherwise
            return self.bind(results, self.splice(taken, body))
        then, otherwise = self.region(branch.then), self.region(branch.otherwise)
        if then.yields is None:
            self.available["unmet", condition] = ()
        if then.yields is None or otherwise.yields is None:
            if not results or then.yields is otherwise.yields:
                body.append(If(results, condition, then, otherwise, branch.at))
                return then.yields is not None or otherwise.yields is not None
            stays = otherwise if then.yields is None else then
            arms = (Region((), ()) if arm is stays else arm for arm in (then, otherwise))
            body.append(If((), condition, next(arms), next(arms), branch.at))
            body.extend(stays.body)
            return self.bind(results, stays.yields)
        # Flattening `and` and `or` lets range analysis see through them. Other branches stay,
        # because each arm tells that analysis something about the numbers in it.
        both = (*then.body, *otherwise.body)
        logic = all(result.type == BOOL for result in results) and len(both) <= _FLATTENED_SIZE
        if both and not (logic and all(map(_is_cheap, both))):
            body.append(If(results, condition, then, otherwise, branch.at))
            return True
        self.splice(Region(both, ()), body)
        pairs = zip(
            replaced(then.yields, self.new), replaced(otherwise.yields, self.new), strict=True
        )
        for result, pair in zip(results, pairs, strict=True):
            self.let(Let(result, "select", (condition, *pair), branch.at), body)
        return True

    def let(self, let: Let, body: list[Statement]) -> None:
        result, operation, type = let.result, let.operation, let.result.type
        arguments = replaced(let.arguments, self.new)
        first, last = arguments[0], arguments[-1]
        if (
            operation in _REWRITTEN
            or first.__class__ is Constant
            or last.__class__ is Constant
            or (first is last and len(arguments) == 2)
        ):
            operation, arguments = self.canonical(operation, arguments, type)
            if (folded := fold(operation, arguments, type)) is not None:
                self.new[result] = folded
                return
        is_exact = operation in ("sqrt", "divide") and let.rounding in ("written", "library")
        key = (operation, arguments, type, "exact" if is_exact else let.rounding)
        if (known := self.available.setdefault(key, (result,))[0]) is not result:
            self.new[result] = known
        else:
            if operation is not let.operation or arguments != let.arguments:
                let = Let(result, operation, arguments, let.at, let.rounding)
            self.lets[result] = let
            body.append(let)

    def canonical(
        self, operation: str, arguments: tuple[Operand, ...], type: Type
    ) -> tuple[str, tuple[Operand, ...]]:
        if operation in _COMMUTATIVE and isinstance(arguments[0], Constant):
            arguments = arguments[::-1]
        first, last = arguments[0], arguments[-1]
        inner = self.lets.get(first) if isinstance(first, Value) else None
        if operation == "select" and type == BOOL:
            if last == FALSE:
                return "and", arguments[:2]
            if arguments[1] == TRUE:
                return "or", (first, last)
        if operation == "select" and inner is not None and inner.operation == "lt":
            if arguments[1:] in (inner.arguments, inner.arguments[::-1]):
                return "min" if arguments[1:] == inner.arguments else "max", (last, arguments[1])
        if operation in COMPARISONS and inner is not None and (other := self.lets.get(last)):
            narrow = inner.arguments[0], other.arguments[0]
            if inner.operation == other.operation == "convert" and narrow[0].type == narrow[1].type:
                if _is_extension(narrow[0].type, first.type):
                    return operation, narrow
        if operation == "sub" and type.is_integer:
            if first is last:
                return "convert", (constant(type, 0),)
            if inner is not None and inner.operation == "add" and inner.arguments[0] is last:
                return "convert", inner.arguments[1:]
        if inner is not None and operation == "not" == inner.operation:
            return "convert", inner.arguments
        if (
            inner is not None
            and operation == "convert"
            and inner.operation in ("exact_convert", "convert")
        ):
            widths = (type.bits, first.type.bits, inner.arguments[0].type.bits)
            whole = all(each.is_integer for each in (type, first.type, inner.arguments[0].type))
            if whole and widths in ((32, 64, 32), (64, 64, 64)):
                return "convert", inner.arguments
            if type.is_float and type == inner.arguments[0].type and first.type == FLOAT64:
                return "convert", inner.arguments
        if operation == "mul" and isinstance(last, Constant) and last.value != last.value:
            return "convert", (last,)  # LLVM folds a product with NaN too, but not on vectors.
        if not (type.is_integer and isinstance(last, Constant) and len(arguments) == 2):
            return operation, arguments
        number = int(last.value)
        if operation == "sub":
            operation, number = "add", -number
        if operation == "add":
            if inner and inner.operation == "add" and isinstance(inner.arguments[1], Constant):
                first, number = inner.arguments[0], number + int(inner.arguments[1].value)
            return "add", (first, constant(type, number))
        if number > 0 and number & (number - 1) == 0:
            if operation in ("floordiv", "udiv"):
                return "shr", (first, constant(type, number.bit_length() - 1))
            if operation in ("mod", "urem"):
                return "and", (first, constant(type, number - 1))
        return operation, arguments


def _is_cheap(statement: Statement) -> bool:
    return isinstance(statement, Let) and statement.operation not in COSTLY


def _is_extension(source: Type, type: Type) -> bool:
    """Of a byte or two, of which a vector compares more at once."""
    return source.is_integer and type.kind == "i" and source.bits < min(type.bits, 32)
