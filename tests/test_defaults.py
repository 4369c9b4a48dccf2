"""Every supervised estimator, at its defaults, on each real data set that suits it."""

from contextlib import nullcontext

import numpy as np
import pytest

import sdrjax
from tests.helpers import r_squared, read_shared

pytestmark = pytest.mark.exhaustive


def with_response(name):
    table = read_shared(name)
    return table.iloc[:, 1:], table.iloc[:, 0]


def athletes():
    table = read_shared("ais/ais.csv")
    return np.log(table[["SSF", "Wt", "Hg", "Ht", "WCC", "RCC", "Hc", "Ferr"]]), table["LBM"]


def mussels():
    table = read_shared("mussels/mussels.csv")
    return table.drop(columns="M"), table["M"]


def two_files(x_name, y_name, column=slice(None)):
    return read_shared(x_name), read_shared(y_name).loc[:, column]


DATA = {
    "ais": athletes,
    "mussels": mussels,
    "riboflavin": lambda: with_response("riboflavin/riboflavin.csv.gz"),
    "eyedata": lambda: with_response("eyedata/eyedata.csv"),
    "gasoline": lambda: with_response("gasoline/gasoline.csv"),
    "lymphoma": lambda: with_response("lymphoma/lymphoma.csv.gz"),
    "subtypes": lambda: two_files(
        "breast_tcga/train_mrna.csv", "breast_tcga/train_subtype.csv", "subtype"
    ),
    "diets": lambda: two_files("nutrimouse/lipid.csv", "nutrimouse/design.csv", "diet"),
    "lipids": lambda: two_files("nutrimouse/gene.csv", "nutrimouse/lipid.csv"),
    "yeast": lambda: two_files("yeast/chip.csv.gz", "yeast/expression.csv"),
    "mirna": lambda: two_files("breast_tcga/train_mrna.csv", "breast_tcga/train_mirna.csv"),
}
TALL, VIEWS = ["ais", "mussels", "diets", "yeast"], ["lipids", "yeast", "mirna"]
RESPONSES = [name for name in DATA if name != "mirna"]
SUITED = {
    **dict.fromkeys(
        [
            *("lasso", "lasso_path", "sparse_sdr", "spline_sdr", "lasso_sir", "adaptive_sir"),
            *("convex_sdr", "seas", "rifle", "trace_pursuit", "sequential_sdr", "screen"),
            *("treelet_regression", "hierarchical_selection"),
        ],
        RESPONSES,
    ),
    **dict.fromkeys(["sdr", "choose_dimension", "shrinkage_sir", "cise", "c3"], TALL),
    **dict.fromkeys(["sparse_cca", "pmd", "cca_test"], VIEWS),
    "single_index": ["ais", "mussels", "riboflavin", "eyedata", "gasoline"],
    "cca": ["yeast"],
}


@pytest.mark.parametrize(
    ("estimator", "data"), [(name, data) for name in SUITED for data in SUITED[name]]
)
def test_defaults_find_the_signal_without_a_warning(estimator, data):
    X, y = DATA[data]()
    # The 21 lipids depend on more genes than a screen can pass on from 40 mice, and it says so.
    is_full = (estimator, data) == ("convex_sdr", "lipids")
    with pytest.warns(UserWarning, match="uses all 20") if is_full else nullcontext():
        fit = getattr(sdrjax, estimator)(X, y)
    assert fit.status == sdrjax.Status.OK
    assert "nan" not in str(fit).split()
    assert getattr(fit, "dimension", 1) >= 1
    for field in ("correlations", "scores"):
        assert np.max(getattr(fit, field, 1)) > 0
    if hasattr(fit, "predict"):
        predicted = np.asarray(fit.predict(X))
        predicted = predicted[:, -1] if estimator == "lasso_path" else predicted
        # Each must beat the best constant on its training rows.
        if fit.names.classes:
            gain = np.mean(predicted == y) - y.value_counts(normalize=True).max()
        else:
            gain = r_squared(y.to_numpy(), predicted)
        assert gain > 0.05
