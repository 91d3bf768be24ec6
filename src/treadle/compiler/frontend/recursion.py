"""Recursion: unrolled where it ends at compile time, and otherwise lowered once, as a loop.

The types of the parameters and of the result are a fixed point, as those of a loop's variables are.
"""

import collections
import functools
from collections.abc import Callable
from typing import Any, NoReturn, cast

from treadle.compiler.frontend import accesses, aliases, calls, flow, functions, heap, joins
from treadle.compiler.frontend.context import (
    MOST_UNROLLED,
    Context,
    Frame,
    State,
    Unbounded,
    Unreachable,
)
from treadle.compiler.frontend.signatures import Signature, descendants, operands_in, renamed
from treadle.compiler.frontend.unification import Unifier
from treadle.compiler.frontend.values import (
    AbstractValue,
    Mutable,
    Reference,
    Scalar,
    Stack,
    TaggedUnion,
    Tuple,
    Vector,
    is_none,
    new_identity,
    text_of,
)
from treadle.compiler.ir.functions import make_function
from treadle.compiler.ir.nodes import (
    Address,
    Call,
    Function,
    Operand,
    Region,
    Statement,
    Value,
    serial_numbers,
)
from treadle.compiler.ir.traversal import walk
from treadle.compiler.ir.types import POINTER, Type
from treadle.errors import RECURSION_LIMIT, CompileError

# Stand among the identities that reach an output: for a parameter's, and for another output's.
_PARAMETER, _ANOTHER = 1 << 62, 1 << 63
# A tree of tuples doubles in each round. It is given up once it is this late and this large.
_EARLY, _MOST_PARTS = 6, 2048


def call(context: Context, frame: Frame) -> AbstractValue:
    """The result of a call whose parameters are bound, and which may be recursive."""
    earlier = [each for each in context.frames if is_like(each, frame)]
    if frame.library and any(isinstance(aval, Reference) for aval in frame.arguments.values()):
        earlier = []  # A routine goes from a container to those within it, which have other forms.
    if earlier and earlier[0].recursion is not None:
        return earlier[0].recursion.call(context, frame)
    if earlier:
        _count_unrolled(context, earlier, frame)
    undo, spent = context.checkpoint(), context.operations
    try:
        return functions.call(context, frame)
    except Unbounded as unbounded:
        if unbounded.root is not frame:
            raise
    except RecursionError:
        if not 0 < frame.unrolled <= MOST_UNROLLED:
            raise
    undo()
    context.operations = spent
    try:
        with context.in_place():
            return Recursion(context, frame).lower(context)
    except CompileError:
        if frame.unrolled != MOST_UNROLLED:
            raise
    undo()  # It needs its constants, and may yet end.
    return call(context, frame.restarted(frame.arguments, unrolled=MOST_UNROLLED + 1))


def _count_unrolled(context: Context, earlier: list[Frame], frame: Frame) -> None:
    root = earlier[0]
    before, now = (Signature(context, each.arguments.values()) for each in (earlier[-1], frame))
    # Calls on nothing but constants leave no code behind, and the result may be needed as one.
    root.unrolled += bool(now.values or now.key is None or not root.unrolled)
    if context.on_host and root.unrolled < MOST_UNROLLED and (now.values or _has_pointers(frame)):
        root.unrolled = MOST_UNROLLED  # It costs host code little to leave it to run time.
    if root.unrolled == MOST_UNROLLED or (now.key is not None and now.key == before.key):
        raise Unbounded(root)


def _has_pointers(frame: Frame) -> bool:
    operands = (each for aval in frame.arguments.values() for each in operands_in(aval))
    return any(operand.type == POINTER for operand in operands)


def _can_share(first: AbstractValue, second: AbstractValue) -> bool:
    """Whether they differ only in numbers, in strings, or in being None."""
    if isinstance(first, TaggedUnion):
        return any(_can_share(option, second) for option in first.options)
    if isinstance(second, TaggedUnion):
        return _can_share(second, first)
    if is_none(first) or is_none(second) or None not in (text_of(first), text_of(second)):
        return True
    if isinstance(first, Mutable) and isinstance(second, Mutable) and first.first is second.first:
        return True
    return first.type_key() == second.type_key() and all(
        map(_can_share, first.children(), second.children())
    )


def is_like(first: Frame, second: Frame) -> bool:
    """Whether they call one function, on arguments that can share its parameters."""
    return (
        first.definition is second.definition
        and first.function.value is second.function.value
        and first.enclosing is second.enclosing
        and (first.captured, first.derivative_order) == (second.captured, second.derivative_order)
        and first.arguments.keys() == second.arguments.keys()
        and all(_can_share(first.arguments[n], aval) for n, aval in second.arguments.items())
    )


class Recursion:
    """A recursive function while it is lowered.

    Its parameters are phis, as at the head of a loop, and so are the contents of any outer objects
    that it changes. What it changes in an object of its caller's is handed back with its result.
    """

    def __init__(self, context: Context, frame: Frame) -> None:
        self.frame = frame
        self.itself = make_function(frame.name, (), Region((), None), context.at)
        self._start = start = next(serial_numbers)
        self._before: State = {**frame.arguments}
        self._before.update(context.heap)
        self._head = joins.LoopHead(context, self._before, flow.Changes((), {}), start)
        self._is_settled = True
        self._forget_outputs(context)

    def _forget_outputs(self, context: Context) -> None:
        self._unifier = unifier = Unifier(context)
        unifier.first_inner = self._start
        outer = (phi for key, phi in self._head.phis.items() if isinstance(key, Mutable))
        unifier.lasting = {phi.slots.mark for phi in outer if isinstance(phi, Stack) and phi.slots}
        self._outputs: State = {}  # empty until some path has returned
        self._sources: dict[Any, frozenset[int]] = {}  # the identities that reach each place there

    def _copied(self) -> dict[Any, Mutable]:
        """The objects among the parameters that differ from call to call, by their places."""
        phis = self._head.phis
        found = (
            pair for name in self.frame.arguments for pair in joins.objects_in(phis[name], (name,))
        )
        return {place: aval for place, aval in found if aval.born > self._start}

    def call(self, context: Context, frame: Frame) -> AbstractValue:
        """One of its calls of itself."""
        state: State = {**frame.arguments}
        state.update(context.heap)
        self._is_settled &= self._head.covers(state)
        call = self._call(context, self.itself, self._head.repeated)
        context.emit(call)
        return self._after(context, call, frame)

    def _values(self) -> list[Value]:
        return [value for phi in self._outputs.values() for value in self._unifier.values(phi)]

    def _call(self, context: Context, function: Function, path: State) -> Call:
        results = tuple(Value(value.type) for value in self._values())
        return Call(results, function, self._head.incoming(path), context.at)

    def _after(self, context: Context, call: Call, frame: Frame) -> AbstractValue:
        """Apply the changes that a call has made, and give its result."""
        if not self._outputs:
            raise Unreachable
        values = dict[Operand, Operand](zip(self._values(), call.results, strict=True))
        arguments = heap.reachable(context.heap, frame.arguments.values())
        given = frozenset[int]().union(*(aval.identities for aval in arguments))
        common = new_identity()

        def remade(aval: AbstractValue, place: tuple[Any, ...]) -> AbstractValue:
            if isinstance(aval, Scalar):
                return renamed(aval, values, lambda old, _: old)
            sources = self._sources.get(place)
            if isinstance(aval, Mutable) and sources is None and place[1:]:
                return aval
            new = aval.with_children(
                [remade(p, (*place, n)) for n, p in enumerate(aval.children())]
            )
            if not (isinstance(new, Mutable) and sources):
                return new.renamed() if isinstance(new, Mutable) else new
            older = frozenset(each for each in sources if each < self._start)
            return new.renamed(older | common | (given if _PARAMETER in sources else frozenset()))

        outputs = {key: remade(phi, (key,)) for key, phi in self._outputs.items()}
        for key, new in outputs.items():
            if isinstance(key, Mutable):  # The function has seen to its aliases.
                context.changes.append(key.identities)
                context.heap[key] = new.continuing(key) if isinstance(new, Mutable) else new
        for key, new in outputs.items():
            if isinstance(key, tuple):
                self._hand_back(context, frame, key, new)
        return heap.current(context, outputs[flow.RESULT].children()[0])

    def _hand_back(
        self, context: Context, frame: Frame, place: tuple[Any, ...], new: AbstractValue
    ) -> None:
        """Give an argument the contents that the function has left in its parameter."""
        objects = dict(joins.objects_in(frame.arguments[place[0]], place[:1]))
        old = objects.get(place)
        if old is None or not isinstance(new, Mutable) or type(new) is not type(old):
            context.fail(
                f"`{frame.name}` changes its argument `{place[0]}`, which differs in kind from "
                "call to call",
                "Pass the same object at each level, or return the new value.",
            )
        if isinstance(old, Vector):
            from treadle.compiler.frontend.static_arrays import views

            views.record(context, heap.writable(context, old), cast(Vector, new))
        else:
            heap.change(context, old, lambda _: new.renamed())

    def _returned(
        self, context: Context, result: AbstractValue, start: State, own: dict[Any, Mutable]
    ) -> State:
        """What one lowering of the body ends with. The outputs widen to cover it."""
        unifier, ended = self._unifier, dict[Any, AbstractValue](context.heap)
        changed = (
            k
            for k, aval in context.heap.items()
            if k.born < self._start and aval is not start.get(k)
        )
        latest: State = {flow.RESULT: Tuple((heap.current(context, result),))}
        for key in dict.fromkeys(
            (*changed, *self._outputs, *(p for p in own if own[p].first in ended))
        ):
            if key != flow.RESULT:
                latest[key] = heap.current(context, own[key] if isinstance(key, tuple) else key)
        parameters = frozenset[int]().union(*(aval.identities for aval in own.values()))
        found = []
        for key, aval in latest.items():
            unifier.changed |= key not in self._outputs
            phi, aval = joins.shared(self._head.unifier, [self._outputs.get(key, aval), aval], True)
            phi = (
                unifier.widen(key, phi, aval, True) if key in self._outputs else unifier.start(aval)
            )
            self._outputs[key], latest[key] = phi, aval
            found += [pair for pair in aliases.paired(phi, aval, (key,)) if pair[0][1:]]
        counts = collections.Counter(each for _, aval in found for each in aval.identities)
        for place, aval in found:
            phi = functools.reduce(lambda a, n: a.children()[n], place[1:], self._outputs[place[0]])
            if phi is aval.first and aval.born < self._start:
                continue
            sources = {
                _PARAMETER if n in parameters else n if n < self._start else _ANOTHER
                for n in aval.identities
                if n in parameters or n < self._start or counts[n] > 1
            }
            known = self._sources.get(place)
            unifier.changed |= known is None or not sources <= known
            self._sources[place] = (known or frozenset()) | sources
        return latest

    def lower(self, context: Context) -> AbstractValue:
        """The outermost call."""
        frame, head, undo = self.frame, self._head, context.checkpoint()
        for turn in range(flow.TYPING_ROUNDS):
            undo()
            if (
                turn > _EARLY
                and len([*descendants(Tuple((*self._outputs.values(),)))]) > _MOST_PARTS
            ):
                self._refuse_types(context)
            self._is_settled, self._unifier.changed = True, False
            body: list[Statement] = []
            start, own, first_buffer = dict(head.phis), self._copied(), len(context.buffers)
            context.heap = {key: aval for key, aval in start.items() if isinstance(key, Mutable)}
            returned = None
            with context.appending_to(body), context.holding(*own.values()):
                parameters = {name: start[name] for name in frame.arguments}
                result = calls.run(context, frame.restarted(parameters, recursion=self))
                if context.has_heap:
                    from treadle.compiler.frontend.containers import placement

                    placement.note_nesting(context, heap.current(context, result))
                returned = self._returned(context, result, start, own)
            if not self._is_settled:
                self._forget_outputs(context)
            elif not self._unifier.changed:
                break
        else:
            self._refuse_types(context)
        self._refuse_memory(context)
        calls_made = (s for s in walk(Region(body, None)) if isinstance(s, Call))
        if outer := next((s.function for s in calls_made if s.function is not self.itself), None):
            context.fail(
                f"`{frame.name}` calls both itself and `{outer.name}`, which calls it in turn",
                "Make them one function, with a number among its arguments that says what to do.",
            )
        yields = None
        if returned:
            with context.appending_to(body):
                yields = joins.incoming(context, self._unifier, self._outputs, returned)
        function = make_function(frame.name, head.values(), Region(body, yields), context.at)
        context.heap = {key: aval for key, aval in self._before.items() if isinstance(key, Mutable)}
        buffers: set[Operand] = {buffer.pointer for buffer in context.buffers[first_buffer:]}
        call = self._call(context, function, head.initial)
        from treadle.compiler.passes.recursion import Frames, PrivateFrames, as_loop

        stack: Frames
        if context.has_heap and (context.on_host or self._has_pointers()):
            from treadle.compiler.frontend.containers import frames

            call, stack = frames.without_unread(context, call), frames.OnHeap(context)
        else:
            stack = PrivateFrames(functools.partial(_stack, context))
        context.emit(as_loop(call, self.itself, stack, buffers, context.sites))
        return self._after(context, call, frame)

    def _refuse_types(self, context: Context) -> NoReturn:
        context.fail(
            f"the types in the recursion of `{self.frame.name}` keep changing",
            "Give its parameters and its result one type each.",
        )

    def _has_pointers(self) -> bool:
        return any(value.type == POINTER for value in (*self._head.values(), *self._values()))

    def _refuse_memory(self, context: Context) -> None:
        """All levels would share what a phi keeps in memory. That suits only an outer object."""
        head = self._head
        sides = (head.unifier, head.phis), (self._unifier, self._outputs)
        if (self._has_pointers() and not context.has_heap) or any(
            unifier.has_memory(part)
            for unifier, phis in sides
            for key, phi in phis.items()
            if not isinstance(key, Mutable)
            for part in descendants(phi)
        ):
            context.prefer_order()
            context.fail(
                f"the recursive calls of `{self.frame.name}` take or give different arrays",
                "Pass the same arrays and lists each time, with indices or slices to pick a part.",
            )


def _stack(context: Context, type: Type) -> Callable[[Operand], Address]:
    from treadle.compiler.frontend import groups

    array = groups.allocate(context, "private", (RECURSION_LIMIT,), type)
    context.buffers[-1] = context.buffers[-1]._replace(is_stack=True)
    return lambda depth: accesses.address_of(array, (depth,), array.strides)
