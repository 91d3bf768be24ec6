"""What an OpenCL device offers, and the names of its targets. It starts nothing."""

from treadle.compiler.job import TABLE_BYTES, Target
from treadle.registry import Description
from treadle.tuples import NamedTuple

DESCRIPTION = Description(
    target_names='"opencl:generic" or "opencl:apple"',
    lacks=frozenset({"subgroups"}),
    table_bytes=TABLE_BYTES,
    group_widths=(8, 16, 32, 64, 128, 256),
    blas="",
)


class Limits(NamedTuple):
    """What code may count on. For each field, more is better. The defaults are Apple's."""

    float64: int = False
    atomics64: int = False
    group_items: int = 256
    shared_bytes: int = 32 * 1024
    parameter_bytes: int = 1024

    @classmethod
    def of(cls, target: Target) -> "Limits":
        return cls(*(int(field.partition("=")[2]) for field in target.features.split(",")))

    def target(self, name: str) -> Target:
        fields = (f"{field}={int(limit)}" for field, limit in self._asdict().items())
        return Target("opencl", "", name, ",".join(fields))

    def within(self, other: "Limits") -> "Limits":
        return Limits(*map(min, self, other))


PROFILES = {"generic": Limits(float64=True, atomics64=True), "apple": Limits()}


def target_named(model: str) -> Target | None:
    return PROFILES[model].target(model) if model in PROFILES else None


def merit(target: Target) -> int:
    """Higher for the target that does less in software."""
    return sum(Limits.of(target)[:2])
