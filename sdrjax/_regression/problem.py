"""A penalised regression as the user stated it, and its translation for the solver."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.checks import check_nonnegative
from sdrjax._core.data import Data
from sdrjax._core.inputs import read_option
from sdrjax._core.linalg import divide, epsilon, matmul, norm
from sdrjax._core.moments import Design, standardize
from sdrjax._core.options import check_choice
from sdrjax._core.outliers import Outliers, discount_outliers
from sdrjax._core.records import record, static
from sdrjax._core.replicates import group_rows
from sdrjax._core.responses import distribution
from sdrjax._core.schedule import discrete
from sdrjax._core.status import Check, Status, void_if_invalid
from sdrjax._core.tables import Offset, Table
from sdrjax._core.user_functions import make_traced_function
from sdrjax._regression.fits import LinearModel
from sdrjax._solvers.derivative import Estimate, with_derivative
from sdrjax._solvers.limits import Limits, read_limits
from sdrjax._solvers.losses import LOSSES, Logistic, Loss, LossFunction, UserLoss
from sdrjax._solvers.penalties import EXCLUDED, Penalty
from sdrjax._solvers.solve import default_tol, solve
from sdrjax._solvers.target import Solution, Target, make_target, null_solution


@record
class Problem:
    """Data and options. The solver sees y, and so every penalty, in multiples of `unit`."""

    data: Data
    loss: Loss
    ridge: Array
    penalty_weights: Array | None
    limits: Limits
    standardize: bool = static()
    on_ranks: bool = static(default=False)

    @property
    def keeps_offset(self) -> bool:
        """Whether the loss must see y as it was given."""
        return self.data.n_classes is not None or not self.loss.equivariant

    @property
    def y(self) -> Array:
        """(q, n). Two classes are coded 0 and 1, and more as one indicator each."""
        if self.on_ranks:
            return distribution(self.data.ranks, self.data.weights)
        if self.data.n_classes is None:
            return (self.data.raw_y if self.keeps_offset else self.data.y.values).T
        return self.data.indicators()[1 if self.data.n_classes == 2 else 0 :]

    @property
    def unit(self) -> Array:
        """The size of y, where the loss lets us divide by it to keep squares in range."""
        y, weights = lax.stop_gradient(self.y), self.data.weights
        size = jnp.where(weights > 0, jnp.abs(y - matmul(y, weights)[:, None]), 0).max()
        return size if self.loss.equivariant else jnp.ones_like(size)

    def checks(self) -> list[Check]:
        """What makes the problem invalid."""
        checks = [
            *self.data.checks(),
            check_nonnegative("ridge", self.ridge),
            self.limits.check(),
        ]
        if self.penalty_weights is not None:
            message = "penalty_weights must be at least 0, but that of column {X} is not."
            checks.append(Check(~(self.penalty_weights >= 0), message))
        if isinstance(self.loss, Logistic):
            message = "loss='logistic' needs classes, or y between 0 and 1. Recode y as 0 and 1."
            checks.append(Check((self.y < 0) | (self.y > 1), message))
        return checks

    def on(self, table: Table) -> Problem:
        """The same problem with other columns in place of X."""
        return dataclasses.replace(self, data=dataclasses.replace(self.data, X=table))

    def exclude_outliers(self) -> tuple[Problem, Outliers]:
        """The problem without the rows that a gross value isolates, and which those are."""
        data, outliers = discount_outliers(self.data, includes_y=not self.on_ranks)
        return dataclasses.replace(self, data=group_rows(data)), outliers

    def on_rows(self, weights: Array | None = None) -> tuple[Design, Target]:
        """Everything that is learned from the weighted rows, or else from all."""
        weights = self.data.weights if weights is None else weights
        y = distribution(self.data.ranks, weights) if self.on_ranks else self.y
        design = standardize(self.data.X, weights)
        return design, make_target(design, y[None] / self.unit, self.loss)

    def penalty(self, design: Design, levels: Array) -> Penalty:
        """The solver's penalty at ``levels`` (lanes,), on columns that it always standardises."""
        scale = design.penalty_scale(self.standardize)
        thresholds = levels[:, None] * scale
        if self.penalty_weights is not None:
            barred = jnp.isinf(self.penalty_weights)
            weights = jnp.where(barred, 0, self.penalty_weights)
            thresholds = jnp.where(barred, EXCLUDED, thresholds * weights)
        ridge = jnp.broadcast_to(self.ridge * scale * scale, thresholds.shape)
        return Penalty(jnp.minimum(thresholds, EXCLUDED), jnp.minimum(ridge, EXCLUDED))

    def solve_alone(self, design: Design, target: Target, penalty: Penalty) -> Solution:
        """One cold solve, without a derivative."""
        start = null_solution(target, len(penalty.thresholds))
        return discrete(solve)(design, target, penalty, start, *self.limits)

    def largest_level(self, design: Design, target: Target) -> Array:
        """The least penalty that keeps every penalised variable out."""
        relative = self.penalty(design, jnp.ones(1, design.mean.dtype))
        gradient = target.null_gradient
        if self.penalty_weights is not None:
            barred = jnp.where(relative.thresholds > 0, EXCLUDED, 0).astype(gradient.dtype)
            free = Penalty(barred, relative.ridge)
            solution = self.solve_alone(design, target, free)
            coef, intercept = with_derivative(design, target, free, solution)
            slope = target.loss.slope(design.combine(coef) + intercept, target.y)
            gradient = design.correlate(slope)
        largest = divide(norm(gradient, 1), relative.thresholds).max()
        return largest * (1 + 16 * epsilon(largest))

    def in_user_units(
        self, design: Design, estimate: Estimate, status: Array
    ) -> tuple[Array, Array, LinearModel]:
        """Coefficients (lanes, p, q), intercepts (lanes, q) and what prediction needs.

        For one response the last axis is dropped.
        """
        coef = (estimate[0] * self.unit * design.inverse_scale).mT
        offset = self.data.y.offset
        if self.keeps_offset:
            offset = Offset(*jnp.zeros((2, coef.shape[2]), coef.dtype))
        model = LinearModel(
            centre=self.data.X.offset.moved(design.mean),
            level=offset.moved(void_if_invalid(status, estimate[1][..., 0] * self.unit)),
            x_scale=lax.stop_gradient(divide(1.0, design.inverse_scale)),
            y_scale=self.unit,
            # Prediction needs only the loss's inverse link, the identity for a user's loss.
            loss=LOSSES["squared"] if isinstance(self.loss, UserLoss) else self.loss,
        )
        responses = 0 if coef.shape[2] == 1 else slice(None)
        return coef[..., responses], model.intercepts(coef)[..., responses], model


def read_problem(
    data: Data,
    loss: str | LossFunction | None,
    ridge: Any,
    penalty_weights: Any,
    standardize: bool,
    tol: Any,
    max_steps: int,
) -> Problem:
    """Check the options that the lasso functions share."""
    if loss is None:
        loss = {None: "squared", 2: "logistic"}.get(data.n_classes, "multinomial")
    if loss == "multinomial" and (data.n_classes or 0) < 3:
        raise ValueError("loss='multinomial' needs three or more classes. For two, use 'logistic'.")
    if not callable(loss):
        check_choice("loss", loss, LOSSES, ", or a function of (fitted, y)")
    if penalty_weights is not None:
        shape = data.X.values.shape[1:]
        penalty_weights = read_option("penalty_weights", penalty_weights, data, shape)
    scalar = jax.ShapeDtypeStruct((), data.X.values.dtype)
    return Problem(
        data,
        UserLoss(make_traced_function(loss, scalar, scalar)) if callable(loss) else LOSSES[loss],
        read_option("ridge", ridge, data),
        penalty_weights,
        read_limits(data, tol, max_steps, default_tol),
        bool(standardize),
    )


def convergence_check(solution: Solution) -> Check:
    """Warn of any lane that stopped short."""
    return Check(
        ~solution.converged.all(),
        "The solver did not converge: its relative gap is {value:.1e}. Raise max_steps, tol or "
        "the penalty, or enable float64 for a tol below 1e-6.",
        Status.NOT_CONVERGED,
        solution.gap.max(),
    )
