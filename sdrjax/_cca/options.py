"""The options that the two-view methods share, and their checks."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from sdrjax._core.checks import check_nonnegative
from sdrjax._core.data import Data
from sdrjax._core.inputs import read_per_view
from sdrjax._core.options import check_count
from sdrjax._core.records import record
from sdrjax._core.status import Check, Status
from sdrjax._solvers.limits import Limits, read_limits
from sdrjax._solvers.solve import default_tol

DEFAULT_MAX_STEPS = 5000


@record
class Controls:
    """Traced options. ``setting`` is the (x, y) penalties or bounds, or None to tune them."""

    setting: Array | None
    limits: Limits
    key: Array | None

    def penalty_checks(self, n_rows: Array | int, widths: tuple[int, int]) -> list[Check]:
        """What is invalid, as a penalty on views of these sizes."""
        checks = [self.limits.check()]
        if self.setting is not None:
            remedy = "Leave the penalty to be tuned."
            checks.append(check_nonnegative("penalty", self.setting))
            checks.append(unrestrained_check("penalty", self.setting, n_rows, widths, remedy))
        return checks


def read_controls(
    data: Data,
    name: str,
    setting: Any,
    tol: Any,
    max_steps: int,
    key: Array | None,
    alone: tuple[int, int] = (1, 1),
) -> Controls:
    """Read the traced options; see `read_per_view` for ``alone``."""
    return Controls(
        None if setting is None else read_per_view(name, setting, data, alone=alone),
        read_limits(data, tol, max_steps, default_tol),
        key,
    )


def read_relax(relax: bool | None, penalty: Any) -> bool | None:
    """Whether to refit. Left open, it is tuned along with a tuned penalty, and otherwise off."""
    return None if relax is None and penalty is None else bool(relax)


def check_n_pairs(n_pairs: int, data: Data, n_rows: int | None = None) -> None:
    """Refuse more pairs than can exist in all the rows, or in ``n_rows`` of them."""
    most = min(*data.widths, (n_rows or len(data.X.values)) - 1)
    reason = " (at most the columns of X, those of Y, and one less than the rows fitted)"
    check_count("n_pairs", n_pairs, maximum=most, reason=reason)


def unrestrained_check(
    name: str, setting: Array, n_rows: Array | int, widths: tuple[int, int], remedy: str
) -> Check:
    """Refuse a ``setting`` (2,) of 0 on so many columns that any data would fit perfectly."""
    n_free = jnp.sum((setting == 0) * np.array(widths))
    rows = f"rows ({n_rows})" if isinstance(n_rows, int) else "rows"
    message = (
        f"With {name}=0 there must be fewer columns ({{value:g}}) than {rows}, or a "
        f"correlation of 1 is certain. {remedy}"
    )
    return Check(n_free >= n_rows, message, value=n_free)


def sweeps_check(residual: Array, limits: Limits) -> Check:
    """Warn of an alternation that stopped short."""
    message = (
        "The alternation did not converge: its residual is {value:.1e}. Raise max_steps or tol, "
        "or ask for fewer or sparser pairs."
    )
    return Check(~(residual <= limits.tol), message, Status.NOT_CONVERGED, residual)
