"""When an iteration stops."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from sdrjax._core.checks import check_positive
from sdrjax._core.data import Data
from sdrjax._core.inputs import read_option
from sdrjax._core.options import check_count
from sdrjax._core.status import Check


class Limits(NamedTuple):
    """Stop at a solver's own measure of ``tol``, a number or (lanes,), or after ``max_steps``."""

    tol: Array | float
    max_steps: Array | int

    def check(self) -> Check:
        """The fault that a user's tolerance can have."""
        return check_positive("tol", jnp.asarray(self.tol))

    def only_for(self, precise: Array, rough: Limits) -> Limits:
        """These for the ``precise`` lanes of a search; elsewhere, enough to compare the lanes."""
        tol = jnp.where(precise, self.tol, jnp.maximum(self.tol, rough.tol))
        rough_steps = jnp.minimum(self.max_steps, rough.max_steps)
        return Limits(tol, jnp.where(precise.any(), self.max_steps, rough_steps))


def read_limits(data: Data, tol: Any, max_steps: int, default: Callable[[Array], float]) -> Limits:
    """Check the user's options; a ``tol`` of None is the ``default`` for the data's type."""
    check_count("max_steps", max_steps, maximum=2**29)
    tol = read_option("tol", default(data.X.values) if tol is None else tol, data)
    return Limits(tol, np.int32(max_steps))  # type: ignore[arg-type]
