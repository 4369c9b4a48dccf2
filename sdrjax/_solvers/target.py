"""What the solver is asked to fit, and what it gives back."""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.linalg import divide, matmul
from sdrjax._core.moments import Design
from sdrjax._core.records import differentiate_as, record
from sdrjax._solvers.losses import Loss

MAX_GRAM_VARIABLES = 1000


@record
class Target:
    """What is to be fitted.

    Attributes
    ----------
    y : (lanes, q, n), or (1, q, n) when the lanes share it.
    loss : calibrated on the weighted rows.
    null_fit : (lanes or 1, q, 1), the best constant.
    gram : Z'WZ (p, p), where `with_gram` has stored it; otherwise None.
    null_gradient : (lanes or 1, q, p), the loss's gradient at the best constant.
    """

    y: Array
    loss: Loss
    null_fit: Array
    null_gradient: Array
    gram: Array | None = None

    def with_gram(self, design: Design) -> Target:
        """For many least-squares solves on tall data: visit the rows once, not in every round."""
        n_rows, n_variables = design.values.shape
        pays = self.loss.quadratic and n_variables <= min(n_rows / 4, MAX_GRAM_VARIABLES)
        return dataclasses.replace(self, gram=design.gram()) if pays else self

    def null_slope(self) -> Array:
        """The loss's slope at the best constant, shaped like ``y``."""
        return self.loss.slope(jnp.broadcast_to(self.null_fit, self.y.shape), self.y)

    def dispersion(self, weights: Array) -> Array:
        """What a perfect fit would save if the loss were quadratic: var(y) / 2 for least squares.

        It is a unit for differences of loss that no outlier or additive constant can move.
        """
        curvature = self.loss.curvature(jnp.broadcast_to(self.null_fit, self.y.shape), self.y)
        saving = divide(matmul(self.null_slope() ** 2, weights), 2 * matmul(curvature, weights))
        return lax.stop_gradient(saving.sum())


@record
class Solution:
    """Estimates and their certificate, each with a leading axis of lanes.

    Attributes
    ----------
    coef : (lanes, q, p), for the standardised columns.
    fitted : (lanes, q, n), on every row, those of weight zero too.
    gradient : (lanes, q, p), of the loss.
    gap : (lanes,), the relative duality gap, or the KKT residual of a loss without a dual.
    converged, n_steps : (lanes,)
    """

    coef: Array
    fitted: Array
    gradient: Array
    gap: Array
    converged: Array
    n_steps: Array


def make_target(design: Design, y: Array, loss: Loss) -> Target:
    """Calibrate ``loss`` on the weighted rows of ``y`` (lanes or 1, q, n)."""
    weights = design.weights
    loss = loss.calibrate(y, weights)
    constant = lax.stop_gradient(loss).best_constant(lax.stop_gradient(y), weights)
    # A Newton step of length zero gives the constant its implicit derivative.
    fitted = jnp.broadcast_to(constant, y.shape)
    slope = matmul(loss.slope(fitted, y), weights)
    curvature = lax.stop_gradient(matmul(loss.curvature(fitted, y), weights))
    constant = differentiate_as(-divide(slope, curvature)[..., None], constant)
    gradient = design.correlate(loss.slope(jnp.broadcast_to(constant, y.shape), y))
    return Target(y, loss, constant, gradient)


def null_solution(target: Target, n_lanes: int) -> Solution:
    """The start of every path: no variables."""
    (_, q, n), p = target.y.shape, target.null_gradient.shape[-1]
    zeros = jnp.zeros(n_lanes, target.y.dtype)
    return Solution(
        coef=jnp.zeros((n_lanes, q, p), target.y.dtype),
        fitted=jnp.broadcast_to(target.null_fit, (n_lanes, q, n)),
        gradient=jnp.broadcast_to(target.null_gradient, (n_lanes, q, p)),
        gap=zeros,
        converged=zeros.astype(bool),
        n_steps=zeros.astype(jnp.int32),
    )
