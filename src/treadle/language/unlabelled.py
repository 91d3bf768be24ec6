"""What a kernel that follows SciPy sees in place of pandas's objects, and of very long lists.

A series is an array only if its labels are its positions, so that no operation would align it.
"""

import sys
from typing import Any

import numpy as np

ROUNDING = "written"


class Labelled:
    """A table, or a series with other labels. Its `parts` are those that have names."""

    def __init__(self, given: Any, parts: dict[str, Any]) -> None:
        vars(self).update({k: part for k, part in parts.items() if not hasattr(type(given), k)})
        self._parts = parts
        if (index := _numbers(given.index)) is not None:
            self.index = index

    def __getitem__(self, name: Any) -> Any:
        return self._parts[name + ""]  # Any other kind of key must not compile.


class _Series(Labelled):
    def __init__(self, given: Any, values: Any) -> None:
        names = given.index.tolist() if given.index.dtype.kind == "O" else ()
        super().__init__(
            given, {k: x for k, x in zip(names, values, strict=False) if type(k) is str}
        )
        self.values = self.iloc = values

    def to_numpy(self) -> Any:
        return self.values


class _Table(Labelled):
    def __init__(self, given: Any) -> None:
        columns = ((name, _series(column)) for name, column in given.items() if type(name) is str)
        super().__init__(given, {name: column for name, column in columns if column is not None})
        self.loc = self.at = _Cells(self._parts)


class _Cells:
    def __init__(self, columns: dict[str, Any]) -> None:
        self._columns = columns

    def __getitem__(self, key: Any) -> Any:
        row, name = key
        return self._columns[name + ""][int(row)] if row == int(row) else _missing()


def _missing() -> Any:
    raise KeyError("no row has this label")


def _numbers(given: Any) -> Any:
    """None if they are not plain, or have gaps, which pandas would skip."""
    array = np.asarray(given)
    if array.dtype.kind not in "biufc" or np.isnan(array).any():
        return None
    array = array.view()
    array.flags.writeable = False
    return array


def _series(given: Any) -> Any:
    values, index = _numbers(given), given.index
    if values is None or not index.is_unique:
        return None
    is_plain = index.dtype.kind == "i" and np.array_equal(index, np.arange(len(values)))
    return values if is_plain else _Series(given, values)


def unlabelled(value: Any) -> Any:
    """None for anything else."""
    if type(value) is list:
        is_flat = {*map(type, value)} <= {int, float, np.float64}
        return _numbers(value) if is_flat else None
    pandas = sys.modules.get("pandas")
    if pandas is not None and type(value) is pandas.DataFrame and value.columns.is_unique:
        return _Table(value)
    return _series(value) if pandas is not None and type(value) is pandas.Series else None
