import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

from sdrjax._core.factors import top_eigenpairs, whiten
from sdrjax._core.linalg import matmul, norm


@pytest.mark.parametrize(
    "spectrum", [(5, 4, 3, 2, 1), (5, 4, 0, 0, 0), (4, 4, 1, 1, 0), (3, 3 - 1e-15, 2, 0, 0)]
)
def test_the_top_eigenspace_has_a_derivative_despite_ties(x64, spectrum):
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(5, 5)))[0]
    matrix, change, probe = rotation * spectrum @ rotation.T, *rng.normal(size=(2, 5, 5))
    change += change.T

    def ours(t):
        values, vectors = top_eigenpairs(matrix + t * change, 2)
        return values.sum() + jnp.sum(probe * (vectors @ vectors.T))

    def numpy(t):
        values, vectors = np.linalg.eigh(matrix + t * change)
        return values[-2:].sum() + np.sum(probe * (vectors[:, -2:] @ vectors[:, -2:].T))

    expected = (numpy(1e-6) - numpy(-1e-6)) / 2e-6
    assert jax.grad(ours)(0.0) == pytest.approx(expected, rel=1e-6)
    assert jax.jvp(ours, (0.0,), (1.0,))[1] == pytest.approx(expected, rel=1e-6)


def test_the_norm_is_flat_at_zero():
    assert not jax.grad(lambda vector: norm(vector, 0))(jnp.zeros(3)).any()


def test_whitening_gives_the_identity_and_keeps_the_first_row():
    rows = np.random.default_rng(0).normal(size=(3, 20))
    white = np.asarray(whiten(rows, rows @ rows.T))
    np.testing.assert_allclose(white @ white.T, np.eye(3), atol=1e-5)
    np.testing.assert_allclose(white[0], rows[0] / np.linalg.norm(rows[0]), atol=1e-6)


@pytest.mark.parametrize(
    "shapes",
    [
        *((left, (70, 80)) for left in [(70,), (1, 70), (1, 1, 70), (2, 70)]),
        *(((80, 70), right) for right in [(70,), (70, 1), (70, 2)]),
        ((5000,), (5000, 1)),
    ],
    ids=str,
)
def test_products_with_one_vector_match_numpy_and_finite_differences(x64, shapes):
    rng = np.random.default_rng(0)
    left, right = (rng.normal(size=shape) for shape in shapes)
    np.testing.assert_allclose(matmul(left, right), left @ right, atol=1e-11, strict=True)
    check_grads(jax.jit(matmul), (left, right), order=2)
