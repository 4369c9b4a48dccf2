"""Lasso-SIR: one lasso for each leading eigenvector of the slice means."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from sdrjax._core.data import Data
from sdrjax._core.factors import top_eigenpairs
from sdrjax._core.inputs import read_data, read_tunable
from sdrjax._core.linalg import divide, epsilon, largest_entries, matmul, root
from sdrjax._core.moments import Design, common_unit, deviations
from sdrjax._core.records import record
from sdrjax._subspace.fit import SubspaceFit
from sdrjax._subspace.kernel_choice import read_kernel
from sdrjax._subspace.regressed import Regressed
from sdrjax._subspace.spans import same_eigenvectors
from sdrjax._subspace.tuned import estimate


def lasso_sir(
    X: Any,
    y: Any,
    *,
    n_directions: int | None = None,
    penalty: Any = None,
    n_slices: int | None = None,
    max_directions: int | None = None,
    standardize: bool = True,
    n_folds: int = 5,
    groups: Any = None,
    key: Array | None = None,
    n_classes: int | None = None,
) -> SubspaceFit:
    """Lin, Zhao and Liu's Lasso-SIR.

    Let Z be the standardised columns, P the projector on the slices, and e_k the k-th ordinary
    eigenvector of Z'PZ. With the pseudo-response t_k = P Z e_k scaled to unit variance, direction
    k solves::

        min_b  |t_k - Z b|^2 / (2 n) + penalty * |b|_1

    Parameters
    ----------
    X : (n, p); p may far exceed n.
    y : (n,) or (n, q) numbers, or (n,) class labels.
    n_directions : the exact number of directions. None chooses it, and may choose 0.
    penalty : at least 0. None chooses it by cross-validation.
    n_slices : as for `sdr`.
    max_directions, standardize, n_folds, groups, key, n_classes : as for `sparse_sdr`.

    Returns
    -------
    SubspaceFit, with ``directions`` (p, d).

    Notes
    -----
    It misses a direction in which y is symmetric. Differentiable in X and ``penalty``.

    Examples
    --------
    >>> sample = sdrjax.simulate.seas(jax.random.key(0), model="M3a", n=200, p=1000)
    >>> fit = sdrjax.lasso_sir(sample.X, sample.y)
    >>> print(fit.dimension, fit.support[sample.support].all())
    2 True
    """
    data, names = read_data(X, y, n_classes, ranked=True, groups=groups)
    kernel = read_kernel(data, "sir", n_slices, n_projections=0)
    size = kernel.size(data, n_directions, max_directions)
    method = LassoSIR(read_tunable("penalty", penalty, data), kernel, size, bool(standardize))
    fit, verdict = estimate(data, method, n_folds, key)
    return verdict.deliver(fit, names)


@record
class LassoSIR(Regressed):
    """One lasso for each direction."""

    is_nested = True

    def prepare(self, data: Data, design: Design) -> Array:
        slices = self.kernel.functions(data, design.weights)
        sd = deviations(design, self.is_standardized)
        means = design.correlate(slices) * (sd / common_unit(sd))
        n, (height, p) = data.n_rows, design.values.shape
        # As in the authors' code, if p > n the many variables that are only noise are screened out.
        strengths, room = jnp.sum(means**2, 0), max(int(height / math.log(height)), self.depth)
        if room < p:
            last = jnp.clip(jnp.int32(n / jnp.log(n)), self.depth, room) - 1
            least = strengths[largest_entries(strengths, room)[last]]
            means = jnp.where((strengths >= least) | (p <= n), means, 0)
        values, mixes = top_eigenpairs(matmul(means, means.T), self.depth)
        functions = matmul(mixes.T, slices)
        variances = jnp.where(
            values > 32 * epsilon(values) * values[0], matmul(functions**2, design.weights), 0
        )
        return divide(functions, root(variances)[:, None])[:, None]

    def functions(self, design: Design, prepared: Array, dimension: Array) -> tuple[Array, None]:
        return prepared, None

    def functions_again(self, data: Data, design: Design, known: Array, origin: None) -> Array:
        return same_eigenvectors(self.prepare(data, design), known)
