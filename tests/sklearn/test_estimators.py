import inspect
import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import sdrjax
from sdrjax.sklearn import SDR, Lasso, Screen, SparseCCA, SparseSDRClassifier, Treelets
from tests.helpers import correlations, in_tiers, linear_data, two_views, with_column

FUNCTIONS = {
    **dict.fromkeys(["SparseSDR", "SparseSDRRegressor", "SparseSDRClassifier"], sdrjax.sparse_sdr),
    "SDR": sdrjax.sdr,
    "Lasso": sdrjax.lasso,
    "Screen": sdrjax.screen,
    "SparseCCA": sdrjax.sparse_cca,
    "SparsePCA": sdrjax.sparse_pca,
    "Treelets": sdrjax.best_basis,
}
COLUMNS = [f"gene {letter}" for letter in "abcdefghijkl"]
(VALUES, y), (NEW, y_new) = linear_data(), linear_data(1)
X, X_NEW = (pd.DataFrame(values, columns=COLUMNS) for values in (VALUES, NEW))
Y, LABELS = two_views()[1], np.array([30, 10, 20])[np.digitize(y, [-1, 1])]


@pytest.mark.parametrize("name", sdrjax.sklearn.__all__)
def test_the_parameters_are_the_functions_options(name):
    options = {
        option.name.replace("key", "random_state"): option.default
        for option in inspect.signature(FUNCTIONS[name]).parameters.values()
        if option.kind is option.KEYWORD_ONLY
        and option.name not in ("n_classes", "progress", "groups")
    }
    parameters = getattr(sdrjax.sklearn, name)().get_params()
    assert parameters.keys() == options.keys()
    fit_options = inspect.signature(getattr(sdrjax.sklearn, name).fit).parameters
    assert ("groups" in fit_options) == ("groups" in inspect.signature(FUNCTIONS[name]).parameters)
    assert all(
        options[key] in (value, inspect.Parameter.empty) for key, value in parameters.items()
    )


@pytest.mark.parametrize("estimator", in_tiers(FUNCTIONS, ["Screen"]))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learns_checks(estimator):
    model = getattr(sdrjax.sklearn, estimator)()
    results = estimator_checks.check_estimator(model, on_fail=None, on_skip=None)
    others = {r["check_name"]: r["exception"] for r in results if r["status"] != "passed"}
    assert others.keys() == {"check_array_api_input"}, others
    assert len(results) > 40


@pytest.mark.parametrize("estimator", in_tiers(FUNCTIONS, ["SDR", "Lasso", "Screen"]))
def test_it_gives_its_functions_numbers(estimator):
    options = {"n_components": 2} if estimator in ("SparsePCA", "Treelets") else {}
    model = getattr(sdrjax.sklearn, estimator)(**options)
    target = {"SparseCCA": Y, "SparseSDRClassifier": LABELS.astype(str)}.get(estimator, y)
    result = FUNCTIONS[estimator](X, *[target][len(options) :], **options)
    model = pickle.loads(pickle.dumps(clone(model).fit(X, target)))
    assert model.result_.table() == result.table()
    assert model.feature_names_in_.tolist() == COLUMNS
    if hasattr(model, "predict"):
        np.testing.assert_array_equal(model.predict(X_NEW), result.predict(X_NEW))
        return
    scores = model.set_output(transform="pandas").transform(X_NEW.set_axis(range(5, 65)))
    assert scores.index[0] == 5
    assert scores.columns.tolist() == model.get_feature_names_out().tolist()
    expected = NEW[:, result.support] if estimator == "Screen" else result.transform(X_NEW)
    expected = expected[0] if estimator == "SparseCCA" else expected
    np.testing.assert_array_equal(scores, expected[:, : scores.shape[1]])
    assert not np.any(expected[:, scores.shape[1] :])


def test_the_lassos_attributes_give_its_predictions():
    model = Lasso(random_state=3).fit(X, y)
    np.testing.assert_allclose(
        NEW @ model.coef_ + model.intercept_, model.predict(X_NEW), atol=1e-4
    )
    tuning = sdrjax.lasso(X, y, key=jax.random.key(3)).tuning
    np.testing.assert_array_equal(model.result_.tuning.loss, tuning.loss)
    assert model.penalty_ == tuning.penalties[tuning.best]


def test_a_grid_search_over_a_pipeline_of_polars_frames():
    model = make_pipeline(Screen(), SDR(n_directions=1), LinearRegression())
    search = GridSearchCV(model.set_output(transform="polars"), {"screen__n_kept": [1, 12]}, cv=2)
    search.fit(pl.DataFrame(np.vstack([VALUES, NEW]), COLUMNS), np.r_[y, y_new])
    assert search.best_params_ == {"screen__n_kept": 12}
    assert search.best_score_ > 0.8
    assert search.best_estimator_["sdr"].result_.table()["variable"][0] == "gene a"


def test_few_integers_are_classes_except_to_a_regressor():
    pipeline = make_pipeline(SDR(), LogisticRegression()).fit(X, LABELS)
    assert pipeline["sdr"].result_.names.classes == (10, 20, 30)
    assert pipeline.score(X, LABELS) > 0.8
    assert SDR().fit(X, 1.0 * LABELS).result_.names.classes is None
    assert SDR().fit(X, np.int64(100 * y)).result_.names.classes is None
    np.testing.assert_array_equal(Lasso().fit(X, y > 0).coef_, Lasso().fit(X, 1.0 * (y > 0)).coef_)
    with pytest.raises(ValueError, match="labels, not numbers"):
        Lasso().fit(X, np.where(y > 0, "high", "low"))


def test_no_direction_leaves_the_next_step_predicting_the_mean():
    pipeline = make_pipeline(SDR(level=1e-30), LinearRegression()).fit(X, y)
    assert pipeline["sdr"].dimension_ == 0
    np.testing.assert_allclose(pipeline.predict(X_NEW), y.mean(), atol=1e-5)


def test_errors_name_the_column():
    with pytest.raises(ValueError, match=r"NaN.* column 'gene d'"):
        Lasso().fit(pd.DataFrame(with_column(VALUES, 3, np.nan), columns=COLUMNS), y)
    with pytest.raises(ValueError, match="Column 'site'"):
        Lasso().fit(X.assign(site="north"), y)
    with pytest.raises(ValueError, match="same order"):
        Lasso().fit(X, y).predict(X_NEW.iloc[:, ::-1])


def test_a_whole_tree_can_be_undone():
    model = Treelets().fit(X)
    scores = model.transform(X_NEW)
    np.testing.assert_allclose(scores, (NEW - VALUES.mean(0)) @ model.components_.T, atol=1e-4)
    np.testing.assert_allclose(model.inverse_transform(scores), NEW, atol=1e-4)
    assert not hasattr(Treelets(n_components=2), "inverse_transform")


@pytest.mark.exhaustive
def test_a_grid_search_ranks_pairs_by_held_out_correlation():
    X, Y = two_views(n=120)
    with pytest.warns(UserWarning, match="every coefficient to zero"):
        search = GridSearchCV(SparseCCA(), {"penalty": [5.0, 0.2]}, cv=2).fit(X, Y)
    scores = sdrjax.sparse_cca(X[60:], Y[60:], penalty=0.2).transform(X[:60], Y[:60])
    np.testing.assert_allclose(
        search.cv_results_["split0_test_score"], [0, *correlations(*scores)], 1e-5
    )


@pytest.mark.exhaustive
def test_the_classifier_keeps_integer_labels():
    model = SparseSDRClassifier().fit(X, pd.Series(LABELS))
    assert model.classes_.tolist() == [10, 20, 30]
    assert model.predict(X).dtype == LABELS.dtype
    assert model.score(X, LABELS) > 0.8
