"""Data as people hold it gives the fit of clean data: every kind of input, in every function."""

import inspect
import warnings

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

import sdrjax
from sdrjax import Status
from tests.cases.subjects import ALWAYS, COLUMNS, SUBJECTS
from tests.helpers import correlations, exhaustive, r_squared, with_column

CASES = []
# For a case at other shapes, these few stand for the rest in `make test`.
QUICK_TO_COMPILE = "lasso", "sdr", "cca", "cca_Y"


def case(applies=lambda fit: True, *, recompiles=False):
    """Register a check of ``(fit, X, y, new)`` for each subject that it ``applies`` to."""

    def register(check):
        always = QUICK_TO_COMPILE if recompiles else ALWAYS
        for name in (name for name, fit in SUBJECTS.items() if applies(fit)):
            CASES.append((pytest.param if name in always else exhaustive)(name, check))
        return check

    return register


def has_response(fit):
    return fit.kind == "response"


def has_rows(fit):
    return fit.kind != "S"


def assert_close(actual, expected, atol=2e-3):
    np.testing.assert_allclose(actual, expected, atol=atol)


def assert_same(fit, result, rows, plain, plain_rows):
    assert_close(fit.answer(result, rows), fit.answer(plain, plain_rows))


def named(table, columns=COLUMNS, frame=pd.DataFrame):
    return frame({name: table[:, COLUMNS.index(name)] for name in columns})


@case(recompiles=True)
def a_constant_column_gets_no_weight_and_changes_nothing(fit, X, y, new):
    plain, dusty = fit(X[:, :11], y), np.where(np.arange(len(X)) % 3, 0.3, 0.1 + 0.2)
    for value in (0, 1, 0.1, dusty)[: 4 if has_rows(fit) else 3]:
        result = fit(with_column(X, 11, value), y)
        assert not fit.weights(result)[11:].any()
        assert_close(fit.weights(result)[:11, :11], fit.weights(plain)[:, :11])
        if hasattr(result, "predict") or not len(fit.weights(result)):
            assert_same(fit, result, new, plain, new[:, :11])


@case()
def a_column_that_is_constant_in_one_fold_is_harmless(fit, X, y, new):
    result = fit(with_column(X, 11, np.where(np.arange(len(X)) == 7, 0.7, 0.1)), y)
    assert result.status == Status.OK
    assert np.abs(fit.weights(result)).max(initial=0) < max(5, 1.1 * X.var(0).max())


@case(lambda fit: fit.kind != "Y")
def only_constant_columns_find_nothing(fit, X, y, new):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Only 0 of|.*stand out|.*Gaussian")
        result = fit(np.full_like(X, 0.1), y)
    assert np.isfinite(fit.answer(result, new)).all()
    if y is not None:
        assert not fit.weights(result).any()
    if hasattr(result, "predict"):
        assert_close(result.predict(new), y.mean())


@case()
def duplicated_and_dependent_columns_give_no_huge_weights(fit, X, y, new):
    def awkward(table):
        return with_column(with_column(table, 11, table[:, 0]), 10, 1 - table[:, 8:10].sum(1))

    result, plain = fit(awkward(X), y), fit(with_column(X, [10, 11], 0), y)
    largest = 3 if y is not None else 1.1 * awkward(X).var(0).max()
    assert result.status == Status.OK
    assert np.abs(fit.weights(result)).max(initial=0) < largest
    found, expected = fit.applied(result, awkward(new)), fit.applied(plain, new)
    if hasattr(result, "predict"):
        assert r_squared(expected, found) > 0.98
    # A copy adds to the covariance that pmd seeks, and to the components of one table. In Y
    # it also changes which rows cca_test keeps back.
    elif fit.is_view and fit.name != "pmd" and (fit.name, fit.kind) != ("cca_test", "Y"):
        assert np.abs(correlations(found, expected)).min() > 0.98


@case()
def units_do_not_matter(fit, X, y, new):
    plain = fit.unit_free(X, y)
    extremes = [(6, 1e6), (22, 1e-12), (12, 1e22)] if y is not None else []
    for span, y_unit in [(6, 1e-6), *extremes]:
        units = np.logspace(-span, span, 12)
        scaled = fit.unit_free(X * units, None if y is None else y * y_unit)
        np.testing.assert_array_equal(fit.weights(scaled) != 0, fit.weights(plain) != 0)
        unit = y_unit if hasattr(plain, "predict") else 1
        unit = np.outer(units, units) if isinstance(plain, sdrjax.CovarianceFit) else unit
        assert_close(fit.answer(scaled, new * units) / unit, fit.answer(plain, new))


@case(lambda fit: fit.kind in ("rows", "S"))
def one_common_unit_does_not_matter_without_standardize(fit, X, y, new):
    expected = fit.weights(fit(X))
    for unit in 1e-12, 1e12:
        found = fit.weights(fit(X * unit))
        assert_close(found / np.abs(found).max(), expected / np.abs(expected).max())


@case(has_rows)
def offsets_lose_no_digits(fit, X, y, new):
    plain = fit(X, y)
    for offset in (1e6, -1.7e9, 1e12)[: 3 if has_response(fit) else 2]:
        shifted = fit(X + offset, None if y is None else y + offset)
        assert_close(fit.weights(shifted), fit.weights(plain))
        level = offset * hasattr(plain, "predict")
        assert_close(fit.answer(shifted, new + offset) - level, fit.answer(plain, new))
        if isinstance(plain, sdrjax.SubspaceFit):
            assert_close(shifted.transform(new + offset), plain.transform(new))
    if not hasattr(plain, "predict") and fit.applied(plain, X) is not None and not fit.call:
        assert_close(fit.applied(plain, X).mean(0), 0)


@case(has_rows)
def offsets_already_rounded_to_float32_are_flagged(fit, X, y, new):
    assert_close(fit.weights(fit(jnp.asarray(X + 100), y)), fit.weights(fit(X, y)))
    message = f"Column 3 of {fit.argument} varies only in its last float32 digits"
    with pytest.warns(UserWarning, match=message):
        result = fit(jnp.asarray(with_column(X, 3, X[:, 3] / X[:, 3].std() + 1e6)), y)
    assert result.status == Status.LOW_PRECISION


@case(has_rows)
def dates_count_as_seconds(fit, X, y, new):
    seconds = np.round(X[:, 0] * 1e4)
    frame = named(with_column(X, 0, seconds))
    dated = frame.assign(**{COLUMNS[0]: pd.Timestamp("2020-01-01") + pd.to_timedelta(seconds, "s")})
    found, expected = (fit.answer(fit.unit_free(rows, y), rows) for rows in (dated, frame))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=2e-3)


@case()
def a_bad_value_is_named(fit, X, y, new):
    result, start = fit(X, y), f"{fit.argument} has a value .* column"
    for bad, row in [(np.nan, 0), (np.nan, 13), (np.inf, 0), (-np.inf, 13), (1e60, 0), (1e60, 13)]:
        spoilt = X.copy()
        spoilt[row, [4, 9]] = bad
        with pytest.raises(ValueError, match=rf"{start} 4\."):
            fit(spoilt, y)
        with pytest.raises(ValueError, match=f"{start} 'gene e'"):
            fit(named(spoilt), y)
        if has_response(fit):
            with pytest.raises(ValueError, match="y has a value"):
                fit(X, spoilt[:, 4])
        if fit.applied(result, new) is not None:
            with pytest.raises(ValueError, match=r"has a value .* column 4\."):
                fit.applied(result, spoilt)


@case(has_rows)
def missing_values_in_any_container_are_refused(fit, X, y, new):
    holes = named(X).astype("Float64")
    holes.iloc[5, 2] = pd.NA
    rows = [[None if v == X[5, 2] else v for v in row] for row in X]
    for table in (holes, rows, pl.DataFrame(rows, orient="row"), np.ma.masked_equal(X, X[5, 2])):
        with pytest.raises(ValueError, match=r"NaN.* column ('gene c'|2|'column_2')"):
            fit(table, y)
    if has_response(fit):
        with pytest.raises(ValueError, match="missing class label, first in row 2"):
            fit(X, pd.Series(["a", "b", None] * 20))


@case(has_rows)
def sorted_rows_give_the_same_fit(fit, X, y, new):
    plain = fit(X, y)
    for key in X[:, 9], X[:, 11] if y is None else y.reshape(len(y), -1)[:, 0]:
        order = np.argsort(key)
        assert_same(fit, fit(X[order], None if y is None else y[order]), new, plain, new)


@case(has_response)
def tied_and_binary_responses_find_the_variables_in_any_order(fit, X, y, new):
    for tied in np.round(y), 1.0 * (y > 0):
        for order in np.arange(60), np.argsort(tied), np.argsort(X[:, 9]):
            result = fit(X[order], tied[order])
            assert getattr(result, "dimension", 1) >= 1
            assert fit.weights(result)[:1].any() or not len(fit.weights(result))
            if hasattr(result, "predict"):
                assert r_squared(tied, fit.applied(result, X).reshape(60, -1)[:, -1]) > 0.35


def predicted_labels(result, rows):
    return result.predict(rows).reshape(len(rows), -1)[:, -1]


@case(has_response, recompiles=True)
def two_classes_in_any_form_give_their_labels(fit, X, y, new):
    words, is_up = np.where(y > 0, "up", "down"), fit.draw(1)[1] > 0
    codes = fit(X, y > 0)
    for labels, expected in [
        (words, ("down", "up")),
        (words.tolist(), ("down", "up")),
        (pl.Series(words).cast(pl.Categorical), ("down", "up")),
        (pd.Series(np.where(y > 0, 20, 10), dtype="category"), (10, 20)),
        (pd.Categorical(np.where(y > 0, 20, 10)), (10, 20)),
        (y > 0, (False, True)),
        (jnp.asarray(y > 0), (False, True)),
    ]:
        result = fit(X, labels)
        if hasattr(result, "predict"):
            assert result.names.classes == expected
            assert np.mean(predicted_labels(result, new) == np.where(is_up, *expected[::-1])) > 0.8
        else:
            assert_same(fit, result, new, codes, new)


@case(lambda fit: has_response(fit) and fit.name != "single_index", recompiles=True)
def a_class_of_one_or_two_rows_does_not_take_over(fit, X, y, new):
    for n_rare in 1, 2:
        labels = np.where(np.arange(60) < n_rare, "odd", np.where(y > 0, "up", "down"))
        result = fit(X, labels)
        assert result.status == Status.OK
        assert getattr(result, "dimension", 1) >= 1
        if hasattr(result, "predict"):
            assert np.mean(predicted_labels(result, X) == labels) > 0.8
        elif len(fit.weights(result)):
            assert fit.weights(result)[0] > np.median(fit.weights(result))


@case(has_rows)
def impossible_input_names_its_cause(fit, X, y, new):
    one, two = (None if y is None else y[:count] for count in (1, 2))
    faults = [
        (X[:1], one, "y is constant" if "moments" in fit.name else "at least 2 rows"),
        (X[:, :0], y, "and (1|a) column"),
        (X[None], y, f"{fit.argument} must (be a matrix|have one row)"),
        (X + 0j, y, "real"),
        (X * 1e-40, y, "too small"),
        ([[1, 2], [3]], two, "equal length"),
        ([[1, "a"], [3, "b"]], two, "'a' in column 1"),
        (scipy.sparse.csr_array(X), y, "toarray"),
        (pd.DataFrame(X).assign(site="Oslo"), y, f"'site' of {fit.argument}"),
        (pl.DataFrame(X).with_columns(site=pl.lit("Oslo")), y, "'site'"),
    ]
    if y is not None:
        faults.append((X, y[:59], "one row for each of the (60|59) rows"))
    if has_response(fit):
        faults += [
            (X, np.full(60, 0.1), "y is constant"),
            (X, ["a"] * 60, "(every row is|rows are all) 'a'"),
            (X, None, "one row for each|with one column of y"),
            (X, y.astype(str), "numbers as text"),
        ]
    if fit.kind == "Y":
        faults.append((np.full_like(X, 0.1), y, "Y is constant"))
    for table, other, message in faults:
        with pytest.raises(ValueError, match=message):
            fit(table, other)


@case(lambda fit: any(map(fit.takes, ("n_directions", "n_pairs", "n_components"))))
def more_directions_than_can_exist_are_refused(fit, X, y, new):
    [option] = filter(fit.takes, ("n_directions", "n_pairs", "n_components"))
    with pytest.raises(ValueError, match=f"{option} must be an integer from 1 to"):
        fit(X, y, **{option: 13})


@case(lambda fit: fit.name in ("sdr", "choose_dimension", "shrinkage_sir", "cise", "c3", "cca"))
def a_classical_method_points_wide_data_to_a_sparse_one(fit, X, y, new):
    with pytest.raises(ValueError, match=r"Use .*sparse_(sdr|cca)"):
        fit(X[:10], y[:10])


@case(lambda fit: fit.takes("penalty"), recompiles=True)
def a_penalty_is_refused_if_negative_and_named_if_it_zeroes_everything(fit, X, y, new):
    with pytest.raises(ValueError, match="penalty must be finite and at least 0, not -1"):
        fit(X, y, penalty=-1)
    if fit.name == "cise":
        return  # No penalty can empty it.
    with pytest.warns(UserWarning, match="penalty=5000 sets every coefficient to zero") as caught:
        result = fit(X, y, penalty=5000)
    assert [warning.filename.endswith("subjects.py") for warning in caught] == [True]
    assert result.status == Status.OK
    assert not fit.weights(result).any()
    assert not np.any(getattr(result, "correlations", 0))
    assert_close(fit.applied(result, new), y.mean() if has_response(fit) else 0)


@case()
def containers_and_types_agree(fit, X, y, new):
    counts = np.round((10 if y is None else 3) * X).astype(int)
    plain, frame = fit(counts.astype(float), y), named(counts)
    pairs = [
        (counts, lambda y: y.reshape(len(y), -1)),
        (counts.tolist(), np.ndarray.tolist),
        (counts.astype(object), lambda y: y.astype(object)),
        (jnp.asarray(counts), jnp.asarray),
        (np.asfortranarray(counts, np.float16), np.asarray),
        (frame, pd.Series if has_response(fit) else pd.DataFrame),
        (frame.astype("Int64"), pd.DataFrame),
        (pl.DataFrame(counts), pl.Series if has_response(fit) else pl.DataFrame),
        (pl.DataFrame(counts).lazy(), np.asarray),
    ]
    for table, container in pairs if has_rows(fit) else pairs[:-1]:
        assert_same(fit, fit(table, None if y is None else container(y)), new, plain, new)
    assert_same(fit, fit(X > 0, y), new > 0, fit(1.0 * (X > 0), y), 1.0 * (new > 0))


@case(recompiles=True)
def one_variable(fit, X, y, new):
    x = X[:, 0] / X[:, 0].std(ddof=fit.kind == "S")
    least = {"n_pairs": 1, "n_components": 1, "level": 0}
    options = {name: least[name] for name in fit.options if name in least}
    result = fit(x, None if y is None else x + 0.1 * X[:, 7], **options)
    assert getattr(result, "dimension", 1) == 1
    if hasattr(result, "predict"):
        assert r_squared(new[:, 0], fit.applied(result, new[:, 0]).reshape(60, -1)[:, -1]) > 0.98
    elif y is None:
        assert_close(fit.weights(result), [[1]])
    elif fit.is_view:
        assert result.correlations > 0.98
        assert correlations(fit.applied(result, x)[:, 0], x) == pytest.approx(1, abs=1e-5)
    else:
        assert (fit.weights(result) > 0.95).all()


@case(lambda fit: fit.name != "choose_dimension")
def names_are_kept_as_text_and_matched(fit, X, y, new):
    odd = ["{0} $x$ %s", "b", 2024, *COLUMNS[3:]]
    result = fit(pd.DataFrame(X, columns=odd), y)
    assert getattr(result.names, "responses" if fit.kind == "Y" else "variables") == tuple(odd)
    if isinstance(result, sdrjax.SubspaceFit | sdrjax.LassoFit | sdrjax.CCAFit):
        assert odd[0] in str(result)
    for frame in pd.DataFrame, pl.DataFrame:
        result = fit(named(X, frame=frame), y)
        if (expected := fit.applied(result, new)) is None:
            return
        row = pd.Series(new[3], COLUMNS)[::-1] if frame is pd.DataFrame else pl.Series(new[3])
        assert_close(fit.applied(result, named(new, COLUMNS[::-1], frame)), expected)
        assert_close([fit.applied(result, one) for one in (new[3], row)], [expected[3]] * 2)
        assert len(fit.applied(result, new[:0])) == 0
        with pytest.raises(ValueError, match="lacks column 'gene a'"):
            fit.applied(result, named(new, COLUMNS[1:], frame))
        with pytest.raises(ValueError, match="the 12 columns"):
            fit.applied(result, new[:, 1:])


@case(has_rows)
def a_new_rows_answer_does_not_depend_on_its_place(fit, X, y, new):
    result = fit(X + 100, y)
    if (expected := fit.applied(result, new + 100)) is not None:
        np.testing.assert_array_equal(fit.applied(result, new[::-1] + 100)[::-1], expected)


@case(lambda fit: has_response(fit) and fit.name not in ("lasso_path", "screen"))
def pure_noise_gives_no_direction_and_predictions_near_the_mean(fit, X, y, new):
    noises = np.random.default_rng(7).normal(size=(10, 60))
    results = [fit(X, noise) for noise in noises]
    # A rule at the 5% level errs three times in ten draws with a chance of 1%.
    assert sum(getattr(result, "dimension", 0) > 0 for result in results) <= 2
    if hasattr(results[0], "predict"):
        errors = [r.predict(new) - noise.mean() for r, noise in zip(results, noises, strict=True)]
        assert np.median(np.mean(np.square(errors), 1)) < 0.02
    elif fit.name == "stability_selection":
        assert np.mean([result.support for result in results]) < 0.1


@pytest.mark.parametrize(("subject", "check"), CASES, ids=lambda v: getattr(v, "__name__", v))
def test_case(subject, check):
    fit = SUBJECTS[subject]
    check(fit, *fit.draw(), fit.draw(1)[0])


def test_every_function_that_takes_data_is_a_subject():
    functions = {name for name in sdrjax.__all__ if inspect.isfunction(getattr(sdrjax, name))}
    assert functions - {"study", "summarize", "use_schedule"} == {
        fit.name for fit in SUBJECTS.values()
    }
