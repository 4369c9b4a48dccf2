"""The methods of `sparse_pca`: each one's candidates, solver and differentiable loadings."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.factors import polar, top_eigenpairs
from sdrjax._core.linalg import epsilon, largest_entries, matmul, normalize, soft_threshold
from sdrjax._core.records import record, static, take
from sdrjax._core.status import Check
from sdrjax._core.tuning import on_lattice
from sdrjax._factors import power
from sdrjax._factors.operator import Covariance
from sdrjax._solvers.fantope import Iterate, admm_step, first_iterate, solve_fantope
from sdrjax._solvers.fixed_point import implicit_fixed_point, iterate
from sdrjax._solvers.limits import Limits

LATTICE_RATIO = 10 ** (-1 / 10)
ROUGH_SEEDS = 2048


@record
class Power:
    """Thresholded power iterations. The other methods replace what they do differently."""

    n_components: int = static()

    max_variables = math.inf
    # Whether a penalty is in the units of a variance, and may differ between components.
    has_units = False
    is_per_component = True

    def checks(self, cov: Covariance) -> list[Check]:
        """What this method cannot work on."""
        return []

    def candidates(self, cov: Covariance, n_rows: Array) -> Array:
        """Penalties to try, (lanes,) or (lanes, K), the sparsest first."""
        multiples = jnp.array([8, 6, 4.8, 4, 3.4, 2.9, 2.4, 2, 1.5, 1, 0.4, 0.05], cov.sd.dtype)
        return jnp.minimum(multiples / jnp.sqrt(n_rows), 0.9 + multiples / 200)

    def solve(self, cov: Covariance, penalties: Array, n_rows: Array, limits: Limits) -> tuple:
        """For ``penalties`` (lanes, K): each lane's final state, and how far it fell short."""
        # Several lanes are candidates to compare, which a seed that is missed harms alike.
        n_seeds = power.MAX_SEEDS if len(penalties) == 1 else ROUGH_SEEDS
        noise = power.noise_level(n_rows, len(cov.sd))
        return power.solve_power(cov, penalties, noise, limits, n_seeds)

    def loadings(self, cov: Covariance, penalty: Array, state: Any) -> Array:
        """One lane's unit loadings (K, p), with their derivative."""
        return power.with_derivative((cov, penalty), state)


@record
class Diagonal(Power):
    """Johnstone and Lu: PCA of the variables of large variance."""

    is_per_component = False

    def checks(self, cov: Covariance) -> list[Check]:
        message = (
            "method='diagonal' chooses variables by their variances, but these are all equal. "
            "On standardised data use the default method."
        )
        is_level = jnp.all((cov.sd == 0) | (cov.sd > 0.999 * cov.sd.max()))
        return [Check(is_level & (jnp.count_nonzero(cov.sd) > 2 * self.n_components), message)]

    def candidates(self, cov: Covariance, n_rows: Array) -> Array:
        multiples = jnp.array([12, 8, 6, 4, 3, 2.5, 2, 1.5, 1, 0], cov.sd.dtype)
        spread = jnp.sqrt(jnp.log(jnp.maximum(n_rows, len(cov.sd))) / n_rows)
        return jnp.append(1 + multiples * spread, 0)

    def solve(self, cov: Covariance, penalties: Array, n_rows: Array, limits: Limits) -> tuple:
        variances = cov.sd**2
        median = jnp.nanmedian(jnp.where(variances > 0, variances, jnp.nan))
        largest = largest_entries(variances, min(2 * self.n_components, len(variances)))

        def one_lane(penalty: Array) -> tuple:
            kept = (variances > penalty[0] * median).at[largest].set(True)
            zeros = jnp.zeros_like(penalty)
            found = take(power.solve_power(cov.scaled(kept), zeros[None], zeros[0], limits, 0), 0)
            return (kept, found[0]), found[1]

        return lax.map(one_lane, penalties)

    def loadings(self, cov: Covariance, penalty: Array, state: Any) -> Array:
        return power.with_derivative((cov.scaled(state[0]), jnp.zeros_like(penalty)), state[1])


@record
class ElasticNet(Power):
    """Zou, Hastie and Tibshirani's criterion, by proximal gradient with A minimised out.

    ``ridge`` None stands for about eigenvalue K, which steadies the weakest component.
    """

    ridge: Array | None

    has_units = True

    def candidates(self, cov: Covariance, n_rows: Array) -> Array:
        values, vectors = cov.principal(self.n_components, 20)
        steps_down = jnp.array([2, 3, 4, 5, 6, 8, 10, 13, 17, 25])[:, None]
        return on_lattice(values * jnp.abs(vectors).max(1), LATTICE_RATIO, steps_down)

    def solve(self, cov: Covariance, penalties: Array, n_rows: Array, limits: Limits) -> tuple:
        values, vectors = cov.principal(self.n_components, 20)
        curvature, weakest = on_lattice(1.05 * values[jnp.array([0, -1])], LATTICE_RATIO)
        ridge = weakest if self.ridge is None else self.ridge

        def step(coef: Array) -> Array:
            return _elastic_step((cov, penalties, ridge, curvature), coef)

        start = jnp.broadcast_to(vectors, (len(penalties), *vectors.shape))
        coef, shortfall = iterate(step, start, limits, accelerate=True)
        return (coef, *jnp.broadcast_arrays(curvature, weakest, shortfall)[:2]), shortfall

    def loadings(self, cov: Covariance, penalty: Array, state: Any) -> Array:
        coef, curvature, weakest = state
        ridge = weakest if self.ridge is None else self.ridge
        return normalize(_elastic_root((cov, penalty, ridge, curvature), coef))


def _elastic_step(problem: tuple[Covariance, Array, Array, Array], coef: Array) -> Array:
    cov, penalties, ridge, curvature = problem
    pull = cov.times(coef)
    targets = jnp.vectorize(polar, signature="(k,p)->(k,p)")(pull)
    moved = soft_threshold(curvature * coef + cov.times(targets) - pull, penalties[..., None])
    return jnp.where(cov.sd > 0, moved, 0) / (curvature + ridge)


_elastic_root = implicit_fixed_point(_elastic_step, accelerate=True)


@record
class Fantope(Power):
    """The convex relaxation of d'Aspremont, El Ghaoui, Jordan and Lanckriet, for K components."""

    max_variables = 500
    has_units = True
    is_per_component = False

    def candidates(self, cov: Covariance, n_rows: Array) -> Array:
        S = cov.formed()
        top = jnp.abs(S - jnp.diag(jnp.diagonal(S))).max()
        return on_lattice(top, LATTICE_RATIO, jnp.array([2, 4, 6, 8, 11, 15, 20, 28]))

    def solve(self, cov: Covariance, penalties: Array, n_rows: Array, limits: Limits) -> tuple:
        S = cov.formed()
        # An eigendecomposition loses more digits than a product.
        limits = limits._replace(tol=jnp.maximum(limits.tol, 64 * epsilon(S)))

        def from_last(start: Iterate, penalty: Array) -> tuple[Iterate, tuple]:
            found = solve_fantope(S, penalty, self.n_components, start, limits)
            return found[0], found

        return lax.scan(from_last, first_iterate(S), penalties[:, 0])[1]

    def loadings(self, cov: Covariance, penalty: Array, state: Any) -> Array:
        def step(problem: tuple[Array, Array, Array], matrix: Array) -> Array:
            return admm_step(*problem[:2], self.n_components, Iterate(matrix, problem[2]))

        S, (matrix, rho) = cov.formed(), state
        matrix = implicit_fixed_point(step, accelerate=False)((S, penalty[0], rho), matrix)
        sparse = Iterate(matrix, rho).sparse(penalty[0])
        # Z is near a projector, whose eigenvalues tie, so the axes within its span are those of S.
        is_used = (jnp.diagonal(sparse) > 0) & (cov.sd > 0)
        span = top_eigenpairs(sparse, self.n_components)[1].T * is_used
        rotation = top_eigenpairs(matmul(matmul(span, S), span.T), self.n_components)[1]
        return normalize(matmul(rotation.T, span))


METHODS: dict[str, Any] = {
    "power": Power,
    "diagonal": Diagonal,
    "elastic_net": ElasticNet,
    "fantope": Fantope,
}
