"""The state of one run of the front end, and the appending of IR statements."""

from __future__ import annotations

import ast
import functools
import re
import types
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from treadle.capture.reads import Recorder
from treadle.capture.source import start_of
from treadle.compiler.diagnostics import compile_error
from treadle.compiler.frontend.open_arrays import MustBeInMemory, OpenArrays
from treadle.compiler.frontend.values import AbstractValue, Mutable, Scalar, StaticObject
from treadle.compiler.ir.nodes import (
    NOWHERE,
    Atomic,
    Buffer,
    Check,
    CheckKind,
    Constant,
    Group,
    Label,
    Let,
    Load,
    Operand,
    Parameter,
    Position,
    Statement,
    Store,
    Value,
    serial_numbers,
)
from treadle.compiler.ir.operations import fold, fold_unbounded, result_type
from treadle.compiler.ir.types import FLOAT16, FLOAT32, INT64, Type
from treadle.compiler.job import AS_STR, Failure, Job, Slot
from treadle.errors import ErrorCode
from treadle.tuples import NamedTuple

if TYPE_CHECKING:
    from treadle.compiler.frontend.functions import Instances
    from treadle.compiler.frontend.host.handlers import Handler
    from treadle.compiler.frontend.host.state import Host
    from treadle.compiler.frontend.powers import Power
    from treadle.compiler.frontend.recursion import Recursion
    from treadle.compiler.frontend.survey import Survey

OPERATION_LIMIT = 200_000
# Each level of blocks or of an expression takes a few Python frames, here and in the passes.
NESTING_LIMIT = 120
# Unrolling a recursion gives up after this many calls, since a tree of them doubles at each level.
MOST_UNROLLED = 256
# Where a message speaks of what a kernel allows, which holds for a function too.
_KERNEL = re.compile(r"((?<=[iI]n )a|(?<=that )a|(?<=which )a|\b[aA](?= kernel can)) kernel\b")
_ON_FLOAT16 = ("convert", "bitcast", "select")

Variables: TypeAlias = dict[str, AbstractValue]
# All that passes through a join: variables by their names, changed objects by their first
# snapshots, and the variables of a generator's consumers by their frames and names.
State: TypeAlias = dict[Any, AbstractValue]


class Unreachable(Exception):  # noqa: N818
    """No item gets past this point: it has jumped away, raised, or loops for ever."""


class MustBeConstant(Exception):  # noqa: N818
    """Numbers that were to be passed at launch turn out to fix a type or a shape."""

    def __init__(self, reads: frozenset[int]) -> None:
        self.reads = reads


class MustBePassed(Exception):  # noqa: N818
    """A captured container that was to be compiled in turns out to be changed."""

    def __init__(self, read: int) -> None:
        self.read = read


class Unbounded(Exception):  # noqa: N818
    """The recursion that began with the call `root` does not end at compile time."""

    def __init__(self, root: Frame) -> None:
        self.root = root


class Edge(NamedTuple):
    """One way into a join: the statements that end there, and what they hand over."""

    body: list[Statement]
    state: State
    label: Label | None
    branch_dependencies: frozenset[int]  # despecialised numbers that pick this edge


class Consumer(NamedTuple):
    """The loop that takes a generator's items. Its body is lowered at each `yield`."""

    frame: Frame
    assigned: Collection[Any]
    take: Callable[[AbstractValue], None]


@dataclass(eq=False, repr=False)
class Frame:
    """One call that is being lowered."""

    function: StaticObject  # the Python function whose globals and cells are in scope
    definition: ast.FunctionDef | ast.Lambda
    local_names: frozenset[str]
    variables: dict[str, AbstractValue]
    enclosing: Frame | None  # for a function defined inside the kernel
    captured: Mapping[str, AbstractValue]
    caller: Position | None
    library: bool  # Treadle's own code, whose faults are reported at the user's call
    checks: bool
    sharing: str = ""  # as in `Address`
    arguments: Mapping[str, AbstractValue] = field(
        default_factory=dict
    )  # its variables at the start
    exit: Label = field(default_factory=Label)
    loops: list[tuple[Label, Label]] = field(default_factory=list)  # for break, for continue
    node: ast.expr | ast.stmt | None = None  # where it has got to
    born: int = field(default_factory=serial_numbers.__next__)  # What is older is a caller's.
    depth: int = 0  # of the expression being evaluated
    settled: dict[Hashable, dict[str, AbstractValue]] = field(
        default_factory=dict
    )  # see `flow.Changes`
    derivative_order: int = 0  # the context's, at the call
    unrolled: int = 0  # how many recursive calls like this one have been unrolled within it
    recursion: Recursion | None = None  # set if those calls are left to run time
    consumer: Consumer | None = None  # if it is a generator's

    def restarted(self, variables: Mapping[str, AbstractValue], **changes: Any) -> Frame:
        """A frame for lowering the same call again."""
        born = next(serial_numbers)
        fresh = replace(self, exit=Label(), loops=[], settled={}, born=born, depth=0)
        return replace(fresh, variables=dict(variables), **changes)

    def consumers(self) -> Iterator[Consumer]:
        """The loops that are waiting for this generator, and for those that they are in."""
        consumer = self.consumer
        while consumer is not None:
            yield consumer
            consumer = consumer.frame.consumer

    def assigned_at_yield(self) -> set[Any]:
        """The keys of the state that its consumers may assign."""
        names = ((each.frame, name) for each in self.consumers() for name in each.assigned)
        return {key for key in names if isinstance(key[1], str)}

    @property
    def name(self) -> str:
        return getattr(self.definition, "name", "<lambda>")

    @property
    def code(self) -> types.CodeType:
        code: types.CodeType = self.function.value.__code__
        return code

    @functools.cached_property
    def start(self) -> tuple[str, int]:
        """The file of its function, and that function's first line."""
        return start_of(self.code)


class Context:
    """Everything that the parts of the front end share."""

    def __init__(
        self,
        job: Job,
        recorder: Recorder,
        root_names: list[str],
        overrides: Mapping[str, Callable[..., Any]],
    ) -> None:
        self.job = job
        self.recorder = recorder
        self.root_names = root_names
        self.overrides = overrides
        self.frames: list[Frame] = []
        self.body: list[Statement] = []
        self.edges: list[Edge] = []
        self.parameters: list[Parameter] = []
        self.indices: tuple[Value, ...] = ()
        self.extents: tuple[Value, ...] = ()
        self.ranges: tuple[AbstractValue, ...] = ()  # their starts and steps, if `over` had any
        self.linear_index = Value(INT64)
        self.group: Group | None = None  # set once the kernel turns out to use its groups
        self.whole_groups = False
        self.fuses_tangents = False  # see `without_guards`
        self.has_unchecked = False  # whether it has a `with tr.unchecked()`
        self.buffers: list[Buffer] = []
        self.private_offsets: dict[int, Let] = {}  # by element size; they open the kernel
        self.lifetime_starts: dict[
            Statement, Operand
        ] = {}  # where each vector's memory gets new contents
        self.vector_memory: set[Operand] = set()  # the buffers that hold vectors
        self.loops: list[int] = []  # the serial number at the start of each open run-time loop
        self.turns: list[int] = []  # how far each open unrolled loop has got
        self.held: list[AbstractValue] = []  # what unfinished statements are still using
        # The present contents of each object that has been changed, by its first snapshot.
        self.heap: dict[Mutable, AbstractValue] = {}
        self.changes: list[frozenset[int]] = []  # the identities of each change so far
        self.locations_compared = 0  # Code that does so suits only the objects that it was given.
        self.changed_parts: dict[ast.stmt, set[tuple[Any, ...]]] = {}  # see `flow.Changes`
        self.expected_changes: list[tuple[Mutable, int | None]] = []  # see `will_change`
        self.powers: list[Power] = []  # of ints, whose exponents may be negative
        self.on_stop: list[Callable[[], NoReturn]] = []  # what `raise StopIteration` does
        self.handlers: list[Handler] = []  # of the open `try` statements, innermost first
        # NumPy's floats where paths meet, which may be Python's on some, and what they make
        self.joined_floats: set[Operand] = set()
        self.first_reached: dict[int, StaticObject] = {}  # classes and functions, by `id`
        self.avals: dict[int, AbstractValue] = {}
        self.substitutes: dict[tuple[int, str, Any], AbstractValue] = {}  # see `parts.py`
        self.written: set[int] = set()
        self.self_indexed: set[int] = set()
        self.reduced_number: tuple[int, int] | None = None  # the first such `site`
        # Captured numbers that have changed are passed at launch. For each value computed only from
        # them, this has their reads, so that we can specialise again if a shape or a type needs it.
        self.dependencies: dict[Operand, frozenset[int]] = {}
        self.branch_dependencies: frozenset[int] = frozenset()
        # For `sizes`: the read and axis of each size, what is made of them, and what it has fixed.
        self.axes: dict[Operand, tuple[int, int]] = {}
        self.formulas: dict[Operand, tuple[str, tuple[Operand, ...]]] = {}
        self.fixed_sizes: dict[Operand, Constant] = {}
        self.open_arrays = OpenArrays()
        self.host: Host | None = None  # only in a `tr.jit` function
        self.on_host = False  # whether this is its host code, and so in no parallel region
        self.follows_numpy = False  # whether arrays do so in all things, as in such a function
        self.at = NOWHERE
        self.site = (0, 0)  # `at`, as a function's read and a line counted from its start
        self.sites: dict[tuple[str, int], tuple[int, int]] = {}  # for each file and line so far
        self.survey: Survey | None = None  # only for the interpreter
        # How what is being compiled will be differentiated, outermost first: "forward" or "reverse"
        self.derivative_modes: tuple[str, ...] = ()
        self.is_enclosed = False  # whether a derivative will see it, if only as a rule's constant
        # The helpers lowered so far. While it is None, each is lowered in place.
        self.instances: Instances | None = None
        self.operations = 0
        self._launched: set[Operand] = set()
        # While switches are traced, it is offered each call, and gives a result if it takes it.
        self.on_call: Callable[..., AbstractValue | None] | None = None
        # Within `substituting`, it gives the value of a placeholder, and None for all else.
        self.substitute: Callable[[StaticObject], AbstractValue | None] | None = None
        self._depth = 0

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def derivative_order(self) -> int:
        return len(self.derivative_modes)

    @property
    def pulls_back(self) -> bool:
        """Whether the innermost derivative is in reverse mode."""
        return self.derivative_modes[-1] != "forward"

    @property
    def is_reversed(self) -> bool:
        return any(mode != "forward" for mode in self.derivative_modes)

    @property
    def is_in_users_code(self) -> bool:
        """Or in a library routine that it has called."""
        return not all(frame.library for frame in self.frames)

    @property
    def has_heap(self) -> bool:
        """Whether containers can be made here: in host code, or by an iteration on a CPU."""
        loop = self.host and self.host.parallel_loop
        if self.on_host or not loop or self.job.is_offloaded:
            return self.on_host
        return not self.frame.function.value.__module__.startswith("treadle.language")

    def prefer_order(self) -> None:
        """Within a `prange`, start again with that as a serial loop of host code."""
        if self.host and self.host.parallel_loop and not self.on_host:
            self.run_in_order(self.host.parallel_loop)

    def run_in_order(self, loop: ast.For) -> NoReturn:
        assert self.host is not None
        self.host.inference.in_order.add(loop)
        self.host.inference.abandon()
        raise MustBeInMemory(set())

    def locate(self, node: ast.expr | ast.stmt) -> None:
        """Make `node` the place that new statements and errors come from."""
        frame = self.frames[-1]
        frame.node = node
        if frame.library and frame.caller is not None:
            return
        file, first = frame.start
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        name = getattr(frame.definition, "name", "<lambda>")
        self.at = Position(file, node.lineno, node.col_offset, end or 999, name, frame.caller)
        self.site = (frame.function.read or 0, node.lineno - first)
        self.sites[file, node.lineno] = self.site

    def fail(
        self, cause: str, remedy: str = "", code: ErrorCode = ErrorCode.UNSUPPORTED
    ) -> NoReturn:
        """Raise a `CompileError` at the current place."""
        if self.host and not self.indices:
            cause, remedy = (_KERNEL.sub(r"\1 `tr.jit` function", text) for text in (cause, remedy))
        raise compile_error(cause, self.at, remedy, code)

    def refuse_size(self, cause: str, remedy: str = "") -> NoReturn:
        """Fail at a limit, unless it was unrolling a recursion that led there."""
        for frame in reversed(self.frames):
            if frame.unrolled and frame.unrolled <= MOST_UNROLLED and not frame.recursion:
                raise Unbounded(frame)
        self.fail(cause, remedy)

    def checkpoint(self) -> Callable[[], None]:
        """Gives a function that comes back here, so that code can be lowered again."""
        notes = self.survey.notes if self.survey else []
        counts = len(self.edges), len(notes)
        state, heap = (self.branch_dependencies, self.at, self.site), dict(self.heap)

        def undo() -> None:
            del self.edges[counts[0] :], notes[counts[1] :]
            self.branch_dependencies, self.at, self.site = state
            self.heap = dict(heap)

        return undo

    def emit(self, statement: Statement) -> None:
        self.spend()
        if isinstance(statement, Load | Store | Atomic) and self.frames and self.frame.sharing:
            address = statement.address._replace(sharing=self.frame.sharing)
            statement = replace(statement, address=address)
        self.body.append(statement)

    def spend(self, operations: int = 1) -> None:
        """Count work against the size limit."""
        self.operations += operations
        if self.operations > OPERATION_LIMIT:
            self.refuse_size(
                f"the kernel grows past {OPERATION_LIMIT:,} operations once helpers are inlined",
                "Use loops over arrays or ranges in place of long tuples and repeated calls.",
            )

    def let(
        self,
        operation: str,
        *arguments: Operand,
        type: Type | None = None,
        exact: bool = False,
        unbounded: bool = False,
    ) -> Operand:
        """The result of a pure operation, worked out now if it can be.

        `exact` forbids fusing. `unbounded` asks for Python's arithmetic on integers.
        """
        type = type or result_type(operation, arguments)
        if arguments[0].type == FLOAT16 and operation not in _ON_FLOAT16:
            wide = (self.let("convert", argument, type=FLOAT32) for argument in arguments)
            return self.let("convert", self.let(operation, *wide, exact=True), type=type)
        if self.fixed_sizes:
            arguments = tuple(self.fixed_sizes.get(a, a) for a in arguments)
        folded = (
            fold_unbounded(operation, arguments) if unbounded else fold(operation, arguments, type)
        )
        if folded is not None:
            return folded
        result = Value(type)
        rounding = self._rounding() if type.is_float and not exact else "exact"
        self.emit(
            Let(result, operation, arguments, self.at, "unbounded" if unbounded else rounding)
        )
        if self.dependencies and all(
            a in self.dependencies or isinstance(a, Constant) for a in arguments
        ):
            self.dependencies[result] = frozenset().union(
                *(self.dependencies.get(a, ()) for a in arguments)
            )
        elif all(map(self.is_static, arguments)):
            self.formulas[result] = (operation, arguments)
        return result

    def apply(self, function: Callable[..., Any], type: Type, *arguments: Operand) -> Operand:
        """The result of one of Treadle's own functions of numbers, converted to a type."""
        from treadle.compiler.frontend import calls, promotion

        found = calls.routine(self, function, *map(Scalar, arguments))
        assert isinstance(found, Scalar)
        return promotion.convert(self, found, type)

    def is_static(self, operand: Operand) -> bool:
        """Whether it is a constant, or could be made one by compiling in sizes or numbers."""
        if isinstance(operand, Constant):
            return True
        return operand in self.axes or operand in self.formulas or operand in self.dependencies

    def _rounding(self) -> str:
        """A module of Treadle's whose code depends on each rounding says `ROUNDING = "exact"`.

        One that only applies its user's operators says `ROUNDING = "written"`.
        """
        options, library = self.job.options, bool(self.frames) and self.frame.library
        declared = self.frame.function.value.__globals__.get("ROUNDING") if library else "written"
        if declared == "exact":
            return "exact"
        if options.fastmath:
            return "fast"
        if options.fma is None:
            return declared or "library"
        return "fuse" if options.fma else "exact"

    def check(
        self,
        condition: Operand,
        exception: str | int,
        *message: str | Operand | tuple[Operand, str],
        kind: CheckKind = CheckKind.OTHER,
    ) -> None:
        """Raise at run time unless `condition` holds. Operands in the message are filled in."""
        if isinstance(condition, Constant) and condition.value:
            return
        if self.handlers and self.on_host:
            from treadle.compiler.frontend.host import handlers

            if handlers.caught(self, condition, exception):
                return
        self.emit(Check(condition, *self.failure(exception, *message), self.at, kind))

    def failure(
        self, exception: str | int, *message: str | Operand | tuple[Operand, str]
    ) -> tuple[Failure, tuple[Operand, ...]]:
        """A message as fixed text with holes, and the operands that fill them."""
        parts: list[str | tuple[str, str]] = []
        payload = []
        for part in message:
            if isinstance(part, str):
                parts.append(part)
            else:
                operand, style = part if isinstance(part, tuple) else (part, AS_STR)
                parts.append((operand.type.name, style))
                payload.append(operand)
        return Failure(exception, tuple(parts), *self.site), tuple(payload)

    def parameter(
        self, slot: Slot, type: Type, bounds: tuple[int, int] | None = None, alignment: int = 1
    ) -> Value:
        """A new value that the launcher will supply."""
        self.parameters.append(Parameter(Value(type), slot, bounds, alignment))
        self._launched.add(self.parameters[-1].value)
        return self.parameters[-1].value

    def is_launched(self, operand: Operand) -> bool:
        """Whether the launcher supplies it."""
        return operand in self._launched

    def is_input(self, operand: Operand) -> bool:
        """Whether it exists before the kernel's first statement."""
        group = (*self.group.numbers, *self.group.locals) if self.group else ()
        return operand in self._launched or operand in (*self.indices, self.linear_index, *group)

    def pin(self, operand: Operand) -> None:
        """Start again if `operand` is unknown only because some numbers are passed at launch."""
        if operand in self.dependencies:
            raise MustBeConstant(self.dependencies[operand])

    @contextmanager
    def appending_to(self, body: list[Statement], nests: bool = True) -> Iterator[None]:
        """Send new statements to `body`. Leaving it early is no error."""
        if self._depth > NESTING_LIMIT + 1:  # The kernel and its own call are two.
            self.refuse_size(
                f"blocks are nested more than {NESTING_LIMIT} deep, counting through calls",
                "Each `elif` is one level: return early, or look the answer up in an array.",
            )
        outer, self.body = self.body, body
        self._depth += nests
        try:
            yield
        except Unreachable:
            pass
        finally:
            self.body = outer
            self._depth -= nests

    @contextmanager
    def in_place(self, overrides: Mapping[str, Callable[..., Any]] | None = None) -> Iterator[None]:
        """Emit no `Call`, for code whose statements are about to be examined or rewritten."""
        before = self.instances, self.overrides, self.on_stop, self.handlers
        self.instances, self.overrides = None, self.overrides if overrides is None else overrides
        self.on_stop, self.handlers = [], []
        try:
            yield
        finally:
            self.instances, self.overrides, self.on_stop, self.handlers = before

    @contextmanager
    def in_region(self) -> Iterator[None]:
        """Compile what one item does."""
        before, self.on_host = self.on_host, False
        try:
            yield
        finally:
            self.on_host = before

    @contextmanager
    def enclosed(self, is_enclosed: bool) -> Iterator[None]:
        before, self.is_enclosed = self.is_enclosed, is_enclosed
        try:
            yield
        finally:
            self.is_enclosed = before

    @contextmanager
    def differentiated(self, modes: tuple[str, ...]) -> Iterator[None]:
        """Compile what these derivatives will be taken of."""
        before, self.derivative_modes = self.derivative_modes, modes
        try:
            yield
        finally:
            self.derivative_modes = before

    @contextmanager
    def following_numpy(self) -> Iterator[None]:
        """Compile a call of a `tr.jit` function."""
        before, self.follows_numpy = self.follows_numpy, True
        try:
            yield
        finally:
            self.follows_numpy = before

    @contextmanager
    def holding(self, *avals: AbstractValue) -> Iterator[None]:
        """Count values that a statement is still using as more names for them."""
        count = len(self.held)
        self.held += avals
        try:
            yield
        finally:
            del self.held[count:]

    @contextmanager
    def looping(self, start: int) -> Iterator[None]:
        """Compile the body of a run-time loop. Values and identities below `start` are older."""
        self.loops.append(start)
        try:
            yield
        finally:
            self.loops.pop()

    @contextmanager
    def unchecked(self) -> Iterator[None]:
        """Drop the checks of the current function, and of the library routines that it calls."""
        frame = self.frame
        checks, frame.checks = frame.checks, False
        try:
            yield
        finally:
            frame.checks = checks

    @contextmanager
    def declaring(self, sharing: str) -> Iterator[None]:
        """Mark the accesses of the current function, and of the library routines that it calls."""
        frame = self.frame
        before, frame.sharing = frame.sharing, sharing
        try:
            yield
        finally:
            frame.sharing = before

    def state(self, variables: Variables, frame: Frame | None = None) -> State:
        """Some variables of a frame, with all else that its statements can change."""
        state: State = {**variables}
        state.update(self.heap)
        for consumer in (frame or self.frame).consumers():
            state.update({(consumer.frame, n): v for n, v in consumer.frame.variables.items()})
        return state

    def resume(self, state: State) -> Variables:
        """Go on from a state of the current frame. Gives the variables in it."""
        variables: Variables = {}
        self.heap = {}
        for consumer in self.frame.consumers():
            consumer.frame.variables = {}
        for key, aval in state.items():
            if type(key) is str:
                variables[key] = aval
            elif type(key) is tuple:
                key[0].variables[key[1]] = aval
            else:
                self.heap[key] = aval
        return variables

    def leave(self, label: Label, variables: Variables, frame: Frame | None = None) -> NoReturn:
        """End the current statements with a jump, which the label's block will fill in.

        `frame` is that of the block, if it is not the current one.
        """
        state = self.state(variables, frame)
        self.edges.append(Edge(self.body, state, label, self.branch_dependencies))
        raise Unreachable
