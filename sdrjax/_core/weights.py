"""A result's weights by variable name: what its table lists, and what its plots draw."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sdrjax._core.columns import Columns
from sdrjax._core.names import Labels, variable_name


class Weights(NamedTuple):
    """Host arrays with a row for each variable, and a column for each of ``titles``.

    ``name`` gives that of a row. ``values`` are as the result holds them, and ``comparable`` are
    free of the variables' units.
    """

    name: Callable[[int], str]
    titles: list[str]
    values: np.ndarray
    comparable: np.ndarray

    @property
    def importance(self) -> np.ndarray:
        """(p,): the length of each variable's comparable weights."""
        return np.linalg.norm(self.comparable, axis=1)

    def chosen(self) -> np.ndarray:
        """The indices of the variables in use, the most important first."""
        return ranking(self.importance)

    def table(self) -> Columns:
        """A row for each variable in use. ``importance`` is added where the values have units."""
        rows = self.chosen()
        table = Columns(variable=list(map(self.name, rows)))
        table.update(zip(self.titles, self.values[rows].T.tolist(), strict=True))
        if self.comparable is not self.values:
            table["importance"] = self.importance[rows].tolist()
        return table


def named_weights(
    values: Any, titles: str | list[str], names: Labels, sd: Any = None, letter: str = "x"
) -> Weights:
    """For ``values`` (p,) or (p, k), on variables of deviation ``sd`` (p,) if they have units.

    One string as ``titles`` is numbered from 1 for the columns of a matrix.
    """
    matrix = np.asarray(values, np.float64)
    if isinstance(titles, str):
        titles = (
            [titles] if matrix.ndim == 1 else [f"{titles}_{k + 1}" for k in range(len(matrix.T))]
        )
    matrix = matrix.reshape(len(matrix), len(titles))
    comparable = matrix if sd is None else matrix * np.asarray(sd, np.float64)[:, None]
    return Weights(partial(variable_name, names, letter=letter), titles, matrix, comparable)


def implied_deviations(directions: Any, importance: Any) -> np.ndarray:
    """(p,), from ``directions`` (p, k) and the sums of squares of their standardised weights."""
    lengths = np.linalg.norm(np.asarray(directions, np.float64), axis=1)
    return np.sqrt(np.asarray(importance, np.float64)) / np.where(lengths > 0, lengths, 1)


def ranking(importance: Any) -> np.ndarray:
    """The indices of the nonzero entries of ``importance`` (p,), the largest first."""
    importance = np.asarray(importance)
    return np.argsort(-importance, kind="stable")[: np.count_nonzero(importance)]
