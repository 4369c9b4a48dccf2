"""How two terms make a new one, and how the result is written."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from sdrjax._core.linalg import divide, matmul, principal_axis, root
from sdrjax._core.records import record, static
from sdrjax._core.user_functions import StaticFunction

# The two operands of each new term, as places among the K selected ones, and its variant.
type Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]


@record
class Product:
    """f g, squares included. The other operators replace what they do differently."""

    def pairs(self, n_terms: int) -> Pairs:
        """What to make from ``n_terms`` terms."""
        left, right = np.triu_indices(n_terms)
        return left, right, np.zeros_like(left)

    def learn(self, f: Array, g: Array, variant: Array, weights: Array) -> Array:
        """The two constants (m, 2) of each new term, from its operands (m, n) on weighted rows."""
        return jnp.ones((len(f), 2), f.dtype)

    def apply(self, f: Array, g: Array, constants: Array) -> Array:
        """The new terms (m, n)."""
        return f * g

    def units(self, composition: Array, input_units: Array) -> Array:
        """What turns each term of the scaled columns into that term of the columns themselves."""
        return jnp.exp(matmul(composition, jnp.log(input_units)))

    def write(self, composition: np.ndarray, names: Callable[[int], str], nested: str) -> str:
        """A term's text, from its `composition` (p,) or from its ``nested`` calls."""
        powers = ((names(j), round(composition[j])) for j in np.flatnonzero(composition).tolist())
        return "*".join(name if power == 1 else f"{name}^{power}" for name, power in powers)


@record
class Rotation(Product):
    """The two principal axes of f and g, as in a treelet merge."""

    def pairs(self, n_terms: int) -> Pairs:
        left, right = np.triu_indices(n_terms, 1)
        return np.tile(left, 2), np.tile(right, 2), np.repeat([0, 1], len(left))

    def learn(self, f: Array, g: Array, variant: Array, weights: Array) -> Array:
        sd_f, sd_g = root(matmul(f**2, weights)), root(matmul(g**2, weights))
        cos, sin = principal_axis(sd_f, sd_g, divide(matmul(f * g, weights), sd_f * sd_g))[0].T
        return jnp.where(variant == 0, jnp.stack([cos, sin]), jnp.stack([-sin, cos])).T

    def apply(self, f: Array, g: Array, constants: Array) -> Array:
        return combine_linearly(f, g, constants)

    def units(self, composition: Array, input_units: Array) -> Array:
        return jnp.ones_like(composition[:, 0])

    def write(self, composition: np.ndarray, names: Callable[[int], str], nested: str) -> str:
        used = np.flatnonzero(composition).tolist()
        if len(used) == 1 and composition[used[0]] == 1:
            return names(used[0])
        parts = (
            f"{'-' if composition[j] < 0 else '+'} {abs(composition[j]):.2g} {names(j)}"
            for j in used
        )
        return f"({' '.join(parts).removeprefix('+ ')})"


@record
class UserOperator(Product):
    """``function(f, g)``, entry by entry, for both orders of the operands."""

    function: StaticFunction = static()

    def pairs(self, n_terms: int) -> Pairs:
        left, right = np.indices((n_terms, n_terms)).reshape(2, -1)
        return left, right, np.zeros_like(left)

    def apply(self, f: Array, g: Array, constants: Array) -> Array:
        return jnp.vectorize(self.function)(f, g).astype(f.dtype)

    def units(self, composition: Array, input_units: Array) -> Array:
        return jnp.ones_like(composition[:, 0])

    def write(self, composition: np.ndarray, names: Callable[[int], str], nested: str) -> str:
        return nested


def combine_linearly(f: Array, g: Array, constants: Array) -> Array:
    """The terms (m, n) weighted by their ``constants`` (m, 2), and added."""
    return constants[:, :1] * f + constants[:, 1:] * g


OPERATORS = {"product": Product(), "rotation": Rotation()}
