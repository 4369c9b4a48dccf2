"""Sparse CCA from start to derivative, for any pair of views that can be learned from weights."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sdrjax._cca.alternation import Pairs, alternate, working_sizes
from sdrjax._cca.derivative import Earlier, with_derivative
from sdrjax._cca.folds import Fold, make_fold
from sdrjax._cca.options import Controls, sweeps_check
from sdrjax._cca.search import GRID_RATIO, ROUGH, walk
from sdrjax._cca.start import Start, find_start
from sdrjax._cca.views import Views, compute_leverage_factors
from sdrjax._core.data import Data
from sdrjax._core.linalg import divide, matmul, root
from sdrjax._core.records import differentiate_as, take
from sdrjax._core.schedule import discrete, map_elements
from sdrjax._core.status import Check, empty_fit_check
from sdrjax._core.tuning import FoldScores, Tuning, fold_weights, penalty_grid
from sdrjax._solvers.limits import Limits
from sdrjax._solvers.penalties import EXCLUDED

# The relaxed refit leaves this share of the penalty on the variables that were chosen.
RELAXED_SHARE = 0.1


class Plan(NamedTuple):
    """Static options.

    Attributes
    ----------
    relax : whether to refit; None chooses by cross-validation.
    n_folds : 0 when nothing is tuned.
    moves : which views' penalties each lane of the search lowers. One never lowered is 0.
    pair_cost : see `walk`.
    y_group : so many adjacent columns of Y stand for one variable, and are relaxed together.
    """

    n_pairs: int
    relax: bool | None
    n_folds: int
    moves: tuple[tuple[int, int], ...]
    pair_cost: float | None = None
    y_group: int = 1


class Found(NamedTuple):
    """Pairs (2, pairs, width) of unit variance, and how they were chosen.

    ``shares`` is each coefficient's multiple of the penalty.
    """

    coef: Array
    scores: Array
    shares: Array
    residual: Array
    penalty: Array
    relaxed: Array
    dimension: Array
    held_out_correlations: Array | None
    tuning: Tuning | None
    folds: FoldScores | None = None

    def checks(self, controls: Controls) -> list[Check]:
        """What to warn of."""
        checks = [sweeps_check(self.residual, controls.limits)]
        if controls.setting is not None:
            checks.append(empty_fit_check(self.penalty.max(), self.coef))
        return checks


def fit_pairs(
    learn: Callable[[Data, Array], Views],
    data: Data,
    controls: Controls,
    plan: Plan,
    raw_data: Data | None = None,
) -> tuple[Views, Found]:
    """The views on all rows and their differentiable pairs.

    With ``raw_data``, of which ``data`` is a clipped copy, columns of high leverage are shrunk.
    """
    factors = None if raw_data is None else compute_leverage_factors(data)
    views = learn(data, data.weights).shrink(factors)
    if plan.n_folds:
        known, found = discrete(partial(_tune, learn, plan=plan))(data, raw_data, factors, controls)
        views = differentiate_as(views.detach(data), known).attach(data)
    else:
        found = discrete(partial(_fit_once, plan=plan))(data, views.detach(data), controls)
    penalty = found.penalty if controls.setting is None else controls.setting
    thresholds = _thresholds(views, penalty[None], found.shares[:, None])[:, 0]
    coef, scores = with_derivative(_objective, views, thresholds, found.coef, found.scores)
    if factors is not None:
        views, coef = views.shrink(divide(1.0, factors)), coef * factors[:, None]
    return views, found._replace(coef=coef, scores=scores, penalty=penalty)


def _objective(views: Views, earlier: Earlier, thresholds: Array, pair: Array) -> Array:
    """Mai and Zhang's objective for the rescaled pair, plus a term that pins its scale."""
    scores = views.scores(pair)
    sd = root(views.mean(scores**2))
    scores = divide(scores, sd[:, None])
    overlaps = views.mean(earlier.scores * scores[:, None])
    links = matmul(earlier.scores[0] * views.weights, earlier.scores[1].T)
    deflation = matmul(matmul(overlaps[0], links), overlaps[1])
    penalty = divide(jnp.sum(thresholds * jnp.abs(pair), 1), sd)
    return jnp.sum(penalty + (sd - 1) ** 2) - views.mean(scores[0] * scores[1]) + deflation


def _thresholds(views: Views, penalties: Array, shares: Array) -> Array:
    """For ``penalties`` (candidates, 2) and ``shares`` shaped like the coefficients."""
    scaled = penalties.T[..., None, None] * views.penalty_scale[:, None, None]
    return jnp.minimum(shares * scaled, EXCLUDED)


def _relaxed_shares(coef: Array, y_group: int) -> Array:
    is_chosen = coef != 0
    if y_group > 1:
        groups = jnp.arange(coef.shape[-1]) // y_group
        by_group = jnp.zeros_like(is_chosen[1]).at[..., groups].max(is_chosen[1])
        is_chosen = is_chosen.at[1].set(by_group[..., groups])
    return jnp.where(is_chosen, RELAXED_SHARE, 1).astype(coef.dtype)


def _fit(views: Views, start: Start, penalties: Array, limits: Limits, plan: Plan) -> Pairs:
    """The plain fit of each candidate and then, unless ruled out, the relaxed one."""
    sizes = working_sizes(views, start.coef.shape[1])

    def stage(state: tuple[Pairs, Array], _: Any) -> tuple[tuple[Pairs, Array], Pairs]:
        thresholds = _thresholds(views, penalties, state[1])
        pairs, _ = alternate(views, state[0], lambda _: thresholds, *limits, sizes)
        return (pairs, _relaxed_shares(pairs.coef, plan.y_group)), pairs

    coef, scores = (jnp.repeat(array[:, None], len(penalties), 1) for array in start[:2])
    state = Pairs(coef, scores, jnp.zeros_like(penalties[:, 0])), jnp.ones_like(coef)
    return lax.scan(stage, state, length=1 if plan.relax is False else 2)[1]


def _found(
    views: Views,
    stages: Pairs,
    stage: Array,
    lane: Array | int,
    penalty: Array,
    plan: Plan,
    held_out: Array | None = None,
) -> Found:
    """One lane's answer at one stage, with any empty pairs last."""
    plain, (coef, scores, residual) = (stages.of_candidate(at, lane) for at in (0, stage))
    is_empty = jnp.all(coef == 0, -1).any(0)
    order = jnp.argsort(is_empty)
    sd = root(views.mean(scores**2) * ~is_empty)[..., None]
    return Found(
        coef=divide(coef, sd)[:, order],
        scores=divide(scores, sd)[:, order],
        shares=jnp.where(stage > 0, _relaxed_shares(plain.coef, plan.y_group), 1)[:, order],
        residual=jnp.maximum(plain.residual, residual),
        penalty=penalty,
        relaxed=stage > 0,
        dimension=jnp.sum(~is_empty),
        held_out_correlations=None if held_out is None else (held_out * ~is_empty)[order],
        tuning=None,
    )


def _fit_once(data: Data, views: Views, controls: Controls, plan: Plan) -> Found:
    assert controls.setting is not None
    fold = make_fold(data, views.attach(data), partial(find_start, n_pairs=plan.n_pairs))
    options = controls.setting[None], controls.limits, plan
    stages = fold.fit(data, _fit, *options)
    return _found(views, stages, jnp.int32(bool(plan.relax)), 0, controls.setting, plan)


def _tune(
    learn: Callable[[Data, Array], Views],
    data: Data,
    raw_data: Data | None,
    factors: Array | None,
    controls: Controls,
    plan: Plan,
) -> tuple[Views, Found]:
    def prepare(weights: Array) -> Fold:
        start = partial(find_start, n_pairs=plan.n_pairs, factors=factors)
        return make_fold(data, learn(data, weights).shrink(factors), start)

    def fit(views: Views, start: Start, penalties: Array, precise: Array) -> Pairs:
        limits = controls.limits.only_for(precise, ROUGH)
        # Fewer rows have more noise, and call for a penalty that is larger in proportion.
        scale = jnp.sqrt(views.mean(views.weights) * data.n_rows)
        return _fit(views, start, penalties * scale, limits, plan)

    weights = fold_weights(data, plan.n_folds, controls.key)
    folds = map_elements(prepare, weights)
    whole = take(folds.views, -1)
    if controls.setting is None:
        moves = jnp.asarray(GRID_RATIO ** np.array(plan.moves), weights.dtype)
        top = jax.vmap(lambda top: penalty_grid(top, GRID_RATIO, (1, 1))[0, 0])(folds.start.top[-1])
        first = top * np.any(plan.moves, 0) * moves
    else:
        first, moves = controls.setting[None], None
    choice = walk(
        fit,
        data,
        folds,
        first,
        moves,
        pair_cost=plan.pair_cost,
        first_variant=bool(plan.relax),
        raw_data=raw_data,
    )
    penalty = choice.tuning.penalties[choice.tuning.best]
    found = _found(
        whole,
        choice.pairs,
        choice.variant,
        choice.lane,
        penalty,
        plan,
        choice.held_out_correlations,
    )
    dimension = jnp.minimum(found.dimension, choice.dimension)
    return whole, found._replace(dimension=dimension, tuning=choice.tuning, folds=choice.folds)
