"""The LLVM instructions for one item's atomic update."""

from collections.abc import Callable, Sequence

from treadle.compiler.ir.nodes import Atomic
from treadle.compiler.ir.types import Type
from treadle.compiler.llvm.writer import Register, Writer

# Opcodes for signed, unsigned and float elements.
_OPCODES = {
    "add": ("add", "add", "fadd"),
    "mul": ("mul", "mul", "fmul"),
    "min": ("min", "umin", "fmin"),
    "max": ("max", "umax", "fmax"),
    "swap": ("xchg",) * 3,
    **{name: (name,) * 3 for name in ("and", "or", "xor", "least", "greatest", "complex_mul")},
}
_INTRINSICS = {
    "min": "smin",
    "max": "smax",
    "umin": "umin",
    "umax": "umax",
    "fmin": "minnum",
    "fmax": "maxnum",
}
_NO_INSTRUCTION = ("mul", "least", "greatest")
# Most such updates leave the element as it is.
IDEMPOTENT = ("min", "max", "and", "or", "least", "greatest")
# Updates that no instruction makes indivisible take one of so many locks, chosen by address.
_LOCKS = 1024


def opcode_of(operation: str, type: Type) -> str:
    return _OPCODES[operation]["iuf".index(type.kind)]


def combine(
    w: Writer, atomic: Atomic, old: Sequence[Register], values: Sequence[Register]
) -> list[Register]:
    """What an update makes of the old parts of an element, lane by lane if they are vectors."""
    opcode, first, second = opcode_of(atomic.operation, atomic.result.type), old[0], values[0]
    if opcode == "complex_mul":
        products = [w.binary("fmul", a, b) for a in old for b in values]
        return [w.binary("fsub", *products[::3]), w.binary("fadd", *products[1:3])]
    if opcode in ("least", "greatest"):
        better = w.compare("fcmp olt" if opcode == "least" else "fcmp ogt", second, first)
        wins = w.binary("or", better, w.compare("fcmp uno", second, second))
        return [w.select(wins, second, first)]
    if opcode in _INTRINSICS:
        return [w.intrinsic(_INTRINSICS[opcode], first, second)]
    return [second if opcode == "xchg" else w.binary(opcode, first, second)]


def of_lanes(w: Writer, atomic: Atomic, parts: list[Register], lanes: int) -> list[Register]:
    """The operands of one update that does the work of all the lanes of some vectors."""
    if lanes == 1:
        return parts
    while lanes > 2:
        lanes //= 2
        halves = ([w.shuffle(p, None, range(n, n + lanes)) for p in parts] for n in (0, lanes))
        parts = combine(w, atomic, *halves)
    return combine(w, atomic, *([w.extract(p, n) for p in parts] for n in (0, 1)))


def update(
    w: Writer,
    atomic: Atomic,
    pointer: Register,
    values: Sequence[Register],
    scope: str | None,
    look_first: bool = False,
) -> Register:
    """Emit the update and return the old value.

    `scope` is LLVM's name for who must see it as indivisible, or None if no other thread looks.
    With `look_first`, an element that would not change is only read.
    """
    type, element = atomic.result.type, values[0].type
    if atomic.operation == "cas":
        bits = f"i{type.bits}"
        expected, new = (w.cast("bitcast", value, bits) for value in values)
        if scope is None:
            old = w.value(bits, f"load {bits}, {pointer}")
            w.do(f"store {w.select(w.compare('icmp eq', old, expected), new, old)}, {pointer}")
        else:
            instruction = f"cmpxchg {pointer}, {expected}, {new} {scope} monotonic monotonic"
            old = w.value(bits, f"extractvalue {w.value(f'{{{bits}, i1}}', instruction)}, 0")
        return w.cast("bitcast", old, element)

    def plainly(volatile: str = "") -> Register:
        places = [pointer, *(w.offset(pointer, type.size) for _ in values[1:])]
        alignment = f"align {type.size if atomic.address.aligned else 1}"
        old = [w.value(element, f"load {volatile} {element}, {p}, {alignment}") for p in places]
        for place, part in zip(places, combine(w, atomic, old, values), strict=True):
            w.do(f"store {volatile} {part}, {place}, {alignment}")
        return old[0]

    if scope is None:
        return plainly()
    if len(values) > 1 or not atomic.address.aligned:
        return _under_lock(w, pointer, scope, lambda: plainly("volatile"))
    if look_first or atomic.operation in _NO_INSTRUCTION or element == "half":
        return _retried(w, atomic, pointer, values[0], scope)
    opcode = opcode_of(atomic.operation, type)
    return w.value(element, f"atomicrmw {opcode} {pointer}, {values[0]} {scope} monotonic")


def _retried(w: Writer, atomic: Atomic, pointer: Register, value: Register, scope: str) -> Register:
    bits = f"i{atomic.result.type.bits}"
    seen, again, done = w.slot(bits), w.label("retry"), w.label("updated")
    w.store(seen, w.value(bits, f"load volatile {bits}, {pointer}"))
    w.start(again)
    expected = w.load(seen)
    old = w.cast("bitcast", expected, value.type)
    new = w.cast("bitcast", combine(w, atomic, [old], [value])[0], bits)
    w.proceed_if(w.compare("icmp ne", new, expected), done)
    exchange = f"cmpxchg {pointer}, {expected}, {new} {scope} monotonic monotonic"
    outcome = w.value(f"{{{bits}, i1}}", exchange)
    w.store(seen, w.value(bits, f"extractvalue {outcome}, 0"))
    w.branch(w.value("i1", f"extractvalue {outcome}, 1"), done, again)
    w.start(done)
    return old


def _under_lock(w: Writer, pointer: Register, scope: str, work: Callable[[], Register]) -> Register:
    space = "addrspace(1)" if scope else ""  # Only a GPU names its scopes.
    w.declarations["locks"] = f"@locks = internal {space} global [{_LOCKS} x i32] zeroinitializer"
    number = w.binary("urem", w.binary("lshr", w.cast("ptrtoint", pointer, "i64"), 3), _LOCKS)
    lock = w.offset(Register(f"ptr {space}".strip(), "@locks"), w.binary("shl", number, 2))
    w.start(waiting := w.label("waiting"))
    held = w.value("i32", f"load volatile i32, {lock}")
    w.proceed_if(w.compare("icmp eq", held, 0), waiting)
    held = w.value("i32", f"atomicrmw xchg {lock}, i32 1 {scope} monotonic")
    w.proceed_if(w.compare("icmp eq", held, 0), waiting)
    w.do(f"fence {scope} acq_rel")
    old = work()
    w.do(f"fence {scope} acq_rel")
    w.do(f"store volatile i32 0, {lock}")
    return old
