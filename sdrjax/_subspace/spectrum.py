"""A kernel's eigenvalues, and their law where the remaining directions are noise."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.stats import chi2

from sdrjax._core.factors import top_eigenpairs
from sdrjax._core.linalg import divide, epsilon, matmul
from sdrjax._core.whitening import White


class Spectrum(NamedTuple):
    """A kernel's eigenvalues and leading eigenvectors, the strongest first.

    Attributes
    ----------
    strengths : (p,), the eigenvalues of `Kernel.matrix`, which have no units.
    vectors : (count, p), on the white variables; zero past the kernel's rank.
    eigenvalues : (p,), as the literature defines them.
    """

    strengths: Array
    vectors: Array
    eigenvalues: Array


class NullLaw(NamedTuple):
    """Statistics for the dimensions 0, 1, ..., each a weighted sum of chi-squares under its null.

    The weights sum to ``total``, and their squares to ``total_square``.
    """

    statistics: Array
    total: Array
    total_square: Array


def tail_statistics(spectrum: Spectrum, n_rows: Array | int) -> Array:
    """n times the sum of the strengths past the first k, for as many k as there are vectors."""
    return n_rows * jnp.cumsum(spectrum.strengths[::-1])[::-1][: len(spectrum.vectors)]


def spectrum_of(matrix: Array, count: int, unit: Array | float = 1.0) -> Spectrum:
    """Of a `Kernel.matrix`."""
    values, vectors = top_eigenpairs(matrix, len(matrix))
    return above_rounding(values, vectors.T, values * unit, count)


def above_rounding(strengths: Array, vectors: Array, eigenvalues: Array, count: int) -> Spectrum:
    """The first ``count`` vectors; a strength that is rounding error is zero, with its vector."""
    dust = 32 * epsilon(strengths) * strengths[0] + epsilon(strengths) ** 1.5
    is_real = strengths > dust
    eigenvalues = jnp.where((-dust <= strengths) & (strengths < 0), 0, eigenvalues)
    vectors = jnp.where(is_real[:count, None], vectors[:count], 0)
    return Spectrum(jnp.where(is_real, strengths, 0), vectors, eigenvalues)


def square_outside(vectors: Array, matrix: Array) -> Array:
    """|Q' matrix Q|^2, where Q complements the first 0, 1, ... of the orthonormal ``vectors``."""
    mapped = matmul(vectors, matrix)
    inner = matmul(mapped, vectors.T) ** 2
    shared = 2 * jnp.tril(inner, -1).sum(1) + jnp.diagonal(inner)
    return jnp.sum(matrix**2) + sums_before(shared - 2 * jnp.sum(mapped**2, 1))


def dimensions_left(white: White, spectrum: Spectrum) -> Array:
    """How many white variables remain beside the first 0, 1, ... vectors."""
    left = white.rank - jnp.arange(len(spectrum.vectors))
    return jnp.maximum(left, 0).astype(spectrum.vectors.dtype)


def p_values_of(law: NullLaw) -> tuple[Array, Array]:
    """Satterthwaite's degrees of freedom and p-values, which for equal weights are exact."""
    scale = divide(law.total, law.total_square)
    freedom = law.total * scale
    return freedom, jnp.where(freedom > 0, chi2.sf(law.statistics * scale, freedom), 1)


def sums_before(terms: Array) -> Array:
    """For each term, the sum of those before it."""
    return jnp.cumsum(terms) - terms
