"""The result that stands for any number of rows."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from sdrjax._core.names import Names
from sdrjax._core.records import record, static
from sdrjax._core.status import Status
from sdrjax._core.summary import Summarized, count, list_numbers
from sdrjax._tall.sums import Sums, merge_all


@record
class Moments(Summarized):
    """Means and covariances, within each slice of y, and a sample of 2048 rows.

    `sdr`, `choose_dimension`, `cca`, `lasso_path`, `treelets` and `sparse_pca` take it as ``X``.

    Attributes
    ----------
    n_rows : the number of rows, or the sum of their weights, as a float.
    mean, covariance : of X, (p,) and (p, p), with the divisor ``n_rows``.
    shares : (H,), of the rows in each slice or class.
    edges : the least y of every slice but the first; None for classes, and if y was traced.
    status : a `Status`.
    names : ``variables``, ``responses`` and ``classes``, each a tuple or None.
    """

    sums: Sums
    widths: tuple[int, int] = static()
    edges: tuple[float, ...] | None = static()
    names: Names = static()
    # Whether the slices came from the start of a stream whose later rows were quite different.
    has_drifted: bool = static(default=False)

    @property
    def status(self) -> Array:
        return jnp.where(jnp.isnan(self.sums.n_rows), Status.INVALID_INPUT, Status.OK)

    @property
    def n_rows(self) -> Array:
        return self.sums.n_rows

    @property
    def shares(self) -> Array:
        return self.sums.shares

    @property
    def mean(self) -> Any:
        sd = self.sums.sd
        return self.sums.centre.restore(jnp.zeros_like(sd), sd)[..., : self.widths[0]]

    @property
    def covariance(self) -> Array:
        return self.sums.covariance(self.widths[0])

    def merge(self, *others: Moments) -> Moments:
        """The moments of all of their rows together. They must have the same columns and slices."""
        for other in others:
            if not isinstance(other, Moments):
                raise ValueError(f"merge takes Moments, not {type(other).__name__}.")
            if (other.widths, other.names) != (self.widths, self.names):
                raise ValueError("To merge, Moments must have the same columns and classes.")
            if other.edges != self.edges or (self.edges is None and not self.names.classes):
                raise ValueError(
                    "To merge, Moments must have the same slices. Give each the same y_sample, as "
                    "a NumPy array, or else n_slices=1."
                )
        has_drifted = any(part.has_drifted for part in (self, *others))
        sums = merge_all(self.sums, *(other.sums for other in others))
        return dataclasses.replace(self, sums=sums, has_drifted=has_drifted)

    def _describe(self) -> tuple[str, dict[str, str]]:
        p, q = self.widths
        title = f"{self.n_rows:,.0f} rows of {count(p, 'variable')}"
        shares = f"shares {list_numbers(self.shares, '.2g')}" if len(self.shares) > 1 else ""
        lines = {"classes" if self.names.classes else "slices": shares}
        return title + f" and {count(q, 'response')}" * (q > 0), lines
