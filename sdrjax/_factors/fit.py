"""The result of `sparse_pca` and `sparse_ica`."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from sdrjax._core.names import Names
from sdrjax._core.new_rows import project
from sdrjax._core.records import record, static
from sdrjax._core.summary import Weighted, count, list_columns, list_numbers
from sdrjax._core.tables import Offset
from sdrjax._core.tuning import Tuning
from sdrjax._core.weights import Weights, named_weights


@record
class FactorFit(Weighted):
    """K sparse components, each with its largest loading positive. One not found is zero.

    Attributes
    ----------
    loadings : (p, K), for the standardised columns if ``standardize`` was on. From `sparse_pca`,
        unit vectors; from `sparse_ica`, the effects of factors of variance 1.
    directions : (p, K), in X's own units: the scores are the centred rows times these.
    explained_variance : (K,). From `sparse_pca`, the variance of each score once the earlier ones
        are regressed out; from `sparse_ica`, each factor's sum of squared loadings.
    explained_variance_ratio : (K,), the same over the total variance.
    penalty, tuning : from `sparse_pca`; ``tuning`` is None when the penalty was given.
    noise_variance : (p,), from `sparse_ica`.
    skewness, kurtosis : (K,), the third and fourth cumulants of the factors, from `sparse_ica`.
    status : a `Status`.
    names : the column names as ``variables``, or None.
    """

    loadings: Array
    directions: Array
    explained_variance: Array
    explained_variance_ratio: Array
    status: Array
    _centre: Offset
    penalty: Array | None = None
    tuning: Tuning | None = None
    noise_variance: Array | None = None
    skewness: Array | None = None
    kurtosis: Array | None = None
    names: Names = static(default=Names())

    @property
    def support(self) -> Array:
        """(p,) bool: the variables that any component uses."""
        return jnp.any(jnp.abs(self.loadings) > 0, -1)

    def transform(self, X: Any) -> Array:
        """The scores (m, K) of new rows; from `sparse_ica`, best linear predictions of factors."""
        return project(X, self.names, self._centre, self.directions)

    def _weights(self) -> Weights:
        return named_weights(self.loadings, "loading", self.names.variables)

    def _describe(self) -> tuple[str, dict[str, str]]:
        (p, k), used = self.loadings.shape, np.count_nonzero(self.support)
        lines = list_columns("loading", self.loadings, self.names.variables)
        lines["explained"] = list_numbers(self.explained_variance_ratio, ".1%")
        if self.penalty is not None:
            lines["penalty"] = list_numbers(self.penalty) + (", tuned" if self.tuning else "")
        else:
            lines["skewness"] = list_numbers(self.skewness, ".2f")
            lines["kurtosis"] = list_numbers(self.kurtosis, ".2f")
        return f"{count(k, 'component')}, {used} of {count(p, 'variable')}", lines
