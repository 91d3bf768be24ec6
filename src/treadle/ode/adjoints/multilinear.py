"""Any nest of forward and reverse derivatives of a solve, as a sum of multilinear forms.

A *term* is the solve's results, differentiated along some directions and weighed by cotangents.
Each of these *slots* maps leaves, or results, to variables. The first variables are the leaves,
then come the other inputs, and last the *free* ones. Each term is linear in those, and the
outputs are the gradient by them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple, TypeAlias

Slot: TypeAlias = Mapping[int, int]
Term: TypeAlias = tuple[Slot, ...]  # the cotangents, and then the directions

_NONE = frozenset[int]()


class Multilinear(NamedTuple):
    terms: tuple[Term, ...]
    leaves: int
    inputs: int
    likes: tuple[int | None, ...]  # for each output, an input of its shape, unless it is a result

    @classmethod
    def of_results(cls, leaves: int, results: Sequence[int | None]) -> "Multilinear":
        """The solve itself. Each output is one of the results that have derivatives, or is not."""
        slot = {result: leaves + n for n, result in enumerate(results) if result is not None}
        return cls(((slot,),), leaves, leaves, (None,) * len(results))

    def vjp(
        self, wanted: Sequence[int], used: Sequence[int], still: Set[int] = _NONE
    ) -> "Multilinear":
        """It also takes cotangents of the `used` outputs, and gives the `wanted` gradients."""
        inputs = self.inputs + len(used)
        terms = self._varied(wanted, inputs, used, self.inputs, still)
        return Multilinear(terms, self.leaves, inputs, tuple(wanted))

    def jvp(
        self, wanted: Sequence[int], used: Sequence[int], still: Set[int] = _NONE
    ) -> "Multilinear":
        """It also takes tangents of the `wanted` inputs, and gives those of the `used` outputs."""
        inputs = self.inputs + len(wanted)
        terms = self._varied(wanted, self.inputs, used, inputs, still)
        return Multilinear(terms, self.leaves, inputs, tuple(self.likes[n] for n in used))

    def _varied(
        self,
        wanted: Sequence[int],
        changes: int,
        used: Sequence[int],
        outputs: int,
        still: Set[int],
    ) -> tuple[Term, ...]:
        """By the product rule. The changes, and the outputs that are kept, have new variables.

        The inputs that are `still` have a place among those, but are constant.
        """
        changed = {old: changes + n for n, old in enumerate(wanted) if old not in still}
        kept = {n: n for n in range(self.inputs)}
        kept |= {self.inputs + old: outputs + n for n, old in enumerate(used)}

        def variations(term: Term) -> Iterator[Term]:
            same = tuple(_renamed(slot, kept) for slot in term)
            yield *same, {old: new for old, new in changed.items() if old < self.leaves}
            for n, slot in enumerate(term):
                yield *same[:n], _renamed(slot, changed), *same[n + 1 :]

        return tuple(each for term in self.terms for each in variations(term) if all(each))

    def evaluated(self, inputs: Sequence[Any], call: Callable[[list[int]], Any]) -> list[Any]:
        """None stands for zero. `call(leaves)` gives a `Call` that those leaves vary in."""
        outputs: list[Any] = [None] * len(self.likes)
        for term in self.terms:
            free = next(n for n, slot in enumerate(term) if min(slot.values()) >= self.inputs)
            if len(term) > (3 if free else 2):
                raise NotImplementedError(
                    "a solve has first derivatives, and second ones of which one is in reverse mode"
                )
            bound = (slot for n, slot in enumerate(term) if n != free)
            given = [{key: inputs[n] for key, n in slot.items()} for slot in bound]
            varied = call(sorted({leaf for slot in term[1:] for leaf in slot}))
            found = varied.pulled(*given) if free else varied.pushed(*given)
            for key, variable in term[free].items():
                earlier = outputs[variable - self.inputs]
                outputs[variable - self.inputs] = (
                    found[key] if earlier is None else earlier + found[key]
                )
        return outputs


def _renamed(slot: Slot, names: Mapping[int, int]) -> Slot:
    return {key: names[variable] for key, variable in slot.items() if variable in names}
