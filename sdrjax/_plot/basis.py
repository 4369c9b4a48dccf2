"""The vectors of a treelet basis."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from sdrjax._core.options import check_count
from sdrjax._core.weights import named_weights
from sdrjax._plot.canvas import (
    GREY,
    MAX_NAMED,
    PLAIN,
    axes,
    check_fit,
    leading_terms,
    note,
    shortened,
)
from sdrjax._treelets.best_basis import BestBasis, strongest_vectors
from sdrjax._treelets.bootstrap import TreeletBootstrap
from sdrjax._treelets.fit import Treelets
from sdrjax._treelets.options import read_level


def basis(
    fit: Treelets | BestBasis | TreeletBootstrap,
    *,
    level: int | None = None,
    n_components: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The vectors of largest variance at one level, one under the other, across the columns.

    Each is scaled to fill its row, and names its largest weights. A bootstrap adds its bands.

    Parameters
    ----------
    fit : from `treelets`, `best_basis` or `treelet_bootstrap`.
    level : for a whole tree; None is its top. The other results have a level of their own.
    n_components : the most vectors to show. None is all of a result's own, or 5 of a tree.
    ax : the axes to draw on.

    Examples
    --------
    >>> sample = sdrjax.simulate.treelet_blocks(jax.random.key(0), example=2)
    >>> len(sdrjax.plot.basis(sdrjax.treelets(sample.X), level=7, n_components=3).get_yticks())
    3
    """
    check_fit("basis", fit, Treelets, BestBasis, TreeletBootstrap)
    if n_components is not None:
        check_count("n_components", n_components, sets_shape=False)
    if isinstance(fit, Treelets):
        top = len(fit.pairs)
        at = read_level(top if level is None else level, top)
        count = min(n_components or 5, len(fit._scale))
        vectors = np.asarray(strongest_vectors(fit._tree, at, count)[0])
    elif level is None:
        at, vectors = fit.level, np.asarray(fit.vectors)[:, :n_components]
    else:
        raise ValueError(f"A {type(fit).__name__} has a level of its own. Leave level at None.")
    p, k = vectors.shape
    is_banded = isinstance(fit, TreeletBootstrap)
    lower, upper = np.asarray([fit.lower, fit.upper] if is_banded else [vectors] * 2)  # type: ignore[union-attr]
    weights, columns = named_weights(vectors, "vector", fit.names.variables), np.arange(p)
    ax = axes(ax, 0.8 * k + (2.4 if p <= MAX_NAMED else 1.2))
    for j in range(k):
        scale = 0.33 / np.abs([lower[:, j], upper[:, j]]).max()
        ax.axhline(-j, color="0.3", linewidth=0.5)
        tops = scale * vectors[:, j] - j
        _stems(ax, columns, np.full(p, -j), tops, f"C{j}", 0.6)
        if is_banded:
            _stems(ax, columns, scale * lower[:, j] - j, scale * upper[:, j] - j, GREY, 0.9, 1)
        caption: dict[str, Any] = {
            "transform": ax.get_yaxis_transform(),
            "fontsize": "x-small",
            "va": "bottom",
        }
        ax.text(0.01, 0.35 - j, leading_terms(weights, j), color="0.25", **caption, **PLAIN)
    ax.set_yticks(-np.arange(k), [f"vector {j + 1}" for j in range(k)])
    ax.set(xlim=(-0.6 - p / 200, p * 1.005 - 0.4), ylim=(0.55 - k, 0.6))
    if p <= MAX_NAMED:
        names = [shortened(weights.name(j)) for j in range(p)]
        ax.set_xticks(columns, names, rotation=90, fontsize="small", **PLAIN)
    else:
        ax.set_xlabel("column")
    note(ax, f"Level {at}." + " Grey is the range over the resamples." * is_banded)
    return ax


def _stems(
    ax: Axes, columns: Any, bottoms: Any, tops: Any, colour: str, share: float, zorder: int = 2
) -> None:
    """Bars that take a ``share`` of each column, but stay visible among thousands."""
    is_used = bottoms != tops
    width = max(share * 0.9 * ax.bbox.width * 72 / ax.figure.dpi / len(columns), 0.7)
    ax.vlines(columns[is_used], bottoms[is_used], tops[is_used], colour, lw=width, zorder=zorder)
