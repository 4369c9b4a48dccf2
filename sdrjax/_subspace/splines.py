"""B-splines of the response, on knots at its quantiles."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sdrjax._core.data import Data
from sdrjax._core.linalg import divide, matmul, orthonormalize
from sdrjax._core.options import check_count
from sdrjax._core.records import record, static
from sdrjax._core.responses import count_below


@record
class SplineBasis:
    """Splines of this ``order``, one more than their degree, with so many interior knots."""

    order: int = static()
    n_knots: int = static()

    def per_response(self, data: Data) -> int:
        """How many functions each column of y gives, once they are centred."""
        return (data.n_classes or self.order + self.n_knots) - 1

    def functions(self, data: Data, weights: Array) -> Array:
        """(q, m, n). Each response's functions are centred and orthonormal on the weighted rows.

        They come smoothest first, so that a smooth link is sparse in them. One that adds
        nothing, as when knots tie, is zero. Classes give their indicators.
        """
        if data.n_classes is None:
            y, size = data.y.values.T, self.order + self.n_knots
            knots = quantile_knots(y, data.ranks, weights > 0, self.n_knots)
            cosines = np.cos(np.pi * np.outer(np.arange(size), np.arange(size) + 0.5) / size)
            splines = jax.vmap(b_splines, (0, 0, None))(y, knots, self.order)
            functions = matmul(cosines.astype(y.dtype), splines)
        else:
            functions = data.indicators().at[0].set(1)[None]
        # The first function is constant, so the others come out centred.
        return orthonormalize(functions, weights, 1e-4)[:, 1:]

    def joint_functions(self, data: Data, weights: Array) -> Array:
        """(q m, n): the functions of all responses, orthonormal together."""
        functions = self.functions(data, weights)
        if len(functions) > 1:
            functions = orthonormalize(functions.reshape(1, -1, len(weights)), weights, 1e-3)
        return functions[0]


def read_basis(order: int, n_knots: int) -> SplineBasis:
    """Check the options."""
    check_count("order", order)
    check_count("n_knots", n_knots, minimum=int(order == 1))
    return SplineBasis(order, n_knots)


def quantile_knots(y: Array, ranks: Array, is_used: Array, n_interior: int) -> Array:
    """Evenly spaced quantiles (q, n_interior + 2) of y (q, n) on some rows, from least to most."""
    below = count_below(ranks, is_used.astype(jnp.int32))[:, None]
    whole, part = jnp.divmod((is_used.sum() - 1) * jnp.arange(n_interior + 2), n_interior + 1)

    def sorted_value(places: Array) -> Array:
        return jnp.where(is_used & (below <= places[:, None]), y[:, None], -jnp.inf).max(-1)

    lower = sorted_value(whole)
    return lower + (sorted_value(whole + 1) - lower) * part.astype(y.dtype) / (n_interior + 1)


def b_splines(y: Array, knots: Array, order: int) -> Array:
    """The (order + interior knots, n) B-splines at y (n,), by de Boor's recursion.

    ``knots`` has each end once. Values beyond them count as the ends. Where interior knots tie
    with an end, that end gets a function of its own, so the functions always sum to one.
    """
    y, last = jnp.clip(y, knots[0], knots[-1]), len(knots) - 1
    interior = knots[1:-1, None]
    interval = jnp.sum((y >= interior) & (y > knots[0]), 0)
    functions = (interval == jnp.arange(last)[:, None]).astype(y.dtype)
    for degree in range(1, order):
        index = np.arange(len(functions))
        left = knots[np.maximum(index - degree + 1, 0), None]
        right = knots[np.minimum(index + 1, last), None]
        rising = functions * jnp.where(
            right > left, divide(y - left, right - left), left > knots[0]
        )
        functions = jnp.pad(functions - rising, ((0, 1), (0, 0))) + jnp.pad(
            rising, ((1, 0), (0, 0))
        )
    return functions
