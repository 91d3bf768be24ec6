"""What is to be compiled, and the interface of the result. Cache hits import only this much."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from treadle.capture.digests import hex_digest
from treadle.capture.fingerprints import Fingerprint, fingerprint_from
from treadle.capture.reads import Read
from treadle.registry import KINDS, Description, description_of
from treadle.tuples import NamedTuple

if TYPE_CHECKING:
    from treadle.compiler.requests import HostCode

# How many bytes of host arrays in globals and closures can travel with a GPU launch.
TABLE_BYTES = 2048
# How many run-time values one exception message can show.
PAYLOAD_SLOTS = 16
# A failure record, in 64-bit words: the failure's number from 1, its payload, and on a GPU the
# number of the kernel. On a CPU the last word is the Python function that prints a line.
RECORD_WORDS = PAYLOAD_SLOTS + 2
# What precedes the slots in a CPU launch: the record, and the type, value and traceback of an
# exception from a signal handler or from printing. The failure's number is then `RAISED`.
CPU_WORDS, RAISED = RECORD_WORDS + 3, 2**63 - 1
# What a CPU kernel calls in `backends/cpu/callbacks.ll` to print.
PRINT = "treadle_print"
# What follows the slots in a GPU launch: the numbers of its first group, and where and as whom
# to report a failure.
GPU_WORDS = ("first_x", "first_y", "first_z", "claim", "record", "printout", "kernel")
# A run-time check of ownership keeps a word for each element. For shared memory, this many groups
# have words of their own, and then further groups use them again.
CLAIM_BYTES, CLAIMING_GROUPS = 8, 4096
# The entry that adds float64 sums to a float32 array. It takes their addresses, and a count.
SUMMING = "treadle_add_sums"
# After a GPU's claim come this many words, in which kernels note by number that they have failed.
FAILURE_FLAGS = 1024
# How many printed lines a GPU holds between synchronisations.
PRINTED_LINES = 1 << 16
# The names of two last arguments, which a launch over `range` objects adds.
STARTS, STEPS = "<starts>", "<steps>"
# The format that shows a number as `str` does.
AS_STR = "!s"
# The format of a number that makes a complex one with the next, whose format shows both.
AS_REAL_PART = "!real"

_INTERPRETER = Description(lacks=frozenset({"inline_ptx"}))


class Target(NamedTuple):
    """A kind of machine, in LLVM's terms."""

    device: str  # its kind, as in the registry
    triple: str
    processor: str
    features: str

    @property
    def name(self) -> str:
        return f"{self.device}:{self.processor}"

    @property
    def description(self) -> Description:
        return description_of(self.device) if self.device in KINDS else _INTERPRETER

    def lacks(self, feature: str) -> bool:
        """Whether all devices of its kind do, or its own features say so."""
        return feature in self.description.lacks or f"{feature}=0" in self.features.split(",")

    @property
    def capability(self) -> int:
        """Of a GPU: 90 for "sm_90"."""
        return int(self.processor.removeprefix("sm_"))


class Options(NamedTuple):
    """The arguments of `tr.kernel`."""

    checks: bool = True
    fastmath: bool = False
    fma: bool | None = None
    max_registers: int | None = None
    launch_bounds: tuple[int, int] | None = None  # most threads a group, fewest groups at once
    line_info: bool = False
    is_function: bool = False  # of `tr.jit`
    device: str | None = None  # where such a function runs if it is given no array
    # For libraries whose items are few or large. An item's loops are shared by a CPU's lanes, or
    # else by the threads of a group, which `index()` then numbers. Its memory has no limit, and
    # its sums of whole arrays may be taken in any order.
    # False keeps a CPU's lanes across items, and None leaves that to its cost model.
    shares_loops: bool | None = None
    longest_list: int = 0  # if that is more than usual. Long lists are then built by loops.
    # For code that was written for SciPy. Its interpolators give SciPy's shapes, and it can read
    # pandas's objects and long lists.
    follows_scipy: bool = False


class Geometry(NamedTuple):
    """What is compiled in about the launched range."""

    rank: int
    narrow: bool  # every extent is within `NARROW_LIMIT`
    group: tuple[int, ...] | None


class Job(NamedTuple):
    """One compilation. Values reached from the function and arguments are recorded as reads."""

    function: Fingerprint
    signature: tuple[Fingerprint, ...]
    constants: tuple[
        bool | None, ...
    ]  # which arguments are `tr.Const`. A function's others are None.
    geometry: Geometry
    target: Target
    options: Options

    @property
    def key(self) -> str:
        """A hash of every field."""
        return hex_digest(repr(self).encode())

    @property
    def is_offloaded(self) -> bool:
        """Whether it is a function whose arrays only an accelerator's kernels can reach."""
        return self.options.is_function and not self.target.description.is_host

    @classmethod
    def from_fields(cls, fields: tuple[Any, ...]) -> "Job":
        """Rebuild a job from nested plain tuples."""
        plain = cls(*fields)
        signature = tuple(map(fingerprint_from, plain.signature))
        parts = Geometry(*plain.geometry), Target(*plain.target), Options(*plain.options)
        return cls(fingerprint_from(plain.function), signature, plain.constants, *parts)


class Slot(NamedTuple):
    """Eight bytes of launch data: one part of a value that was read, or an extent.

    The parts "claims", "sums" and "scratch" are memory that the launch supplies: see
    `runtime/shadows.py`. A "capacity" follows from other slots, by a formula of `capacities.py`.
    """

    read: int  # -1 for an extent
    part: str  # "value", "real", "imag", "pointer", "table", "shape", "stride" or "extent"
    axis: int
    dtype: str
    formula: tuple[tuple[Any, ...], ...] = ()

    @property
    def inputs(self) -> list["Slot"]:
        """Those that its formula uses."""
        return [Slot(*step[1:]) for step in self.formula if step[0] == "slot"]

    def number(self, values: Sequence[Any], extents: Sequence[int]) -> Any:
        """The extent, size, stride or value that it holds in a launch."""
        if self.formula:
            from treadle.compiler.capacities import capacity

            return capacity(self.formula, lambda slot: Slot(*slot).number(values, extents))
        if self.part == "extent":
            return extents[self.axis]
        if self.part == "session":  # It is filled in when the session starts.
            return 0
        value = values[self.read]
        if self.part in ("shape", "stride"):
            return (value.shape if self.part == "shape" else value.strides)[self.axis]
        return value if self.part == "value" else getattr(value, self.part)


# For a function on an accelerator: its session's native part, and the Python object.
NATIVE_SESSION, SESSION = (Slot(-1, "session", axis, "int64") for axis in (0, 1))


class Failure(NamedTuple):
    """An exception that compiled code can raise, or a line that it can print.

    Its line is counted from the start of a function that was read, so that a cached kernel
    stays valid when the file is moved or edited elsewhere.
    """

    exception: str | int  # "print", a builtin's name, or the read that found the class
    message: tuple[str | tuple[str, str], ...]  # text, or (dtype, format) for a payload value
    function: int
    line: int


# The `function` and `line` of a failure, by the file and the line of a statement.
Sites: TypeAlias = Mapping[tuple[str, int], tuple[int, int]]


# A sum of coefficients times products of slots.
Inequality: TypeAlias = tuple[tuple[int, tuple[Slot, ...]], ...]
# The reads of a written array and of one that it overlaps, and whether they are one written view.
Overlap: TypeAlias = tuple[int, int, bool]


class Sketch(NamedTuple):
    """What decides where a kernel's doubtful accesses go. `runtime/witness.py` runs it.

    Values are named by numbers.
    """

    steps: tuple[Any, ...]
    parameters: tuple[tuple[int, Slot], ...]
    constants: tuple[tuple[int, int | str], ...]  # a float is given as text
    indices: tuple[int, ...]
    group_inputs: tuple[
        int, ...
    ]  # the group's numbers, the indices within it, and the linear index
    shared: tuple[int, ...]  # the pointers to shared memory


class Sharing(NamedTuple):
    """What the compiler leaves to the launcher to test. Arrays are given by their reads."""

    arrays: tuple[int, ...] = ()  # those whose elements are used
    stored: tuple[int, ...] = ()  # those that the user's code sets without an atomic
    # Pairs of a written array and another: if they are one view, only an item meets itself.
    alike: tuple[tuple[int, int], ...] = ()
    # Likewise, where the second is written too, or may be read after a store to the first.
    reloaded: tuple[tuple[int, int], ...] = ()
    overlaps: tuple[Overlap, ...] = ()  # those that the code was compiled for
    assumptions: tuple[Inequality, ...] = ()  # the code is right only if none is negative
    sketch: Sketch | None = None
    wary: bool = False  # whether it checks at run time the races that only the data could rule out
    apart: tuple[tuple[int, int], ...] = ()  # pairs that the code takes to share no element
    # Better code could be made for a launch in which the first of these holds, and any other.
    triggers: tuple[Inequality, ...] = ()

    @classmethod
    def from_fields(cls, fields: tuple[Any, ...]) -> "Sharing":
        """Rebuild it from nested plain tuples."""
        plain = cls(*fields)
        sketch = plain.sketch and Sketch(*plain.sketch)
        if sketch:
            sketch = sketch._replace(parameters=tuple((n, Slot(*s)) for n, s in sketch.parameters))
        assumptions, triggers = (
            tuple(
                tuple((c, tuple(Slot(*s) for s in slots)) for c, slots in terms) for terms in each
            )
            for each in (plain.assumptions, plain.triggers)
        )
        return plain._replace(assumptions=assumptions, sketch=sketch, triggers=triggers)


class Interface(NamedTuple):
    """How to call a compiled kernel."""

    reads: tuple[Read, ...]
    slots: tuple[Slot, ...]
    arrays: tuple[int, ...]  # the reads of all arrays that are used or passed directly
    written: tuple[int, ...]
    self_indexed: tuple[int, ...]  # arrays subscripted with exactly `tr.index()`
    failures: tuple[Failure, ...]
    whole_groups: bool  # whether the range must be a multiple of the group
    entry: str  # the symbol to call
    lanes: int  # items in a CPU vector, or threads in a GPU's default group
    cost: int  # operations per item, or 0 if loops make that unknown
    across: int = 0  # the last axis of a GPU's default group, if tuning chose it
    order: tuple[int, ...] = ()  # the range's axes as a GPU's grid takes them, the quickest last
    greedy: bool = False  # whether a CPU's entry point takes further chunks itself
    # Where it reduces what is only one number, as a `Failure` gives a function and a line.
    reduced_number: tuple[int, int] | None = None
    sharing: Sharing = Sharing()
    # The items along each axis that a CPU's entry point counts as one, or that a GPU's thread runs.
    tile: tuple[int, ...] = ()
    host: "HostCode | None" = None
    # Of a function on an accelerator: its kernels, and at how many places it launches one.
    launched: tuple[tuple[Geometry, "Interface"], ...] = ()
    launch_sites: int = 0

    @classmethod
    def from_fields(cls, fields: tuple[Any, ...]) -> "Interface":
        """Rebuild an interface from nested plain tuples."""
        plain = cls(*fields)
        return plain._replace(
            reads=tuple(map(Read.from_fields, plain.reads)),
            slots=tuple(Slot(*slot) for slot in plain.slots),
            failures=tuple(Failure(*failure) for failure in plain.failures),
            sharing=Sharing.from_fields(plain.sharing),
            host=plain.host and _host_code(plain.host),
            launched=tuple((Geometry(*g), cls.from_fields(own)) for g, own in plain.launched),
        )


def _host_code(fields: Any) -> "HostCode":
    from treadle.compiler.requests import HostCode

    return HostCode.from_fields(fields)
