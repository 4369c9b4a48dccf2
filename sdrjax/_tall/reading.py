"""From arrays, whether in memory, on disk or on many devices, to their `Moments`."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from sdrjax._core.containers import as_numbers, check_row_order
from sdrjax._core.inputs import as_matrices, as_matrix
from sdrjax._core.names import Names
from sdrjax._core.options import check_shape
from sdrjax._core.records import is_concrete
from sdrjax._core.responses import as_response
from sdrjax._core.sharding import split_of, unplaced
from sdrjax._tall.blocks import Block, block_height, in_blocks, sum_blocks
from sdrjax._tall.moments import Moments
from sdrjax._tall.slicing import choose_slicing


def moments(
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    n_slices: int | None = None,
    y_sample: Any = None,
    n_classes: int | None = None,
) -> Moments:
    """Reduce any number of rows to what the classical methods need of them.

    With z the columns of X and y, it keeps for each slice of y::

        sum_i w_i,    sum_i w_i (z_i - mean),    sum_i w_i (z_i - mean) (z_i - mean)'

    Parts are merged by the update of Chan, Golub and LeVeque, so no offset costs any digits.

    Parameters
    ----------
    X : (n, p). A NumPy array or memory map is read a block at a time. Each shard of a JAX array
        whose rows are sharded is summed on its own device.
    y : None, (n,) or (n, q) numbers, or (n,) class labels.
    weights : (n,), how many times each row counts. A row of weight 0 is ignored, whatever it
        holds, so such rows can pad an array until it divides among devices.
    n_slices : by default 10 for one numeric y, and otherwise 1. Classes are their own slices.
        Slices times (p + q)^2 may be up to 2^27.
    y_sample : values of y to cut into slices, in place of y itself. To `merge`, share one.
    n_classes : declares y to be the integer codes 0, ..., n_classes - 1.

    Returns
    -------
    Moments, to pass as ``X`` to `sdr`, `choose_dimension`, `cca`, `lasso_path`, `treelets` or
    `sparse_pca`.

    Notes
    -----
    Differentiable in X, a numeric y and the weights that are not 0, with the slices held fixed.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(2000, 4))
    >>> found = sdrjax.moments(X + 1e9, X[:, 2] ** 3)
    >>> print(np.asarray(sdrjax.sdr(found, n_directions=1).directions[:, 0]).round() + 0)
    [0. 0. 1. 0.]
    """
    check_row_order(X, y, "y")
    check_row_order(X, weights, "weights")
    X, variables = as_numbers("X", X)
    X = as_matrix(X)
    y, responses, classes = as_response(
        np.zeros((len(X), 0), X.dtype) if y is None else y, n_classes
    )
    X, y = as_matrices(X, y)
    check_size(*X.shape)
    if weights is not None:
        weights = as_numbers("weights", weights)[0]
        weights = weights[:, 0] if weights.shape[1:] == (1,) else weights
        check_shape("weights", weights, (len(X),), f"be a vector of {len(X)} numbers")
    widths, names = (X.shape[1], y.shape[1]), Names(variables, responses, classes)
    sample, counts = (y, weights) if y_sample is None or classes else (read_sample(y_sample), None)
    slicing = choose_slicing(widths, sample, counts, n_slices, len(classes or ()))
    blocks: Iterable[Block] = [Block(X, y, weights)]
    if not isinstance(X, jax.Array):
        blocks = in_blocks(blocks, block_height(sum(widths), slicing.n_slices))
    sums = sum_blocks(blocks, slicing, names)
    if is_concrete(sums.n_rows) and sums.n_rows == 0:
        raise ValueError("weights must not all be 0.")
    if split_of(X, 0) and all(map(is_concrete, jax.tree.leaves(sums))):
        sums = unplaced(sums)
    return Moments(sums, widths, slicing.known_edges(), names)


def read_sample(y_sample: Any) -> Any:
    """The user's sample of a numeric y, as (m, 1)."""
    sample = as_numbers("y_sample", y_sample)[0]
    sample = sample[:, None] if sample.ndim == 1 else sample
    check_shape("y_sample", sample, (None, 1), "be one column of numbers")
    if len(sample) < 2 or (is_concrete(sample) and not np.isfinite(sample).all()):
        raise ValueError("y_sample must hold at least 2 values of y, all finite.")
    return sample


def check_size(n_rows: int, n_variables: int) -> None:
    """Refuse data with nothing in it."""
    if n_rows == 0 or n_variables == 0:
        raise ValueError(f"X needs a row and a column, but has shape {(n_rows, n_variables)}.")
