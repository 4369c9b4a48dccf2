"""Each plot draws the numbers that it claims to, under the users' own names."""

import dataclasses
import functools

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from scipy.cluster.hierarchy import to_tree

import sdrjax
from sdrjax import plot
from sdrjax._plot.dendrogram import condense
from tests.helpers import correlations, linear_data, two_views

# As mathematics, the first would not parse; and a legend would drop the second.
NAMES = [r"$\bad{ {0} $", "b", "_hidden", "d", "e", 2024, *"ghijkl"]
VALUES, y = linear_data()
X, X_NEW = (pd.DataFrame(linear_data(seed)[0], columns=NAMES) for seed in (0, 1))
y_new = linear_data(1)[1]
Y, Y_NEW = two_views()[1], two_views(1)[1]
CLASSES = np.array([r"$\low{$", "_middle", "top"])
LABELS = CLASSES[np.digitize(y, [-1, 1])]
FITS = {
    "one": lambda: sdrjax.sdr(X, y, n_directions=1),
    "three": lambda: sdrjax.sdr(X, y, n_directions=3),
    "classes": lambda: sdrjax.sdr(X, LABELS, n_directions=2),
    "lasso": lambda: sdrjax.lasso(X, y),
    "path": lambda: sdrjax.lasso_path(X, y, n_penalties=3),
    "cca": lambda: sdrjax.cca(X, Y),
    "ladle": lambda: sdrjax.choose_dimension(X, y, rule="ladle"),
    "stability": lambda: sdrjax.stability_selection(
        functools.partial(sdrjax.screen, n_kept=3), X, y
    ),
    "best": lambda: sdrjax.best_basis(X, n_components=2),
}
PLOTS = {
    "summary": lambda **o: plot.summary(fitted("three"), **o),
    "canonical_scores": lambda **o: plot.canonical_scores(fitted("cca"), X, Y, **o),
    "loadings": lambda **o: plot.loadings(fitted("lasso"), **o),
    "path": lambda **o: plot.path(fitted("path"), **o),
    "frequencies": lambda **o: plot.frequencies(fitted("stability"), **o),
    "dendrogram": lambda **o: plot.dendrogram(fitted("best"), **o),
    "basis": lambda **o: plot.basis(fitted("best"), **o),
    "tuning": lambda **o: plot.tuning(fitted("lasso"), **o),
    "energy": lambda **o: plot.energy(fitted("best"), **o),
    "eigenvalues": lambda **o: plot.eigenvalues(fitted("ladle"), **o),
    "ladle": lambda **o: plot.ladle(fitted("ladle"), **o),
}
NAMING = list(PLOTS)[:7]


@functools.cache
def fitted(name):
    return FITS[name]()


def drawn_text(ax):
    ax.figure.canvas.draw()
    return "\n".join(text.get_text() for text in ax.figure.findobj(Text))


def row_names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_every_plot_is_listed():
    assert set(PLOTS) == set(plot.__all__)


@pytest.mark.parametrize("name", PLOTS)
def test_it_draws_on_the_given_axes_alone_and_names_stay_text(name):
    figure, (other, ax) = plt.subplots(1, 2)
    assert PLOTS[name](ax=ax) is ax
    assert ax.has_data()
    assert not other.has_data()
    assert plt.get_fignums() == [figure.number]
    assert (NAMES[0] in drawn_text(ax)) == (name in NAMING)


@pytest.mark.parametrize("rows", [(None, None), (X_NEW, y_new)], ids=["training", "new"])
def test_a_summary_shows_the_scores_and_the_predictions(rows):
    fit, (X_shown, y_shown) = fitted("one"), (X, y) if rows[0] is None else rows
    ax, scores = plot.summary(fit, *rows), np.asarray(fit.transform(X_shown))[:, 0]
    np.testing.assert_allclose(ax.collections[0].get_offsets(), np.c_[scores, y_shown], atol=1e-4)
    assert (ax.get_title("right") == "training rows") == (rows[0] is None)
    curve = np.interp(scores, *ax.lines[0].get_data())
    np.testing.assert_allclose(curve, fit.predict(X_shown), atol=5e-3)


def test_a_summary_of_two_directions_colours_by_y():
    ax = plot.summary(fitted("three"), directions=(2, 0))
    scores = np.asarray(fitted("three").transform(X))
    np.testing.assert_allclose(ax.collections[0].get_offsets(), scores[:, [2, 0]], atol=1e-4)
    np.testing.assert_allclose(ax.collections[0].get_array(), y, atol=1e-4)
    assert ax.get_xlabel().startswith("direction 3")
    assert "2 of 3 directions" in drawn_text(ax)


def test_each_class_has_its_rows_and_the_region_where_it_is_predicted():
    fit = fitted("classes")
    ax, scores = plot.summary(fit, X, LABELS), np.asarray(fit.transform(X))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(CLASSES)
    for label, cloud, region in zip(
        CLASSES, ax.collections[::2], ax.collections[1::2], strict=True
    ):
        np.testing.assert_allclose(cloud.get_offsets(), scores[label == LABELS], atol=1e-4)
        inside = region.get_paths()[0].contains_points(scores)
        np.testing.assert_array_equal(inside, fit.predict(X) == label)
    assert CLASSES[0] in drawn_text(plot.summary(fit, directions=0))


def test_a_summary_picks_a_response_by_name_and_keeps_its_offset():
    responses = pd.DataFrame({"first": np.sin(y), "$time{$": 1.7e9 + y})
    fit = sdrjax.sdr(X, responses, n_directions=1)
    for rows in (), (X, responses.iloc[:, ::-1]):
        ax = plot.summary(fit, *rows, response="$time{$")
        np.testing.assert_allclose(ax.collections[0].get_offsets()[:, 1] - 1.7e9, y, atol=1e-4)
        assert np.ptp(ax.lines[0].get_ydata()) == pytest.approx(1.1 * np.ptp(y), rel=0.5)
        assert "$time{$" in drawn_text(ax)


def test_eigenvalues_past_the_kernels_rank_are_not_negative():
    assert fitted("classes").eigenvalues.min() == fitted("ladle").eigenvalues.min() == 0


def test_a_fit_of_nothing_says_so():
    fit = sdrjax.sdr(X, y, level=1e-30)
    assert fit.dimension == 0
    assert "No direction was found" in drawn_text(plot.summary(fit))
    assert "0 chosen among 12" in drawn_text(plot.loadings(fit))


def test_canonical_scores_state_both_correlations():
    fit = fitted("cca")
    ax = plot.canonical_scores(fit, X, Y, held_out=(X_NEW, Y_NEW))
    new = fit.transform(X_NEW, Y_NEW)
    np.testing.assert_allclose(ax.collections[1].get_offsets(), np.hstack(new))
    assert f"training, r = {fit.correlations[0]:.2f}" in drawn_text(ax)
    assert f"held out, r = {correlations(*new)[0]:.2f}" in drawn_text(ax)


def test_loadings_are_standardised_and_in_order():
    ax = plot.loadings(fitted("lasso"), max_variables=3)
    expected = (fitted("lasso").coef * VALUES.std(0))[np.array([0, 2, 5])]
    assert row_names(ax) == [NAMES[0], "_hidden", "2024"]
    np.testing.assert_allclose(ax.containers[0].datavalues, expected, rtol=1e-4)
    assert "The top 3 of" in drawn_text(ax)


def test_a_dense_direction_is_not_hidden_by_a_sparse_one():
    vectors = np.zeros((12, 2))
    vectors[:4, 0], vectors[4:, 1] = 4**-0.5, 8**-0.5
    ax = plot.loadings(dataclasses.replace(fitted("best"), vectors=vectors), max_variables=4)
    assert [np.count_nonzero(bars.datavalues) for bars in ax.containers] == [2, 2]


def test_a_path_draws_every_curve_and_names_the_largest():
    fit = fitted("path")
    ax, curves = plot.path(fit, max_variables=2), np.asarray(fit.coefs)[::-1] * VALUES.std(0)
    _, grey, *named = (line.get_ydata() for line in ax.lines)
    np.testing.assert_allclose(named, curves.T[[0, 2]], atol=1e-4)
    assert np.nansum(np.abs(grey)) == pytest.approx(
        np.abs(np.delete(curves, [0, 2], 1)).sum(), 1e-4
    )
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [NAMES[0], "_hidden"]


def test_tuning_draws_what_was_tried_with_its_errors():
    curve = jax.device_get(fitted("lasso").tuning)
    tried = np.flatnonzero(curve.evaluated)[:40][::-1]
    short = dataclasses.replace(curve, evaluated=np.isin(np.arange(len(curve.loss)), tried), best=3)
    ax = plot.tuning(dataclasses.replace(fitted("lasso"), tuning=jax.tree.map(np.asarray, short)))
    bars = np.array(ax.collections[0].get_segments())
    np.testing.assert_allclose(bars[:, 0, 0], curve.penalties[tried], rtol=1e-6)
    np.testing.assert_allclose(bars[..., 1].mean(1), curve.loss[tried], rtol=1e-6)
    np.testing.assert_allclose(np.ptp(bars[..., 1], 1) / 2, curve.error[tried], rtol=1e-5)
    assert f"chosen: {curve.penalties[3]:.4g}" in drawn_text(ax)


def test_tuning_leaves_out_fits_that_lack_a_direction():
    settings = np.array([[0.8, 0.2], [0.4, 0.1], [0.1, 0.1]])
    curve = sdrjax.Tuning(
        settings, np.array([99.5, -1, -0.9]), np.full(3, 0.1), np.ones(3, bool), np.int32(1)
    )
    ax = plot.tuning(dataclasses.replace(fitted("cca"), tuning=curve))
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[0.1, -0.9], [0.2, -1]])


def test_curves_are_the_results_own():
    choice, best = fitted("ladle"), fitted("best")
    np.testing.assert_array_equal(plot.ladle(choice).lines[0].get_ydata(), choice.criterion)
    np.testing.assert_array_equal(plot.eigenvalues(choice).lines[1].get_ydata(), choice.eigenvalues)
    np.testing.assert_array_equal(np.float32(plot.energy(best).lines[0].get_ydata()), best.energies)
    ax, stable = plot.frequencies(fitted("stability")), fitted("stability").table()
    assert (row_names(ax), list(ax.containers[0].datavalues)) == tuple(stable.values())[:2]


def test_a_basis_is_drawn_in_proportion():
    best = fitted("best")
    for ax in plot.basis(best), plot.basis(best.tree, level=best.level, n_components=2):
        for vector, stems in zip(np.asarray(best.vectors).T, ax.collections, strict=True):
            heights = np.diff(np.array(stems.get_segments())[..., 1])[:, 0]
            np.testing.assert_allclose(heights / np.linalg.norm(heights), vector[vector != 0], 1e-4)


@pytest.mark.parametrize("p", [12, 300])
def test_the_branches_are_scipys_clusters(p):
    tree = sdrjax.treelets(linear_data(p=p)[0])
    nodes, root = to_tree(tree.linkage(), rd=True)[1], condense(tree)
    smaller_sides = sorted(min(node.left.count, node.right.count) for node in nodes[p:])
    assert len(root.leaves()) == min(p, 40)
    pending = [root]
    while pending:
        branch = pending.pop()
        pending += [part for part in branch.parts if part.parts]
        node = nodes[p + branch.level - 1]
        sides = sorted((node.left, node.right), key=lambda side: -side.count)
        assert [part.size for part in branch.parts] == [side.count for side in sides]
        assert sides[1].count >= smaller_sides[-min(p, 40) + 1]
        assert all(leaf.leader in node.pre_order() for leaf in branch.leaves())


def test_an_unfinished_tree_shows_every_variable():
    ax = plot.dendrogram(sdrjax.treelets(X, n_levels=3))
    assert sorted(row_names(ax)) == sorted(map(str, NAMES))
    assert sum(len(set(line.get_ydata())) == 2 for line in ax.lines) == 3


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.summary(fitted("lasso")), "draws a SubspaceFit, not a LassoFit"),
        (lambda: plot.summary(fitted("one"), X), "both X and y"),
        (lambda: plot.summary(fitted("one"), X, y[1:]), "each of the 60 rows"),
        (lambda: plot.summary(fitted("one"), directions=1), "from 0 to 0, as the dimension is 1"),
        (lambda: plot.summary(fitted("three"), directions=(1, 1)), "two different"),
        (lambda: plot.summary(fitted("one"), response="z"), "response must be"),
        (lambda: plot.summary(fitted("classes"), X, ["new"] * 60), "the class 'new'"),
        (lambda: plot.canonical_scores(fitted("cca"), X, Y[1:]), "each of the 60 rows"),
        (lambda: plot.canonical_scores(fitted("cca"), X, Y, held_out=X), "a pair"),
        (lambda: plot.canonical_scores(fitted("cca"), X, Y, pair=1), "from 0 to 0"),
        (lambda: plot.loadings(fitted("lasso"), view="Y"), "view must be one of 'X'"),
        (lambda: plot.tuning(fitted("one")), "no tuning curve"),
        (lambda: plot.basis(fitted("best"), level=2), "a level of its own"),
        (lambda: plot.dendrogram(fitted("best"), level=12), "from 0 to 11"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_no_figure(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
    assert plt.get_fignums() == []
