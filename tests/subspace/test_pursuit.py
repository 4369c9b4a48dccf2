import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sdrjax
from sdrjax._core.whitening import plain_design
from sdrjax._subspace.kernels import KERNELS
from sdrjax._subspace.pursuit import start_pursuit
from sdrjax._subspace.slices import make_slices
from tests.helpers import standardized
from tests.subspace import textbook
from tests.subspace.textbook import assert_same_span, equal_slices, two_index

X, y = two_index()
MEMBERS = [5, 1, 0]


def after_three(kernel, Z, labels):
    weights = jnp.full(len(Z), 1 / len(Z), Z.dtype)
    design, slices = plain_design(Z, weights), make_slices(labels[None], weights, 4)
    start = start_pursuit(design, slices, KERNELS[kernel], 4)
    return jax.lax.scan(lambda old, j: (old.add(design, j), None), start, np.int32(MEMBERS))[
        0
    ], design


@pytest.mark.parametrize("kernel", ["sir", "save", "dr"])
def test_increments_are_differences_of_traces(kernel, x64):
    labels = equal_slices(y, 4)

    def trace(columns):
        return textbook.solve(kernel, X[:, columns], y, labels)[0].sum()

    @jax.jit
    def gains_and_loss(Z):
        pursuit = after_three(kernel, Z, labels)[0]
        return pursuit.increments(), *pursuit.weakest()[:2]

    gains, place, loss = gains_and_loss(standardized(X))
    expected = [-1 if j in MEMBERS else trace([*MEMBERS, j]) - trace(MEMBERS) for j in range(8)]
    np.testing.assert_allclose(gains, expected, atol=1e-10)
    assert MEMBERS[place] == 1
    assert loss == pytest.approx(trace(MEMBERS) - trace([5, 0]), abs=1e-10)


@pytest.mark.parametrize("kernel", ["sir", "save", "dr"])
@pytest.mark.exhaustive
def test_the_test_of_one_variable_is_near_its_level(kernel):
    Zs = np.random.default_rng(0).normal(size=(2000, 300, 7))
    Zs = np.float32((Zs - Zs.mean(1, keepdims=True)) / Zs.std(1, keepdims=True))
    labels = np.array([equal_slices(Z[:, 0] + Z[:, 1] ** 2 + Z[:, 6] / 2, 4) for Z in Zs])

    def p_value(Z, labels):
        pursuit, design = after_three(kernel, Z[:, :6], labels)
        g = pursuit.residual(design, jnp.int32(3))
        return pursuit.p_value(pursuit.increments()[3], g, pursuit.scores, design.weights)

    # The law is asymptotic, and errs on the safe side.
    assert 0.02 < np.mean(jax.jit(jax.vmap(p_value))(Zs, labels) < 0.05) < 0.06


@pytest.mark.exhaustive
@pytest.mark.parametrize("method", ["forward", "stepwise"])
def test_it_ends_in_sdr_on_the_true_variables(method):
    fit = sdrjax.trace_pursuit(X, y, method=method)
    assert np.flatnonzero(fit.support).tolist() == [0, 2, 5]
    directions = textbook.solve("sir", X[:, [0, 2, 5]], y, equal_slices(y, 4))[1]
    assert_same_span(fit.directions, np.eye(8)[:, [0, 2, 5]] @ directions[:, :2], 1e-4)


def test_stepwise_drops_a_proxy_that_came_first():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(200, 8))
    response = table[:, 1] + table[:, 4]
    table[:, 6] += response
    assert sdrjax.screen(table, response, method="correlation").ranking[0] == 6
    fit = sdrjax.trace_pursuit(table, response + 0.2 * rng.normal(size=200), method="stepwise")
    assert np.flatnonzero(fit.support).tolist() == [1, 4]


@pytest.mark.exhaustive
def test_dr_finds_a_symmetric_effect_among_a_thousand_variables():
    rng, found = np.random.default_rng(1), []
    for _ in range(10):
        wide = rng.normal(size=(300, 1000))
        response = wide[:, 400] + wide[:, 900] ** 2 + 0.3 * rng.normal(size=300)
        fit = sdrjax.trace_pursuit(wide, response, kernel="dr")
        found.append(
            [fit.support[400] & fit.support[900], fit.dimension == 2, fit.support.sum() < 4]
        )
    assert np.mean(found, 0).min() >= 0.9
    assert sdrjax.trace_pursuit(wide, rng.permutation(response), kernel="dr").dimension == 0
