"""Means and standard errors over the replicates of a study."""

import numbers
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from sdrjax._core.columns import Columns
from sdrjax._core.records import is_concrete
from sdrjax._core.status import Status
from sdrjax._study.grid import Grid

HEADINGS = "quantity", "mean", "standard_error", "failed"


def summarize(results: Any) -> Columns:
    """A table of the results of `study`, with one row for each setting and number.

    Over the m replicates that did not fail::

        mean = sum(x) / m,    standard_error = sqrt(sum((x - mean)^2) / (m (m - 1)))

    A replicate fails for a number that is NaN or infinite. It fails for everything in a dict or a
    fit whose ``status`` is not ``OK``, so return each method's status beside its numbers.

    Parameters
    ----------
    results : a pytree of arrays with one leading axis of replicates, or a `Grid` of them.

    Returns
    -------
    A dict of columns that prints as a table, and that pandas and polars accept: one for each
    option of the grid, then ``quantity``, ``mean``, ``standard_error`` and ``failed``, a count.

    Examples
    --------
    >>> sdrjax.summarize({"error": np.array([1, 3, np.nan, 9]), "status": np.array([0, 0, 2, 1])})
    quantity  mean  standard_error  failed
    error        2               1       2
    """
    grid = results if isinstance(results, Grid) else Grid(({},), (results,))
    options = [name + "_" * (name in HEADINGS) for name in grid.settings[0]]
    labels = [_labels([setting[name] for setting in grid.settings]) for name in grid.settings[0]]
    rows = [
        (*(column[index] for column in labels), *row)
        for index, found in enumerate(grid.results)
        for row in _rows(found)
    ]
    return Columns({name: [row[k] for row in rows] for k, name in enumerate([*options, *HEADINGS])})


def _labels(values: list[Any]) -> list[Any]:
    """An option's values as one kind: numbers, or else text."""
    if all(isinstance(value, numbers.Real) for value in values):
        return np.array(values).tolist()
    return [getattr(value, "__name__", str(value)) for value in values]


def _rows(results: Any) -> Iterator[tuple[str, float, float, int]]:
    leaves = {
        tuple(jax.tree_util.keystr((key,), simple=True) for key in path): leaf
        for path, leaf in jax.tree.leaves_with_path(results)
    }
    if not all(map(is_concrete, leaves.values())):
        raise ValueError("summarize makes a table to read, so call it outside jit and vmap.")
    lengths = {np.shape(leaf)[:1] for leaf in leaves.values()}
    if len(lengths) != 1 or lengths == {()}:
        raise ValueError("results must be arrays that share a leading axis of replicates.")
    statuses = {path[:-1]: leaf for path, leaf in leaves.items() if path[-1:] == ("status",)}
    for path, leaf in leaves.items():
        # A status alone would leave no row to count its failures in.
        is_status = path[-1:] == ("status",) and len(leaves) > 1
        if is_status or any(part.startswith("_") for part in path):
            continue
        values = np.asarray(leaf, float)
        is_kept = np.isfinite(values)
        for parent, status in statuses.items():
            if path[: len(parent)] == parent:
                is_kept &= _spread_over(np.asarray(status) == Status.OK, values.shape)
        counts = is_kept.sum(0)
        with np.errstate(invalid="ignore", divide="ignore"):
            means = values.sum(0, where=is_kept) / counts
            errors = np.sqrt(
                np.sum((values - means) ** 2, 0, where=is_kept) / counts / (counts - 1)
            )
        for index in np.ndindex(means.shape):
            name = (".".join(path) or "value") + (str(list(index)) if index else "")
            yield name, float(means[index]), float(errors[index]), len(values) - int(counts[index])


def _spread_over(is_ok: Any, shape: tuple[int, ...]) -> np.ndarray:
    """A status for each of several fits applies to the entries that share its axes."""
    if is_ok.shape != shape[: is_ok.ndim]:
        is_ok = np.all(is_ok.reshape(len(is_ok), -1), axis=(1,))
    return is_ok.reshape(is_ok.shape + (1,) * (len(shape) - is_ok.ndim))
