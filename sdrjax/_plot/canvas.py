"""What all plots share: the check of the fit, the axes, and text that is taken literally."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PathCollection
from matplotlib.ticker import LogLocator, NullFormatter

from sdrjax._core.summary import check_readable
from sdrjax._core.weights import Weights, ranking

# Otherwise matplotlib reads a name such as "cost in $ or US$" as mathematics.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
GREY = "0.72"
MARKERS = "os^vDP"
MAX_NAME_LENGTH = 40
MAX_TITLE_LENGTH = 38
# So many names fit along an axis.
MAX_NAMED = 40
LARGEST_DOT = 26
WIDTH, HEIGHT = 6.4, 4.2


def check_fit(function: str, fit: Any, *kinds: type) -> None:
    """Require one readable result of these ``kinds``."""
    if not isinstance(fit, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        hint = " Pass its result_." if hasattr(fit, "result_") else ""
        raise ValueError(f"plot.{function} draws a {wanted}, not a {type(fit).__name__}.{hint}")
    check_readable(fit, "A plot")  # type: ignore[arg-type]


def axes(ax: Axes | None, height: float = HEIGHT) -> Axes:
    """The user's axes, or those of a new figure so many inches high."""
    return plt.subplots(figsize=(WIDTH, height), layout="constrained")[1] if ax is None else ax


def shortened(name: str) -> str:
    """A name that would crowd out the plot loses its middle."""
    half = MAX_NAME_LENGTH // 2
    return name if len(name) <= MAX_NAME_LENGTH else f"{name[:half]}…{name[1 - half :]}"


def leading_terms(weights: Weights, column: int) -> str:
    """The largest of a column's weights that fit a line, as in "+0.7·dose, and 5 more"."""
    values, terms = weights.comparable[:, column], list[str]()
    for row in ranking(np.abs(values)):
        term = f"{values[row]:+.2g}·{shortened(weights.name(row))}"
        if terms and len("  ".join([*terms, term])) > MAX_TITLE_LENGTH:
            return f"{'  '.join(terms)}, and {np.count_nonzero(values) - len(terms)} more"
        terms.append(term)
    return "  ".join(terms)


def label_direction(axis: Axis, title: str, weights: Weights, column: int) -> None:
    """Label an axis of scores, with the variables that they are made of."""
    axis.set_label_text(f"{title}\n{leading_terms(weights, column)}", fontsize="small", **PLAIN)


def logarithmic(ax: Axes, values: np.ndarray) -> None:
    """Put positive ``values`` on a logarithmic x axis, in plain numbers that do not collide."""
    if values.min() > 0:
        is_narrow = values.max() < 300 * values.min()
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if is_narrow else (1,)))
        ax.xaxis.set_major_formatter("{x:.3g}")
        ax.xaxis.set_minor_formatter(NullFormatter())


def legend(ax: Axes, handles: Sequence[Any], labels: Sequence[str], **options: Any) -> None:
    """A legend of plain text."""
    options = {"fontsize": "small", "framealpha": 0.85, **options}
    box = ax.legend(handles, list(map(shortened, labels)), **options)
    for text, handle in zip(box.get_texts(), box.legend_handles, strict=True):
        text.update(PLAIN)
        if isinstance(handle, PathCollection):
            handle.set_sizes([LARGEST_DOT])


def note(ax: Axes, text: str) -> None:
    """A remark on what is or is not shown."""
    ax.set_title(text, loc="left", fontsize="small", color="0.35", **PLAIN)


def dots(count: int) -> dict[str, Any]:
    """The style of a scatter of so many points."""
    size = float(np.clip(5000 / max(count, 1), 3, LARGEST_DOT))
    return {"s": size, "alpha": 0.8, "linewidths": 0, "rasterized": count > 2000, "zorder": 2}
