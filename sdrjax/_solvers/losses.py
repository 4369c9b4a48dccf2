"""Smooth convex losses of fitted values against a response, both (..., q, n)."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.scipy.special import logit, xlogy

from sdrjax._core.linalg import matmul
from sdrjax._core.moments import weighted_median
from sdrjax._core.records import record
from sdrjax._core.user_functions import TracedFunction

type LossFunction = Callable[[Array, Array], Array]


class Loss:
    """A loss needs only ``value``; one that also has ``dual_excess`` stops on a duality gap."""

    quadratic: ClassVar[bool] = False
    has_dual: ClassVar[bool] = True
    # Whether shifting and rescaling y shifts and rescales the fit, so y may change units.
    equivariant: ClassVar[bool] = False

    def value(self, fitted: Array, y: Array) -> Array:
        """The loss of each entry."""
        raise NotImplementedError

    def dual_excess(self, fitted: Array, y: Array, scaling: Array) -> Array:
        """loss(fitted) + conjugate(u) - u * fitted for each entry, at u = scaling * slope."""
        raise NotImplementedError

    def calibrate(self, y: Array, weights: Array) -> Self:
        """The loss with its constants learned from the weighted rows."""
        return self

    def best_constant(self, y: Array, weights: Array) -> Array:
        """The constant fit of least loss, (..., q, 1), by bisection on an asinh scale."""

        def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (bracket[0] + bracket[1]) / 2
            slopes = self.slope(jnp.broadcast_to(1e-20 * jnp.sinh(middle), y.shape), y)
            slope = matmul(slopes, weights)[..., None]
            too_high = jnp.where(jnp.isnan(slope), middle, slope) > 0
            return jnp.where(too_high, bracket[0], middle), jnp.where(too_high, middle, bracket[1])

        edge = jnp.full_like(y[..., :1], 88)
        return 1e-20 * jnp.sinh(jax.lax.fori_loop(0, 60, halve, (-edge, edge))[1])

    def mean(self, fitted: Array) -> Array:
        """The prediction of y that fitted values stand for, with the responses on the last axis."""
        return fitted

    def slope(self, fitted: Array, y: Array) -> Array:
        """The first derivative in each fitted value."""
        return jax.grad(lambda values: self.value(values, y).sum())(fitted)

    def curvature(self, fitted: Array, y: Array) -> Array:
        """The second derivative in each fitted value."""
        return jax.grad(lambda values: self.slope(values, y).sum())(fitted)


@record
class Squared(Loss):
    """(y - fitted)^2 / 2."""

    quadratic = True
    equivariant = True

    def value(self, fitted: Array, y: Array) -> Array:
        return (fitted - y) ** 2 / 2

    def best_constant(self, y: Array, weights: Array) -> Array:
        return matmul(y, weights)[..., None]

    def slope(self, fitted: Array, y: Array) -> Array:
        return fitted - y


@record
class Huber(Loss):
    """Squared up to ``threshold``, the median absolute deviation of y, and linear beyond."""

    threshold: Any = None  # (lanes, q, 1), once calibrated.
    equivariant = True

    def value(self, fitted: Array, y: Array) -> Array:
        return optax.huber_loss(fitted - y, delta=self.threshold)

    def dual_excess(self, fitted: Array, y: Array, scaling: Array) -> Array:
        slope = self.slope(fitted, y)
        # Pulling gross outliers in changes no solution, and stops them magnifying rounding error.
        beyond = jnp.minimum(jnp.abs(fitted - y - slope), 100 * self.threshold)
        return ((1 - scaling) * slope) ** 2 / 2 + (1 - scaling) * self.threshold * beyond

    def calibrate(self, y: Array, weights: Array) -> Self:
        deviation = jnp.abs(y - weighted_median(y, weights))
        spread = weighted_median(deviation, weights)
        # When over half of y is one value, the median deviation is zero.
        threshold = jnp.where(spread > 0, spread, matmul(deviation, weights)[..., None])
        return dataclasses.replace(self, threshold=threshold)

    def slope(self, fitted: Array, y: Array) -> Array:
        return jnp.clip(fitted - y, -self.threshold, self.threshold)


@record
class Logistic(Loss):
    """log(1 + exp(fitted)) - y * fitted, for y in [0, 1]."""

    def value(self, fitted: Array, y: Array) -> Array:
        return optax.sigmoid_binary_cross_entropy(fitted, y)

    def dual_excess(self, fitted: Array, y: Array, scaling: Array) -> Array:
        def divergence(score: Array, label: Array) -> Array:
            dual = scaling * jax.nn.sigmoid(score) + (1 - scaling) * label
            return xlogy(dual, dual) - dual * jax.nn.log_sigmoid(score)

        return divergence(fitted, y) + divergence(-fitted, 1 - y)

    def best_constant(self, y: Array, weights: Array) -> Array:
        # A fold can hold out all of a rare class.
        return logit(jnp.clip(matmul(y, weights), 1e-6, 1 - 1e-6))[..., None]

    def mean(self, fitted: Array) -> Array:
        return jax.nn.sigmoid(fitted)

    def slope(self, fitted: Array, y: Array) -> Array:
        return (1 - y) * jax.nn.sigmoid(fitted) - y * jax.nn.sigmoid(-fitted)


@record
class Multinomial(Loss):
    """-y log softmax(fitted), for class indicators y. The fitted values of a row sum to 0."""

    def value(self, fitted: Array, y: Array) -> Array:
        return -y * jax.nn.log_softmax(fitted, -2)

    def dual_excess(self, fitted: Array, y: Array, scaling: Array) -> Array:
        dual = scaling * jax.nn.softmax(fitted, -2) + (1 - scaling) * y
        return xlogy(dual, dual) - dual * jax.nn.log_softmax(fitted, -2)

    def best_constant(self, y: Array, weights: Array) -> Array:
        # A fold can hold out all of a rare class.
        logits = jnp.log(jnp.maximum(matmul(y, weights), 1e-6))[..., None]
        return logits - logits.mean(-2, keepdims=True)

    def mean(self, fitted: Array) -> Array:
        return jax.nn.softmax(fitted, -1)

    def slope(self, fitted: Array, y: Array) -> Array:
        # Shifting every class changes no probability. This zero makes the Hessian regular.
        shift = fitted.mean(-2, keepdims=True)
        return jax.nn.softmax(fitted, -2) - y + (shift - jax.lax.stop_gradient(shift))

    def curvature(self, fitted: Array, y: Array) -> Array:
        probabilities = jax.nn.softmax(fitted, -2)
        return probabilities * (1 - probabilities)


@record
class UserLoss(Loss):
    """``function(fitted, y)``, entry by entry, on y in its own units."""

    function: TracedFunction
    has_dual = False

    def value(self, fitted: Array, y: Array) -> Array:
        return jnp.vectorize(self.function)(fitted, y)


LOSSES: dict[str, Loss] = {
    "squared": Squared(),
    "huber": Huber(),
    "logistic": Logistic(),
    "multinomial": Multinomial(),
}
