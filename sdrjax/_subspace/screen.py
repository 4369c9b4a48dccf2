"""Ranking variables one at a time by how much each depends on y."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sdrjax._core.checks import admit
from sdrjax._core.data import Data
from sdrjax._core.inputs import read_data
from sdrjax._core.moments import standardize
from sdrjax._core.names import Names
from sdrjax._core.options import check_choice, check_count
from sdrjax._core.pairs import check_pairs
from sdrjax._core.programs import compiled
from sdrjax._core.records import differentiate_as, record, static
from sdrjax._core.schedule import discrete
from sdrjax._core.status import Verdict, judge, void_if_invalid
from sdrjax._core.summary import Weighted, count, list_numbers, list_variables
from sdrjax._core.weights import Weights, named_weights
from sdrjax._subspace.kernel_choice import read_kernel
from sdrjax._subspace.scorers import SCORERS, score_columns


@record
class Screening(Weighted):
    """The variables in order of their dependence on y.

    Attributes
    ----------
    scores : (p,), at least 0. A constant column has 0.
    ranking : (p,), column indices, the best first.
    support : (p,) bool, the ``n_kept`` best, apart from any with the score 0.
    status : a `Status`.
    names : ``variables``, ``responses`` and ``classes``, each a tuple or None.
    """

    scores: Array
    ranking: Array
    support: Array
    status: Array
    names: Names = static(default=Names())

    def _weights(self) -> Weights:
        return named_weights(np.where(self.support, self.scores, 0), "score", self.names.variables)

    def _describe(self) -> tuple[str, dict[str, str]]:
        lines = {
            "variables": list_variables(self.scores * self.support, self.names.variables),
            "best scores": list_numbers(self.scores[self.ranking[:5]]),
        }
        return f"{self.support.sum()} of {count(len(self.support), 'variable')}", lines


def screen(
    X: Any,
    y: Any,
    *,
    method: str = "dcor",
    n_kept: int | None = None,
    n_slices: int | None = None,
    n_classes: int | None = None,
) -> Screening:
    """Score each variable on its own against y, and keep the best.

    With x a standardised column, the scores are::

        correlation   |corr(x, y)|                                            Fan, Lv
        dcor          the squared distance correlation of x and y             Li, Zhong, Zhu
        sirs          mean over k of mean(x 1[y <= y_k])^2                    Zhu, Li, Li, Zhu
        mdc           the squared martingale difference correlation, y on x   Shao, Zhang
        kolmogorov    the largest Kolmogorov distance of x between two slices,
                      summed over slicings into 3 to ceil(log n) slices       Mai, Zou
        sir_diagonal  the variance of the slice means of x                    Neykov, Lin, Liu

    Parameters
    ----------
    X : (n, p). The work is done in chunks of columns.
    y : (n,) or (n, q) numbers, or (n,) class labels.
    method : one of the above. ``dcor``, ``mdc`` and ``kolmogorov`` see symmetric links.
    n_kept : the size of the support. By default n / log(n).
    n_slices : for ``sir_diagonal``, as for `sdr`.
    n_classes : as for `sparse_sdr`.

    Returns
    -------
    Screening, with ``scores``, ``ranking`` and ``support``, each (p,).

    Notes
    -----
    It misses a variable that matters only jointly with others. The scores are differentiable in X
    and a numeric y, with ranks and slices held fixed.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 1000))
    >>> found = sdrjax.screen(X, X[:, 7] + X[:, 3] ** 2)
    >>> print(found.ranking[:2], found.support.sum())
    [7 3] 37
    """
    check_choice("method", method, SCORERS)
    data, names = read_data(X, y, n_classes, ranked=True)
    if method == "dcor":
        check_pairs("dcor", data.y.values.shape, "Use method='mdc', or a sample of the rows.")
    n, p = data.X.values.shape
    n_kept = min(int(n / math.log(n)), p) if n_kept is None else n_kept
    check_count("n_kept", n_kept, 1, p)
    n_slices = read_kernel(data, "sir", n_slices).n_slices if method == "sir_diagonal" else 0
    found, verdict = _screen(data, n_kept, method, n_slices)
    return verdict.deliver(found, names)


@compiled("method", "n_slices")
def _screen(data: Data, n_kept: int, method: str, n_slices: int) -> tuple[Screening, Verdict]:
    checks = data.checks()
    data = admit(checks, data)

    def scores_of(data: Data) -> Array:
        scorer = SCORERS[method](data, data.weights, n_slices)
        return score_columns(standardize(data.X, data.weights), scorer)

    # A chunk is sized to the cache, so the lanes of a vmap take turns.
    scores = differentiate_as(scores_of(data), discrete(scores_of)(data))
    ranking = jnp.argsort(-lax.stop_gradient(scores)).astype(jnp.int32)
    is_kept = jnp.zeros(len(scores), bool).at[ranking].set(jnp.arange(len(scores)) < n_kept)
    verdict = judge(checks)
    fields = void_if_invalid(verdict.status, (scores, ranking, is_kept & (scores > 0)))
    return Screening(*fields, verdict.status), verdict
