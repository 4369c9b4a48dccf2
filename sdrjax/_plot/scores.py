"""Plots with a point for each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from sdrjax._cca.fit import CCAFit
from sdrjax._core.containers import as_numbers, column_positions
from sdrjax._core.inputs import as_matrices
from sdrjax._core.names import Labels, variable_name
from sdrjax._core.options import check_count, check_shape
from sdrjax._core.responses import encode
from sdrjax._plot.canvas import MARKERS, PLAIN, axes, check_fit, dots, label_direction, legend, note
from sdrjax._subspace.class_link import Discriminant
from sdrjax._subspace.fit import SubspaceFit

# A bounded link has corners, which a coarse curve would cut.
CURVE_POINTS = 2000
GRID_POINTS = 120


def summary(
    fit: SubspaceFit,
    X: Any = None,
    y: Any = None,
    *,
    directions: int | Sequence[int] | None = None,
    response: Any = 0,
    ax: Axes | None = None,
) -> Axes:
    """Cook's sufficient summary plot: y against the scores ``(X - mean) B``, with the fitted link.

    Against one direction the link is a curve, or each class's probability. Against two, y colours
    the points, and the link is drawn as contours or as the borders between classes. Any further
    scores are held at 0, their mean. An axis names its direction's largest standardised weights.

    Parameters
    ----------
    fit : a `SubspaceFit`.
    X, y : (m, p) and (m,) or (m, q), the rows to show. None shows the training rows.
    directions : one or two indices, from 0. None takes the first two that were found.
    response : the name or index of the column of y to show.
    ax : the axes to draw on.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1000, 4))
    >>> sdrjax.plot.summary(sdrjax.sdr(X, X[:, 2] ** 2, kernel="save")).get_ylabel()
    'y'
    """
    check_fit("summary", fit, SubspaceFit)
    shown, column = _read_directions(directions, int(fit.dimension)), _read_response(fit, response)
    scores, values = _rows(fit, X, y, column)
    ax, link, weights = axes(ax), fit._training.fit_link().link, fit._weights()
    points = scores[:, shown].T
    point_count = CURVE_POINTS if len(shown) == 1 else GRID_POINTS
    grids = np.meshgrid(*(_span(each, point_count) for each in points))
    on_grid: Any = np.zeros((*grids[0].shape, scores.shape[1]), scores.dtype)
    on_grid[..., shown] = np.stack(grids, -1)

    if isinstance(link, Discriminant):
        labels = [str(label) for label in fit.names.classes or ()]
        draw = _classes_on_line if len(shown) == 1 else _classes_on_plane
        draw(ax, points, values, grids, np.asarray(link.probabilities(on_grid)), labels)
    else:
        means, name = np.asarray(link.predict(on_grid)), _response_name(fit, column)
        draw_means = _means_on_line if len(shown) == 1 else _means_on_plane
        draw_means(ax, points, values, grids, means[..., column], name)

    if X is None:
        ax.set_title("training rows", loc="right", fontsize="small", color="0.35")
    if fit.dimension == 0:
        ax.set_xticks([])
        note(ax, "No direction was found, so every score is 0.")
        return ax
    for axis, k in zip((ax.xaxis, ax.yaxis), shown, strict=False):
        label_direction(axis, f"direction {k + 1}", weights, k)
    if fit.dimension > len(shown):
        note(ax, f"{len(shown)} of {fit.dimension} directions; the link has the others at 0.")
    return ax


def _read_directions(directions: int | Sequence[int] | None, dimension: int) -> list[int]:
    if directions is None:
        return [0, 1] if dimension > 1 else [0]
    shown = np.ravel(directions).tolist()
    if len(shown) not in (1, 2) or len(set(shown)) < len(shown):
        raise ValueError(f"directions must be one index or two different ones, not {directions}.")
    for index in shown:
        reason = f", as the dimension is {dimension}"
        check_count("directions", index, 0, max(dimension - 1, 0), reason, sets_shape=False)
    return shown


def _read_response(fit: SubspaceFit, response: Any) -> int:
    names, y = fit.names.responses or (), fit._training.y
    if response in names:
        return names.index(response)
    reason = ", or the name of a column of y" if names else ""
    last = 0 if y is None else y.values.shape[1] - 1
    check_count("response", response, 0, last, reason, sets_shape=False)
    return response


def _response_name(fit: SubspaceFit, column: int) -> str:
    assert fit._training.y is not None
    names = fit.names.responses
    # An unnamed series has the name 0, None or "".
    if fit._training.y.values.shape[1] == 1 and not (names and names[0]):
        return "y"
    return variable_name(names, column, "y")


def _rows(fit: SubspaceFit, X: Any, y: Any, column: int) -> tuple[np.ndarray, np.ndarray]:
    """The padded scores (m, d), and one column of y or else its class codes."""
    if (X is None) != (y is None):
        raise ValueError("Give both X and y, or neither to show the training rows.")
    training = fit._training
    if X is None:
        n_rows = int(np.sum(training.is_included))
        scores = np.asarray(training.scores)[:n_rows]
        if training.y is None:
            return scores, np.asarray(training.indicators).argmax(0)[:n_rows]
        parts = training.y.values[:, column], training.y.offset.low, training.y.offset.high
        values, low, high = (np.asarray(part, np.float64) for part in parts)
        return scores, values[:n_rows] + low[column] + high[column]
    scores = np.atleast_2d(fit._padded_scores(X))
    if training.y is None:
        return scores, _codes(as_matrices(scores, np.asarray(y, object))[1], fit.names.classes)
    numbers, names = as_numbers("y", y)
    numbers, q = as_matrices(scores, np.asarray(numbers))[1], training.y.values.shape[1]
    if names and q > 1:
        numbers = numbers[:, column_positions("y", names, fit.names.responses)]
    check_shape("y", numbers, (None, q), f"have the {q} columns of the training data")
    return scores, numbers[:, column]


def _codes(labels: np.ndarray, classes: Labels) -> np.ndarray:
    try:
        return encode(labels[:, 0], classes or ())
    except KeyError as error:
        raise ValueError(f"y has the class {error}, which the training data lacked.") from None


def _span(scores: np.ndarray, count: int) -> np.ndarray:
    margin = 0.05 * np.ptp(scores) or 1
    return np.linspace(scores.min() - margin, scores.max() + margin, count)


def _means_on_line(ax: Axes, points: Any, y: Any, grids: Any, means: Any, name: str) -> None:
    ax.scatter(points[0], y, color="C0", **dots(len(y)))
    legend(ax, ax.plot(grids[0], means, color="C1", linewidth=2, zorder=3), ["fitted link"])
    ax.set_ylabel(name, **PLAIN)


def _means_on_plane(ax: Axes, points: Any, y: Any, grids: Any, means: Any, name: str) -> None:
    # A few extreme rows would otherwise take up the whole range of colours.
    low, high = np.quantile(y, [0.02, 0.98])
    colours = Normalize(low, high) if low < high else Normalize(y.min(), y.max())
    cloud = ax.scatter(points[0], points[1], c=y, norm=colours, **dots(len(y)))
    levels = np.unique(np.quantile(y, [0.1, 0.3, 0.5, 0.7, 0.9]))
    ax.contour(*grids, means, levels, norm=colours, linewidths=1.2, zorder=3)
    bar = ax.figure.colorbar(cloud, ax=ax, extend="both")
    bar.add_lines(levels, ["black"] * len(levels), 1.2)
    bar.set_label(f"{name}; lines are the fitted link", **PLAIN)


def _class_style(code: int, count: int) -> dict[str, Any]:
    return {"color": f"C{code}", "marker": MARKERS[code % len(MARKERS)], **dots(count)}


def _classes_on_line(
    ax: Axes, points: Any, codes: Any, grids: Any, chances: Any, labels: list[str]
) -> None:
    """Each class has a band, with its rows spread within it and its probability rising from 0."""
    # The golden ratio spreads the rows evenly, and the same way each time.
    heights = codes + 0.15 + 0.5 * (np.arange(len(codes)) * 0.618034 % 1)
    for code in range(len(labels)):
        rows = codes == code
        ax.scatter(points[0, rows], heights[rows], **_class_style(code, len(codes)))
        top = code + 0.8 * chances[:, code]
        ax.fill_between(grids[0], code, top, color=f"C{code}", alpha=0.15, linewidth=0)
        ax.plot(grids[0], top, color=f"C{code}", linewidth=1.2)
    ax.set_yticks(np.arange(len(labels)) + 0.4, labels, **PLAIN)
    ax.set_ylabel("class; curves are its probability, from 0 to 1")


def _classes_on_plane(
    ax: Axes, points: Any, codes: Any, grids: Any, chances: Any, labels: list[str]
) -> None:
    clouds = []
    for code in range(len(labels)):
        clouds.append(ax.scatter(*points[:, codes == code], **_class_style(code, len(codes))))
        rivals = np.delete(chances, code, -1).max(-1)
        lead = np.log(chances[..., code] + 1e-30) - np.log(rivals + 1e-30)
        ax.contourf(*grids, lead, [0, 100], colors=f"C{code}", alpha=0.12)
    legend(ax, clouds, labels)


def canonical_scores(
    fit: CCAFit,
    X: Any,
    Y: Any,
    *,
    held_out: tuple[Any, Any] | None = None,
    pair: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """One pair's score in Y against its score in X, with their correlation r.

    With many variables the training rows lie close to a line even for noise, so show others too.

    Parameters
    ----------
    fit : a `CCAFit`.
    X, Y : (n, p) and (n, q), the training rows.
    held_out : ``(X, Y)`` for rows that the fit has not seen.
    pair : its index, from 0.
    ax : the axes to draw on.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(60, 12))
    >>> Y = X[:, :5] ** 3
    >>> sdrjax.plot.canonical_scores(sdrjax.cca(X, Y), X, Y).get_xlabel().splitlines()[0]
    'pair 1 in X'
    """
    check_fit("canonical_scores", fit, CCAFit)
    check_count("pair", pair, 0, len(fit.correlations) - 1, sets_shape=False)
    if held_out is not None and not (isinstance(held_out, tuple | list) and len(held_out) == 2):
        raise ValueError("held_out must be a pair (X, Y).")
    samples = {"training": (X, Y)} | ({} if held_out is None else {"held out": held_out})
    scores = {name: _pair_scores(fit, views, pair) for name, views in samples.items()}
    ax, clouds, labels = axes(ax), [], []
    for code, (name, (u, v)) in enumerate(scores.items()):
        clouds.append(ax.scatter(u, v, **_class_style(code, len(u))))
        clouds[-1].set_zorder(2 + 1 / len(u))  # The smaller sample goes on top.
        labels.append(f"{name}, r = {np.corrcoef(u, v)[0, 1] if u.std() * v.std() else 0:.2f}")
    legend(ax, clouds, labels, loc="upper left")
    for axis, view in (ax.xaxis, "X"), (ax.yaxis, "Y"):
        label_direction(axis, f"pair {pair + 1} in {view}", fit._weights(view), pair)
    return ax


def _pair_scores(fit: CCAFit, views: Sequence[Any], pair: int) -> tuple[np.ndarray, np.ndarray]:
    u, v = map(np.atleast_2d, fit.transform(*views))
    check_shape("Y", v, u.shape, f"have one row for each of the {len(u)} rows of X")
    return u[:, pair], v[:, pair]
