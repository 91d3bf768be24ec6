"""Emits statements and control flow as OpenCL C. A jump is a `goto`, always forwards."""

from collections.abc import Sequence

from treadle.backends.gpu.hints import iterations_at_once, iterations_to_unroll
from treadle.backends.opencl.module import FAILURE_FLAG, Module
from treadle.backends.opencl.writer import Writer
from treadle.compiler.diagnostics import compile_error
from treadle.compiler.ir.nodes import (
    NOWHERE,
    Atomic,
    Block,
    Call,
    Check,
    Effect,
    Function,
    If,
    Jump,
    Label,
    Let,
    Load,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
    Value,
)
from treadle.compiler.job import PRINTED_LINES, RECORD_WORDS, Failure

BARRIER = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"
LOCAL_BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"
# The iterations of a spin loop between two looks for a failure.
_PATIENCE = 64


class Emitter(Writer):
    """An item that fails reports that, and leaves for the label `finished`."""

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.partials: dict[Atomic, Value] = {}  # those that an item accumulates by itself
        self._blocks: dict[Label, tuple[str, Sequence[Value]]] = {}

    def region(self, region: Region, outputs: Sequence[Value]) -> None:
        for statement in region.body:
            self.statement(statement)
        if region.yields is not None:
            self.assign_all(outputs, region.yields)

    def statement(self, s: Statement) -> None:
        match s:
            case Let():
                self.let(s)
            case Load():
                self.load(s)
            case Store():
                self.store(s)
            case Atomic() if s in self.partials:
                self._accumulate(s, self.partials[s])
            case Atomic():
                self.atomic(s, s in self.module.unseen)
            case Effect():
                self.effect(s)
            case Check():
                with self.braces(f"if (__builtin_expect(!{self.name(s.condition)}, 0))"):
                    self.line(self.module.report(self._record(s.failure, s.payload)))
                    self.line(self.leaving("finished"))
            case If():
                self.branch(s)
            case Block():
                self.declare(s.results)
                self._blocks[s.label] = (end := self.module.fresh("end")), s.results
                self.region(s.region, s.results)
                self.line(f"{end}:;")
            case Loop():
                self.loop(s)
            case Jump():
                end, results = self._blocks[s.label]
                self.assign_all(results, s.values)
                self.line(self.leaving(end))
            case Call():
                self.call(s)

    def _accumulate(self, atomic: Atomic, total: Value) -> None:
        own, term, type = self.name(total), self.name(atomic.arguments[0]), atomic.result.type
        if type is not total.type and self.c.is_soft(total.type):
            return self.assign(total, f"add_compensated({own}, {term})")
        given = [own], [f"({self.c.converted(term, type, total.type)})"]
        return self.assign(
            total, *self.module.atomics.combined(atomic.operation, total.type, *given)
        )

    def leaving(self, label: str) -> str:
        return f"goto {label};"

    def branch(self, branch: If) -> None:
        self.declare(branch.results)
        test, then, otherwise = self.name(branch.condition), branch.then, branch.otherwise
        if self.is_deep:
            other, end = self.module.fresh("otherwise"), self.module.fresh("end")
            self.line(f"if (!{test}) goto {other};")
            self.region(then, branch.results)
            self.line(f"goto {end}; {other}:;")
            self.region(otherwise, branch.results)
            return self.line(f"{end}:;")
        if not (then.body or then.yields):
            test, then, otherwise = f"!{test}", otherwise, then
        with self.braces(f"if ({test})"):
            self.region(then, branch.results)
        if otherwise.body or otherwise.yields:
            with self.braces("else"):
                self.region(otherwise, branch.results)
        return None

    def loop(self, loop: Loop) -> None:
        self.assign_all(loop.carried, loop.initial)
        count = iterations_to_unroll(loop) or iterations_at_once(loop)
        if count and loop.region.yields and loop.at is not NOWHERE:
            self.line(f"#pragma unroll {count}")
        with self.braces("LOOP"):
            self.look_for_failures(loop)
            self.region(loop.region, loop.carried)

    def look_for_failures(self, loop: Loop) -> None:
        """An item that may be waiting for one that has failed looks now and then, and leaves."""
        if loop in self.module.spin_loops:
            with self.braces(f"if (++turns % {_PATIENCE} == 0 && atomic_or({FAILURE_FLAG}, 0u))"):
                self.line(self.leaving("finished"))

    def _record(self, failure: Failure | str, payload: Sequence[Operand]) -> list[str]:
        """The words that describe a failure or a printed line to the host."""
        assert isinstance(failure, Failure)
        number = self.module.failures.setdefault(failure, len(self.module.failures) + 1)
        return [str(number), *(self.c.bits(self.name(each), each.type) for each in payload)]

    def whole(self, ending: Sequence[str], inputs: int = 0) -> str:
        """The function's body. The first `inputs` lines define its inputs."""
        self.line("finished:;")
        lines = (*self.lines[:inputs], *self.first_lines, *self.lines[inputs:], *ending)
        return "\n".join(("{", *self.declarations, *lines, "}"))

    def effect(self, effect: Effect) -> None:
        if effect.operation == "barrier":
            return self.line(BARRIER)
        if effect.operation != "print":
            name = {"ptx": "inline_ptx", "intrinsic": "llvm_intrinsic"}[effect.operation]
            raise compile_error(
                f"`tr.{name}` cannot run on an OpenCL device",
                effect.at,
                "Use it in a function marked `@tr.overload(helper, target=...)`.",
            )
        with self.braces(""):
            self.line("uint line = atomic_inc((volatile global any_uint *)printout);")
            with self.braces(f"if (line < {PRINTED_LINES}u)"):
                words = enumerate(self._record(effect.detail, effect.arguments))
                for position, word in (*words, (RECORD_WORDS - 1, "reporter")):
                    self.line(f"printout[(line + 1) * {RECORD_WORDS} + {position}] = {word};")
        return None

    def call(self, call: Call) -> None:
        """A function takes pointers to its results. If it may fail, it says whether it has not."""
        module, function = self.module, call.function
        if function not in module.callees:
            module.callees[function] = name = module.fresh("function")
            self.c.functions[name] = Emitter(module)._define(function, name)
        outputs = [Value(result.type) for result in call.results]
        self.declare(outputs)
        given = [name for _, name in self._context(function)] + [*map(self.name, call.arguments)]
        given += (
            f"&{self.name(output)}" for output in outputs[: len(function.region.yields or ())]
        )
        text = f"{module.callees[function]}({', '.join(given)})"
        self.line(
            f"if (!{text}) {{ {self.leaving('finished')} }}" if function.raises else f"{text};"
        )
        self.assign_all(call.results, outputs)

    def _context(self, function: Function) -> list[tuple[str, str]]:
        """The types and names of what it has in common with its caller."""
        module, found = self.module, [("global uint *", "status"), ("ulong ", "reporter")]
        found *= function.raises
        for root in module.pointers.passed if function.reads else ():
            space = module.pointers.spaces[root]
            found += ("ulong ", self.name(root)), (f"{space} uchar *", module.root(root))
        return found

    def _define(self, function: Function, name: str) -> str:
        yields = function.region.yields
        listed = [type + own for type, own in self._context(function)]
        listed += (f"{self.c.type(each.type)} {self.name(each)}" for each in function.parameters)
        listed += (f"{self.c.type(each.type)} *result{n}" for n, each in enumerate(yields or ()))
        for statement in function.region.body:
            self.statement(statement)
        for n, each in enumerate(yields or ()):
            self.line(f"*result{n} = {self.name(each)};")
        self.line("return true;")
        header = f"static __attribute__((noinline)) bool {name}({', '.join(listed) or 'void'})"
        return f"{header}\n{self.whole(['    return false;'])}"
