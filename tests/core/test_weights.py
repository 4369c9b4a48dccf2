"""A result's table holds its own numbers under the users' names, for pandas and for polars."""

from functools import partial

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

import sdrjax
from tests.helpers import linear_data, two_views

NAMES = ["{0} $x$", "b", 2024, *"defghijkl"]
VALUES, y = linear_data()
VALUES = VALUES * np.geomspace(1e-3, 1e3, 12)
X, Y = pd.DataFrame(VALUES, columns=NAMES), two_views()[1]


def framed(table):
    frame = pd.DataFrame(table)
    assert pl.DataFrame(table).to_dict(as_series=False) == frame.to_dict("list") == table
    return frame


def spread(frame, columns):
    """The columns as (p, k), with zeros for the variables that are not listed."""
    return frame.set_index("variable")[columns].reindex(map(str, NAMES), fill_value=0).to_numpy()


@pytest.mark.parametrize(
    ("call", "field", "columns"),
    [
        (lambda: sdrjax.sdr(X, y), "directions", ["direction_1"]),
        (lambda: sdrjax.lasso(X, y), "coef", ["coef"]),
        (
            lambda: sdrjax.lasso(X, pd.DataFrame({"u": y, "v": -y}), penalty=0.3),
            "coef",
            ["coef_u", "coef_v"],
        ),
    ],
    ids=["sdr", "lasso", "group"],
)
def test_weights_in_units_come_with_their_importance(call, field, columns):
    result = call()
    frame, weights = framed(result.table()), np.reshape(getattr(result, field), (12, -1))
    assert frame.columns.tolist() == ["variable", *columns, "importance"]
    assert len(frame) == result.support.sum()
    assert frame.importance.is_monotonic_decreasing
    np.testing.assert_array_equal(spread(frame, columns), weights[:, : len(columns)])
    expected = np.linalg.norm(weights, axis=1) * VALUES.std(0)
    np.testing.assert_allclose(spread(frame, "importance"), expected, rtol=1e-4)


def test_weights_without_units_stand_alone():
    best, found = sdrjax.best_basis(X, n_components=2), sdrjax.screen(X, y, n_kept=3)
    np.testing.assert_array_equal(
        spread(framed(best.table()), ["vector_1", "vector_2"]), best.vectors
    )
    assert framed(found.table()).to_dict("list") == {
        "variable": [str(NAMES[j]) for j in found.ranking[:3]],
        "score": found.scores[found.ranking[:3]].tolist(),
    }
    stable = sdrjax.stability_selection(partial(sdrjax.screen, n_kept=3), X, y)
    frame = framed(stable.table())
    np.testing.assert_array_equal(spread(frame, "frequency"), stable.frequencies)
    assert frame.is_kept.tolist() == (frame.frequency >= 0.6).tolist()
    assert 0 < frame.is_kept.sum() < len(frame)


def test_two_views_and_a_path_are_stacked():
    fit, path = sdrjax.cca(X, Y), sdrjax.lasso_path(X, y, n_penalties=3)
    x, y_side = (part for _, part in framed(fit.table()).groupby("view"))
    np.testing.assert_array_equal(spread(x, ["pair_1"]), fit.x_directions)
    np.testing.assert_allclose(
        y_side.sort_values("variable").importance, np.abs(fit.y_directions[:, 0]) * Y.std(0), 1e-4
    )
    frame = framed(path.table())
    for penalty, coef in zip(path.penalties.tolist(), path.coefs, strict=True):
        np.testing.assert_array_equal(spread(frame[frame.penalty == penalty], "coef"), coef)


def test_a_trees_merges_rebuild_its_basis():
    tree, basis = sdrjax.treelets(X), pd.DataFrame(np.eye(12), columns=list(map(str, NAMES)))
    for merge in framed(tree.table()).itertuples():
        cos, sin, slots = merge.first_weight, merge.second_weight, [merge.first, merge.second]
        basis[slots] = basis[slots].to_numpy() @ [[cos, -sin], [sin, cos]]
    np.testing.assert_allclose(basis, tree.basis(), atol=1e-5)


@pytest.mark.exhaustive
def test_factors_bands_and_terms():
    factors = sdrjax.sparse_pca(X, n_components=1, penalty=0.3, standardize=True)
    np.testing.assert_array_equal(spread(framed(factors.table()), ["loading_1"]), factors.loadings)
    bands = sdrjax.treelet_bootstrap(X, n_components=2, level=8, n_resamples=9, standardize=True)
    second = framed(bands.table()).query("vector == 2")
    expected = np.stack([bands.vectors, bands.lower, bands.upper], -1)[:, 1]
    np.testing.assert_array_equal(spread(second, ["weight", "lower", "upper"]), expected)
    terms = sdrjax.hierarchical_selection(X, y)
    frame = framed(terms.table())
    assert tuple(frame.term) == terms.terms
    np.testing.assert_array_equal(frame.coef, terms.coef[: terms.n_terms])


def test_a_fit_of_nothing_has_an_empty_table():
    frame = framed(sdrjax.sdr(X, y, level=1e-30).table())
    assert (frame.columns.tolist(), len(frame)) == (["variable", "importance"], 0)


def test_a_table_needs_one_valid_fit_with_values():
    fits = jax.vmap(sdrjax.screen, (None, 0))(VALUES, np.stack([y, y * np.nan]))
    assert jax.tree.map(lambda leaf: leaf[0], fits).table()["variable"][0] == "x0"
    with pytest.raises(ValueError, match=r"not a batch of shape \(2,\)"):
        fits.table()
    with pytest.raises(ValueError, match="INVALID_INPUT"):
        jax.tree.map(lambda leaf: leaf[1], fits).table()
    with pytest.raises(ValueError, match="outside jit"):
        jax.eval_shape(lambda y: sdrjax.screen(VALUES, y).table(), y)
