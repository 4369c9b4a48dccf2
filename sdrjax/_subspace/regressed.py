"""Estimators that end in lassos of some functions of y."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sdrjax._core.data import Data
from sdrjax._core.linalg import divide, norm
from sdrjax._core.moments import Design
from sdrjax._core.records import record, take
from sdrjax._core.schedule import map_elements
from sdrjax._core.tuning import penalty_grid
from sdrjax._solvers.derivative import with_derivative
from sdrjax._solvers.limits import Limits
from sdrjax._solvers.losses import Squared
from sdrjax._solvers.path import PathPoint, effort, path_start
from sdrjax._solvers.penalties import Penalty
from sdrjax._solvers.solve import DEFAULT_MAX_STEPS, default_tol, solve
from sdrjax._solvers.target import Target, make_target
from sdrjax._subspace.search import GRID_RATIO, GRID_SHAPE
from sdrjax._subspace.tuned import Fits, Found, Method


class Regressions(NamedTuple):
    """A target for each lasso, the penalty that empties them all, and the targets' origin.

    They share one ``gram``, where `Target.with_gram` finds that it pays.
    """

    targets: Target
    top: Array
    origin: Any
    gram: Array | None


@record
class Regressed(Method):
    """The functions are (lassos, q, n): a lasso for each direction, or one group lasso for all."""

    grid_shape = GRID_SHAPE

    def functions(self, design: Design, prepared: Any, dimension: Array) -> tuple[Array, Any]:
        """The functions, and what `functions_again` needs."""
        raise NotImplementedError

    def functions_again(self, data: Data, design: Design, known: Array, origin: Any) -> Array:
        """The ``known`` functions, with their derivative."""
        raise NotImplementedError

    def begin(
        self, design: Design, prepared: Any, dimension: Array
    ) -> tuple[Regressions, PathPoint]:
        functions, origin = self.functions(design, prepared, dimension)
        targets = jax.vmap(lambda y: make_target(design, y[None], Squared()))(functions)
        top = divide(
            norm(targets.null_gradient, -2), design.penalty_scale(self.is_standardized)
        ).max()
        starts = jax.vmap(lambda target: path_start(target, self.n_lanes))(targets)
        return Regressions(targets, top, origin, take(targets, 0).with_gram(design).gram), starts

    def grid(self, design: Design, fold: Regressions) -> Array:
        return penalty_grid(0.9 * GRID_RATIO * fold.top, GRID_RATIO, GRID_SHAPE)

    def _penalty(self, design: Design, levels: Array) -> Penalty:
        thresholds = levels[:, None] * design.penalty_scale(self.is_standardized)
        return Penalty(thresholds, jnp.zeros_like(thresholds))

    def advance(
        self,
        data: Data,
        design: Design,
        fold: Regressions,
        carry: PathPoint,
        block: Array,
        precise: Array,
    ) -> Fits:
        limits = effort(
            precise, divide(block, fold.top), Limits(default_tol(block), DEFAULT_MAX_STEPS)
        )

        def one_lasso(target: Target, point: PathPoint) -> PathPoint:
            penalty, target = self._penalty(design, block), replace(target, gram=fold.gram)
            return PathPoint(block, solve(design, target, penalty, point.start_for(block), *limits))

        points = map_elements(lambda lasso: one_lasso(*lasso), (fold.targets, carry))
        found = points.solution
        coef, scores = (jnp.concatenate(list(rows), 1) for rows in (found.coef, found.fitted))
        scores = jnp.where(jnp.any(coef != 0, -1, keepdims=True), scores, 0)
        return Fits(coef, scores, jnp.where(found.converged, 0, found.gap).max(0), points)

    def finish(self, data: Data, design: Design, setting: Array, found: Found) -> Array:
        known = found.fold.targets.y[:, 0]
        functions = self.functions_again(data, design, known, found.fold.origin)
        solutions = take(found.fits.carry.solution, (slice(None), found.lane))
        # Here each lasso is a lane of one problem.
        penalty = self._penalty(design, jnp.full(len(known), setting))
        coef = with_derivative(
            design, make_target(design, functions, Squared()), penalty, solutions
        )
        return coef[0].reshape(self.depth, -1)
