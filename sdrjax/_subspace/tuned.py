"""What the published sparse estimators share: one search, and one way to finish a fit.

An estimator is a `Method`. Its setting, usually a penalty, and its dimension are chosen together
by how well its directions predict held-out rows.
"""

import dataclasses
import math
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sdrjax._core.checks import admit, check_given
from sdrjax._core.data import Data
from sdrjax._core.linalg import divide
from sdrjax._core.moments import Design, standardize
from sdrjax._core.options import check_count
from sdrjax._core.outliers import discount_outliers
from sdrjax._core.programs import compiled
from sdrjax._core.records import choose, differentiate_as, record, static, take
from sdrjax._core.replicates import group_rows
from sdrjax._core.schedule import discrete, map_elements, while_loop
from sdrjax._core.status import Check, Status, Verdict, empty_fit_check, judge, missing_check
from sdrjax._core.tuning import (
    INCOMPLETE,
    FoldScores,
    HeldOut,
    Tuning,
    cross_validate,
    fold_weights,
)
from sdrjax._subspace.basis import basis_orders, response_basis
from sdrjax._subspace.fit import SubspaceFit, direction_cost, subspace_fit, whiten_folds
from sdrjax._subspace.held_out import deviances, link_free_losses, unexplained
from sdrjax._subspace.kernel_choice import KernelChoice
from sdrjax._subspace.size import Size
from sdrjax._subspace.spans import first_rows, strongest_first

# The search ends once a direction has this many variables for each row.
MAX_CROWDING = 0.75


class Fits(NamedTuple):
    """The fits at one block of settings. Each field but ``carry`` has a leading axis of lanes.

    Attributes
    ----------
    coef, scores : (depth, p) on the standardised columns, and (depth, n).
    shortfall : how far the solver is from converged, or 0.
    carry : what the next block starts from, and the derivative needs.
    """

    coef: Array
    scores: Array
    shortfall: Array
    carry: Any


class Found(NamedTuple):
    """What the search chose; and, for all rows, what the method learned and its last block."""

    tuning: Tuning
    dimension: Array
    held_out_r2: Array
    design: Design
    fold: Any
    fits: Fits
    folds: FoldScores

    @property
    def lane(self) -> Array:
        """The chosen lane of ``fits``."""
        return self.tuning.best % len(self.fits.coef)

    @property
    def coef(self) -> Array:
        """The chosen directions, (depth, p), before any are dropped."""
        return self.fits.coef[self.lane]


@record
class Method:
    """An estimator's options, and its steps on one set of weighted rows.

    ``setting`` is None where it is to be tuned. ``depth`` is the number of rows of ``coef``.
    """

    setting: Array | None
    kernel: KernelChoice = static()
    size: Size = static()
    is_standardized: bool = static()

    # The result's field for the setting, or None for a method that has none.
    setting_name: ClassVar[str | None] = "penalty"
    # Whether one fit serves every dimension. If not, each dimension gets a search of its own.
    is_nested: ClassVar[bool] = False
    # Whether the lanes of a block are rivals, and not a sequence.
    has_rivals: ClassVar[bool] = False
    # The loss can rise and fall again as a weak direction enters, so the search goes on until it
    # has this many variables for each row.
    min_crowding: ClassVar[float] = 0.1
    # What each variable must gain in held-out deviance, where the setting is tuned.
    variable_cost: ClassVar[float] = 0.0
    grid_shape: ClassVar[tuple[int, int]] = (1, 1)

    @property
    def depth(self) -> int:
        """The most directions to fit."""
        return self.size.depth

    @property
    def n_lanes(self) -> int:
        """How many settings a block has."""
        return self.grid_shape[1] if self.setting is None else 1

    def checks(self) -> list[Check]:
        """What makes the options invalid."""
        return check_given(penalty=self.setting)

    def prepare(self, data: Data, design: Design) -> Any:
        """What depends on neither the setting nor the dimension."""
        return None

    def begin(self, design: Design, prepared: Any, dimension: Array) -> tuple[Any, Any]:
        """What stays fixed along the grid, the fold; and the first carry."""
        return prepared, None

    def grid(self, design: Design, fold: Any) -> Array:
        """Settings (blocks, lanes, ...), the sparsest first."""
        raise NotImplementedError

    def advance(
        self, data: Data, design: Design, fold: Any, carry: Any, block: Array, precise: Array
    ) -> Fits:
        """Fit a block of settings. Only the ``precise`` lanes may become the answer."""
        raise NotImplementedError

    def polish(self, design: Design, setting: Array, found: Found) -> Fits:
        """The chosen block or lane, solved in full if `advance` has not done so."""
        return found.fits

    def finish(self, data: Data, design: Design, setting: Array, found: Found) -> Array:
        """The chosen directions (depth, p), with their derivative."""
        raise NotImplementedError

    def warnings(self, data: Data, found: Found) -> list[Check]:
        """What the user should know about the answer."""
        return []


def estimate(
    data: Data, method: Method, n_folds: int, key: Array | None
) -> tuple[SubspaceFit, Verdict]:
    """Tune what is not given, and fit all rows."""
    check_count("n_folds", n_folds, minimum=2)
    is_given = method.size.is_exact and method.setting is not None
    data, n_folds = (data, 0) if is_given else (data.padded(), n_folds)
    fit, verdict = _estimate(data, method, key, n_folds)
    return dataclasses.replace(fit, _is_capped=method.size.is_capped), verdict


@compiled("n_folds")
def _estimate(
    data: Data, method: Method, key: Array | None, n_folds: int
) -> tuple[SubspaceFit, Verdict]:
    size, checks = method.size, [*data.checks(), *method.size.checks(data), *method.checks()]
    raw_data, method = admit(checks, (data, method))
    is_tuned, folds = method.setting is None, None
    data, outliers = discount_outliers(raw_data) if is_tuned else (raw_data, None)
    data = group_rows(data) if n_folds else data
    found = discrete(partial(_search, n_folds=n_folds))(data, method, key)
    setting = (
        found.tuning.penalties[found.tuning.best] if method.setting is None else method.setting
    )
    weights = data.weights
    design = differentiate_as(standardize(data.X, weights).with_values(None), found.design)
    design = design.with_values(data.X.values)
    coef = first_rows(method.finish(data, design, setting, found), found.dimension)
    coef = size.keep(strongest_first(coef, design, method.kernel.learn(data, weights)), size.depth)

    shortfall = found.fits.shortfall[found.lane]
    message = "The solver did not converge: it stopped {value:.1e} short. Raise the penalty."
    checks.append(
        Check((shortfall > 0) & (found.dimension > 0), message, Status.NOT_CONVERGED, shortfall)
    )
    can_be_empty = method.setting_name == "penalty" and not is_tuned
    if can_be_empty:
        checks.append(empty_fit_check(setting.max(), found.coef))
    if size.is_exact:
        checks.append(missing_check("n_directions", coef, allow_none=can_be_empty))
    verdict = judge(checks + method.warnings(data, found))
    fields: dict[str, Any] = {method.setting_name: setting} if method.setting_name else {}
    if n_folds:
        r2 = size.keep(found.held_out_r2, found.dimension)
        fields |= {"held_out_r2": r2, "tuning": found.tuning, "_outliers": outliers}
        folds = whiten_folds(found.folds)
    return subspace_fit(raw_data, design, coef, verdict.status, folds, **fields), verdict


def _search(data: Data, method: Method, key: Array | None, n_folds: int) -> Found:
    values, size = data.X.values, method.size
    (height, n_variables), n_rows = values.shape, data.n_rows
    weights = fold_weights(data, n_folds, key)
    counts = jnp.arange(1, size.depth + 1, dtype=jnp.int32)

    def prepare(weights: Array) -> tuple[Design, Array, Any]:
        design = standardize(data.X, weights)
        basis = response_basis(data, basis_orders(data, size.depth), weights) if n_folds else None
        return design.with_values(None), basis, method.prepare(data, design)  # type: ignore[return-value]

    def advance(fold: tuple, fits: Fits, block: Array, precise: Array) -> tuple[Fits, Array]:
        design, basis, learned = fold
        design = design.with_values(values)
        fits = method.advance(data, design, learned, fits.carry, block, precise)
        if basis is None:
            return fits, jnp.zeros((3, 1, *fits.scores.shape), values.dtype)
        return fits, link_free_losses(fits.scores, basis, design.weights, size.is_second_order)

    def n_selected(fits: Fits) -> Array:
        return jnp.sum(fits.coef != 0, -1).max(-1)

    designs, bases, prepared = map_elements(prepare, weights)

    @jax.jit
    def at_dimension(dimension: Array) -> tuple[Found, Array]:
        def begin(design: Design, prepared: Any) -> tuple[Any, Fits]:
            fold, carry = method.begin(design.with_values(values), prepared, dimension)
            shapes = (size.depth, n_variables), (size.depth, height), ()
            blanks = (jnp.zeros((method.n_lanes, *shape), values.dtype) for shape in shapes)
            return fold, Fits._make([*blanks, carry])

        folds, starts = map_elements(lambda fold: begin(*fold), (designs, prepared))
        design, fold = take((designs, folds), -1)
        given = method.setting
        grid = method.grid(design.with_values(values), fold) if given is None else given[None, None]
        is_open = (counts == dimension) | (method.is_nested and not size.is_exact)
        # The best of several rivals gains more from pure noise.
        luck = 2 * math.log(method.n_lanes) * method.has_rivals
        costs = (counts * direction_cost(design.n_varying) + luck) / data.n_independent
        costs = jnp.where(is_open, costs, jnp.inf)

        def criterion(held_out: HeldOut) -> tuple[Array, Array]:
            loss = deviances(unexplained(held_out).prod(0), costs).min(1)
            return loss, jnp.full_like(loss, (2 / data.n_independent) ** 0.5)

        def handicap(fits: Fits, block: Array, held_out: HeldOut) -> Array:
            # The folds may have found directions that the fit to all rows lacks.
            table = deviances(unexplained(held_out).prod(0), costs)
            is_found = counts <= jnp.any(fits.coef != 0, -1).sum(-1, keepdims=True)
            cost = jnp.maximum(jnp.where(is_found, table, 0).min(1) - table.min(1), 0)
            cost += method.variable_cost * (given is None) / n_rows * n_selected(fits)
            # The search must go on down the penalties until it has the directions that it seeks.
            is_short = ~jnp.any(fits.coef[:, dimension - 1] != 0, -1) & (is_open.sum() == 1)
            is_short |= ~is_found[:, 0] & (table.min(1) < 0)
            height = divide(block.reshape(len(block), -1)[:, 0], grid.ravel()[0])
            return cost + jnp.where(is_short, INCOMPLETE * (1 + height), 0)

        tuning, (fits, scores), held_out = cross_validate(
            advance,
            criterion,
            n_selected,
            (designs, bases, folds),
            starts,
            weights,
            grid,
            max_crowding=MAX_CROWDING,
            handicap=handicap,
            min_crowding=method.min_crowding,
            are_rivals=method.has_rivals,
            keep=lambda fits: (take(fits, -1), fits.scores[:-1]),
        )
        shares = unexplained(held_out).prod(0)[tuning.best % method.n_lanes]
        losses = deviances(shares, costs)
        dimension = jnp.where(size.is_exact | (losses.min() < 0), counts[losses.argmin()], 0)
        dimension = dimension.astype(jnp.int32)
        fold_scores = FoldScores(weights[:-1], scores[:, tuning.best % method.n_lanes])
        return Found(tuning, dimension, 1 - shares, design, fold, fits, fold_scores), tuning.loss[
            tuning.best
        ]

    if size.is_exact or method.is_nested:
        found, _ = at_dimension(jnp.int32(size.depth))
    else:
        found, _ = _rising_dimensions(at_dimension, size.depth)
    setting = found.tuning.penalties[found.tuning.best]
    return found._replace(fits=method.polish(found.design.with_values(values), setting, found))


def _rising_dimensions(at_dimension: Any, depth: int) -> tuple[Found, Array]:
    """Try 1, 2, ... directions for as long as the loss falls."""

    def next_dimension(state: tuple) -> tuple:
        dimension, best, _ = state
        new = at_dimension(dimension)
        is_better = (new[0].dimension > 0) & ((dimension == 1) | (new[1] < best[1]))
        return dimension + 1, choose(is_better | (dimension == 1), new, best), is_better

    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(at_dimension, jnp.int32(1)))
    start = jnp.int32(1), nothing, jnp.array(True)
    return while_loop(lambda state: state[2] & (state[0] <= depth), next_dimension, start)[1]
