from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pytest

import sdrjax
from tests.helpers import ROOT, r_squared, read_shared


def out_of_fold(X, y, estimator=sdrjax.sparse_sdr):
    fold = np.arange(len(y)) % 5
    predicted = np.empty_like(y)
    for k in range(5):
        predicted[fold == k] = estimator(X[fold != k], y[fold != k]).predict(X[fold == k])
    return predicted


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "lasso_r_squared"),
    [
        ("riboflavin/riboflavin.csv.gz", 0.740),
        ("eyedata/eyedata.csv", 0.584),
        ("gasoline/gasoline.csv", 0.975),
    ],
)
def test_prediction_is_close_to_the_lasso(name, lasso_r_squared):
    table = read_shared(name)
    y = table.iloc[:, 0].to_numpy()
    assert r_squared(y, out_of_fold(table.iloc[:, 1:], y)) > lasso_r_squared - 0.02


@pytest.mark.parametrize("dictionary", ["union", "level"])
@pytest.mark.exhaustive
def test_treelet_regression_on_spectra(dictionary):
    table = read_shared("gasoline/gasoline.csv")
    y, estimator = (
        table.iloc[:, 0].to_numpy(),
        partial(sdrjax.treelet_regression, dictionary=dictionary),
    )
    assert r_squared(y, out_of_fold(table.iloc[:, 1:], y, estimator)) >= 0.97


@pytest.mark.exhaustive
def test_lymphoma_classes():
    table = read_shared("lymphoma/lymphoma.csv.gz").iloc[:60]
    labels = table.iloc[:, 0].astype(str).to_numpy(object)
    assert np.mean(out_of_fold(table.iloc[:, 1:], labels) == labels) > 0.9


@pytest.mark.exhaustive
def test_yeast_responses():
    X, Y = read_shared("yeast/chip.csv.gz"), read_shared("yeast/expression.csv")
    held_out = np.arange(len(X)) % 5 == 0
    fit = sdrjax.sparse_sdr(X[~held_out], Y[~held_out])
    assert fit.dimension >= 2
    assert r_squared(Y[held_out].to_numpy(), fit.predict(X[held_out])) > 0.1


@pytest.mark.exhaustive
def test_the_quickstarts_ten_lines_analyse_riboflavin():
    text = (ROOT / "docs" / "quickstart.md").read_text(encoding="utf-8")
    lines = [line.removeprefix(">>> ") for line in text.splitlines() if line.startswith(">>> ")]
    lines[2:4] = "X = read_shared('riboflavin/riboflavin.csv.gz')", "y = X.pop('y')"
    printed = []
    names = {"read_shared": read_shared, "print": printed.append}
    exec("\n".join(lines), names)
    assert len(lines) <= 10
    assert "YXLD_at" in names["fit"].table()["variable"][:10]
    assert printed[0] > 0.5
    assert all(label.get_text() in names["X"] for label in names["ax"].get_yticklabels())
    assert len(plt.get_fignums()) == 2
