"""Objects that are differentiated by what they were made from, and not by what they hold.

Such a class has `_parts(self)`, and `_from_parts(self, parts)`, which makes another like it.
Only host code can make one, so an item differentiates by its fields.
"""

from treadle.compiler.frontend import attributes, calls
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.signatures import descendants
from treadle.compiler.frontend.values import AbstractValue, Dict, Record, Tuple


def _has_parts(aval: AbstractValue) -> bool:
    return isinstance(aval, Record) and hasattr(aval.cls.value, "_from_parts")


def _holds_any(tree: AbstractValue) -> bool:
    return isinstance(tree, Tuple | Dict | Record) and any(map(_has_parts, descendants(tree)))


def split(context: Context, tree: AbstractValue) -> AbstractValue:
    """An opened structure, with the parts of each such object in its place."""
    if _has_parts(tree) and context.on_host:
        return calls.call(context, attributes.attribute(context, tree, "_parts"), ())
    if not _holds_any(tree):
        return tree
    return tree.with_children([split(context, child) for child in tree.children()])


def joined(context: Context, like: AbstractValue, tree: AbstractValue) -> AbstractValue:
    """The inverse, for a structure that `split` has made of one `like` it."""
    if _has_parts(like) and context.on_host:
        return calls.call(context, attributes.attribute(context, like, "_from_parts"), (tree,))
    if not _holds_any(like):
        return tree
    pairs = zip(like.children(), tree.children(), strict=True)
    return tree.with_children([joined(context, *pair) for pair in pairs])
