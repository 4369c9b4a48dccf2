"""A small table that prints well, and that any data frame library accepts."""

import numbers
from typing import Any

SHOWN_ROWS = 60


class Columns(dict[str, list[Any]]):
    """Named columns of equal length: pass it to ``pandas.DataFrame`` or ``polars.DataFrame``."""

    def __repr__(self) -> str:
        columns = [_aligned(name, values[:SHOWN_ROWS]) for name, values in self.items()]
        lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
        n_hidden = max(map(len, self.values()), default=0) - SHOWN_ROWS
        return "\n".join(lines + [f"and {n_hidden} more rows"] * (n_hidden > 0))


def stack_tables(title: str, parts: list[tuple[Any, Columns]]) -> Columns:
    """Like tables, one under the other, with each one's label in a first column ``title``."""
    stacked = Columns({title: []})
    for label, table in parts:
        stacked[title] += [label] * max(map(len, table.values()))
        for name, values in table.items():
            stacked.setdefault(name, []).extend(values)
    return stacked


def _aligned(name: str, values: list[Any]) -> list[str]:
    cells = [name, *(f"{v:.4g}" if isinstance(v, float) else str(v) for v in values)]
    justify = str.rjust if all(isinstance(v, numbers.Number) for v in values) else str.ljust
    width = max(map(len, cells))
    return [justify(cell, width) for cell in cells]
