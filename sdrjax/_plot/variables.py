"""Plots that name variables. Among many, each shows the most important and says so."""

from itertools import zip_longest
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from sdrjax._cca.fit import CCAFit
from sdrjax._core.options import check_choice, check_count
from sdrjax._core.weights import Weights, ranking
from sdrjax._factors.fit import FactorFit
from sdrjax._plot.canvas import GREY, PLAIN, axes, check_fit, legend, logarithmic, note, shortened
from sdrjax._regression.fits import LassoFit, LassoPath
from sdrjax._subspace.fit import SubspaceFit
from sdrjax._subspace.screen import Screening
from sdrjax._subspace.stability import Stability
from sdrjax._treelets.best_basis import BestBasis

ROW_INCHES = 0.22


def loadings(fit: Any, *, view: str = "X", max_variables: int = 20, ax: Axes | None = None) -> Axes:
    """A bar for each variable's weight in each direction, the most important variable first.

    Weights in the variables' own units are multiplied by their standard deviations, so that they
    can be compared.

    Parameters
    ----------
    fit : a `SubspaceFit`, `LassoFit`, `CCAFit`, `FactorFit`, `BestBasis` or `Screening`.
    view : for a `CCAFit`, ``"X"`` or ``"Y"``.
    max_variables : the most to show, shared equally among the directions.
    ax : the axes to draw on.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(60, 12))
    >>> ax = sdrjax.plot.loadings(sdrjax.lasso(X, X[:, 3] - 2 * X[:, 7]), max_variables=2)
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['x7', 'x3']
    """
    check_fit("loadings", fit, SubspaceFit, LassoFit, CCAFit, FactorFit, BestBasis, Screening)
    check_choice("view", view, ("X", "Y") if isinstance(fit, CCAFit) else ("X",))
    weights = fit._weights(view) if isinstance(fit, CCAFit) else fit._weights()
    k = len(weights.titles)
    ax, rows = _named_rows(weights, max_variables, ax, "chosen", ROW_INCHES * max(k / 3, 1))
    thickness = 0.8 / max(k, 1)
    bars = [
        ax.barh(np.arange(len(rows)) + thickness * (j - (k - 1) / 2), column, thickness)
        for j, column in enumerate(weights.comparable[rows].T)
    ]
    ax.axvline(0, color="0.3", linewidth=0.8)
    kind = "score" if isinstance(fit, Screening) else "weight"
    ax.set_xlabel(kind if weights.comparable is weights.values else "standardised weight")
    if k > 1 and len(rows):
        titles = [title.replace("_", " ", 1) for title in weights.titles]
        legend(ax, bars, titles, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _named_rows(
    weights: Weights, max_variables: int, ax: Axes | None, verb: str, inches: float = ROW_INCHES
) -> tuple[Axes, np.ndarray]:
    """Axes with the most important variables down their side, and the indices of those."""
    check_count("max_variables", max_variables, sets_shape=False)
    chosen = weights.chosen()
    # The directions take turns, or one with few variables would hide the rest.
    turns = zip_longest(*map(ranking, np.abs(weights.comparable).T))
    shown = list(dict.fromkeys(row for turn in turns for row in turn if row is not None))
    rows = chosen[np.isin(chosen, shown[:max_variables])]
    ax = axes(ax, 1.2 + inches * max(len(rows), 4))
    ax.set_yticks(range(len(rows)), [shortened(weights.name(row)) for row in rows], **PLAIN)
    ax.set_ylim(max(len(rows), 1) - 0.4, -0.6)
    for stripe in range(1, len(rows), 2):
        ax.axhspan(stripe - 0.5, stripe + 0.5, color="0.95", linewidth=0, zorder=0)
    first = f"The top {len(rows)} of " if len(rows) < len(chosen) else ""
    note(ax, f"{first}{len(chosen)} {verb} among {len(weights.values)} variables.")
    return ax, rows


def frequencies(fit: Stability, *, max_variables: int = 20, ax: Axes | None = None) -> Axes:
    """The share of the subsamples that chose each variable, beside the threshold.

    Parameters
    ----------
    fit : from `stability_selection`.
    max_variables : the most to show.
    ax : the axes to draw on.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(60, 12))
    >>> stable = sdrjax.stability_selection(lambda X, y: sdrjax.screen(X, y, n_kept=1), X, X[:, 3])
    >>> sdrjax.plot.frequencies(stable).get_yticklabels()[0].get_text()
    'x3'
    """
    check_fit("frequencies", fit, Stability)
    weights = fit._weights()
    ax, rows = _named_rows(weights, max_variables, ax, "ever chosen")
    colours = ["C0" if is_kept else GREY for is_kept in np.asarray(fit.support)[rows]]
    ax.barh(range(len(rows)), weights.values[rows, 0], color=colours)
    line = ax.axvline(float(fit.threshold), color="C1", linestyle="--")
    legend(ax, [line], [f"threshold {fit.threshold:.3g}"], loc="lower right")
    ax.set(xlim=(0, 1.02), xlabel="selection frequency")
    return ax


def path(fit: LassoPath, *, max_variables: int = 10, ax: Axes | None = None) -> Axes:
    """Each standardised coefficient against the penalty, which falls from left to right.

    With several responses a curve is the length of a variable's coefficients.

    Parameters
    ----------
    fit : from `lasso_path`.
    max_variables : so many curves, those of largest area, are coloured and named.
    ax : the axes to draw on.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(60, 12))
    >>> ax = sdrjax.plot.path(sdrjax.lasso_path(X, X[:, 3] - 2 * X[:, 7], n_penalties=3))
    >>> [text.get_text() for text in ax.get_legend().get_texts()][:2]
    ['x7', 'x3']
    """
    check_fit("path", fit, LassoPath)
    check_count("max_variables", max_variables, 0, sets_shape=False)
    along, order = fit._along(), np.argsort(fit.penalties)
    is_single = len(along[0].titles) == 1
    curves = np.array([w.comparable[:, 0] if is_single else w.importance for w in along])[order]
    penalties, ranked = np.asarray(fit.penalties, float)[order], ranking(np.abs(curves).sum(0))
    named, others = ranked[:max_variables], ranked[max_variables:]
    ax, style = axes(ax), "o-" if len(penalties) < 4 else "-"
    ax.axhline(0, color="0.3", linewidth=0.8)
    # One line with gaps draws thousands of curves at once.
    gapped = np.pad(curves[:, others], ((0, 1), (0, 0)), constant_values=np.nan).T.ravel()
    ax.plot(np.tile(np.append(penalties, np.nan), len(others)), gapped, color=GREY, linewidth=0.6)
    lines = [ax.plot(penalties, curves[:, j], style, color=f"C{k}")[0] for k, j in enumerate(named)]
    if len(named):
        names = list(map(along[0].name, named))
        legend(ax, lines, names, loc="upper left", bbox_to_anchor=(1, 1))
    logarithmic(ax, penalties)
    ax.invert_xaxis()
    ax.set_xlabel("penalty")
    ax.set_ylabel(
        "standardised coefficient" if is_single else "length of standardised coefficients"
    )
    note(ax, f"{len(ranked)} of {len(curves.T)} variables enter.")
    return ax
