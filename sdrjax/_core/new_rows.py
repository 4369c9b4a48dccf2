"""New rows for a fitted model: matched to the training columns, centred and multiplied."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np
from jax import Array

from sdrjax._core.containers import as_frame, as_numbers, column_positions, match_entries
from sdrjax._core.linalg import matmul
from sdrjax._core.moments import uniform_weights
from sdrjax._core.names import Labels, Names
from sdrjax._core.options import check_shape
from sdrjax._core.status import Status, Verdict, judge
from sdrjax._core.tables import Offset, Table, make_table

type Product = Callable[[Array, Array], Array]


def project(X: Any, names: Names, centre: Offset, coef: Array, name: str = "X") -> Array:
    """``(X - centre) @ coef`` for new rows (m, p) or one row (p,), with ``coef`` (p, k).

    ``name`` is the argument that the rows came as: "X", or "Y" for a second view.
    """
    return _map_rows(matmul, X, names, centre, coef, name)


def centre_rows(X: Any, names: Names, centre: Offset, scale: Array, name: str = "X") -> Array:
    """``(X - centre) * scale`` for new rows (m, p) or one row (p,), with ``scale`` (p,)."""
    return _map_rows(jnp.multiply, X, names, centre, scale, name)


def check_single(centre: Offset) -> None:
    """Refuse a method call on the stacked result of a vmap."""
    if centre.high.ndim != 1:
        raise ValueError(
            f"This is a batch of fits, of shape {centre.high.shape[:-1]}. Apply it under vmap, "
            "as in jax.vmap(lambda fit: fit.predict(X))(fits)."
        )


def _map_rows(
    product: Product, X: Any, names: Names, centre: Offset, coef: Array, name: str
) -> Array:
    check_single(centre)
    trained = names.responses if name == "Y" else names.variables
    array, p = _match_columns(name, X, trained, len(coef)), len(coef)
    one_row = array.ndim == 1 and p > 1
    rows = array.reshape((1, -1) if one_row else (-1, 1)) if array.ndim == 1 else array
    check_shape(name, rows, (None, p), f"have the {p} columns of the training data")
    if len(rows) == 0:
        return jnp.zeros((0, coef.shape[-1]), coef.dtype)
    # With the training offsets, a row's rounding does not depend on the rows that come with it.
    table = make_table(name, rows, coef.dtype, trained, near=centre.high)
    scores, verdict = _project(product, table, centre, coef, name)
    verdict.report(names)
    return scores[0] if one_row else scores


def _match_columns(name: str, X: Any, trained: Labels, n_variables: int) -> Any:
    """The numbers in ``X``; by name, if both it and the training data have names."""
    frame = as_frame(X)
    if frame is None:
        return as_numbers(name, X)[0]
    if n_variables > 1 and nw.dependencies.is_into_series(X):
        # A series is one row, which pandas labels by its index.
        return as_numbers(name, np.asarray(match_entries(name, X, trained)))[0]
    return as_numbers(name, frame[:, column_positions(name, frame.columns, trained)])[0]


@jax.jit(static_argnames=("product", "name"))
def _project(
    product: Product, table: Table, centre: Offset, coef: Array, name: str
) -> tuple[Array, Verdict]:
    values, is_fitted = table.values, ~jnp.isnan(coef).any()
    centred = values + (table.offset.high - centre.high) + (table.offset.low - centre.low)
    checks = table.checks(name, matmul(uniform_weights(values), values) + table.offset.high)
    faults = [check for check in checks if check.status == Status.INVALID_INPUT]
    # The NaN of an invalid fit must stay out of the product, and so out of X's gradient.
    scores = product(centred, jnp.where(is_fitted, coef, 0))
    return jnp.where(is_fitted, scores, jnp.nan), judge(faults)
