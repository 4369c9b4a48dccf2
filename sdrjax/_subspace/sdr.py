"""Classical dimension reduction, for more rows than variables."""

import dataclasses
from typing import Any

from jax import Array

from sdrjax._core.inputs import read_option
from sdrjax._core.tuning import read_key
from sdrjax._subspace.classical import Plan, read_classical, read_rule, run_classical
from sdrjax._subspace.fit import SubspaceFit, subspace_fit
from sdrjax._subspace.kernels import KernelFunction
from sdrjax._subspace.rules import Case, Evidence
from sdrjax._subspace.size import Size


def sdr(
    X: Any,
    y: Any = None,
    *,
    kernel: str | KernelFunction = "sir",
    n_directions: int | None = None,
    n_slices: int | None = None,
    rule: str | None = None,
    level: Any = 0.05,
    max_directions: int | None = None,
    groups: Any = None,
    key: Array | None = None,
    n_classes: int | None = None,
    progress: bool | None = None,
) -> SubspaceFit:
    """The leading directions of a kernel matrix, on all of the variables.

    With S the covariance of X, the directions solve M b = eigenvalue S b. Let z be x whitened,
    and let slice h have the share f, mean m, covariance V and second moment W of z. Then M is, on
    the scale of z::

        sir     sum f m m'                                                  Li
        save    sum f (I - V)^2                                             Cook, Weisberg
        dr      2 sum f (I - W)^2 + 2 K^2 + 2 tr(K) K, with K that of sir   Li, Wang
        phd     mean(r z z'), with r the residual of y on x                 Li; Cook
        phd_y   the same, with r = y - mean(y)                              Li
        cume    mean over k of c c', with c = mean(z 1[y <= y_k])           Zhu, Zhu, Feng
        spline  cov(z, F) cov(F)^-1 cov(F, z), for B-splines F of y         Fung, He, Liu, Shi
        mddm    -mean over pairs of z_i z_k' |y_i - y_k|                    Lee, Shao

    Parameters
    ----------
    X : (n, p), with n > p and p at most 5000. Columns may be collinear. Or the `Moments` of X
        and y, with no ``y`` here, for ``sir``, ``save`` and ``dr``.
    y : (n,) or (n, q) numbers, or (n,) class labels.
    kernel : one of the above, or a function from whitened rows (n, p) and y to a positive
        semidefinite (p, p) matrix, which must turn with the rows.
    n_directions : the exact number of directions. None chooses it, and may choose 0.
    n_slices : at most this many, as equal as ties allow. By default 10, or 5 for ``save``, ``dr``
        and ``spline``, whose knots lie between the slices; fewer below 100 rows. Classes are their
        own slices.
    rule, level, groups, key, progress : as for `choose_dimension`.
    max_directions, n_classes : as for `sparse_sdr`.

    Returns
    -------
    SubspaceFit, with ``directions`` (p, d) and ``eigenvalues`` (p,).

    Notes
    -----
    Only ``save``, ``dr`` and the two ``phd`` see a direction in which y is symmetric.
    Differentiable in X and a numeric y, with the slices and the dimension held fixed.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1000, 4))
    >>> fit = sdrjax.sdr(X, X[:, 2] ** 2 + 0.3 * rng.normal(size=1000), kernel="save")
    >>> print(fit.dimension, np.asarray(fit.directions[:, 0]).round() + 0)
    1 [0. 0. 1. 0.]
    """
    data, names, choice = read_classical("sdr", X, y, kernel, n_slices, n_classes, groups)
    size = choice.size(data, n_directions, max_directions)
    plan = Plan(choice, read_rule(data, rule, choice, None), size, _fit)
    fit, verdict = run_classical(
        data, read_option("level", level, data), read_key(key), plan, progress
    )
    verdict.report(names)
    return dataclasses.replace(fit, names=names, _is_capped=size.is_capped)


def _fit(case: Case, evidence: Evidence, size: Size, status: Array) -> SubspaceFit:
    coef = size.keep(case.white.to_columns(case.spectrum.vectors), evidence.dimension)
    fields = {"eigenvalues": case.spectrum.eigenvalues, "p_values": evidence.p_values}
    return subspace_fit(case.data, case.white.design, coef, status, None, **fields)
