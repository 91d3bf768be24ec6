"""The OpenCL C for each type, constant and pure operation.

C promotes narrow integers and leaves signed overflow undefined, so sums are taken in unsigned
words. A float16, and a float64 where the device has none, is held as its bits.
"""

import math
import struct
from collections.abc import Sequence

from treadle.backends.opencl import library
from treadle.compiler.ir.nodes import Constant, Let, Operand
from treadle.compiler.ir.operations import LIBRARY_FUNCTIONS, VOTES
from treadle.compiler.ir.types import BOOL, FLOAT16, FLOAT32, FLOAT64, INT64, Type

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long"}
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "divide": "/", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_FLOAT_FUNCTIONS = {
    **{name: name for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign", "fma")},
    **{name: name for name in LIBRARY_FUNCTIONS},
    **{"abs": "fabs", "finite": "isfinite"},
}
_SUFFIXES = {"int": "", "uint": "u", "long": "L", "ulong": "UL"}
_FORMATS = {16: ("e", "H"), 32: ("f", "I"), 64: ("d", "Q")}

# A zero divisor, and the least integer over -1, would trap on a CPU.
_DIVISION = """static {type} {name}({type} a, {type} b)
{{{shortcut}
    if (b == 0 || b == -1)
        return {awkward};
    {type} rest = a % b;
    bool is_rounded_up = rest != 0 && (rest ^ b) < 0;
    return {result};
}}"""
_SHORTCUT = """
    if ((ulong)(a | (long)((ulong)b - 1)) < 0x80000000UL)
        return (uint)a {symbol} (uint)b;"""


def bits_of(type: Type) -> str:
    """The unsigned integer of the same size."""
    return "u" + _INTEGERS[8 * type.size]


def pattern_of(constant: Constant) -> int:
    type = constant.type
    if not type.is_float:
        return int(constant.value) % (1 << 8 * type.size)
    real, whole = _FORMATS[type.bits]
    return int(struct.unpack(whole, struct.pack(real, constant.value))[0])


class Expressions:
    """Operands are names or bracketed. `functions` are all that the text may call."""

    def __init__(self, has_float64: bool) -> None:
        self._has_float64 = has_float64
        self.functions = {**library.functions(has_float64)}

    def is_soft(self, type: Type) -> bool:
        return type is FLOAT64 and not self._has_float64

    def type(self, type: Type) -> str:
        if type.is_integer:
            return "u" * (type.kind == "u") + _INTEGERS[type.bits]
        if type is FLOAT32 or (type is FLOAT64 and self._has_float64):
            return "float" if type is FLOAT32 else "double"
        return "bool" if type is BOOL else bits_of(type)

    def stored(self, type: Type) -> str:
        """How memory holds it."""
        return "uchar" if type is BOOL else self.type(type)

    def bits(self, text: str, type: Type) -> str:
        if type is BOOL:
            return f"(uchar){text}"
        return text if self.type(type) == bits_of(type) else f"as_{bits_of(type)}({text})"

    def from_bits(self, text: str, type: Type) -> str:
        """`text` may have more bits than the type."""
        own = f"({bits_of(type)})({text})"
        if type is BOOL:
            return f"({own} != 0)"
        return f"({own})" if self.type(type) == bits_of(type) else f"as_{self.type(type)}({own})"

    def constant(self, constant: Constant) -> str:
        number, name = constant.value, self.type(constant.type)
        if name == "bool":
            return "true" if number else "false"
        if name in ("float", "double") and math.isfinite(number):
            digits, _, exponent = float(number).hex().partition("p")
            text = f"{digits.rstrip('0')}p{exponent}" + "f" * (name == "float")
        elif constant.type.is_float or number == constant.type.least < 0:
            return self.from_bits(f"{pattern_of(constant):#x}UL", constant.type)
        elif name in _SUFFIXES:
            text = f"{int(number)}{_SUFFIXES[name]}"
        else:
            return f"(({name}){int(number)})"
        return f"({text})" if text.startswith("-") else text

    def of(self, let: Let, given: Sequence[str]) -> str:
        operation, type, result = let.operation, let.arguments[-1].type, let.result.type
        if operation in ("convert", "exact_convert", "address"):
            return self.converted(given[0], type, result, operation == "exact_convert")
        if operation == "bitcast":
            return self.from_bits(self.bits(given[0], type), result)
        if operation in ("floordiv", "mod", "udiv", "urem"):
            return self._division(operation, type, let.arguments[1], *given)
        return self.apply(operation, type, *given)

    def apply(self, operation: str, type: Type, *given: str) -> str:
        """An operation on operands of a type."""
        first, last = given[0], given[-1]
        if operation == "select":
            return f"{first} ? {given[1]} : {last}"
        if operation in VOTES:
            return first
        if type.is_float:
            return self._on_floats(operation, type, given)
        if operation in _COMPARISONS:
            return f"{first} {_COMPARISONS[operation]} {last}"
        if type is BOOL:
            return f"!{first}" if operation == "not" else f"{first} {_SYMBOLS[operation]} {last}"
        name, word = self.type(type), "ulong" if type.bits == 64 else "uint"
        match operation:
            case "add" | "sub" | "mul" | "and" | "or" | "xor":
                return f"({name})(({word}){first} {_SYMBOLS[operation]} ({word}){last})"
            case "neg":
                return f"({name})(0 - ({word}){first})"
            case "shl":
                return f"({name})(({word}){first} << ({last} & {type.bits - 1}))"
            case "shr":
                return f"({name})({first} >> ({last} & {type.bits - 1}))"
            case "abs":
                return f"{first} < 0 ? {self.apply('neg', type, first)} : {first}"
            case "in_bounds":
                return f"({bits_of(type)}){first} < ({bits_of(type)}){last}"
            case "normalise_index" if type.bits == 32:
                return f"(int)min((uint){first}, (uint){first} + (uint){last})"
            case "normalise_index":
                return f"{first} < 0 ? {self.apply('add', type, first, last)} : {first}"
            case "min" | "max" | "clz" | "popcount" | "add_fits" | "sub_fits" | "mul_fits":
                return f"{operation}({', '.join(given)})"
        raise NotImplementedError(f"{operation} on {type}")

    def _on_floats(self, operation: str, type: Type, given: Sequence[str]) -> str:
        first, last = given[0], given[-1]
        operation = "fma" if operation == "multiply_add" else operation
        if operation in ("min", "max"):
            pair = (last, first) if operation == "min" else (first, last)
            return f"{self._on_floats('lt', type, pair)} ? {last} : {first}"
        if type is FLOAT16:
            wide = self._on_floats(operation, FLOAT32, [f"from_float16({x})" for x in given])
            return wide if operation in (*_COMPARISONS, "finite") else f"to_float16({wide})"
        if self.is_soft(type):
            return f"f64_{operation}({', '.join(given)})"
        if type is FLOAT32 and operation in ("divide", "sqrt"):
            return f"{operation}_float32({', '.join(given)})"
        if operation in _FLOAT_FUNCTIONS:
            return f"{_FLOAT_FUNCTIONS[operation]}({', '.join(given)})"
        if operation == "neg":
            return f"-{first}"
        return f"{first} {(_SYMBOLS | _COMPARISONS)[operation]} {last}"

    def _division(self, operation: str, type: Type, divisor: Operand, a: str, b: str) -> str:
        name, is_rest = self.type(type), operation in ("mod", "urem")
        symbol, is_known = "%" if is_rest else "/", isinstance(divisor, Constant)
        if operation in ("udiv", "urem"):
            bits = bits_of(type)
            return f"({name})(({bits}){a} {symbol} max(({bits}){b}, ({bits})1))"
        has_shortcut = type is INT64 and not is_known
        function = f"{operation}_{name}" + "_often_small" * has_shortcut
        self.functions[function] = _DIVISION.format(
            type=name,
            name=function,
            shortcut=_SHORTCUT.format(symbol=symbol) * has_shortcut,
            awkward="0" if is_rest else self.apply("neg", type, "a"),
            result="is_rounded_up ? rest + b : rest" if is_rest else "a / b - is_rounded_up",
        )
        return f"{function}({a}, {b})"

    def converted(self, text: str, source: Type, type: Type, fits: bool = False) -> str:
        name = self.type(type)
        if source is type:
            return text
        if source is FLOAT16:
            return self.converted(f"from_float16({text})", FLOAT32, type, fits)
        if type is FLOAT16 and source is FLOAT64:
            return f"f64_to_float16({self.bits(text, source)})"
        if type is FLOAT16:
            return f"to_float16({self.converted(text, source, FLOAT32)})"
        if self.is_soft(type):
            kind = {"f": "float", "i": "long"}.get(source.kind, "ulong")
            return f"f64_from_{kind}({text})"
        if self.is_soft(source):
            return f"f64_to_float({text})" if type is FLOAT32 else f"({name})f64_to_long({text})"
        if source.is_float and not type.is_float:
            return f"convert_{name}({text})" if fits else f"({name}){source}_to_long({text})"
        return f"({name}){text}"
