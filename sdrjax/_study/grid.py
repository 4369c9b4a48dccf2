"""A grid of settings, and the results at each."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from sdrjax._core.records import record, static

type Setting = dict[str, Any]


@record
class Grid:
    """The results of a `study` over settings. Iterating gives (setting, results) pairs.

    Attributes
    ----------
    settings : one dict for each combination, with the last option changing fastest.
    results : the stacked replicates at each of them.
    """

    settings: tuple[Setting, ...] = static()
    results: tuple[Any, ...]

    def __iter__(self) -> Iterator[tuple[Setting, Any]]:
        return zip(self.settings, self.results, strict=True)

    def at(self, **setting: Any) -> Any:
        """The stacked replicates at one setting, as in ``at(n=200, penalty=0.1)``."""
        found = [
            results
            for options, results in self
            if all(k in options and np.array_equal(options[k], v) for k, v in setting.items())
        ]
        if len(found) != 1:
            raise ValueError(
                f"{setting} matches {len(found)} settings, not one. The first is "
                f"{self.settings[0]}."
            )
        return found[0]

    def __repr__(self) -> str:
        return f"Grid: {len(self.settings)} settings of {', '.join(self.settings[0])}"


def read_grid(grid: Any) -> tuple[Setting, ...]:
    """Every combination of the options' values."""
    if not (isinstance(grid, Mapping) and grid and all(isinstance(name, str) for name in grid)):
        raise ValueError(f"grid must map names to values, as {{'n': [100, 200]}} does: {grid!r}.")
    axes = []
    for name, values in grid.items():
        is_many = isinstance(values, Iterable) and not isinstance(values, str)
        values = list(values) if is_many and getattr(values, "ndim", None) != 0 else []
        if not values:
            raise ValueError(f"grid[{name!r}] must be a list of at least one value.")
        # The entries of an array of sizes must come out as plain integers.
        axes.append([v.item() if getattr(v, "ndim", None) == 0 else v for v in values])
    return tuple(dict(zip(grid, values, strict=True)) for values in itertools.product(*axes))
