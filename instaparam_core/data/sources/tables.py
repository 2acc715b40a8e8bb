"""Reads tables of features, such as DataFrames, whose columns are matched by name."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from instaparam_core.data.sources.checks import listing, note
from instaparam_core.data.sources.strings import strings_in
from instaparam_core.data.sources.synonyms import column_of
from instaparam_core.errors import InputError


def is_table(given: Any) -> bool:
    """A DataFrame, or an array with named fields."""
    return bool(_columns_of(given))


def _columns_of(given: Any) -> list[Any]:
    if isinstance(given, np.ndarray):
        return list(given.dtype.names or ())
    return list(given.columns) if hasattr(given, "columns") and hasattr(given, "__array__") else []


class Columns:
    """The first table that it reads gives the order of the columns, unless `names` does."""

    def __init__(self, names: tuple[str, ...] = ()) -> None:
        self.names = names

    def read(self, table: Any, where: str) -> dict[str, NDArray[Any]]:
        """The features as `x`, and as `g` the column that names each row's group, if there is one.

        A table whose only other column holds texts gives those as `x`.
        """
        written = [str(key) for key in _columns_of(table)]
        keys = dict(zip(written, _columns_of(table), strict=True))
        if len(keys) < len(written):
            repeated = sorted({name for name in written if written.count(name) > 1})
            raise InputError(f"{where} has several columns named {listing(repeated)}. Rename them.")
        found = {"g": np.asarray(table[keys.pop(group)])} if (group := column_of(written, "g")) else {}
        self.names = self.names or tuple(keys)
        lacking, extra = [n for n in self.names if n not in keys], sorted(keys.keys() - set(self.names))
        if lacking or extra:
            faults = [f"lacks the column {listing(lacking)}"] * bool(lacking)
            faults += [f"has the column {listing(extra)}, which the training data lacks"] * bool(extra)
            raise InputError(f"{where} {', and '.join(faults)}. Give all tables the same columns.")
        columns = {name: np.asarray(table[keys[name]]) for name in self.names}
        text = column_of(list(columns), "text") if len(columns) == 1 else None
        if text and (texts := strings_in(columns[text], "text")) is not None:
            return found | {"x": texts}
        if others := [name for name, column in columns.items() if column.dtype.kind not in "biuf"]:
            raise InputError(
                f"{where} has values that are no numbers in the column {listing(others)}. Encode or drop it."
            )
        x = np.column_stack(list(columns.values()))
        whole = {name: own for name, own in columns.items() if own.dtype.kind in "iu" and x.dtype.kind == "f"}
        if rounded := [name for name, own in whole.items() if (own.astype(np.float32) != own).any()]:
            note(
                f"{where}: beside floats, {listing(rounded)} becomes float32, which rounds its large numbers."
            )
        return found | {"x": x}
