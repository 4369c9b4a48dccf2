"""Plots of the grounds for a choice: of a penalty, a level or a dimension."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from sdrjax._cca.fit import CCAFit
from sdrjax._core.options import check_count
from sdrjax._core.tuning import INCOMPLETE
from sdrjax._factors.fit import FactorFit
from sdrjax._factors.thresholding import CovarianceFit
from sdrjax._hierarchy.fit import HierarchicalFit
from sdrjax._plot.canvas import GREY, axes, check_fit, legend, logarithmic, note
from sdrjax._regression.fits import LassoFit
from sdrjax._subspace.choose_dimension import DimensionChoice
from sdrjax._subspace.fit import SubspaceFit
from sdrjax._treelets.best_basis import BestBasis

TUNED = SubspaceFit, LassoFit, CCAFit, FactorFit, HierarchicalFit, CovarianceFit, BestBasis
# Past this many points, error bars merge into a band.
MAX_BARS = 60


def tuning(fit: Any, *, ax: Axes | None = None) -> Axes:
    """The cross-validation curve: held-out loss ± one standard error, at each setting tried.

    A pair of settings stands at their geometric mean. Settings that gave fewer directions or pairs
    than were asked for are left out.

    Parameters
    ----------
    fit : any result whose ``tuning`` is not None.
    ax : the axes to draw on.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(60, 12))
    >>> sdrjax.plot.tuning(sdrjax.lasso(X, X[:, 0] + np.sin(9 * X[:, 1]))).get_xlabel()
    'penalty'
    """
    check_fit("tuning", fit, *TUNED)
    if fit.tuning is None:
        raise ValueError("This fit has no tuning curve. Leave its penalty at None to tune it.")
    curve, best = fit.tuning, int(fit.tuning.best)
    loss, error = np.asarray(curve.loss, np.float64), np.asarray(curve.error, np.float64)
    is_shown = np.asarray(curve.evaluated) & np.isfinite(loss)
    # The deviances have one nominal standard error for all settings.
    is_deviance = isinstance(fit, SubspaceFit | CCAFit) and np.ptp(error[is_shown]) == 0
    if is_deviance and loss[best] < INCOMPLETE / 2:
        is_shown &= loss < INCOMPLETE / 2
    settings = np.asarray(curve.penalties, np.float64).reshape(len(loss), -1)
    settings = settings[:, settings[is_shown].any(0) | (np.arange(len(settings.T)) == 0)]
    x, is_pair = settings.prod(1) ** (1 / len(settings.T)), len(settings.T) > 1
    order = np.flatnonzero(is_shown)[np.argsort(x[is_shown])]

    ax, name = axes(ax), _setting_name(fit)
    if is_pair and len(order) > MAX_BARS:
        # Scattered points cannot share a band, so only the chosen one keeps its bar.
        error = np.where(np.arange(len(error)) == best, error, 0)
    _with_errors(ax, x[order], loss[order], error[order], is_joined=not is_pair)
    _mark(ax, x[best], loss[best], "chosen: " + ", ".join(f"{s:.4g}" for s in settings[best]))
    if name != "level":
        logarithmic(ax, x[order])
    ax.set_xlabel(name + ", geometric mean of the pair" * is_pair)
    ax.set_ylabel("held-out deviance per row" if is_deviance else "held-out loss")
    if getattr(fit, "refined", None) is not None:
        note(ax, "The linear stage, at the chosen ridge.")
    return ax


def _setting_name(fit: Any) -> str:
    if isinstance(fit, BestBasis):
        return "level"
    others = {"threshold": "threshold", "bounds": "bound", "n_kept": "number of variables"}
    return next(
        (name for f, name in others.items() if getattr(fit, f, None) is not None), "penalty"
    )


def _with_errors(ax: Axes, x: Any, y: Any, error: Any, *, is_joined: bool = True) -> None:
    if is_joined and len(x) > MAX_BARS:
        ax.fill_between(x, y - error, y + error, color=GREY, alpha=0.6, linewidth=0)
        ax.plot(x, y, color="C0")
    else:
        style = "o-" if is_joined else "o"
        ax.errorbar(x, y, error, fmt=style, color="C0", ecolor=GREY, markersize=3.5)


def _mark(ax: Axes, x: Any, y: Any, label: str) -> None:
    ax.axvline(x, color="C1", linestyle=":", linewidth=1)
    legend(ax, ax.plot(x, y, "o", color="C1", zorder=3), [label])


def energy(fit: BestBasis, *, ax: Axes | None = None) -> Axes:
    """Lee, Nadler and Wasserman's energy curve, ± one standard error.

    At each level of the tree, it is the share of the held-out sum of squares that lies in the K
    strongest vectors.

    Parameters
    ----------
    fit : from `best_basis`.
    ax : the axes to draw on.

    Examples
    --------
    >>> sample = sdrjax.simulate.treelet_blocks(jax.random.key(0), example=2)
    >>> sdrjax.plot.energy(sdrjax.best_basis(sample.X, n_components=3)).get_xlabel()
    'level'
    """
    check_fit("energy", fit, BestBasis)
    ax, shares, level = axes(ax), np.asarray(fit.energies), int(fit.level)
    _with_errors(ax, np.arange(len(shares)), shares, np.asarray(fit.tuning.error))
    _mark(ax, level, shares[level], f"level {level}: {shares[level]:.1%}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(
        xlabel="level", ylabel=f"held-out energy in the {fit.vectors.shape[1]} strongest vectors"
    )
    return ax


def eigenvalues(
    fit: SubspaceFit | DimensionChoice, *, max_count: int = 15, ax: Axes | None = None
) -> Axes:
    """The kernel's eigenvalues in order of size, with those of the chosen directions in colour.

    Parameters
    ----------
    fit : from `sdr` or `choose_dimension`.
    max_count : the most to show.
    ax : the axes to draw on.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1000, 4))
    >>> sdrjax.plot.eigenvalues(sdrjax.sdr(X, X[:, 2] ** 2, kernel="save")).get_ylabel()
    'eigenvalue'
    """
    check_fit("eigenvalues", fit, SubspaceFit, DimensionChoice)
    check_count("max_count", max_count, sets_shape=False)
    if fit.eigenvalues is None:
        raise ValueError("This fit has no eigenvalues. They come from sdr and choose_dimension.")
    ax, values, d = axes(ax), np.asarray(fit.eigenvalues)[:max_count], int(fit.dimension)
    ranks = np.arange(1, len(values) + 1)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.plot(ranks, values, "o-", color="0.55")
    legend(ax, ax.plot(ranks[:d], values[:d], "o", color="C1"), [f"dimension {d}"])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="direction", ylabel="eigenvalue")
    if len(values) < len(fit.eigenvalues):
        note(ax, f"The first {len(values)} of {len(fit.eigenvalues)}.")
    return ax


def ladle(fit: DimensionChoice, *, ax: Axes | None = None) -> Axes:
    """Luo and Li's ladle plot: the criterion at each dimension, which is least at the chosen one.

    Parameters
    ----------
    fit : from `choose_dimension`, with the rule ``ladle``, ``augmentation`` or ``bic``.
    ax : the axes to draw on.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1000, 4))
    >>> choice = sdrjax.choose_dimension(X, X[:, 2] ** 2, kernel="save", max_directions=4)
    >>> sdrjax.plot.ladle(choice).get_xlabel()
    'dimension'
    """
    check_fit("ladle", fit, DimensionChoice)
    if fit.criterion is None:
        raise ValueError("A test has no criterion to draw. Choose the dimension with rule='ladle'.")
    ax, criterion, d = axes(ax), np.asarray(fit.criterion), int(fit.dimension)
    ax.plot(criterion, "o-", color="C0")
    _mark(ax, d, criterion[d], f"dimension {d}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="dimension", ylabel="criterion")
    return ax
