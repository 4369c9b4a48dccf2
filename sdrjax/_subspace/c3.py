"""Constrained canonical correlation with variable filtering."""

import dataclasses
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri
from jax.scipy.stats import chi2

from sdrjax._core.checks import admit, check_probability
from sdrjax._core.data import Data
from sdrjax._core.factors import jitter, solve_factored, top_eigenpairs
from sdrjax._core.inputs import read_data, read_option
from sdrjax._core.linalg import matmul
from sdrjax._core.moments import standardize
from sdrjax._core.programs import compiled
from sdrjax._core.schedule import discrete
from sdrjax._core.status import Check, Status, Verdict, judge, missing_check
from sdrjax._subspace.constrained import (
    TOL,
    Pair,
    best_pair,
    constrained_pair,
    filter_variables,
    whiten_cross,
)
from sdrjax._subspace.fit import SubspaceFit, subspace_fit
from sdrjax._subspace.size import Size, read_size
from sdrjax._subspace.splines import SplineBasis, read_basis

MAX_COLUMNS = 2000


def c3(
    X: Any,
    y: Any,
    *,
    n_directions: int | None = None,
    alpha: Any = 0.005,
    level: Any = 0.01,
    order: int = 3,
    n_knots: int = 4,
    max_directions: int | None = None,
    n_classes: int | None = None,
) -> SubspaceFit:
    """Zhou and He's constrained canonical correlation, for more rows than variables.

    Let r_k be the canonical correlations of X and a B-spline basis F of y. Bartlett's test of
    them gives the dimension. On standardised columns, direction k then solves::

        min |b|_1   subject to   corr(X b, F a) >= tanh(atanh(r_k) - z_(1 - alpha) / sqrt(n - 3))

    with unit variances, and no correlation with the earlier pairs. Only its j largest weights
    are kept, where j minimises n log(1 - r^2) + j log n, and it is estimated again on those.

    Parameters
    ----------
    X : (n, p), where p is at most 2000, and n exceeds p plus the number of functions in F.
    y : (n,) or (n, q) numbers, or (n,) class labels.
    n_directions : the exact number of directions. None tests for it, and may find 0.
    alpha : above 0 and at most 0.5. A smaller one gives up more correlation for sparsity.
    level : of each of Bartlett's tests, between 0 and 1.
    order, n_knots : as for `spline_sdr`.
    max_directions, n_classes : as for `sparse_sdr`.

    Returns
    -------
    SubspaceFit, with ``directions`` (p, d), and ``p_values`` for the dimensions 0, 1, ...

    Notes
    -----
    We did not see the paper's text; the manual lists where we may differ. It misses a direction
    in which y is symmetric. Differentiable in X and a numeric y, with the supports held fixed.

    Examples
    --------
    >>> sample = sdrjax.simulate.seas(jax.random.key(0), model="M3a", n=500, p=30)
    >>> fit = sdrjax.c3(sample.X, sample.y)
    >>> print(fit.dimension, np.flatnonzero(fit.support))
    2 [0 1 2 3 4 5]
    """
    basis = read_basis(order, n_knots)
    data, names = read_data(X, y, n_classes, ranked=True)
    n, (p, q) = len(data.X.values), data.widths
    m = q * basis.per_response(data)
    if n <= max(p + m, 3) or max(p, m) > MAX_COLUMNS:
        raise ValueError(
            f"c3 needs more rows than variables and functions of y together, and at most "
            f"{MAX_COLUMNS:,} of each, but has {n} rows, {p} variables and {m} functions. Use "
            "spline_sdr or sparse_sdr."
        )
    size = read_size(data, n_directions, max_directions, m)
    alpha, level = read_option("alpha", alpha, data), read_option("level", level, data)
    fit, verdict = _c3(data, alpha, level, basis, size)
    verdict.report(names)
    return dataclasses.replace(fit, names=names, _is_capped=size.is_capped)


@compiled("size")
def _c3(
    data: Data, alpha: Array, level: Array, basis: SplineBasis, size: Size
) -> tuple[SubspaceFit, Verdict]:
    checks = [*data.checks(), *size.checks(data)]
    checks += [check_probability("alpha", alpha, 0.5), check_probability("level", level)]
    data, alpha, level = admit(checks, (data, alpha, level))
    n_rows, weights = len(data.X.values), data.weights
    design, functions = standardize(data.X, weights), basis.joint_functions(data, weights)
    gram, cross = design.gram(), design.correlate(functions)
    select = discrete(partial(_select, n_rows=n_rows, size=size))
    supports, p_values, change = select(gram, cross, functions.any(1).sum(), alpha, level)

    def estimate(earlier: Pair, index: Array) -> tuple[Pair, None]:
        return _with_pair(earlier, index, best_pair(gram, cross, earlier, supports[index])), None

    pairs = lax.scan(estimate, _no_pairs(cross, size.depth), jnp.arange(size.depth))[0]
    correlations = jnp.sum(matmul(pairs.a, cross) * pairs.b, 1)
    coef = size.keep(pairs.b[jnp.argsort(-correlations)], jnp.sum(correlations > 0))
    message = "The constrained fit did not converge: its last change was {value:.1e}."
    checks.append(Check(~(change <= TOL), message, Status.NOT_CONVERGED, change))
    if size.is_exact:
        checks.append(missing_check("n_directions", coef))
    verdict = judge(checks)
    return subspace_fit(data, design, coef, verdict.status, p_values=p_values), verdict


def _select(
    gram: Array,
    cross: Array,
    n_functions: Array,
    alpha: Array,
    level: Array,
    n_rows: int,
    size: Size,
) -> tuple[Array, Array, Array]:
    """Each direction's variables (depth, p), Bartlett's p-values, and the worst last change."""
    factor, white = whiten_cross(gram, cross)
    squares = jnp.clip(top_eigenpairs(matmul(white, white.T), len(white))[0], 0, 1 - 1e-6)
    inverse = solve_factored(factor, jnp.eye(len(gram), dtype=gram.dtype))
    rank = jnp.round(len(gram) - jitter(gram) * jnp.trace(inverse))
    p_values = _bartlett(squares, n_rows, rank, n_functions)[: size.depth]
    dimension = size.depth if size.is_exact else jnp.cumprod(p_values < level).sum()
    least = jnp.tanh(jnp.arctanh(jnp.sqrt(squares)) + ndtri(alpha) / (n_rows - 3) ** 0.5)

    def select(index: Array, state: tuple[Pair, Array, Array]) -> tuple[Pair, Array, Array]:
        earlier, supports, worst = state
        pair, change = constrained_pair(gram, cross, earlier, least[index])
        supports = supports.at[index].set(filter_variables(gram, cross, earlier, pair, n_rows))
        return _with_pair(earlier, index, pair), supports, jnp.maximum(worst, change)

    nothing = _no_pairs(cross, size.depth)
    _, supports, worst = lax.fori_loop(0, dimension, select, (nothing, nothing.b != 0, 0 * alpha))
    return supports, p_values, worst


def _bartlett(squares: Array, n_rows: int, p: Array, m: Array) -> Array:
    """For k = 0, 1, ...: the p-value of the hypothesis that only k correlations are nonzero."""
    k = jnp.arange(len(squares), dtype=squares.dtype)
    statistics = -(n_rows - (p + m + 3) / 2) * jnp.cumsum(jnp.log1p(-squares)[::-1])[::-1]
    return jnp.where(k < jnp.minimum(p, m), chi2.sf(statistics, (p - k) * (m - k)), 1)


def _no_pairs(cross: Array, depth: int) -> Pair:
    return Pair(*(jnp.zeros((depth, width), cross.dtype) for width in cross.shape[::-1]))


def _with_pair(pairs: Pair, index: Array, pair: Pair) -> Pair:
    return Pair(pairs.b.at[index].set(pair.b), pairs.a.at[index].set(pair.a))
