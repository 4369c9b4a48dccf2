"""The training data as compiled code sees it."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from sdrjax._core.groups import check_group_count
from sdrjax._core.linalg import matmul
from sdrjax._core.moments import uniform_weights
from sdrjax._core.records import record, static
from sdrjax._core.sharding import split_of
from sdrjax._core.status import Check
from sdrjax._core.tables import Table


@record
class Source:
    """What stand-in rows stand for: their ``weights`` (n,), a count, and a few of the real rows."""

    weights: Array
    n_rows: Array
    sample: Data


@record
class Data:
    """Predictors and a response, ready for jit.

    Attributes
    ----------
    X : (n, p)
    y : (n, q); for classes, one column of codes; without a response, q is 0.
    ranks : (q, n), the number of smaller responses; ``(0, n)`` unless asked for.
    n_classes : None for a numeric response.
    y_name : what errors call y: "Y" where it is a second view.
    source : None, unless the rows only stand in for others that have the same moments.
    is_included : (n,), False for padding and for excluded outliers; None if every row counts.
    groups : (n,), the first row of each row's group; None until given or detected.
    design_effect : the number of rows that are worth one independent row; see `group_rows`.
    """

    X: Table
    y: Table
    ranks: Array
    n_classes: int | None = static()
    y_name: str = static()
    source: Source | None = None
    is_included: Array | None = None
    groups: Array | None = None
    design_effect: Array | None = None

    @property
    def weights(self) -> Array:
        """Each row's share, (n,)."""
        if self.is_included is not None:
            return jnp.asarray(self.is_included, self.X.values.dtype) / self.n_rows
        return uniform_weights(self.X.values) if self.source is None else self.source.weights

    @property
    def n_rows(self) -> Array | int:
        """The number of included rows."""
        if self.is_included is not None:
            return jnp.sum(self.is_included, dtype=self.X.values.dtype)
        return len(self.X.values) if self.source is None else self.source.n_rows

    @property
    def n_independent(self) -> Array | int:
        """The number of independent rows that would give a correlation the same variance."""
        return self.n_rows if self.design_effect is None else self.n_rows / self.design_effect

    @property
    def raw_y(self) -> Array:
        """y with its offset put back, (n, q)."""
        return self.y.values + self.y.offset.low + self.y.offset.high

    @property
    def widths(self) -> tuple[int, int]:
        """p and q."""
        return self.X.values.shape[1], self.y.values.shape[1]

    def take_rows(self, rows: Array) -> Data:
        """Some of the rows, without groups. Their ranks are still counts among all rows."""
        X, y = (dataclasses.replace(t, values=t.values[rows]) for t in (self.X, self.y))
        return dataclasses.replace(
            self, X=X, y=y, ranks=self.ranks[:, rows], groups=None, design_effect=None
        )

    def padded(self) -> Data:
        """With copies of the last row, of weight 0, up to `padded_height`.

        The folds of an outer cross-validation differ by a few rows, and this lets them share one
        compiled search. Rows that are spread over devices stay as they are.
        """
        n_rows = len(self.X.values)
        if split_of(self.X.values, 0) is not None:
            return self
        extra = padded_height(n_rows) - n_rows
        X, y = (dataclasses.replace(t, values=_pad(t.values, extra, 0)) for t in (self.X, self.y))
        ranks, groups = _pad(self.ranks, extra, 1), _pad(self.groups, extra, 0)
        is_included: Any = np.arange(n_rows + extra) < n_rows
        return dataclasses.replace(
            self, X=X, y=y, ranks=ranks, is_included=is_included, groups=groups
        )

    def indicators(self) -> Array:
        """(n_classes, n): 1 where a row is in a class."""
        assert self.n_classes is not None
        return (jnp.arange(self.n_classes)[:, None] == self.raw_y.T).astype(self.y.values.dtype)

    def checks(self) -> list[Check]:
        """The faults that every estimator refuses or warns of."""
        weights, y = uniform_weights(self.X.values), self.y.values
        checks = self.X.checks("X", matmul(weights, self.X.values))
        if self.groups is not None:
            checks.append(check_group_count(self.groups))
        if y.size == 0:
            return checks
        return [*checks, *self.y.checks(self.y_name, matmul(weights, y)), *self.response_checks()]

    def response_checks(self) -> list[Check]:
        """The faults of a finite y. For a NumPy y they are evaluated without compiling anything."""
        y = self.y.values
        message = f"{self.y_name} is constant: it has zero variance, and needs two distinct values."
        checks = [Check((abs(y - y[0]) <= 2 * self.y.resolution).all(), message)]
        if self.n_classes is not None:
            is_code = self.raw_y == np.arange(self.n_classes, dtype=y.dtype)
            checks.append(codes_check(~is_code.any(1), self.n_classes))
        return checks


def padded_height(n_rows: int) -> int:
    """The next multiple of 8; from 128 up, the next of eight heights in each doubling."""
    step = max(1 << n_rows.bit_length() >> 4, 8)
    return n_rows + -n_rows % step


def _pad(array: Any, extra: int, axis: int) -> Any:
    if array is None or not extra:
        return array
    pad: Any = jnp.pad if isinstance(array, Array) else np.pad
    return pad(array, [(0, extra * (axis == at)) for at in range(array.ndim)], "edge")


def codes_check(failed: Array, n_classes: int) -> Check:
    """Refuse rows that are in none of the declared classes."""
    message = f"With n_classes={n_classes}, y must hold the integers from 0 to {n_classes - 1}."
    return Check(failed, message)
