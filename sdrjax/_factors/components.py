"""What `sparse_pca` does with any method: tune it, fit it, and present the components."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.checks import admit, check_given, check_positive
from sdrjax._core.covariances import covariance_checks, split_covariance
from sdrjax._core.data import Data
from sdrjax._core.factors import cholesky, jitter
from sdrjax._core.linalg import divide, largest_entries, leading_signs, matmul, orthonormalize, root
from sdrjax._core.moments import common_unit, deviations, standardize
from sdrjax._core.programs import compiled
from sdrjax._core.records import take
from sdrjax._core.schedule import discrete
from sdrjax._core.status import (
    Check,
    Verdict,
    empty_fit_check,
    judge,
    missing_check,
    void_if_invalid,
)
from sdrjax._core.tables import Offset
from sdrjax._core.tuning import Tuning, compare, fold_weights, held_out_rows
from sdrjax._factors.fit import FactorFit
from sdrjax._factors.methods import Power
from sdrjax._factors.operator import Covariance, covariance_of
from sdrjax._solvers.fixed_point import convergence_check
from sdrjax._solvers.limits import Limits

# Enough to compare the candidates.
ROUGH = Limits(tol=1e-3, max_steps=40)
# Candidates this close, as a share of the variance captured, are equal, and the sparser wins.
SLACK = 1e-5


class Request(NamedTuple):
    """A method, its penalty or None, and when to stop."""

    method: Power
    penalty: Array | None
    limits: Limits

    def checks(self) -> list[Check]:
        """The faults of the traced options."""
        ridge = getattr(self.method, "ridge", None)
        return [*check_given(penalty=self.penalty, ridge=ridge), self.limits.check()]


@compiled("is_standardized", "n_folds")
def from_rows(
    data: Data, request: Request, key: Array | None, is_standardized: bool, n_folds: int
) -> tuple[FactorFit, Verdict]:
    """Tune on the variance that the span of the loadings captures in held-out rows."""
    checks = data.checks() + request.checks()
    data, request = admit(checks, (data, request))
    design = standardize(data.X, data.weights)
    unit, n = common_unit(deviations(design, is_standardized)), len(design.values)
    cov, n_rows = covariance_of(design, is_standardized, unit), jnp.asarray(n, unit.dtype)

    @discrete
    def tune(
        data: Data, method: Power, candidates: Array, unit: Array, key: Array | None
    ) -> Tuning:
        def missed(weights: Array) -> Array:
            design = standardize(data.X, weights)
            cov = covariance_of(design, is_standardized, unit)
            basis = _spans(method, cov, candidates, jnp.sum(weights > 0, dtype=unit.dtype))[1]
            rows = held_out_rows(design.rescaled(is_standardized, unit))
            return 1 - divide(jnp.sum(matmul(basis, rows.T) ** 2, (1, 2)), jnp.sum(rows**2))

        weights = fold_weights(data, n_folds, key)[:-1]
        return _choose(candidates, lax.map(missed, weights))

    request, tuning = _in_unit(request, unit), None
    if request.penalty is None:
        candidates = discrete(type(request.method).candidates)(request.method, cov, n_rows)
        tuning = tune(data, request.method, candidates, unit, key)
    scale = design.inverse_scale if is_standardized else jnp.ones_like(cov.sd)
    centre = data.X.offset.moved(design.mean)
    return _fit(request, cov, n_rows, tuning, checks, unit, scale, centre)


@compiled("is_standardized")
def from_covariance(
    data: Data, request: Request, n_rows: Array | None, is_standardized: bool
) -> tuple[FactorFit, Verdict]:
    """Tune on the variance captured, less what chance could add for each nonzero loading."""
    checks = covariance_checks(data.X.values) + request.checks()
    checks += [] if n_rows is None else [check_positive("n_rows", n_rows)]
    data, request, n_rows = admit(checks, (data, request, n_rows))
    correlations, sd, scale = split_covariance(data.X.values, is_standardized)
    unit = common_unit(sd)
    cov = Covariance(sd / unit, correlations * ((sd / unit) * (sd / unit)[:, None]))

    @discrete
    def tune(method: Power, cov: Covariance, n_rows: Array) -> Tuning:
        candidates = method.candidates(cov, n_rows)
        loadings, basis = _spans(method, cov, candidates, n_rows)
        chance = 2 * math.log(len(cov.sd)) / n_rows * matmul(loadings != 0, cov.sd**2).sum(1)
        captured = jnp.sum(basis * cov.times(basis), (1, 2)) - chance
        return _choose(candidates, 1 - divide(captured, jnp.sum(cov.sd**2))[None])

    request = _in_unit(request, unit)
    if n_rows is None:
        n_rows = discrete(lambda cov: _implied_rows(cov, request.method.n_components))(cov)
    tuning = tune(request.method, cov, n_rows) if request.penalty is None else None
    return _fit(request, cov, n_rows, tuning, checks, unit, scale, data.X.offset)


def _in_unit(request: Request, unit: Array) -> Request:
    method, penalty, limits = request
    if method.has_units:
        method, penalty = jax.tree.map(lambda value: value / unit / unit, (method, penalty))
    return Request(method, penalty, limits)


def _spans(method: Power, cov: Covariance, candidates: Array, n_rows: Array) -> tuple[Array, Array]:
    """Rough loadings (lanes, K, p) at each candidate, and orthonormal bases of them."""
    shape = len(candidates), method.n_components
    penalties = jnp.broadcast_to(candidates.reshape(len(candidates), -1), shape)
    states = method.solve(cov, penalties, n_rows, ROUGH)[0]
    loadings = lax.map(lambda lane: method.loadings(cov, *lane), (penalties, states))
    return loadings, orthonormalize(loadings, jnp.ones_like(cov.sd), 1e-3)


def _choose(candidates: Array, losses: Array) -> Tuning:
    return compare(candidates, losses, SLACK * jnp.abs(1 - losses.mean(0).min()) + 5e-7)


def _implied_rows(cov: Covariance, n_components: int) -> Array:
    """The number of rows whose sampling error would match the correlations that PCA leaves."""
    p = len(cov.sd)
    values, vectors = cov.principal(n_components, 10)
    rows = jnp.linspace(0, p - 1, min(p, max(20_000 // p, 4))).astype(jnp.int32)
    left = jnp.abs(cov.formed()[rows] - matmul(vectors[:, rows].T * values, vectors))
    sizes = jnp.where(rows[:, None] == jnp.arange(p), 0, cov.sd[rows, None] * cov.sd)
    typical = jnp.nan_to_num(jnp.nanmedian(jnp.where(sizes > 0, divide(left, sizes), jnp.nan)))
    # Rounded to a power of 2, so that a small change in S leaves the penalty where it is.
    return 2 ** jnp.round(jnp.log2((0.6745 / jnp.maximum(typical, 1e-3)) ** 2))


def _fit(
    request: Request,
    cov: Covariance,
    n_rows: Array,
    tuning: Tuning | None,
    checks: list[Check],
    unit: Array,
    scale: Array,
    centre: Offset,
) -> tuple[FactorFit, Verdict]:
    method, given, limits = request
    penalty = given if tuning is None else tuning.penalties[tuning.best]
    assert penalty is not None
    penalties = jnp.broadcast_to(penalty, (method.n_components,))
    solve = discrete(type(method).solve)
    state, shortfall = take(solve(method, cov, penalties[None], n_rows, limits), 0)
    loadings = method.loadings(cov, penalties, state)
    gram = matmul(cov.times(loadings), loadings.T)
    if given is None or given.ndim == 0:
        order = largest_entries(jnp.diagonal(gram), len(gram))
        loadings, gram = loadings[order], gram[order][:, order]
        penalty = penalty[order] if penalty.ndim else penalty
    loadings = (loadings * leading_signs(loadings)).T
    variances = _adjusted_variances(gram)

    if method.has_units:
        penalty = penalty * unit * unit
        if tuning is not None:
            tuning = dataclasses.replace(tuning, penalties=tuning.penalties * unit * unit)
    checks = [*checks, *method.checks(cov), convergence_check(shortfall)]
    checks.append(missing_check("n_components", loadings.T, allow_none=tuning is None))
    checks += [empty_fit_check(penalty.max(), loadings)] if tuning is None else []
    verdict = judge(checks)
    shares = divide(variances, jnp.sum(cov.sd**2))
    estimates = loadings, loadings * scale[:, None], variances * unit * unit, shares
    estimates, (penalty, tuning) = void_if_invalid(verdict.status, (estimates, (penalty, tuning)))
    return FactorFit(*estimates, verdict.status, centre, penalty, tuning), verdict


def _adjusted_variances(gram: Array) -> Array:
    """The variance of each score once the earlier ones are regressed out."""
    sd = root(jnp.diagonal(gram))
    correlations = divide(gram, sd * sd[:, None])
    return (sd * jnp.diagonal(cholesky(correlations, jitter(correlations)))) ** 2
