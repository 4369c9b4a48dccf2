"""A covariance matrix as input, in place of the rows."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from sdrjax._core.containers import as_numbers
from sdrjax._core.data import Data
from sdrjax._core.inputs import without_response, working_type
from sdrjax._core.linalg import divide, root
from sdrjax._core.names import Names
from sdrjax._core.options import check_shape
from sdrjax._core.status import Check
from sdrjax._core.tables import Offset, Table, check_finite

# Room for a matrix that was printed to three decimals.
ROUNDING = 2e-3


def read_covariance(
    S: Any, check_size: Callable[[int], None] = lambda _: None
) -> tuple[Data, Names]:
    """Read ``S`` (p, p) into the place of X, with no offset. ``check_size`` sees p first."""
    S, variables = as_numbers("S", S)
    p = max(len(S), 1) if S.ndim else 1
    check_shape("S", S, (p, p), "be a square covariance or correlation matrix")
    check_size(p)
    zeros: Any = np.zeros(p, working_type(S))
    with np.errstate(over="ignore"):
        table = Table(S.astype(zeros.dtype, copy=False), Offset(zeros, zeros), zeros, zeros)
    # One bad variable fills a row too, so only the diagonal identifies it.
    check_finite("The diagonal of S", table.values.diagonal()[None], variables)
    check_finite("S", table.values, variables)
    return without_response(table), Names(variables)


def split_covariance(S: Array, is_standardized: bool) -> tuple[Array, Array, Array]:
    """The correlations (p, p), the deviations that a method sees, and the scale of new rows.

    A constant has correlation and deviation 0.
    """
    sd = root(jnp.diagonal(S))
    inverse = divide(1.0, sd)
    correlations = (S + S.T) / 2 * (inverse * inverse[:, None])
    if is_standardized:
        return correlations, jnp.sign(sd), inverse
    return correlations, sd, jnp.ones_like(sd)


def covariance_checks(S: Array) -> list[Check]:
    """The faults of ``S`` that show without factoring it."""
    sd = root(jnp.diagonal(S))
    bound = sd * sd[:, None]
    remedy = "It must be a covariance or correlation matrix."
    return [
        Check(
            ~jnp.isfinite(jnp.where(jnp.isfinite(jnp.diagonal(S)).all(), S.sum(1), sd)),
            f"S has a value that is NaN, infinite or too large for {S.dtype}, first in column "
            "{X}. Drop or rescale that variable.",
        ),
        Check(
            jnp.any((jnp.abs(S) > (1 + ROUNDING) * bound) | (jnp.diagonal(S) < 0)[:, None], 1),
            f"Column {{X}} of S has a negative variance, or a correlation beyond 1. {remedy}",
        ),
        Check(
            jnp.any(jnp.abs(S - S.T) > ROUNDING * bound, 1),
            f"S is not symmetric, first in column {{X}}. {remedy}",
        ),
    ]
