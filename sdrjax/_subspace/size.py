"""How many directions a user asks for, and how many the data allow."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sdrjax._core.data import Data
from sdrjax._core.options import check_count
from sdrjax._core.status import Check
from sdrjax._subspace.spans import with_rows

DEFAULT_MAX_DIRECTIONS = 4


class Size(NamedTuple):
    """``depth`` directions are sought, exactly or at most, and the result has room for ``width``.

    ``is_capped`` says whether a higher ``max_directions`` would have let the search look further.
    A method that ``is_second_order`` can find more directions than y has functions.
    """

    depth: int
    width: int
    is_exact: bool
    is_capped: bool
    is_second_order: bool

    def checks(self, data: Data) -> list[Check]:
        """Refuse more directions than y has independent functions."""
        if not self.is_exact or self.depth == 1 or self.is_second_order:
            return []
        # Each column of y has one independent function fewer than it has distinct values.
        present = jax.vmap(lambda ranks: jnp.zeros_like(ranks).at[ranks].set(1))(data.ranks)
        most = present.sum() - len(present)
        message = "n_directions must be at most {value:g}, as y has too few distinct values."
        return [Check(most < self.depth, message, value=most)]

    def keep(self, rows: Array, dimension: Array | int) -> Array:
        """The first ``dimension`` of (depth, ...) rows, padded with zeros to the width."""
        padded = with_rows(rows, self.width)
        return jnp.where(jnp.arange(self.width) < dimension, padded.T, 0).T


def read_size(
    data: Data,
    n_directions: int | None,
    max_directions: int | None,
    n_functions: int | None = None,
    *,
    is_second_order: bool = False,
) -> Size:
    """Check the options; ``n_functions`` is the size of a fixed basis of y."""
    n, p = data.X.values.shape
    n_classes = None if is_second_order else data.n_classes
    limit = min(p, n - 1, (n_classes or n) - 1, n_functions or n)
    if n_directions is not None:
        last = "the functions of y" if n_functions else "one less than the number of classes"
        reason = " (at most p and n - 1)" if is_second_order else f" (at most p, n - 1, and {last})"
        check_count("n_directions", n_directions, maximum=limit, reason=reason)
        return Size(n_directions, n_directions, True, False, is_second_order)
    if max_directions is None:
        max_directions = n_classes - 1 if n_classes else DEFAULT_MAX_DIRECTIONS
    check_count("max_directions", max_directions)
    return Size(
        min(max_directions, limit), max_directions, False, max_directions < limit, is_second_order
    )
