"""Checks on values: computed inside jit, and raised or warned of wherever they can be read."""

import dataclasses
import enum
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sdrjax._core.names import Names, column_label
from sdrjax._core.records import is_concrete, is_float, record, static


class Status(enum.IntEnum):
    """How a fit ended. Every result has one as ``status``, an integer array.

    A plain call raises `ValueError` for ``INVALID_INPUT`` and warns of the other faults. Under
    ``jit`` or ``vmap`` nothing can be raised, so read ``status``.

    Examples
    --------
    >>> fit = jax.jit(sdrjax.lasso)(np.eye(3), np.array([1, 2, np.nan]), penalty=0.1)
    >>> sdrjax.Status(int(fit.status)).name
    'INVALID_INPUT'
    """

    OK = 0
    #: The solver stopped short of its tolerance; the estimates are its last iterate.
    NOT_CONVERGED = 1
    #: The estimates are NaN. The same call outside jit and vmap names the cause.
    INVALID_INPUT = 2
    #: A float32 column varies only in its last digits, so the fit saw it coarsely rounded.
    LOW_PRECISION = 3
    #: The data do not single out the estimate, as when `sparse_ica` meets two Gaussian factors.
    NOT_IDENTIFIED = 4


class Check(NamedTuple):
    """A flag, or one for each column, and what to say when one is set.

    In ``message``, ``{X}``, ``{y}`` and ``{Y}`` stand for the first flagged column of that
    argument, and ``{value}`` for ``value``. A check with status ``OK`` only warns.
    """

    failed: Array
    message: str
    status: Status = Status.INVALID_INPUT
    value: Array | float = 0.0


@record
class Verdict:
    """The outcome of some checks, small enough to read back after every call."""

    status: Array
    places: Array
    values: Array
    messages: tuple[str, ...] = static()
    statuses: tuple[Status, ...] = static()

    def deliver[T](self, result: T, names: Names) -> T:
        """`report`, and then put the user's names on the result."""
        self.report(names, stacklevel=4)
        named: Any = result
        return dataclasses.replace(named, names=names)

    def report(self, names: Names, stacklevel: int = 3) -> None:
        """Raise or warn on behalf of the public function that calls this, unless traced."""
        if not is_concrete(self.places):
            return
        places = np.asarray(self.places)
        for index in np.flatnonzero(places != _NOWHERE):
            message = self.messages[index].format(
                X=column_label(names.variables, places[index]),
                **dict.fromkeys("yY", column_label(names.responses, places[index])),
                value=np.asarray(self.values)[index],
            )
            if self.statuses[index] == Status.INVALID_INPUT:
                raise ValueError(message)
            warnings.warn(message, stacklevel=stacklevel)


_NOWHERE = np.iinfo(np.int32).max
_SEVERITY = (
    Status.INVALID_INPUT,
    Status.NOT_IDENTIFIED,
    Status.NOT_CONVERGED,
    Status.LOW_PRECISION,
    Status.OK,
)


def judge(checks: Sequence[Check]) -> Verdict:
    """Find where each check first fails, and the gravest status among those that do."""
    checks = sorted(checks, key=lambda check: _SEVERITY.index(check.status))
    places = [
        jnp.where(flags.ravel(), jnp.arange(flags.size, dtype=jnp.int32), _NOWHERE).min()
        for flags, *_ in checks
    ]
    status = jnp.int32(Status.OK)
    for check, place in zip(checks[::-1], places[::-1], strict=True):
        status = jnp.where(place == _NOWHERE, status, jnp.int32(check.status))
    return Verdict(
        status,
        jnp.stack(places),
        jax.lax.stop_gradient(jnp.array([check.value for check in checks], jnp.float32)),
        tuple(check.message for check in checks),
        tuple(check.status for check in checks),
    )


def empty_fit_check(penalty: Array, coef: Array) -> Check:
    """Warn of a given penalty that leaves no variable."""
    message = "penalty={value:g} sets every coefficient to zero. Lower it, or leave it to be tuned."
    return Check(jnp.all(coef == 0), message, Status.OK, penalty)


def missing_check(option: str, coef: Array, *, allow_none: bool = False) -> Check:
    """Warn of zero rows in ``coef``, whose number ``option`` fixed.

    ``allow_none`` leaves a fit that is all zero to `empty_fit_check`.
    """
    n_found = jnp.any(coef != 0, 1).sum()
    message = f"Only {{value:g}} of {option}={len(coef)} were found; the rest are zero."
    return Check((n_found >= allow_none) & (n_found < len(coef)), message, Status.OK, n_found)


def is_valid(checks: Sequence[Check]) -> Array:
    """Whether no check finds invalid input."""
    faults = [check.failed.any() for check in checks if check.status == Status.INVALID_INPUT]
    return ~jnp.stack(faults).any()


def void_if_invalid[T](status: Array, estimates: T) -> T:
    """The estimates; or, for invalid input, NaN for every float and zero for the rest."""

    def void(leaf: Array) -> Array:
        blank = jnp.nan if is_float(leaf) else jnp.zeros_like(leaf)
        return jnp.where(status == Status.INVALID_INPUT, blank, leaf)

    return jax.tree.map(void, estimates)
