"""Inline PTX and LLVM intrinsics, with enough checking that neither can bring LLVM down."""

import re

from treadle.compiler.frontend import builtins, elements
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.promotion import wrapped
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.values import NONE, AbstractValue, Scalar, is_none, text_of
from treadle.compiler.ir.nodes import Effect, Value
from treadle.language import overloads


def _effect(
    context: Context,
    operation: str,
    text: AbstractValue,
    dtype: AbstractValue,
    avals: tuple[AbstractValue, ...],
) -> Effect:
    detail = text_of(text)
    if detail is None:
        context.fail(f"the first argument must be a string, not {text.describe()}")
    numbers = (elements.real(context, aval, "an operand") for aval in avals)
    arguments = tuple(wrapped(context, number, number.type) for number in numbers)
    types = () if is_none(dtype) else (builtins.dtype_of(context, dtype),)
    results = tuple(Value(type) for type in types if type.kind in "biuf")
    if len(results) != len(types):
        context.fail("the result must be a bool, an integer or a float")
    return Effect(results, operation, arguments, context.at, detail)


def _emit(context: Context, effect: Effect) -> AbstractValue:
    context.emit(effect)
    return Scalar(effect.results[0]) if effect.results else NONE


@handles(overloads.inline_ptx)
def _inline_ptx(
    context: Context, template: AbstractValue, dtype: AbstractValue, *operands: AbstractValue
) -> AbstractValue:
    if context.job.target.lacks("inline_ptx"):
        context.fail(
            "`tr.inline_ptx` runs only on a GPU",
            'Use it in a function marked `@tr.overload(helper, target="cuda")`.',
        )
    effect = _effect(context, "ptx", template, dtype, operands)
    text, values = str(effect.detail), (*effect.results, *effect.arguments)
    if not all(" " <= letter <= "~" or letter in "\n\t" for letter in text):
        context.fail("PTX must be printable ASCII")
    for reference in re.findall(r"\$(\$|[0-9]*)", text):
        if reference != "$" and not (0 < len(reference) < 4 and int(reference) < len(values)):
            context.fail(
                f"`${reference}` names none of the {len(values)} values of this PTX",
                "They count from `$0`, the result first. Write `$$` for a dollar sign.",
            )
    if any(value.type.bits < 16 for value in values):
        context.fail("PTX registers hold 16, 32 or 64 bits", "Convert with `np.int32(...)`.")
    return _emit(context, effect)


@handles(overloads.llvm_intrinsic)
def _llvm_intrinsic(
    context: Context, name: AbstractValue, dtype: AbstractValue, *operands: AbstractValue
) -> AbstractValue:
    effect = _effect(context, "intrinsic", name, dtype, operands)
    if not re.fullmatch(r"llvm\.[A-Za-z0-9_.]{1,200}", str(effect.detail)):
        context.fail(f'{effect.detail!r:.60} is not the name of an intrinsic, such as "llvm.ctpop"')
    return _emit(context, effect)
