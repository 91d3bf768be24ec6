"""Atomics of every type, from the few on whole words that OpenCL has.

Where there is no instruction, an update is a compare-and-swap loop on the word around its element.
An accumulation that spans several words takes a lock, chosen by its address.
"""

import textwrap
from collections.abc import Sequence

from treadle.backends.opencl.expressions import Expressions, bits_of
from treadle.backends.opencl.manifest import FIRST_LOCK, FIRST_MEETING, LOCKS, MEETINGS
from treadle.compiler.ir.types import UINT8, UINT32, Type

_INSTRUCTIONS = {"swap": "xchg", "cas": "cmpxchg"}

_SPREAD = 33  # words between neighbours' locks, which then lie in different cache lines

_RETRIED = """\
volatile {space} any_{word} *word = (volatile {space} any_{word} *)(place - {excess});
{word} seen = *word;
for (;;) {{
    {type} old = {old}, updated = {updated};
    {word} wanted = {wanted};{shortcut}
    {word} found = {prefix}_cmpxchg(word, seen, wanted);
    if (found == seen)
        return old;
    seen = found;
}}"""

# Items that run in step must not spin apart from the lock's holder. So the loop has one way out,
# on a value that the compiler cannot foresee. Only atomics touch the element, and the release
# depends on what they return, since fences order nothing between groups.
_LOCKED = """\
uint state;
do {{
    state = atomic_cmpxchg(lock, 0u, 1u);
    if (state == 0u) {{
        uint replies = 0u;
{work}
        state = atomic_and(lock, replies & ~1u) + 1u;
    }}
}} while (state != 2u);"""

# All of a launch's groups would queue for one element's lock. So they first combine their totals at
# one of many places, and only the last to come to each goes on. A place holds a total, how many
# have come, and a lock.
_MEETING = f"""static bool {{name}}(global uint *status, uint number, {{type}} *own)
{{{{
    ulong groups = (ulong)get_num_groups(2) * get_num_groups(1) * get_num_groups(0);
    ulong row = (ulong)get_group_id(2) * get_num_groups(1) + get_group_id(1);
    uint chosen = (row * get_num_groups(0) + get_group_id(0)) % {MEETINGS};
    uint expected = (groups - chosen + {MEETINGS - 1}) / {MEETINGS}, come = 1;
    volatile global uint *words = status + {FIRST_MEETING} + 4 * (number * {MEETINGS} + chosen);
    volatile global uint *lock = words + 3;
    if (expected == 1)
        return true;
{{locked}}
    return come == expected;
}}}}"""
_AT_A_MEETING = """\
come += atomic_or(words + 2, 0u);
ulong bits = (ulong)atomic_or(words + 1, 0u) << 32 | atomic_or(words, 0u);
{type} old = {old}, mine = *own;
*own = come > 1 ? {combined} : mine;
replies ^= atomic_xchg(words, (uint){bits}) ^ atomic_xchg(words + 1, (uint)({bits} >> 32));
replies ^= atomic_xchg(words + 2, come == expected ? 0u : come);"""

# An item takes the sum out, adds to it, and puts it back. Whatever it finds there then becomes its
# next term. Unlike a failed compare-and-swap, each round thus makes progress for someone.
_BY_EXCHANGE = """static void add_by_exchange_{name}(global uchar *place, {type} term)
{{
    volatile global any_{word} *word = (volatile global any_{word} *)place;
    {word} nothing = ({word})1 << {sign}, bits = {bits};
    while (bits != nothing) {{
        {type} held = {held}, own = {own};
        bits = {prefix}_xchg(word, {sum});
    }}
}}"""


class Atomics:
    """Gives calls, and adds the functions behind them to `c`."""

    def __init__(self, c: Expressions, has_atomics64: bool) -> None:
        self._c, self._widest = c, 8 if has_atomics64 else 4

    def combined(
        self, operation: str, type: Type, old: Sequence[str], given: Sequence[str]
    ) -> list[str]:
        """What an update makes of the parts of an element."""
        c, first, second = self._c, old[0], given[0]

        def apply(operation: str, *operands: str) -> str:
            return f"({c.apply(operation, type, *operands)})"

        if operation == "complex_mul":
            products = [apply("mul", a, b) for a in old for b in given]
            return [apply("sub", *products[::3]), apply("add", *products[1:3])]
        if operation == "cas":
            return [f"({c.bits(first, type)} == {c.bits(second, type)} ? {given[1]} : {first})"]
        if type.is_float and operation in ("min", "max", "least", "greatest"):
            nan = first if operation in ("min", "max") else second
            better = apply("min" if operation in ("min", "least") else "max", first, second)
            return [f"({apply('ne', nan, nan)} ? {second} : {better})"]
        return [second if operation == "swap" else apply(operation, first, second)]

    def addition(self, type: Type, place: str, term: str) -> str | None:
        """A quicker way for an aligned global element that nothing looks at during the launch."""
        c, word = self._c, bits_of(type)
        if type.is_integer and type.size > self._widest:
            return f"add_with_carry((volatile global any_uint *)({place}), (ulong){term})"
        if not (type.is_float and 4 <= type.size <= self._widest):
            return None
        c.functions[f"add_by_exchange_{type}"] = _BY_EXCHANGE.format(
            name=type,
            type=c.type(type),
            word=word,
            sign=type.bits - 1,
            prefix=_prefix(type),
            bits=c.bits("term", type),
            held=c.from_bits(f"{_prefix(type)}_xchg(word, nothing)", type),
            own=c.from_bits("bits", type),
            sum=c.bits(c.apply("add", type, "held", "own"), type),
        )
        return f"add_by_exchange_{type}({place}, {term})"

    def meeting(self, operation: str, type: Type, is_unseen: bool) -> str | None:
        """The function by which groups combine their totals, if those would each take a lock."""
        if type.size <= self._widest or (is_unseen and type.is_integer):
            return None
        c, name = self._c, f"meet_{operation}_{type}"
        work = _AT_A_MEETING.format(
            type=c.type(type),
            old=c.from_bits("bits", type),
            combined=self.combined(operation, type, ["old"], ["mine"])[0],
            bits=c.bits("(*own)", type),
        )
        locked = textwrap.indent(_locked(work), "    ")
        c.functions[name] = _MEETING.format(name=name, type=c.type(type), locked=locked)
        return name

    def update(
        self, operation: str, type: Type, space: str, aligned: bool, place: str, *given: str
    ) -> str:
        """A call that gives the old value. `place` points to bytes."""
        aligned = aligned or type.size == 1
        name = f"update_{operation}_{type}_{space}" + "_unaligned" * (not aligned)
        operands, own = [f"x{n}" for n in range(len(given))], self._c.stored(type)
        is_locked = space != "private" and (
            not aligned or operation == "complex_mul" or type.size > self._widest
        )
        if name not in self._c.functions:
            if is_locked or space == "private":
                body = self._in_parts(operation, type, space, aligned, operands)
            else:
                body = self._on_one_word(operation, type, space, operands)
            listed = [f"{space} uchar *place", *(f"{own} {operand}" for operand in operands)]
            header = (
                f"static {own} {name}({', '.join(listed)}{', global uint *status' * is_locked})"
            )
            self._c.functions[name] = f"{header}\n{{\n{textwrap.indent(body, '    ')}\n}}"
        return f"{name}({', '.join((place, *given))}{', status' * is_locked})"

    def _on_one_word(self, operation: str, type: Type, space: str, operands: Sequence[str]) -> str:
        c, prefix, is_narrow = self._c, _prefix(type), type.size < 4
        word = "uint" if is_narrow else bits_of(type)
        if not is_narrow and (operation in _INSTRUCTIONS or type.is_integer) and operation != "mul":
            held = c.type(type) if type.is_integer else word
            given = operands if type.is_integer else [c.bits(each, type) for each in operands]
            call = f"{prefix}_{_INSTRUCTIONS.get(operation, operation)}"
            call += f"((volatile {space} any_{held} *)place, {', '.join(given)})"
            return f"return {c.from_bits(call, type)};"
        excess, wanted = "((size_t)place & 3)" if is_narrow else "0", c.bits("updated", type)
        shift = f"(8 * {excess})"
        if is_narrow:
            mask = f"{(1 << 8 * type.size) - 1:#x}u"
            wanted = f"(seen & ~({mask} << {shift})) | (uint){wanted} << {shift}"
        # A plain load may be stale. That is harmless only where elements move one way.
        is_monotonic = operation in ("min", "max", "least", "greatest")
        return _RETRIED.format(
            space=space,
            word=word,
            type=c.type(type),
            prefix=prefix,
            excess=excess,
            wanted=wanted,
            shortcut="\n    if (wanted == seen)\n        return old;" * is_monotonic,
            old=c.from_bits(f"seen >> {shift}" if is_narrow else "seen", type),
            updated=self.combined(operation, type, ["old"], operands)[0],
        )

    def _in_parts(
        self, operation: str, type: Type, space: str, aligned: bool, operands: Sequence[str]
    ) -> str:
        """Reads and writes a word or a byte at a time. No other item can reach private memory."""
        c, unit = self._c, UINT32 if aligned and type.size >= 4 else UINT8
        old = [f"old{n}" for n in range(2 if operation == "complex_mul" else 1)]
        offsets, lines = range(0, type.size, unit.size), []

        def access(offset: int, bits: str = "") -> str:
            if space == "private":
                place = f"*(any_{c.type(unit)} *)(place + {offset})"
                return f"({place} = {bits})" if bits else place
            given = f"place + {offset}", bits or "0"
            return self.update("swap" if bits else "or", unit, space, True, *given)

        for n, part in enumerate(old):
            units = (f"(ulong){access(n * type.size + at)} << {8 * at}" for at in offsets)
            lines.append(f"{c.type(type)} {part} = {c.from_bits(' | '.join(units), type)};")
        for n, part in enumerate(self.combined(operation, type, old, operands)):
            lines.append(f"{c.type(type)} new{n} = {part};")
            for at in offsets:
                bits = f"({c.type(unit)})({c.bits(f'new{n}', type)} >> {8 * at})"
                lines.append(
                    f"{'replies ^= ' * (space != 'private')}{access(n * type.size + at, bits)};"
                )
        if space == "private":
            return "\n".join((*lines, "return old0;"))
        key = "(uint)((size_t)place >> 3)" + " + 67u * (uint)get_group_id(0)" * (space == "local")
        lock = (
            f"volatile global uint *lock = status + {FIRST_LOCK} + ({key}) * {_SPREAD}u % {LOCKS};"
        )
        work = _locked("\n".join((*lines, "old = old0;")))
        return f"{lock}\n{c.type(type)} old = 0;\n{work}\nreturn old;"


def _locked(work: str) -> str:
    return _LOCKED.format(work=textwrap.indent(work, " " * 8))


def _prefix(type: Type) -> str:
    return "atom" if type.size == 8 else "atomic"
