"""The treelet transform, of rows or of a covariance matrix."""

from functools import partial
from typing import Any

from sdrjax._core.checks import admit
from sdrjax._core.covariances import covariance_checks, read_covariance, split_covariance
from sdrjax._core.data import Data
from sdrjax._core.inputs import read_rows
from sdrjax._core.moments import standardize
from sdrjax._core.programs import compiled
from sdrjax._core.status import Verdict, judge
from sdrjax._tall.moments import Moments
from sdrjax._tall.stand_in import as_covariance
from sdrjax._treelets.fit import Treelets, present, treelets_fit
from sdrjax._treelets.options import check_tree_width, read_recipe, recipe_checks
from sdrjax._treelets.tree import Recipe


def treelets(
    X: Any,
    *,
    similarity: str = "absolute",
    n_levels: int | None = None,
    covariance_weight: Any = None,
    standardize: bool = False,
) -> Treelets:
    """Lee, Nadler and Wasserman's tree of variables, with an orthonormal basis at each level.

    With S the covariance and r the correlation of the variables still in play, each level takes
    the pair (a, b) of greatest similarity, and rotates it onto its principal axes::

        similarity = |r_ab| + covariance_weight * |S_ab|
        angle = atan2(2 S_ab, S_aa - S_bb) / 2

    The axis of larger variance, the sum, stays in play. Similarities that differ only by
    rounding error are tied, and the tie goes to the pair with the lowest a, then the lowest b.
    A constant column has correlation 0 with everything.

    Parameters
    ----------
    X : (n, p), with p up to 30,000. The work holds one p x p matrix, and takes O(n p^2) time.
        X may also be `Moments`.
    similarity : ``"absolute"``, or ``"signed"`` for r and S without their absolute values.
    n_levels : the number of merges, from 0 to p - 1. None makes them all.
    covariance_weight : at least 0, in the inverse units of a covariance. None means 0.
    standardize : if True, the tree is that of the standardised columns.

    Returns
    -------
    Treelets, with ``pairs``, ``angles``, ``margins``, ``basis(level)``, ``transform(X, level)``,
    ``inverse_transform``, ``variances``, ``clusters`` and ``linkage``.

    Notes
    -----
    The angles, and all that follows from them, are differentiable in X for a fixed order of
    merges. ``similarities`` and ``margins`` are diagnostics, and have derivative 0.

    Examples
    --------
    >>> a, b, c = np.array([[1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]])
    >>> tree = sdrjax.treelets(np.stack([3 * a + c, b, c - 3 * a], 1))
    >>> tree.pairs.tolist(), tree.clusters(1).tolist()
    ([[0, 2], [0, 1]], [0, 1, 0])
    >>> print(np.asarray(tree.variances(1)).round(3))
    [18.  1.  2.]
    """
    data, names = (as_covariance(X), X.names) if isinstance(X, Moments) else read_rows(X)
    recipe = read_recipe("treelets", data, similarity, covariance_weight, standardize, n_levels)
    fit, verdict = (_from_covariance if isinstance(X, Moments) else _from_rows)(data, recipe)
    return verdict.deliver(fit, names)


def treelets_from_covariance(
    S: Any,
    *,
    similarity: str = "absolute",
    n_levels: int | None = None,
    covariance_weight: Any = None,
    standardize: bool = False,
) -> Treelets:
    """Lee, Nadler and Wasserman's treelets of a covariance or correlation matrix ``S`` (p, p).

    The options and result are those of `treelets`: each level rotates the most similar pair by
    ``atan2(2 S_ab, S_aa - S_bb) / 2``. There is no mean to take off, so ``transform`` expects
    centred rows.

    Examples
    --------
    >>> tree = sdrjax.treelets_from_covariance([[1, 0.6, 0], [0.6, 1, 0], [0, 0, 1]])
    >>> print(np.asarray(tree.basis(1)).round(3) + 0)
    [[ 0.707 -0.707  0.   ]
     [ 0.707  0.707  0.   ]
     [ 0.     0.     1.   ]]
    >>> print(np.asarray(tree.margins).round(3))
    [0.6 inf]
    """
    data, names = read_covariance(S, partial(check_tree_width, "treelets_from_covariance"))
    options = similarity, covariance_weight, standardize, n_levels
    fit, verdict = _from_covariance(data, read_recipe("treelets_from_covariance", data, *options))
    return verdict.deliver(fit, names)


@compiled()
def _from_rows(data: Data, recipe: Recipe) -> tuple[Treelets, Verdict]:
    checks = data.checks() + recipe_checks(recipe)
    data, recipe = admit(checks, (data, recipe))
    design, verdict = standardize(data.X, data.weights), judge(checks)
    return present(recipe.from_rows(design), recipe, data, design, verdict.status), verdict


@compiled()
def _from_covariance(data: Data, recipe: Recipe) -> tuple[Treelets, Verdict]:
    checks = covariance_checks(data.X.values) + recipe_checks(recipe)
    data, recipe = admit(checks, (data, recipe))
    correlations, sd, scale = split_covariance(data.X.values, recipe.is_standardized)
    tree, verdict = recipe.from_correlations(correlations, sd), judge(checks)
    return treelets_fit(tree, data.X.offset, scale, verdict.status), verdict
