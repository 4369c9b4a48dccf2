"""Checks of static options and shapes, which fail at once whether or not values are traced."""

import numbers
from collections.abc import Collection
from typing import Any

import chex


def check_choice(name: str, value: Any, allowed: Collection[str], otherwise: str = "") -> None:
    """Require one of a few strings; ``otherwise`` describes what else the caller accepts."""
    if not (isinstance(value, str) and value in allowed):
        choices = ", ".join(map(repr, allowed))
        raise ValueError(f"{name} must be one of {choices}{otherwise}, not {value!r}.")


def check_count(
    name: str,
    value: Any,
    minimum: int = 1,
    maximum: int | None = None,
    reason: str = "",
    *,
    sets_shape: bool = True,
) -> None:
    """Require a plain integer in a range; ``reason`` says where the maximum comes from."""
    is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not (is_integer and value >= minimum and (maximum is None or value <= maximum)):
        span = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum}"
        static = " It sets a shape, so under jit it must be static."
        static = static if sets_shape and not is_integer else ""
        raise ValueError(f"{name} must be an integer {span}{reason}, not {value!r}.{static}")


def check_components(n_components: int, n_rows: int | None, n_variables: int) -> None:
    """Require no more components than the covariance of so many rows can have."""
    most = n_variables if n_rows is None else min(n_variables, n_rows - 1)
    reason = ", the number of variables" if most == n_variables else ", one less than the rows"
    check_count("n_components", n_components, 1, most, reason)


def check_width(function: str, n_variables: int, limit: int, remedy: str) -> None:
    """Refuse more variables than a method can hold or finish."""
    if n_variables > limit:
        raise ValueError(
            f"{function} works on p x p matrices and takes up to {limit:,} variables, not "
            f"{n_variables:,}. {remedy}"
        )


def check_shape(name: str, array: Any, shape: tuple[int | None, ...], meaning: str) -> None:
    """A chex shape contract, whose breach reaches the user as a ValueError."""
    try:
        chex.assert_shape(array, shape)
    except AssertionError:
        raise ValueError(f"{name} must {meaning}, but has shape {array.shape}.") from None
