"""The terms that each round selected, as a small program that runs on any rows."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sdrjax._hierarchy.operators import Product, combine_linearly


class Program(NamedTuple):
    """K terms for each of R rounds. Term k of round r has the *place* r K + k.

    Attributes
    ----------
    column : (R, K), the column of X that a term is, or -1 if it was made from two others.
    left, right : (R, K), the places of those two, in earlier rounds.
    variant : (R, K), which of the operator's results it is.
    """

    column: Array
    left: Array
    right: Array
    variant: Array

    def fit(self, operator: Product, inputs: Array, weights: Array) -> tuple[Array, Array]:
        """Every place's values (R K, n) on ``inputs`` (n, p), and the constants learned there."""

        def make(f: Array, g: Array, variant: Array) -> tuple[Array, Array]:
            constants = operator.learn(f, g, variant, weights)
            return operator.apply(f, g, constants), constants

        return self._run(inputs.T[self.column], make, self.variant)

    def evaluate(self, operator: Product, constants: Array, inputs: Array) -> Array:
        """Every place's values (R K, m) on new ``inputs`` (m, p)."""
        return self._run(inputs.T[self.column], _with_constants(operator.apply), constants)[0]

    def composition(self, constants: Array, n_variables: int) -> Array:
        """(R K, p): each column's weight in a rotation, or else how often it occurs."""
        units = (self.column[..., None] == jnp.arange(n_variables)).astype(constants.dtype)
        return self._run(units, _with_constants(combine_linearly), constants)[0]

    def nested(self, place: int, function: str, names: Callable[[int], str]) -> str:
        """A term as calls of ``function``."""
        column, left, right = (int(np.ravel(field)[place]) for field in self[:3])
        if column >= 0:
            return names(column)
        operands = (self.nested(operand, function, names) for operand in (left, right))
        return f"{function}({', '.join(operands)})"

    def _run(self, columns: Array, make: Callable, details: Array) -> tuple[Array, Array]:
        n_rounds, n_terms, n_rows = columns.shape

        def one_round(pool: Array, entry: tuple) -> tuple[Array, Array]:
            index, terms, columns, details = entry
            is_column = terms.column[:, None] >= 0
            # Masked first, so that an operator's NaN at an unused place stays out of derivatives.
            f, g = (jnp.where(is_column, 1, pool[places]) for places in (terms.left, terms.right))
            made, constants = make(f, g, details)
            values = jnp.where(is_column, columns, made)
            return lax.dynamic_update_slice_in_dim(pool, values, index * n_terms, 0), constants

        pool = jnp.zeros((n_rounds * n_terms, n_rows), columns.dtype)
        return lax.scan(one_round, pool, (jnp.arange(n_rounds), self, columns, details))


def _with_constants(apply: Callable[[Array, Array, Array], Array]) -> Callable:
    return lambda f, g, constants: (apply(f, g, constants), constants)
