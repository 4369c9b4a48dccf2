"""Reading what users pass for training: data and traced options."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sdrjax._core.checks import gate
from sdrjax._core.containers import as_frame, as_numbers, check_row_order
from sdrjax._core.data import Data
from sdrjax._core.groups import read_groups
from sdrjax._core.names import Names
from sdrjax._core.options import check_shape
from sdrjax._core.records import is_float
from sdrjax._core.responses import as_response, rank_columns
from sdrjax._core.tables import Table, check_finite, make_table


def read_data(
    X: Any, y: Any, n_classes: int | None, *, ranked: bool, groups: Any = None
) -> tuple[Data, Names]:
    """Read ``X`` (n, p) and ``y`` (n,) or (n, q); ``ranked`` asks for the ranks of y."""
    check_row_order(X, y, "y")
    check_row_order(X, groups, "groups")
    X, variables = as_numbers("X", X)
    y, responses, classes = as_response(y, n_classes)
    return _read(X, y, groups, Names(variables, responses, classes), "y", ranked)


def read_views(X: Any, Y: Any, groups: Any = None) -> tuple[Data, Names]:
    """Read two numeric views of the same rows, (n, p) and (n, q)."""
    check_row_order(X, Y, "Y")
    check_row_order(X, groups, "groups")
    (X, x_names), (Y, y_names) = as_numbers("X", X), as_numbers("Y", Y)
    return _read(X, Y, groups, Names(x_names, y_names), "Y", ranked=False)


def read_rows(X: Any, groups: Any = None) -> tuple[Data, Names]:
    """Read ``X`` (n, p) for a method that has no response."""
    check_row_order(X, groups, "groups")
    X, variables = as_numbers("X", X)
    X = as_matrix(X)
    if len(X) < 2 or X.shape[1] == 0:
        raise ValueError(f"X needs at least 2 rows and 1 column, but has shape {X.shape}.")
    table = make_table("X", X, working_type(X), variables)
    check_finite("X", table.values, variables)
    data = dataclasses.replace(without_response(table), groups=read_groups(groups, len(X)))
    return data, Names(variables)


def without_response(table: Table) -> Data:
    """Data whose y has no columns."""
    nothing = jax.tree.map(lambda leaf: np.zeros((*leaf.shape[:-1], 0), leaf.dtype), table)
    ranks: Any = np.zeros((0, len(table.values)), np.int32)
    return Data(table, nothing, ranks, None, "y")


def working_type(X: Any, y: Any = None) -> np.dtype:
    """float64 if x64 is on, unless X is a narrow float and y is not float64."""
    narrow = X.dtype.itemsize <= 4 and is_float(X) and (y is None or y.dtype != np.float64)
    return jax.dtypes.canonicalize_dtype(np.float32 if narrow else np.float64)


def as_matrix(X: Any) -> Any:
    """An array as (n, p)."""
    X = X[:, None] if X.ndim == 1 else X
    check_shape("X", X, (None, None), "be a matrix of n rows and p variables")
    return X


def as_matrices(X: Any, y: Any, y_name: str = "y") -> tuple[Any, Any]:
    """Two arrays as (n, p) and (n, q)."""
    X, y = as_matrix(X), y[:, None] if y.ndim == 1 else y
    check_shape(y_name, y, (len(X), None), f"have one row for each of the {len(X)} rows of X")
    return X, y


def _read(
    X: Any, y: Any, groups: Any, names: Names, y_name: str, ranked: bool
) -> tuple[Data, Names]:
    X, y = as_matrices(X, y, y_name)
    if len(X) < 2 or 0 in (X.shape[1], y.shape[1]):
        raise ValueError(
            f"X and {y_name} need at least 2 rows and 1 column, but have shapes {X.shape} and "
            f"{y.shape}."
        )
    dtype = working_type(X, y)
    data = Data(
        make_table("X", X, dtype, names.variables),
        make_table(y_name, y, dtype, names.responses),
        rank_columns(y) if ranked else np.zeros((0, len(y)), np.int32),  # type: ignore[arg-type]
        None if names.classes is None else len(names.classes),
        y_name,
        groups=read_groups(groups, len(X)),
    )
    check_finite("X", data.X.values, names.variables)
    check_finite(y_name, data.y.values, names.responses)
    if isinstance(data.y.values, np.ndarray):
        for check in data.response_checks():
            if check.failed.any():
                raise ValueError(check.message)
    return data, names


def read_option(name: str, value: Any, data: Data, shape: tuple[int | None, ...] = ()) -> Array:
    """A number or vector as an array of the data's type, so that no new value retraces."""
    dtype = data.X.values.dtype
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)):
        array = jax.lax.convert_element_type(jnp.asarray(value), dtype)
    else:
        array = as_numbers(name, value)[0].astype(dtype)
        array = array[:, 0] if as_frame(value) is not None and array.shape[1] == 1 else array
    size = "" if shape in ((), (None,)) else f" of {shape[0]} numbers"
    check_shape(name, array, shape, f"be a vector{size}" if shape else "be one number")
    return array


def read_tunable(name: str, value: Any, data: Data) -> Array | None:
    """One number, or None where the user leaves it to be tuned."""
    return None if value is None else read_option(name, value, data)


def read_per_view(
    name: str,
    value: Any,
    data: Data,
    pair: str = "an (x, y) pair",
    *,
    alone: tuple[int, int] = (1, 1),
) -> Array:
    """A pair, as (2,). One number is multiplied by each entry of ``alone``."""
    is_pair = isinstance(value, Sequence) or np.ndim(value) > 0
    array = read_option(name, value, data, (None,) if is_pair else ())
    if is_pair:
        check_shape(name, array, (2,), f"be one number or {pair}")
    return array if is_pair else array * np.array(alone, array.dtype)


gate.defjvps(None, lambda tangent, _, is_open, value: jnp.where(is_open, tangent, 0))
