"""A covariance matrix thresholded in a treelet basis."""

from typing import Any, NamedTuple

from jax import Array

from sdrjax._core.data import Data
from sdrjax._core.inputs import read_rows, read_tunable
from sdrjax._core.moments import Design
from sdrjax._core.options import check_count
from sdrjax._core.programs import compiled
from sdrjax._core.status import Verdict
from sdrjax._factors.thresholding import MAX_VARIABLES, CovarianceFit, smooth
from sdrjax._treelets.options import read_level, read_recipe, recipe_checks
from sdrjax._treelets.tree import Recipe, Tree


def treelet_covariance(
    X: Any,
    *,
    threshold: Any = None,
    level: Any = None,
    similarity: str = "absolute",
    covariance_weight: Any = None,
    standardize: bool = False,
    n_resamples: int = 10,
    groups: Any = None,
    key: Array | None = None,
) -> CovarianceFit:
    """Treelet covariance smoothing, after Crossett, Lee, Klei, Devlin and Roeder.

    With W the treelet basis, S the sample covariance of divisor n, and H setting to zero the
    off-diagonal entries that do not exceed the threshold in size::

        covariance = W H(W' S W) W'

    It suits variables that fall into nested groups. Unlike the authors, we spare the diagonal.

    Parameters
    ----------
    X : (n, p), with p up to 15,000.
    threshold, n_resamples, groups, key : as for `threshold_covariance`.
        Each split grows its own tree.
    level : from 0, which is `threshold_covariance`, to p - 1. None is the top.
    similarity, covariance_weight, standardize : as for `treelets`.

    Returns
    -------
    CovarianceFit, with ``covariance`` (p, p) in X's units, and ``threshold``.

    Notes
    -----
    Differentiable in X, with the merges and the zeros held fixed.

    Examples
    --------
    >>> sample = sdrjax.simulate.treelet_blocks(jax.random.key(0), example=1, n=100, p=40)
    >>> smoothed = sdrjax.treelet_covariance(sample.X).covariance
    >>> errors = [np.linalg.norm(S - sample.covariance) for S in (smoothed, np.cov(sample.X.T))]
    >>> bool(errors[0] < errors[1])
    True
    """
    check_count("n_resamples", n_resamples)
    data, names = read_rows(X, groups)
    options = similarity, covariance_weight, standardize
    recipe = read_recipe("treelet_covariance", data, *options, max_variables=MAX_VARIABLES)
    level = read_level(recipe.n_levels if level is None else level, recipe.n_levels)
    threshold = read_tunable("threshold", threshold, data)
    fit, verdict = _treelet_covariance(data, recipe, level, threshold, key, n_resamples)
    return verdict.deliver(fit, names)


class _Level(NamedTuple):
    tree: Tree
    level: Array

    def forward(self, rows: Array) -> Array:
        return self.tree.rotate(rows, self.level)

    def back(self, rows: Array) -> Array:
        return self.tree.unrotate(rows, self.level)


@compiled("n_resamples")
def _treelet_covariance(
    data: Data,
    recipe: Recipe,
    level: Array,
    threshold: Array | None,
    key: Array | None,
    n_resamples: int,
) -> tuple[CovarianceFit, Verdict]:
    def learn(options: tuple[Recipe, Array], design: Design) -> _Level:
        return _Level(options[0].from_rows(design), options[1])

    checks = data.checks() + recipe_checks(recipe, level)
    settings = threshold, key, recipe.is_standardized, n_resamples
    return smooth(data, checks, learn, (recipe, level), *settings)
