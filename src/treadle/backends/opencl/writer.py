"""Writes the lines of one function in OpenCL C, and its accesses to memory."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from treadle.backends.opencl.expressions import bits_of, pattern_of
from treadle.backends.opencl.module import Module
from treadle.capture.arrays import WIDEST_ACCESS
from treadle.compiler.ir.nodes import (
    TOTAL,
    Accumulate,
    Address,
    Atomic,
    Constant,
    Let,
    Load,
    Operand,
    Store,
    Value,
)
from treadle.compiler.ir.traversal import split_offset
from treadle.compiler.ir.types import FLOAT32, INT32, Type

# An offset into a narrow array is further than this from the ends of 32 bits.
_SPLIT_BYTES = 1 << 20
# A lookup among no more values than this is a chain of selects.
_FEW_ENTRIES = 8
# Compilers limit the nesting of braces, so deeper code does without.
_DEEPEST = 60
# Compilers split an access to a longer vector.
_MOST_LANES = 4
_UNITS = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}


def _moved(held: str, size: int, lanes: int) -> str:
    """The type in which so many elements move."""
    return f"uint{lanes * size // 4}" if lanes > _MOST_LANES else f"{held}{lanes}"


class Writer:
    def __init__(self, module: Module) -> None:
        self.module, self.c, self.name = module, module.c, module.name
        self.lines: list[str] = []
        self.first_lines: list[str] = []  # which go between the inputs and the first statement
        self._inputs: set[Operand] = set()
        self._declared: set[Operand] = set()
        self._variables = defaultdict[str, list[str]](list)  # by type
        self._depth = 1

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    @contextlib.contextmanager
    def braces(self, header: str) -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @property
    def is_deep(self) -> bool:
        return self._depth >= _DEEPEST

    def declare(self, values: Iterable[Value]) -> None:
        """Ahead of the constructs that assign them."""
        for value in values:
            if value not in self._declared:
                self.assign(value, "0")

    def assign(self, value: Operand, text: str) -> None:
        if value not in self._declared:
            self._declared.add(value)
            self._variables[self.c.type(value.type)].append(self.name(value))
        self.line(f"{self.name(value)} = {text};")

    @property
    def declarations(self) -> list[str]:
        """They go first. A jump out of a variable's scope would pass through a switch in clang."""
        return [f"    {type} {', '.join(names)};" for type, names in self._variables.items()]

    def assign_all(self, values: Sequence[Value], given: Sequence[Operand]) -> None:
        """All at once, as a loop's variables may swap."""
        pairs = [(v, each) for v, each in zip(values, given, strict=True) if v is not each]
        changing, saved = {value for value, _ in pairs}, {}
        for _, each in pairs:
            if each in changing and each not in saved:
                saved[each] = copy = Value(each.type)
                self.assign(copy, self.name(each))
        for value, each in pairs:
            self.assign(value, self.name(saved.get(each, each)))

    def let(self, let: Let) -> None:
        given = [*map(self.name, let.arguments)]
        is_lookup = let.operation == "lookup"
        self.assign(let.result, self._lookup(let, given) if is_lookup else self.c.of(let, given))

    def _lookup(self, let: Let, given: Sequence[str]) -> str:
        (index, *names), entries, type = given, let.arguments[1:], let.result.type
        if len(entries) <= _FEW_ENTRIES:
            tests = (f"(uint){index} == {n}u ? {name} : " for n, name in enumerate(names[:-1]))
            return "".join(tests) + names[-1]
        position = f"[min((uint){index}, {len(entries) - 1}u)]"
        patterns = [f"{pattern_of(each):#x}" for each in entries if isinstance(each, Constant)]
        if len(patterns) == len(entries):
            content = f"constant {bits_of(type)} {{name}}[] = {{{{{', '.join(patterns)}}}}};"
            table = self.module.tables.setdefault(content, self.module.fresh("table"))
            return self.c.from_bits(table + position, type)
        table = self.module.fresh("table")
        text = f"{self.c.type(type)} {table}[] = {{{', '.join(names)}}};"
        is_fixed = all(isinstance(each, Constant) or each in self._inputs for each in entries)
        self.first_lines.append("    " + text) if is_fixed else self.line(text)
        return table + position

    def _offset(self, address: Address, type: Type) -> tuple[str, int, int]:
        """A count, its unit, and further bytes. In this form it takes the fewest steps."""
        terms = [*zip(address.indices, address.strides, strict=True)]
        if not address.narrow:
            wide = (f"(long){self.name(index)} * {self.name(stride)}" for index, stride in terms)
            return " + ".join(wide) or "0", 1, 0
        known = (int(stride.value) for _, stride in terms if isinstance(stride, Constant))
        unit, distance, parts = math.gcd(type.size, *known) if address.aligned else 1, 0, []
        for index, stride in terms:
            step = f"((int){self.name(stride)} >> {unit.bit_length() - 1})"
            if isinstance(stride, Constant):
                # A stride too large for 32 bits belongs to an axis whose only index is zero.
                step = self.name(Constant(INT32, INT32.wrap(int(stride.value) // unit)))
                root, offset = split_offset(index, self.module.lets)
                if abs(further := distance + offset * int(stride.value)) <= _SPLIT_BYTES:
                    index, distance = root, further
            parts.append(f"(int){self.name(index)}" + f" * {step}" * (step != "1"))
        return " + ".join(parts) or "0", unit, distance

    def _places(
        self, address: Address, type: Type, results: Sequence[Value] = ()
    ) -> Iterator[tuple[str, str]]:
        """Each address space that an access may reach, with a pointer to its bytes there.

        If there are several, the lines written for each are in a branch of their own.
        """
        module, (count, unit, distance) = self.module, self._offset(address, type)
        spaces, own = module.pointers.by_space(address.pointer), self.name(address.pointer)
        self.declare(results if len(spaces) != 1 else ())
        for space, roots in spaces.items():
            tests = [f"{own} == {self.name(root)}" for root in roots]
            choices = zip(tests[:-1], map(module.root, roots), strict=False)
            base = "".join(f"{test} ? {name} : " for test, name in choices) + module.root(roots[-1])
            branch = self.braces(f"if ({' || '.join(tests)})")
            with branch if len(spaces) > 1 else contextlib.nullcontext():
                elements = f"({space} {_UNITS[unit]} *)({base}) + ({count})"
                yield space, f"({space} uchar *)({elements})" + f" + {distance}" * bool(distance)

    def _moves(
        self, address: Address, type: Type, count: int, results: Sequence[Value] = ()
    ) -> Iterator[tuple[str, str, range]]:
        """For each instruction of an access: its space, its place, and the elements that it moves.

        If their alignment is unknown they all come twice, on the two sides of a test.
        """
        size = min(type.size * count, WIDEST_ACCESS)
        is_whole = count > 1 and not (WIDEST_ACCESS % size or type.size * count % size)

        def parts(space: str, place: str, lanes: int) -> Iterator[tuple[str, str, range]]:
            for first in range(0, count, lanes):
                at = place + f" + {first * type.size}" * bool(first)
                yield "SHARED" if space == "local" else space, at, range(first, first + lanes)

        for space, place in self._places(address, type, results):
            if space == "private" or not is_whole:
                yield from parts(space, place, 1)
            elif address.wide or self.module.alignment.of_address(address) >= size:
                yield from parts(space, place, size // type.size)
            else:
                self.declare(results)
                with self.braces(f"if ((size_t)({place}) % {size} == 0)"):
                    yield from parts(space, place, size // type.size)
                with self.braces("else"):
                    yield from parts(space, place, 1)

    def load(self, load: Load) -> None:
        address, type, results = load.address, load.results[0].type, load.results
        held = self.c.stored(type)
        for space, at, part in self._moves(address, type, len(results), results):
            if len(part) > 1:
                vector, moved = self.module.fresh("vector"), _moved(held, type.size, len(part))
                self._variables[moved].append(vector)
                self.line(f"{vector} = *({space} any_{moved} *)({at});")
                for lane, position in enumerate(part):
                    # A cast of the words to narrow elements would be folded into the load.
                    word, byte = divmod(lane * type.size, 4)
                    shifted = self.c.from_bits(f"{vector}.s{word} >> {8 * byte}", type)
                    is_packed = len(part) > _MOST_LANES
                    self.assign(results[position], shifted if is_packed else f"{vector}.s{lane}")
            elif address.aligned or type.size == 1:
                self.assign(results[part[0]], f"*({space} any_{held} *)({at})")
            else:
                self.assign(results[part[0]], f"as_{held}(vload{type.size}(0, {at}))")

    def store(self, store: Store) -> None:
        address, type, held = store.address, store.value.type, self.c.stored(store.value.type)
        values = [*map(self.name, (store.value, *store.following))]
        for space, at, part in self._moves(address, type, len(values)):
            if len(part) > 1:
                lanes, wide = ", ".join(f"({held}){values[n]}" for n in part), f"{held}{len(part)}"
                moved = _moved(held, type.size, len(part))
                self.line(f"*({space} any_{moved} *)({at}) = as_{moved}(({wide})({lanes}));")
            elif address.aligned or type.size == 1:
                self.line(f"*({space} any_{held} *)({at}) = {values[part[0]]};")
            else:
                self.line(f"vstore{type.size}(as_uchar{type.size}({values[part[0]]}), 0, {at});")

    def atomic(self, atomic: Atomic, is_unseen: bool) -> None:
        module, address, type = self.module, atomic.address, atomic.result.type
        given, is_used = [*map(self.name, atomic.arguments)], not isinstance(atomic, Accumulate)
        for space, place in self._places(address, type, [atomic.result] * is_used):
            call = None
            if (address.sharing, type, atomic.operation) == (TOTAL, FLOAT32, "add"):
                call = f"add_to_pair((volatile global any_uint *)({place}), {given[0]})"
            elif is_unseen and space == "global":
                call = module.atomics.addition(type, place, *given)
            how = atomic.operation, type, space, address.aligned
            call = call or module.atomics.update(*how, place, *given)
            if (sums := module.sums.get(address.pointer)) is not None:
                pair = f"{module.root(sums)} + 2 * ({place} - {module.root(address.pointer)})"
                self.line(f"if ({self.name(sums)})")
                self.line(f"    add_to_pair((volatile global any_uint *)({pair}), {given[0]});")
                self.line(f"else {call};")
            elif is_used:
                self.assign(atomic.result, call)
            else:
                self.line(f"{call};")
