"""The row-group elastic net: its proximal map and its share of the duality gap.

Coefficients are (lanes, q, p): one problem a lane, q responses, p variables. The q
coefficients of one variable form a group, and q = 1 is the ordinary lasso.
"""

import jax.numpy as jnp
from jax import Array

from sdrjax._core.linalg import norm, normalize, reduce_together
from sdrjax._core.records import record

# A finite stand-in for an infinite threshold, whose product with a zero coefficient is zero.
EXCLUDED = 1e18


@record
class Penalty:
    """sum_j thresholds_j |b_j| + ridge_j |b_j|^2 / 2, with both fields (lanes, p)."""

    thresholds: Array
    ridge: Array

    def proximal_move(self, origin: Array, move: Array, step: Array) -> Array:
        """prox(origin + move) - origin, for step lengths (lanes, 1, 1).

        Working with the move keeps digits that adding it to ``origin`` would round away, so
        float32 iterations do not stall. A dropped group gives exactly ``-origin``.
        """
        point = origin + move
        length = norm(point, -2)[..., None, :]
        threshold = step * self.thresholds[..., None, :]
        ridge = step * self.ridge[..., None, :]
        dropped = length <= threshold
        pull = threshold * point / jnp.where(dropped, 1, length)
        return jnp.where(dropped, -origin, (move - pull - ridge * origin) / (1 + ridge))

    def smooth_gradient(self, coef: Array, gradient: Array) -> Array:
        """The gradient of the loss plus that of the ridge term."""
        return gradient + self.ridge[..., None, :] * coef

    def stationarity(self, coef: Array, gradient: Array) -> Array:
        """The gradient of the whole objective, taking that of a zero group's norm as 0."""
        heading = jnp.sign(coef) if coef.shape[-2] == 1 else normalize(coef, -2)
        return self.smooth_gradient(coef, gradient) + self.thresholds[..., None, :] * heading

    def kkt_residual(self, coef: Array, gradient: Array) -> Array:
        """The largest distance of any group from its optimality condition, (lanes,)."""
        distance = norm(self.stationarity(coef, gradient), -2)
        return (distance - jnp.where(norm(coef, -2) > 0, 0, self.thresholds)).max(-1)

    def duality_gap(self, coef: Array, gradient: Array, rounding: Array) -> tuple[Array, Array]:
        """The penalty's terms of the gap, and the factor that makes the dual point feasible.

        The dual point is the loss's slope, scaled down until no gradient exceeds its
        threshold. No scaling achieves that for an unpenalised variable, so a threshold too
        small to resolve is allowed the gradient's ``rounding`` error (lanes,).
        """
        smooth = self.smooth_gradient(coef, gradient)
        rounding = rounding[:, None]
        bound = self.thresholds + jnp.where(self.thresholds < 1000 * rounding, rounding, 0)
        length = norm(coef, -2)
        excess, weighted, aligned, ridged = reduce_together(
            [norm(smooth, -2) / bound],
            [self.thresholds * length, jnp.sum(smooth * coef, -2), self.ridge * length**2],
        )
        scaling = 1 / jnp.maximum(excess, 1)
        return weighted + scaling * aligned + (1 - scaling) ** 2 * ridged / 2, scaling
