"""Stability selection: how often an estimator chooses each variable on halves of the rows."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sdrjax._core.checks import check_probability
from sdrjax._core.columns import Columns
from sdrjax._core.data import Data
from sdrjax._core.inputs import read_data, read_option
from sdrjax._core.linalg import divide, largest_entries
from sdrjax._core.moments import standardize
from sdrjax._core.names import Names
from sdrjax._core.options import check_count
from sdrjax._core.programs import compiled
from sdrjax._core.progress import map_in_steps
from sdrjax._core.records import is_concrete, record, static
from sdrjax._core.replicates import group_rows
from sdrjax._core.responses import Codes
from sdrjax._core.schedule import discrete_call, map_elements
from sdrjax._core.status import Check, Status, Verdict, judge, void_if_invalid
from sdrjax._core.summary import Weighted, count, list_numbers, list_variables
from sdrjax._core.tuning import fold_weights, read_key
from sdrjax._core.weights import Weights, named_weights, ranking

# The subsamples of one vmap hold about this many entries of X.
CHUNK_ENTRIES = 2**22
# Even a small fit may be slow, so the bar moves at least this often.
MIN_STEPS = 5


@record
class Stability(Weighted):
    """How often each variable was chosen.

    Attributes
    ----------
    frequencies : (p,), the share of the subsamples that chose each variable.
    support : (p,) bool, the variables whose frequency is at least ``threshold``.
    threshold : as given.
    false_positive_bound : Meinshausen and Bühlmann's bound on the expected number of useless
        variables in ``support``. Infinite unless ``threshold`` is above 0.5.
    status : a `Status`.
    names : ``variables``, ``responses`` and ``classes``, each a tuple or None.
    """

    frequencies: Array
    support: Array
    threshold: Array
    false_positive_bound: Array
    status: Array
    names: Names = static(default=Names())

    def table(self) -> Columns:
        """Every variable that was ever chosen, by name, with its frequency and whether it is kept.

        Pass it to ``pandas.DataFrame`` or ``polars.DataFrame``.
        """
        table = super().table()
        table["is_kept"] = np.asarray(self.support)[ranking(self.frequencies)].tolist()
        return table

    def _weights(self) -> Weights:
        return named_weights(self.frequencies, "frequency", self.names.variables)

    def _describe(self) -> tuple[str, dict[str, str]]:
        kept = self.frequencies * self.support
        lines = {
            "variables": list_variables(kept, self.names.variables),
            "frequencies": list_numbers(-jnp.sort(-kept[self.support])[:12], ".2f"),
            "threshold": f"{self.threshold:.3g}, with at most {self.false_positive_bound:.2g} "
            "false positives expected",
        }
        return f"{self.support.sum()} of {count(len(self.support), 'variable')}", lines


def stability_selection(
    estimator: Callable[..., Any],
    X: Any,
    y: Any,
    *,
    n_resamples: int = 100,
    threshold: Any = 0.6,
    groups: Any = None,
    key: Array | None = None,
    n_classes: int | None = None,
    progress: bool | None = None,
) -> Stability:
    """Refit an estimator on random halves of the rows, and keep the variables it keeps choosing.

    This is the method of Meinshausen and Bühlmann, on the complementary halves of Shah and
    Samworth. If a subsample chooses q of the p variables on average, and useless variables are
    exchangeable, then the expected number of them that are kept is at most::

        q^2 / ((2 threshold - 1) p)

    Parameters
    ----------
    estimator : a function of ``(X, y)`` that works under ``vmap``, and whose result has a
        ``support`` (p,). Bind its options with `functools.partial` or a lambda. Its X is shifted
        by a constant in each column; its classes are in a form that sdrjax's estimators read.
    X : (n, p), with at least 4 rows.
    y : (n,) or (n, q) numbers, or (n,) class labels. Each half spans its range, or its classes.
    n_resamples : at least 2. They come in pairs, which share no row.
    threshold : the least frequency that is kept, above 0 and at most 1.
    groups : (n,) labels. Rows with one label, such as a patient's visits, stay together in
        every subsample. An ``estimator`` with a parameter ``groups`` gets its rows' groups.
    key : draws the halves. None gives one fixed draw.
    n_classes : as for `sparse_sdr`.
    progress : whether to show a bar. None shows one on a terminal or in a notebook.

    Returns
    -------
    Stability, with ``frequencies`` and ``support``, each (p,).

    Notes
    -----
    Near copies of a variable can share its frequency, so that none is kept. The derivative is 0.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 500))
    >>> y = X[:, 3] - X[:, 7] + rng.normal(size=100)
    >>> sdrjax.stability_selection(lambda X, y: sdrjax.lasso(X, y, penalty=0.3), X, y)
    Stability: 3 of 500 variables
      variables   x3, x7, x462
      frequencies 1.00, 1.00, 0.75
      threshold   0.6, with at most 1.7 false positives expected
      status      OK

    The third is one such: by chance, it has a correlation of 0.39 with this sample's noise.
    """
    if not callable(estimator):
        raise ValueError(
            "estimator must be a function of X and y, such as sdrjax.sparse_sdr, not "
            f"{type(estimator).__name__}."
        )
    check_count("n_resamples", n_resamples, minimum=2)
    data, names = read_data(X, y, n_classes, ranked=True, groups=groups)
    n, p = data.X.values.shape
    if n < 4:
        raise ValueError(f"stability_selection needs at least 4 rows to halve, but X has {n}.")
    threshold = read_option("threshold", threshold, data)
    halves, values, response, verdict = _prepare(data, threshold, read_key(key), n_resamples)
    verdict.report(names)

    passes_groups = groups is not None and "groups" in inspect.signature(estimator).parameters

    def fit(rows: Array) -> tuple[Array, Array]:
        half = response[rows] if names.classes is None else Codes(response[rows], names.classes)
        options = {"groups": jnp.asarray(data.groups)[rows]} if passes_groups else {}
        return _selection(estimator(values[rows], half, **options), p)

    def step(halves: Array, numbers: Array) -> tuple[Array, Array]:
        fits = partial(jax.vmap(fit), halves[numbers])
        # Outside a trace, the estimator's own compiled program serves every call.
        return fits() if is_concrete(halves) else discrete_call(fits)

    n_steps = max(math.ceil(n_resamples * (n // 2) * p / CHUNK_ENTRIES), MIN_STEPS)
    supports, statuses = map_in_steps(
        step, halves, n_resamples, n_steps, unit="subsample", progress=progress
    )
    if is_concrete(statuses) and (statuses == Status.INVALID_INPUT).all():
        fit(halves[0])  # Outside vmap, the estimator names the cause.
    result, verdict = _tally(supports, statuses, threshold, verdict.status)
    return verdict.deliver(result, names)


def _selection(fit: Any, n_variables: int) -> tuple[Array, Array]:
    if np.shape(getattr(fit, "support", 0)) != (n_variables,):
        raise ValueError(
            f"estimator must return a result with a support of shape ({n_variables},), which "
            f"its {type(fit).__name__} lacks."
        )
    return fit.support != 0, jnp.int32(getattr(fit, "status", Status.OK))


@compiled("n_resamples")
def _prepare(
    data: Data, threshold: Array, key: Array, n_resamples: int
) -> tuple[Array, Array, Array, Verdict]:
    """The rows of each subsample (n_resamples, n // 2), X, y, and the verdict on them."""
    # Without its offset, the rounding error of a constant would pass for variation.
    is_varying = standardize(data.X, data.weights).inverse_scale != 0
    data, values, y = group_rows(data), data.X.values * is_varying, data.y.values

    def halves(key: Array) -> Array:
        weights = fold_weights(data, 2, key)[:2]
        # Groups can make the halves unequal. The smaller one then repeats its first rows.
        positions = jnp.arange(len(values) // 2) % jnp.sum(weights > 0, 1, keepdims=True)
        return jax.vmap(lambda half, at: largest_entries(half, len(at))[at])(weights, positions)

    n_pairs = math.ceil(n_resamples / 2)
    rows = map_elements(lambda pair: halves(jax.random.fold_in(key, pair)), jnp.arange(n_pairs))
    rows = lax.collapse(rows, 0, 2)[:n_resamples]
    # A loss may need y's own level, so it gets it back unless that would blur its spread.
    y = jnp.where(jnp.abs(data.y.offset.high) > 1000 * jnp.ptp(y, 0), y, data.raw_y)
    verdict = judge([*data.checks(), check_probability("threshold", threshold)])
    return rows, *lax.stop_gradient((values, y[:, 0] if y.shape[1] == 1 else y)), verdict


@compiled()
def _tally(
    supports: Array, statuses: Array, threshold: Array, earlier: Array
) -> tuple[Stability, Verdict]:
    is_valid, is_short = statuses != Status.INVALID_INPUT, statuses == Status.NOT_CONVERGED
    n_valid = is_valid.sum(dtype=threshold.dtype)
    counts = jnp.sum(supports & is_valid[:, None], 0, dtype=threshold.dtype)
    skipped = "The estimator refused {value:g} subsamples, which were left out."
    short = "The estimator did not converge on {value:g} subsamples."
    verdict = judge(
        [
            Check((n_valid == 0) | (earlier == Status.INVALID_INPUT), "Every subsample failed."),
            Check(~is_valid.all(), skipped, Status.OK, len(statuses) - n_valid),
            Check(is_short.any(), short, Status.NOT_CONVERGED, is_short.sum()),
        ]
    )
    frequencies, threshold = divide(counts, n_valid), lax.stop_gradient(threshold)
    # A frequency that equals the threshold must not be lost to rounding.
    support = counts >= threshold * n_valid * (1 - 1e-6)
    room = jnp.maximum(2 * threshold - 1, 0) * len(counts)
    bound = jnp.where(room > 0, divide(frequencies.sum() ** 2, room), jnp.inf)
    status = jnp.where(verdict.status == Status.OK, earlier, verdict.status)
    return Stability(
        *void_if_invalid(status, (frequencies, support, threshold, bound)), status
    ), verdict
