"""Rules that read a dimension from a kernel's spectrum. None has a derivative."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.data import Data
from sdrjax._core.factors import cholesky
from sdrjax._core.groups import draw_bootstrap_rows, permute_groups
from sdrjax._core.linalg import divide, matmul, root
from sdrjax._core.programs import compiled
from sdrjax._core.progress import map_in_steps
from sdrjax._core.records import record, static
from sdrjax._core.schedule import discrete_call
from sdrjax._core.whitening import White, inverse_root, plain_design
from sdrjax._subspace.kernel_choice import KernelChoice
from sdrjax._subspace.kernels import SIR, Kernel
from sdrjax._subspace.spectrum import Spectrum, p_values_of, tail_statistics
from sdrjax._tall.stand_in import redraw

# Resamples are vmapped in batches of about this many entries of X.
BATCH_ENTRIES = 2**19


@record
class Evidence:
    """A dimension, and whichever grounds its rule has, from dimension 0 up."""

    dimension: Array
    statistics: Array | None = None
    degrees_of_freedom: Array | None = None
    p_values: Array | None = None
    criterion: Array | None = None


@record
class Case:
    """What a rule sees. It may answer up to the number of the spectrum's vectors."""

    data: Data
    kernel: Kernel
    white: White
    spectrum: Spectrum
    level: Array
    key: Array
    choice: KernelChoice = static()

    def refit(self, values: Array, kernel: Kernel | None = None) -> Spectrum:
        """The spectrum of variables that are nearly white, made white with the least turn."""
        design = plain_design(values, self.white.design.weights)
        scales, axes = inverse_root(design.gram())
        white = White(design, matmul(axes * scales, axes.T))
        return (kernel or self.kernel).spectrum(white, len(self.spectrum.vectors))

    def bootstrap(self, key: Array, values: Array) -> Spectrum:
        """The spectrum of a resample of the white variables' rows."""
        if self.data.source is not None:
            return self.refit(redraw(self.data, values, key))
        rows = jnp.arange(len(values), dtype=jnp.int32)
        if self.data.groups is None:
            rows = jax.random.randint(key, rows.shape, 0, len(rows), rows.dtype)
        else:
            rows = draw_bootstrap_rows(key, self.data.groups, rows)
        kernel = self.choice.learn(self.data.take_rows(rows), self.white.design.weights)
        return self.refit(values[rows], kernel)

    def permute_rows(self, key: Array) -> Array:
        """A random order (n,) of the rows."""
        if self.data.groups is None:
            return jax.random.permutation(key, len(self.white.design.values))
        return permute_groups(key, self.data.groups)


def _first_accepted(case: Case, p_values: Array) -> Array:
    return jnp.cumprod(p_values <= case.level).sum(dtype=jnp.int32)


def _least(criterion: Array, case: Case) -> Evidence:
    n_real = jnp.any(case.spectrum.vectors != 0, 1).sum()
    allowed = jnp.where(jnp.arange(len(criterion)) <= n_real, criterion, jnp.inf)
    return Evidence(jnp.argmin(allowed).astype(jnp.int32), criterion=criterion)


def _strengths(case: Case) -> Array:
    """One more than there are vectors."""
    return jnp.pad(case.spectrum.strengths, (0, 1))[: len(case.spectrum.vectors) + 1]


def chi_square(case: Case, _: None) -> Evidence:
    """Li's sequential tests, and their like for SAVE and pHd."""
    law = case.kernel.null_law(case.white, case.spectrum, case.data.n_independent)
    freedom, p_values = p_values_of(law)
    return Evidence(_first_accepted(case, p_values), law.statistics, freedom, p_values)


def _shuffled_statistics(case: Case, values: Array, key: Array) -> Array:
    vectors, order = case.spectrum.vectors, case.permute_rows(key)

    def statistic(k: Array) -> Array:
        kept = vectors * (jnp.arange(len(vectors)) < k)[:, None]
        inside = matmul(matmul(values, kept.T), kept)
        return tail_statistics(case.refit(inside + (values - inside)[order]), len(values))[k]

    return lax.map(statistic, jnp.arange(len(vectors)))


def permutation(case: Case, shuffled: Array) -> Evidence:
    """Cook and Yin's tests, which shuffle what the first k directions leave of x."""
    statistics = tail_statistics(case.spectrum, len(case.white.design.values))
    # A tie counts against rejection, and rounding must not break one.
    n_larger = jnp.sum(shuffled >= statistics * (1 - 1e-4), 0)
    p_values = ((1 + n_larger) / (1 + len(shuffled))).astype(statistics.dtype)
    return Evidence(_first_accepted(case, p_values), statistics, p_values=p_values)


def _is_unlike_sir(case: Case) -> bool:
    return type(case.kernel) is not SIR or case.data.widths[1] > 1


def _noise_strength(case: Case, values: Array, key: Array) -> Array:
    return case.refit(values[case.permute_rows(key)]).strengths[0]


def bic(case: Case, noise: Array | None) -> Evidence:
    """Zhu, Miao and Peng's criterion, on the scale of SIR's eigenvalues."""
    strengths, n_slices = case.spectrum.strengths, case.choice.n_slices
    n, p = case.data.n_independent, case.white.rank.astype(strengths.dtype)
    if noise is not None:
        # The penalty is made for SIR, so the noise is brought to the size that it has there.
        strengths *= divide((root(p) + math.sqrt(n_slices - 1)) ** 2 / n, noise.mean())
    k = jnp.arange(len(case.spectrum.vectors) + 1, dtype=strengths.dtype)
    misfit = jnp.cumsum(jnp.pad(strengths - jnp.log1p(strengths), (0, 1))[::-1])[::-1][: len(k)]
    return _least(n * misfit / 2 + n_slices * jnp.log(n) / n * k * (2 * p - k + 1) / 2, case)


def _variation(case: Case, values: Array, key: Array) -> Array:
    vectors = case.spectrum.vectors
    overlaps = matmul(vectors, case.bootstrap(key, values).vectors.T)

    def volume(mask: Array) -> Array:
        block = overlaps * mask * mask[:, None]
        return jnp.diagonal(cholesky(matmul(block, block.T), 1 - mask + 1e-5)).prod()

    return 1 - jnp.minimum(jax.vmap(volume)(jnp.tri(len(vectors), dtype=values.dtype)), 1)


def ladle(case: Case, variations: Array) -> Evidence:
    """Luo and Li's sum of the next eigenvalue and the bootstrap variation of the eigenvectors."""
    strengths = _strengths(case)
    # All of the eigenvectors span the same space in every resample, which says nothing.
    is_whole = jnp.arange(len(strengths)) >= jnp.maximum(case.white.rank, 2)
    spread = jnp.where(is_whole, 0, jnp.pad(variations.mean(0), (1, 0)))
    return _least(spread / (1 + spread.sum()) + strengths / (1 + strengths.sum()) + is_whole, case)


def _weight_on_noise(case: Case, values: Array, key: Array) -> Array:
    n, p = values.shape
    noise = jax.random.normal(key, (n, p // 5 + 1), jnp.float32).astype(values.dtype)
    return jnp.sum(case.refit(jnp.hstack([values, noise])).vectors[:, p:] ** 2, 1)


def augmentation(case: Case, weights: Array) -> Evidence:
    """Luo and Li's sum of the next eigenvalue and the eigenvectors' weight on added noise."""
    strengths, on_noise = _strengths(case), jnp.cumsum(jnp.pad(weights.mean(0), (1, 0)))
    return _least(on_noise + strengths / (1 + jnp.cumsum(strengths)), case)


@dataclasses.dataclass(frozen=True)
class Rule:
    """A static option: how to ``decide``, given what ``draw`` makes of each resample's key.

    ``draw`` also gets the white variables (n, p). Without resamples, ``decide`` gets None.
    """

    decide: Callable[[Case, Any], Evidence]
    draw: Callable[[Case, Array, Array], Array] | None = None
    n_resamples: int = 0
    needs_draws: Callable[[Case], bool] = lambda _: True

    def resample(self, case: Case, progress: bool | None) -> Array | None:
        """The draws, stacked."""
        if self.draw is None or not self.needs_draws(case):
            return None
        n_steps = math.ceil(self.n_resamples * case.white.design.values.size / BATCH_ENTRIES)
        case = lax.stop_gradient(case)
        return map_in_steps(
            lambda shared, numbers: _draw(shared, numbers, self),
            (case, *_values_and_keys(case, self.n_resamples)),
            self.n_resamples,
            n_steps,
            unit="resample",
            progress=progress,
        )


@compiled("n_resamples")
def _values_and_keys(case: Case, n_resamples: int) -> tuple[Array, Array]:
    return case.white.values(), jax.random.split(case.key, n_resamples)


@compiled("rule")
def _draw(shared: tuple[Case, Array, Array], numbers: Array, rule: Rule) -> Array:
    assert rule.draw is not None
    case, values, keys = shared
    draws = jax.vmap(partial(rule.draw, case, values))
    return discrete_call(lambda: draws(keys[numbers]))


RULES = {
    "test": Rule(chi_square),
    "permutation": Rule(permutation, _shuffled_statistics, 199),
    "bic": Rule(bic, _noise_strength, 10, _is_unlike_sir),
    "ladle": Rule(ladle, _variation, 200),
    "augmentation": Rule(augmentation, _weight_on_noise, 10),
}
