"""A test of sparse canonical pairs on rows that neither their fit nor its tuning has seen."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sdrjax._cca.fit import CCAFit
from sdrjax._cca.ipls import Plan
from sdrjax._cca.options import DEFAULT_MAX_STEPS, Controls, check_n_pairs, read_controls
from sdrjax._cca.rank_reduction import innovations
from sdrjax._cca.sparse_cca import fit_sparse_cca, pair_plan
from sdrjax._core.checks import admit
from sdrjax._core.data import Data
from sdrjax._core.groups import find_first_rows, sum_by_group
from sdrjax._core.inputs import read_views
from sdrjax._core.linalg import divide, epsilon, matmul, normalize, root
from sdrjax._core.options import check_count
from sdrjax._core.outliers import MAX_EXCLUDED_ROWS, find_isolated, measure_cells, renumber_rows
from sdrjax._core.programs import compiled
from sdrjax._core.progress import map_in_steps
from sdrjax._core.records import record
from sdrjax._core.replicates import group_rows
from sdrjax._core.status import Verdict, void_if_invalid
from sdrjax._core.summary import Summarized, count, list_numbers
from sdrjax._core.tables import centred_table
from sdrjax._core.tuning import fold_weights, read_key, within_training_range

# One row in this many is kept for the test. Finding a sparse pair is harder than confirming it.
TEST_EVERY = 3
MIN_ROWS = 6
# One step shuffles about this many scores.
STEP_ENTRIES = 2**20


@record
class CCATest(Summarized):
    """The outcome of `cca_test`.

    Attributes
    ----------
    p_values : (pairs,), never decreasing. Entry k is for the hypothesis of at most k pairs.
    correlations : (pairs,), on the test rows, of what each pair adds to the earlier ones.
    fit : the `CCAFit` to the other rows.
    status : a `Status`.
    """

    p_values: Array
    correlations: Array
    fit: CCAFit
    status: Array

    def _describe(self) -> tuple[str, dict[str, str]]:
        lines = {
            "p-values": list_numbers(self.p_values, ".2g"),
            "test rows": "correlations " + list_numbers(self.correlations, ".2f"),
        }
        return count(len(self.p_values), "pair"), lines


def cca_test(
    X: Any,
    Y: Any,
    *,
    n_pairs: int = 1,
    penalty: Any = None,
    n_resamples: int = 999,
    standardize: bool = True,
    n_folds: int = 5,
    groups: Any = None,
    key: Array | None = None,
    progress: bool | None = None,
) -> CCATest:
    """Test whether two views are related at all, and by how many pairs.

    `sparse_cca` is tuned and fitted on two thirds of the rows: Cox's data splitting. On the other
    third, each pair's centred scores u and v are compared with N shuffles of v, by the
    studentized correlation of DiCiccio and Romano, which no single row can make large::

        t = sum(u v) / sqrt(sum(u^2 v^2)),    p = (1 + #{shuffled t >= t}) / (1 + N)

    The first p-value is exact for independent views. A later pair's scores are first cleared of
    what they share through the earlier pairs, so its p-value is approximate.

    Parameters
    ----------
    X, Y : (n, p) and (n, q), with at least 6 independent rows; p and q may far exceed n.
    n_pairs, penalty, standardize, n_folds : as for `sparse_cca`.
    n_resamples : N.
    groups : (n,) labels. Rows with one label, such as a patient's visits, stay together in
        the split and the folds, and are tested by their mean scores. None detects replicates.
    key : draws the split, the folds and the shuffles. None gives one fixed choice.
    progress : whether to show a bar. None shows one on a terminal or in a notebook.

    Returns
    -------
    CCATest, with ``p_values`` (n_pairs,), ``correlations`` and ``fit``.

    Examples
    --------
    >>> sample = sdrjax.simulate.mai_zhang(jax.random.key(0), model="M6", n=150, p=30)
    >>> print(sdrjax.cca_test(sample.X, sample.Y, n_pairs=2).p_values < 0.01)
    [ True False]
    """
    check_count("n_folds", n_folds, minimum=2)
    check_count("n_resamples", n_resamples)
    data, names = read_views(X, Y, groups)
    n = len(data.X.values)
    if n < MIN_ROWS:
        raise ValueError(f"cca_test splits the rows, so it needs at least {MIN_ROWS}, not {n}.")
    check_n_pairs(n_pairs, data, _n_fitted(n))
    controls = read_controls(data, "penalty", penalty, None, DEFAULT_MAX_STEPS, key)
    plan = pair_plan(n_pairs, penalty, None, n_folds)
    fit, trial, verdict = _split_and_fit(data, controls, plan, bool(standardize), n_resamples)
    verdict.report(names)
    n_steps = math.ceil(n_resamples * trial.u.size / STEP_ENTRIES)
    shuffled = map_in_steps(
        _shuffle, trial, n_resamples, n_steps, unit="shuffle", progress=progress
    )
    estimates = _compare(trial, shuffled, verdict.status)
    return CCATest(*estimates, dataclasses.replace(fit, names=names), verdict.status)


class _Trial(NamedTuple):
    """The test groups' mean scores (pairs, m), centred and of unit length, and each shuffle's key.

    The entries that are not included come last, and are 0.
    """

    u: Array
    v: Array
    is_included: Array
    keys: Array


def _n_fitted(n_rows: int) -> int:
    return n_rows * (TEST_EVERY - 1) // TEST_EVERY


@compiled("plan", "is_standardized", "n_resamples")
def _split_and_fit(
    data: Data, controls: Controls, plan: Plan, is_standardized: bool, n_resamples: int
) -> tuple[CCAFit, _Trial, Verdict]:
    n_fitted = _n_fitted(len(data.X.values))
    checks = [*data.checks(), *controls.penalty_checks(n_fitted, data.widths)]
    data, controls = admit(checks, (data, controls))
    data = group_rows(data)
    assert data.groups is not None
    # The order looks at Y alone, so under independence X's test rows stay exchangeable.
    is_tested = fold_weights(data, TEST_EVERY, controls.key)[0] == 0
    rows = jnp.argsort(is_tested)[:n_fitted]
    groups = find_first_rows(data.groups[rows])
    fitted = dataclasses.replace(data.take_rows(rows), groups=groups, is_included=~is_tested[rows])
    fit, verdict = fit_sparse_cca(fitted, controls, plan, is_standardized, checks)
    fit = dataclasses.replace(fit, _outliers=renumber_rows(fit._outliers, rows))

    sides = (data.X, fit.x_directions), (data.y, fit.y_directions)
    scores = jnp.stack([matmul(table.values, jnp.nan_to_num(coef)) for table, coef in sides], 1)
    sizes = sum_by_group(is_tested.astype(scores.dtype), data.groups)
    tested = jnp.argsort(sizes == 0)[: math.ceil(len(sizes) / TEST_EVERY)]
    means = divide(sum_by_group(scores, data.groups)[tested].transpose(1, 2, 0), sizes[tested])
    is_included = sizes[tested] > 0
    weights = is_included / is_included.sum(dtype=means.dtype)
    scores = jax.vmap(_clip_scores, (0, None))(means, is_included)
    scores = (scores - matmul(scores, weights)[..., None]) * is_included
    keys = jax.random.split(jax.random.fold_in(read_key(controls.key), 1), n_resamples)
    u, v = normalize(innovations(scores, weights))
    return fit, _Trial(u, v, is_included, keys), verdict


def _clip_scores(scores: Array, is_included: Array) -> Array:
    """One view's test scores (pairs, m), with any isolated ones at the range of the others."""
    ones = jnp.ones_like(scores[:, 0])
    sizes = measure_cells(centred_table(scores.T, ones, 0 * ones), is_included).max(1)
    rows, is_isolated = find_isolated(sizes, is_included, MAX_EXCLUDED_ROWS)
    is_ordinary = is_included.at[rows].min(~is_isolated)
    return jnp.where(is_ordinary, scores, within_training_range(scores, is_ordinary))


def _studentize(u: Array, v: Array) -> Array:
    return divide(jnp.sum(u * v, 1), root(jnp.sum((u * v) ** 2, 1)))


@compiled()
def _shuffle(trial: _Trial, numbers: Array) -> Array:
    u, v = lax.stop_gradient((trial.u, trial.v))

    def compute_statistics(key: Array) -> Array:
        priorities = jax.random.bits(key, trial.is_included.shape, jnp.uint32) >> 1
        return _studentize(
            u, v[:, jnp.argsort(jnp.where(trial.is_included, priorities, ~jnp.uint32(0)))]
        )

    return jax.vmap(compute_statistics)(trial.keys[numbers])


@compiled()
def _compare(trial: _Trial, shuffled: Array, status: Array) -> tuple[Array, Array]:
    correlations = jnp.sum(trial.u * trial.v, 1)
    # A shuffle that changes only the order of the sum must count as a tie.
    is_as_large = shuffled >= _studentize(trial.u, trial.v) - 64 * len(trial.u.T) ** 0.5 * epsilon(
        shuffled
    )
    p_values = lax.cummax((1 + is_as_large.sum(0, dtype=shuffled.dtype)) / (1 + len(shuffled)))
    return void_if_invalid(status, (p_values, correlations))
