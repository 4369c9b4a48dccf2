"""Frozen dataclasses that are pytrees, and the few operations on whole pytrees."""

import dataclasses
from functools import partial
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp
from jax import Array


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """Mark a field as a hashable constant that passes through jit and vmap untouched."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
def record[T](cls: type[T]) -> type[T]:
    """Turn a class into a frozen dataclass, registered with JAX."""
    needs_repr = cls.__repr__ is object.__repr__
    freeze = dataclasses.dataclass(frozen=True, eq=False, repr=needs_repr)
    return jax.tree_util.register_dataclass(freeze(cls))


def take[T](tree: T, index: Any) -> T:
    """Index the leading axis of every array in a pytree."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def take_columns[T](tree: T, columns: Array) -> T:
    """Index the last axis of every array in a pytree by valid, non-negative indices."""
    return jax.tree.map(
        lambda leaf: leaf.at[..., columns].get(
            mode="promise_in_bounds", wrap_negative_indices=False
        ),
        tree,
    )


def spread_columns(array: Array, columns: Array, width: int) -> Array:
    """Undo `take_columns` of distinct columns, with zeros in the others."""
    blank = jnp.zeros((*array.shape[:-1], width), array.dtype)
    return blank.at[..., columns].set(array, unique_indices=True, mode="promise_in_bounds")


def choose[T](condition: Array, if_true: T, if_false: T) -> T:
    """Select between two pytrees by one flag, or by one flag for each leading index."""

    def select(a: Array, b: Array) -> Array:
        flags = condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim))
        return jnp.where(flags, a, b)

    return jax.tree.map(select, if_true, if_false)


def is_concrete(value: Any) -> bool:
    """Whether a value can be read now, as opposed to being traced by jit or vmap."""
    return not isinstance(value, jax.core.Tracer)


def is_float(array: Array) -> bool:
    """Whether an array has a floating-point type."""
    return jnp.issubdtype(array.dtype, jnp.floating)


@jax.custom_jvp
def differentiate_as[T](formula: T, known: T) -> T:
    """``known``, with the derivative of ``formula``, which is otherwise never computed.

    JAX requires that, under vmap, ``known`` is batched whenever ``formula`` is. Anything that
    comes out of a `discrete` search of the same inputs is.
    """
    return known


differentiate_as.defjvp(lambda primals, tangents: (differentiate_as(*primals), tangents[0]))


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def limit_to_first_order(value: Array, operation: str) -> Array:
    """``value``, whose derivative is exact only to first order. A second one raises ValueError."""
    return value


@limit_to_first_order.defjvp
def _limit_to_first_order_jvp(operation: str, primals: Any, tangents: Any) -> tuple[Array, Array]:
    @jax.custom_jvp
    def guard(value: Array) -> Array:
        return value

    @guard.defjvp
    def raise_error(*_: Any) -> Any:
        raise ValueError(
            f"Second derivatives through {operation} are not implemented. Take finite differences "
            "of the gradient."
        )

    return guard(*primals), tangents[0]
