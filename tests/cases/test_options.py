"""A bad option, or a matrix that is no covariance, is refused with its cause."""

from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest

import sdrjax
from tests.cases.subjects import COLUMNS, SUBJECTS, factor_data
from tests.helpers import exhaustive, linear_data, two_views

X, y = linear_data()
ROWS, VIEWS = factor_data(0)[0], two_views(q=12)
FROM_COVARIANCE = [
    sdrjax.treelets_from_covariance,
    partial(sdrjax.sparse_pca_from_covariance, n_components=2),
]


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (sdrjax.lasso, {"penalty": -1}, "penalty must be finite and at least 0, not -1"),
        (sdrjax.lasso, {"penalty": [1, 2]}, "penalty must be one number"),
        (sdrjax.lasso, {"penalty": "cv"}, "penalty must hold numbers"),
        (sdrjax.lasso, {"ridge": np.nan}, "ridge must be finite"),
        (sdrjax.lasso, {"tol": 0}, "tol must be above 0"),
        (sdrjax.lasso, {"loss": "hinge"}, "'squared', 'huber', 'logistic'"),
        (sdrjax.lasso, {"loss": "logistic", "penalty": 1}, "between 0 and 1"),
        (sdrjax.lasso, {"key": 3}, "key must be a JAX random key"),
        (sdrjax.lasso, {"n_folds": 1}, "n_folds must be an integer of at least 2"),
        (sdrjax.lasso, {"penalty_weights": [1, 1]}, "vector of 12 numbers"),
        (sdrjax.lasso, {"penalty_weights": 3 - np.arange(12), "penalty": 1}, "column 4"),
        (sdrjax.lasso, {"n_classes": 2, "penalty": 1}, "integers from 0 to 1"),
        (sdrjax.lasso_path, {"penalties": [1, -2]}, "not -2"),
        (sdrjax.lasso_path, {"penalties": []}, "number of penalties"),
        (sdrjax.single_index, {"penalty": -1}, "at least 0"),
        (sdrjax.sparse_sdr, {"n_directions": 13}, "from 1 to 12"),
        (sdrjax.sparse_sdr, {"n_directions": 1.5}, "integer"),
        (sdrjax.sparse_sdr, {"penalty": -1}, "at least 0"),
        (sdrjax.spline_sdr, {"n_directions": 7}, "from 1 to 6"),
        (sdrjax.spline_sdr, {"order": 0}, "order must be an integer of at least 1"),
        exhaustive(sdrjax.spline_sdr, {"penalty": -1, "n_directions": 1}, "at least 0"),
        (sdrjax.c3, {"order": 1, "n_knots": 0}, "n_knots must be an integer of at least 1"),
        (sdrjax.c3, {"n_knots": 50}, "more rows than variables .* Use spline_sdr"),
        exhaustive(sdrjax.c3, {"alpha": 0.7}, "alpha must be above 0 and at most 0.5, not 0.7"),
        (sdrjax.treelet_regression, {"dictionary": "all"}, "'union', 'level'"),
        (sdrjax.treelet_regression, {"level": 3}, "pass dictionary='level'"),
        (sdrjax.treelet_regression, {"dictionary": "level", "level": 12}, "from 0 to 11"),
        (sdrjax.hierarchical_selection, {"combine": "sum"}, "'product', 'rotation', or a function"),
        (sdrjax.hierarchical_selection, {"selection": "best"}, "'forward', 'lasso'"),
        (sdrjax.hierarchical_selection, {"max_terms": 60}, "from 1 to 59"),
        (sdrjax.hierarchical_selection, {"n_rounds": 10**8}, "would not fit in memory"),
        exhaustive(sdrjax.c3, {"level": 0}, "level must be above 0"),
        (sdrjax.sdr, {"kernel": "pca"}, "'sir', 'save', .* or a function"),
        (sdrjax.sdr, {"n_directions": 5, "n_slices": 5}, "from 1 to 4"),
        (sdrjax.sdr, {"n_slices": 1}, "n_slices must be an integer from 2"),
        (sdrjax.sdr, {"kernel": "spline", "n_slices": 70}, "fewer than the rows"),
        (sdrjax.sdr, {"level": 2}, "level must be above 0 and at most 1, not 2"),
        (
            sdrjax.choose_dimension,
            {"kernel": "dr", "rule": "test"},
            "'augmentation' for this kernel",
        ),
        (sdrjax.choose_dimension, {"n_resamples": 0}, "n_resamples must be"),
        (sdrjax.adaptive_sir, {"start": "zero"}, "'convex', 'ridge'"),
        (sdrjax.convex_sdr, {"max_variables": 501}, "to 500"),
        (sdrjax.seas, {"kernel": "save"}, "'sir', 'intra', 'pfc'"),
        (sdrjax.seas, {"penalty": [1, 2, 3]}, "one number or a pair"),
        (sdrjax.rifle, {"n_kept": 1, "n_directions": 2}, "from 2 to 12"),
        (sdrjax.trace_pursuit, {"kernel": "phd"}, "'sir', 'save', 'dr'"),
        (sdrjax.trace_pursuit, {"method": "backward"}, "'hybrid', 'stepwise', 'forward'"),
        exhaustive(sdrjax.trace_pursuit, {"level": 0}, "level must be above 0"),
        (sdrjax.sequential_sdr, {"block_size": 60}, "from 5 to 59"),
        (sdrjax.screen, {"method": "t"}, "'correlation', 'dcor'"),
        (sdrjax.screen, {"n_kept": 13}, "from 1 to 12"),
    ],
)
def test_a_bad_option_names_its_range(function, options, message):
    with pytest.raises(ValueError, match=message):
        function(X, y, **options)


@pytest.mark.parametrize(
    ("function", "rows", "options", "message"),
    [
        (sdrjax.sparse_cca, 60, {"penalty": (1, -2)}, "penalty must be finite .* not -2"),
        (sdrjax.sparse_cca, 60, {"penalty": [1, 2, 3]}, r"one number or an \(x, y\) pair"),
        (sdrjax.sparse_cca, 60, {"penalty": "cv"}, "penalty must hold numbers"),
        (sdrjax.sparse_cca, 60, {"penalty": 1, "tol": 0}, "tol must be above 0"),
        (sdrjax.sparse_cca, 20, {"penalty": 0}, r"fewer columns \(24\) than rows \(20\)"),
        (sdrjax.cca, 20, {}, "Use sparse_cca"),
        (sdrjax.cca, 60, {"ridge": -1}, "ridge must be finite and at least 0"),
        (sdrjax.pmd, 60, {"bounds": (2, 0.9)}, "bounds must be at least 1.* not 0.9"),
        (sdrjax.cca_test, 5, {}, "at least 6"),
        (sdrjax.cca_test, 60, {"n_resamples": 0}, "n_resamples must be"),
    ],
)
def test_a_bad_option_for_two_views_names_its_range(function, rows, options, message):
    with pytest.raises(ValueError, match=message):
        function(*(view[:rows] for view in VIEWS), n_pairs=2, **options)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("treelets", {"similarity": "cosine"}, "'absolute', 'signed'"),
        ("treelets", {"n_levels": 12}, "from 0 to 11"),
        ("treelets", {"covariance_weight": -1}, "at least 0, not -1"),
        ("best_basis", {"n_components": 13}, "from 1 to 12"),
        ("treelet_bootstrap", {"confidence": 95}, "at most 1, not 95"),
        ("treelet_bootstrap", {"key": 3}, "key must be a JAX random key"),
        ("treelet_covariance", {"level": 12}, "from 0 to 11"),
        ("threshold_covariance", {"threshold": -1}, "at least 0, not -1"),
        ("sparse_pca", {"n_components": 13}, "from 1 to 12"),
        ("sparse_pca", {"method": "lars"}, "'power', 'diagonal', 'elastic_net', 'fantope'"),
        ("sparse_pca", {"penalty": -1}, "at least 0, not -1"),
        ("sparse_pca", {"penalty": [1, 2, 3]}, "vector of 2 numbers"),
        ("sparse_pca", {"penalty": [1, 2], "method": "fantope"}, "one number"),
        ("sparse_pca", {"ridge": 1}, "method='elastic_net'"),
        ("sparse_ica", {"threshold": -1}, "at least 0, not -1"),
        ("sparse_ica", {"key": 3}, "key must be a JAX random key"),
        ("sparse_ica", {"tol": 0}, "tol must be above 0"),
    ],
)
def test_a_bad_option_for_one_table_names_its_range(name, options, message):
    with pytest.raises(ValueError, match=message):
        SUBJECTS[name](ROWS, **options)


@pytest.mark.parametrize("function", FROM_COVARIANCE)
def test_a_matrix_that_is_no_covariance_is_refused(function):
    def altered(row, column, value):
        S = np.cov(ROWS.T)
        S[row, column] = value
        return pd.DataFrame(S, columns=COLUMNS)

    for S, message in [
        (ROWS, "S must be a square"),
        (altered(2, 2, np.nan), "NaN.* column 'gene c'"),
        (altered([2, 5], [5, 2], np.inf), "NaN.* column 'gene c'"),
        (altered(2, 2, -1), "negative variance"),
        (altered([2, 5], [5, 2], 100), "Column 'gene c' .* correlation beyond 1"),
        (altered(2, 5, 0), "not symmetric, first in column 'gene c'"),
    ]:
        with pytest.raises(ValueError, match=message):
            function(S)


def test_a_batch_of_fits_says_how_to_use_it():
    fits = jax.vmap(partial(sdrjax.lasso, penalty=0.1))(np.stack([X, X]), np.stack([y, y]))
    with pytest.raises(ValueError, match="batch of fits"):
        fits.predict(X)
