"""The methods of SciPy's distributions. This is imported only for code that has reached one."""

from scipy import stats

from treadle.compiler.frontend.values import AbstractValue, Partial, StaticObject
from treadle.language import distributions
from treadle.language.ndarrays.basis import in_library

# `rvs` is not among them: a trial call at compile time would use up the user's random numbers.
_BY_SCIPY = """pdf logpdf pmf logpmf cdf logcdf sf logsf ppf isf mean median var std moment stats
    entropy interval support fit"""


def attribute(owner: StaticObject, name: str, on_host: bool) -> AbstractValue | None:
    """`owner.name`, or None if there is no such method here."""
    family = next((key for key, each in vars(stats).items() if each is owner.value), None)
    if family is None:
        return None
    if name == "__call__":
        return Partial(StaticObject(distributions.frozen), (owner,), {})
    cls = distributions.FAMILIES.get(family)
    if cls is not None and name in cls.METHODS:
        return Partial(StaticObject(distributions.written), (*map(StaticObject, (cls, name)),), {})
    if on_host and name in _BY_SCIPY.split() and hasattr(owner.value, name):
        given = (distributions.scipy_stats, family, name)
        return Partial(StaticObject(in_library), (*map(StaticObject, given),), {})
    return None
