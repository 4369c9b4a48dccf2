"""Checks of traced options, and what stands in for the input that fails one."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from sdrjax._core.data import Data
from sdrjax._core.linalg import matmul
from sdrjax._core.moments import uniform_weights
from sdrjax._core.records import choose, is_float
from sdrjax._core.status import Check, is_valid


def admit[T](checks: Sequence[Check], inputs: T) -> T:
    """``inputs``, with stand-ins for y and the options if any check finds them invalid.

    Under vmap the gradient of a shared input is a sum over lanes, which one NaN would spoil. So
    an invalid lane fits a dummy problem, or a NaN in X that passes no derivative back, and its
    estimates are voided afterwards.
    """
    valid = is_valid(checks)

    def stand_in(node: Any) -> Any:
        if not isinstance(node, Data):
            return jnp.where(valid, node, 1) if is_float(node) else node
        X, blank = node.X.values, jax.tree.map(jnp.zeros_like, node.y)
        dummy = dataclasses.replace(
            blank, values=blank.values + (jnp.arange(len(X)) % 2 == 0)[:, None]
        )
        X = gate(jnp.isfinite(matmul(uniform_weights(X), X)).all(), X)
        return dataclasses.replace(
            node, X=dataclasses.replace(node.X, values=X), y=choose(valid, node.y, dummy)
        )

    return jax.tree.map(stand_in, inputs, is_leaf=lambda node: isinstance(node, Data))


@jax.custom_jvp
def gate(is_open: Array, value: Array) -> Array:
    """Blocks the derivative unless ``is_open``. Selecting the values themselves would copy X.

    ``is_open`` must come from ``value``, which JAX needs to be batched whenever its tangent is.
    """
    return value


def check_nonnegative(name: str, value: Array) -> Check:
    """Refuse a negative, infinite or NaN option."""
    failed = ~((value >= 0) & (value < jnp.inf))
    first = value.ravel()[jnp.argmax(failed)] if value.ndim else value
    return Check(failed, f"{name} must be finite and at least 0, not {{value:g}}.", value=first)


def check_given(**options: Array | None) -> list[Check]:
    """`check_nonnegative` for each option that is not None."""
    return [check_nonnegative(name, value) for name, value in options.items() if value is not None]


def check_positive(name: str, value: Array) -> Check:
    """Refuse a number that is not above 0."""
    return Check(~(value > 0), f"{name} must be above 0, not {{value:g}}.", value=value)


def check_probability(name: str, value: Array, most: float = 1) -> Check:
    """Refuse a level of significance outside (0, most]."""
    message = f"{name} must be above 0 and at most {most}, not {{value:g}}."
    return Check(~((value > 0) & (value <= most)), message, value=value)
