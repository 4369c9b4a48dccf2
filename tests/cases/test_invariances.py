"""What must not change a fit, on seeded random data and random changes."""

from functools import partial

import numpy as np
import pytest

import sdrjax
from tests.cases.subjects import SUBJECTS, subjects
from tests.helpers import in_tiers, linear_data

SEEDS = range(2, 6)


def essence(fit, result, rows, order=slice(None), units=1):
    """An answer apart from signs and slots, for columns that were ``X[:, order] * units``."""
    answer = fit.answer(result, rows)
    if hasattr(result, "predict") or isinstance(result, sdrjax.DimensionChoice):
        return answer
    if isinstance(result, sdrjax.Treelets):
        return np.sort(np.abs(answer))
    if hasattr(result, "transform"):
        return np.abs(answer)
    undo = np.argsort(np.arange(12)[order])
    if isinstance(result, sdrjax.CovarianceFit):
        return (answer / np.outer(units, units))[undo][:, undo]
    if isinstance(result, sdrjax.TreeletBootstrap):
        return np.c_[np.abs(result.vectors), result.upper - result.lower][undo]
    return answer[undo]


@pytest.mark.parametrize("change", ["row order", "column order", "scale", "sign"])
@pytest.mark.parametrize("subject", subjects())
def test_a_change_that_carries_no_information_changes_nothing(subject, change):
    fit = SUBJECTS[subject]
    call = fit.unit_free if change == "scale" else fit
    for seed in SEEDS:
        (X, y), new, rng = fit.draw(seed), fit.draw(1)[0], np.random.default_rng(seed)
        rows = rng.permutation(len(X)) if change == "row order" else slice(None)
        order = rng.permutation(12) if change == "column order" else slice(None)
        units = {"scale": 10 ** rng.uniform(-4, 4, 12), "sign": rng.choice([-1, 1], 12)}
        units = units.get(change, 1)
        changed = call(X[rows][:, order] * units, None if y is None else y[rows])
        np.testing.assert_allclose(
            essence(fit, changed, new[:, order] * units, order, units),
            essence(fit, call(X, y), new),
            atol=5e-3,
            err_msg=f"seed {seed}",
        )


# A search judges its candidates on y itself too, so these are given their settings.
GIVEN = {"n_directions": 1, "penalty": 0.05}
ON_RANKS = {
    "sdr": sdrjax.sdr,
    **{name: partial(sdrjax.sdr, kernel=name, n_directions=2) for name in ("save", "dr", "cume")},
    **{name: partial(sdrjax.screen, method=name) for name in ("sirs", "kolmogorov")},
    "sir_diagonal": partial(sdrjax.screen, method="sir_diagonal"),
    "single_index": partial(sdrjax.single_index, rank_transform=True),
    **{
        name: partial(getattr(sdrjax, name), **GIVEN)
        for name in ("lasso_sir", "adaptive_sir", "convex_sdr", "seas", "shrinkage_sir", "cise")
    },
    "rifle": partial(sdrjax.rifle, n_directions=1, n_kept=3),
    "trace_pursuit": partial(sdrjax.trace_pursuit, n_directions=1),
}


@pytest.mark.parametrize("subject", in_tiers(ON_RANKS, ["sdr"]))
def test_a_rising_map_of_y_leaves_a_method_on_ranks_alone(subject):
    def estimate(X, y):
        result = ON_RANKS[subject](X, y)
        return result.scores if isinstance(result, sdrjax.Screening) else result.directions

    for seed in SEEDS:
        X, y = linear_data(seed)
        expected = estimate(X, y)
        assert np.any(expected)
        for distort in np.exp, np.cbrt, lambda y: 1e6 + y**3:
            np.testing.assert_allclose(estimate(X, distort(y)), expected, atol=1e-5)


@pytest.mark.exhaustive
def test_pairs_that_are_dropped_as_noise_do_not_make_row_order_matter():
    new = linear_data(seed=1)[0]
    for seed in range(25):
        X, y = linear_data(seed)
        forward, backward = sdrjax.spline_sdr(X, y), sdrjax.spline_sdr(X[::-1], y[::-1])
        np.testing.assert_allclose(backward.predict(new), forward.predict(new), atol=2e-3)
