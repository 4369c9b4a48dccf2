"""The penalised matrix decomposition of a cross-covariance."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sdrjax._cca.alternation import Pairs
from sdrjax._cca.bounded import bounded_unit, onto_face
from sdrjax._cca.derivative import Earlier, add_pair, no_pairs, with_derivative
from sdrjax._cca.fit import CCAFit, cca_fit
from sdrjax._cca.folds import Fold, make_fold
from sdrjax._cca.options import (
    DEFAULT_MAX_STEPS,
    Controls,
    check_n_pairs,
    read_controls,
    sweeps_check,
)
from sdrjax._cca.search import BOTH_VIEWS, GRID_RATIO, ROUGH, walk
from sdrjax._cca.views import Views, discount_views, join, learn_views
from sdrjax._core.checks import admit
from sdrjax._core.data import Data
from sdrjax._core.factors import dominant_subspace, top_eigenpairs
from sdrjax._core.inputs import read_views
from sdrjax._core.linalg import divide, matmul, norm
from sdrjax._core.options import check_count
from sdrjax._core.programs import compiled
from sdrjax._core.records import take
from sdrjax._core.schedule import discrete, map_elements, while_loop
from sdrjax._core.status import Check, Verdict, judge, missing_check
from sdrjax._core.tuning import fold_weights
from sdrjax._solvers.limits import Limits

# The start's singular vectors come from this many sweeps.
START_SWEEPS = 12


def pmd(
    X: Any,
    Y: Any,
    *,
    n_pairs: int = 1,
    bounds: Any = None,
    standardize: bool = True,
    n_folds: int = 5,
    groups: Any = None,
    key: Array | None = None,
    tol: Any = None,
    max_steps: int = DEFAULT_MAX_STEPS,
) -> CCAFit:
    """Witten, Tibshirani and Hastie's sparse pairs of greatest covariance.

    With M the cross-covariance of the standardised columns, each pair solves::

        max_{u, v}  u' M v   subject to   |u|_2, |v|_2 <= 1,  |u|_1 <= bound_x,  |v|_1 <= bound_y

    and (u' M v) u v' is then taken off M. This ignores the covariance within each view, so it
    finds groups of variables that move together, where `sparse_cca` finds canonical weights.

    Parameters
    ----------
    X, Y : (n, p) and (n, q); p and q may far exceed n.
    n_pairs : at most p, q and n - 1.
    bounds : a number or an (x, y) pair, at least 1, which leaves one variable. The root of a
        view's width leaves all; R's PMA takes fractions of that root. None tunes both bounds on
        held-out correlation.
    standardize : if False, M and the bounds are in the columns' own units.
    n_folds, groups, key : as for `sparse_cca`.
    tol, max_steps : a pair is finished once a sweep moves it less than ``tol``. None means 1e-5
        in float32 and 1e-8 in float64.

    Returns
    -------
    CCAFit. ``x_directions`` (p, n_pairs) is u over each column's standard deviation, and
    likewise ``y_directions``.

    Notes
    -----
    Differentiable in X, Y and ``bounds``; the supports and tuned bounds are held fixed.

    Examples
    --------
    >>> y = np.array([1, 1, -1, -1])
    >>> fit = sdrjax.pmd(np.outer(y, [3, 2, 1]), y, bounds=1.2, standardize=False)
    >>> print(np.asarray(fit.x_directions).round(4).T)
    [[0.9742 0.2258 0.    ]]
    """
    check_count("n_folds", n_folds, minimum=2)
    data, names = read_views(X, Y, groups)
    check_n_pairs(n_pairs, data)
    controls = read_controls(data, "bounds", bounds, tol, max_steps, key)
    data = data.padded() if bounds is None else data
    fit, verdict = _pmd(data, controls, n_pairs, bool(standardize), n_folds)
    return verdict.deliver(fit, names)


@compiled("n_pairs", "is_standardized", "n_folds")
def _pmd(
    data: Data, controls: Controls, n_pairs: int, is_standardized: bool, n_folds: int
) -> tuple[CCAFit, Verdict]:
    checks = [*data.checks(), controls.limits.check()]
    if controls.setting is not None:
        message = (
            "bounds must be at least 1, the L1 norm of one unit weight, not {value:g}. To use a "
            "fraction as in R's PMA, multiply it by the root of the view's number of columns."
        )
        checks.append(Check(~(controls.setting >= 1), message, value=controls.setting.min()))
    data, controls = admit(checks, (data, controls))

    raw_data, outliers = data, None
    if controls.setting is None:
        data, outliers = discount_views(data)
    find_start = partial(_singular_pairs, n_pairs=n_pairs)

    def learn(data: Data, weights: Array) -> Views:
        views = learn_views(data, weights, is_standardized=True)
        return views if is_standardized else views.unscaled()

    @discrete
    def tune(data: Data, raw_data: Data, controls: Controls) -> tuple[Pairs, dict[str, Any]]:
        def prepare(weights: Array) -> Fold:
            return make_fold(data, learn(data, weights), find_start)

        def fit(views: Views, start: Array, bounds: Array, precise: Array) -> Pairs:
            limits = controls.limits.only_for(precise, ROUGH)
            return _decompose(views, start, bounds, limits)

        dtype = data.X.values.dtype
        weights = fold_weights(data, n_folds, controls.key)
        moves = jnp.asarray(GRID_RATIO ** -np.array(BOTH_VIEWS), dtype)
        choice = walk(
            fit,
            data,
            map_elements(prepare, weights),
            moves,
            moves,
            interpolates=False,
            raw_data=raw_data,
        )
        return choice.pairs.of_candidate(0, choice.lane), {
            "bounds": choice.tuning.penalties[choice.tuning.best],
            "held_out_correlations": choice.held_out_correlations,
            "tuning": choice.tuning,
        }

    @discrete
    def fit_once(data: Data, views: Views, controls: Controls) -> Pairs:
        assert controls.setting is not None
        options = controls.setting[None], controls.limits
        fold = make_fold(data, views.attach(data), find_start)
        return fold.fit(data, _decompose, *options).of_candidate(0, 0)

    views = learn(data, data.weights)
    if controls.setting is None:
        pairs, choices = tune(data, raw_data, controls)
    else:
        pairs, choices = fit_once(data, views.detach(data), controls), {"bounds": controls.setting}
    bounds = jnp.broadcast_to(choices["bounds"][:, None, None], pairs.coef.shape)
    coef, scores = with_derivative(_objective, views, bounds, pairs.coef, pairs.scores)
    checks += [sweeps_check(pairs.residual, controls.limits), missing_check("n_pairs", coef[0])]
    verdict = judge(checks)
    return cca_fit(
        data, views, coef, scores, verdict.status, _outliers=outliers, **choices
    ), verdict


def _objective(views: Views, earlier: Earlier, bounds: Array, pair: Array) -> Array:
    """Minus the deflated covariance on the pair's face of the constraints, plus its distance."""
    feasible = onto_face(pair, bounds[:, :1])
    overlaps = matmul(earlier.coef, feasible[..., None])[..., 0]
    scores = views.scores(feasible)
    covariance = views.mean(scores[0] * scores[1]) - jnp.sum(
        earlier.gains * overlaps[0] * overlaps[1]
    )
    return jnp.sum((pair - feasible) ** 2) - covariance


def _singular_pairs(views: Views, n_pairs: int) -> Array:
    """The leading right singular vectors of the cross-covariance, (n_pairs, q)."""
    x, y = views.designs

    def there_and_back(basis: Array) -> Array:
        left = x.correlate(y.combine(basis))
        return y.correlate(x.combine(divide(left, jnp.abs(left).max())))

    basis = dominant_subspace(there_and_back, y.mean, n_pairs, START_SWEEPS)
    left = x.correlate(y.combine(basis))
    return matmul(top_eigenpairs(matmul(left, left.T), n_pairs)[1].T, basis)


class _Sweep(NamedTuple):
    u: Array
    v: Array
    gain: Array
    change: Array
    number: Array


def _decompose(views: Views, starts: Array, bounds: Array, limits: Limits) -> Pairs:
    """One pair after another, for each of the candidate ``bounds`` (candidates, 2): one variant."""
    (x, y), (tol, max_steps) = views.designs, limits

    def next_pair(earlier: Earlier, index: Array) -> tuple[Earlier, Array]:
        us, vs = views.split(earlier.coef.swapaxes(0, 1))

        def taken_off(vector: Array, own: Array, other: Array) -> Array:
            return matmul(matmul(vector[:, None], own.mT) * earlier.gains[:, None], other)[:, 0]

        def sweep(state: _Sweep) -> _Sweep:
            old = state.v
            u = bounded_unit(x.correlate(y.combine(old)) - taken_off(old, vs, us), bounds[:, :1])
            pull = y.correlate(x.combine(u)) - taken_off(u, us, vs)
            v = bounded_unit(pull, bounds[:, 1:])
            return _Sweep(u, v, jnp.sum(pull * v, 1), norm(v - old, 1), state.number + 1)

        start = jnp.broadcast_to(starts[index], vs[:, 0].shape)
        unknown = jnp.full_like(bounds[:, 0], jnp.inf)
        state = _Sweep(us[:, 0], start, unknown, unknown, jnp.int32(0))
        u, v, gain, change, _ = while_loop(
            lambda state: jnp.any(state.change > tol) & (state.number < max_steps), sweep, state
        )
        pair = join(u, v)
        add = jax.vmap(add_pair, (0, None, 1, 1, 0))
        return add(earlier, index, pair, views.scores(pair), gain), change

    nothing = jax.vmap(lambda _: no_pairs(views, len(starts)))(bounds)
    pairs, changes = lax.scan(next_pair, nothing, jnp.arange(len(starts)))
    return take(Pairs(pairs.coef.swapaxes(0, 1), pairs.scores.swapaxes(0, 1), changes.max(0)), None)
