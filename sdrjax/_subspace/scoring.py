"""The linear stage of `sparse_sdr` on one set of weighted rows: a fold, or all of the data.

1. A pilot takes the variables most correlated with a basis of the response.
2. A ridge fit on them gives the functions of y that X predicts best: optimal scoring.
3. A group elastic net of those functions selects the variables.
4. A refit on these, reduced to its leading rank, gives the directions.
"""

import dataclasses
import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sdrjax._core.data import Data
from sdrjax._core.linalg import divide, largest_entries, matmul, norm, root
from sdrjax._core.moments import Design, covariance, standardize
from sdrjax._core.records import differentiate_as, record, spread_columns, static
from sdrjax._core.responses import distribution
from sdrjax._solvers.losses import Squared
from sdrjax._solvers.penalties import Penalty
from sdrjax._solvers.target import Target, make_target
from sdrjax._subspace.basis import basis_orders, response_basis
from sdrjax._subspace.refit import best_scores, relaxed_fit

# The pilot takes variables above the noise or this fraction of the strongest, so many for each row.
PILOT_FRACTION = 0.3
PILOT_VARIABLES_PER_ROW = 0.4
PILOT_MAX_VARIABLES = 400
# A score whose squared correlation is this many times that of noise gets full weight.
CLEAR_OF_NOISE = 20
# A function is trusted at least this many times its correlation with the ranks of y.
RANK_TRUST = 2.0
# How much the pilot shrinks a variable that was only just taken.
PILOT_SHRINKAGE = 0.3
# Like a prior, a ridge counts for less once n passes this.
RIDGE_ROWS = 200
# A firmer ridge also groups the selection more, and fades variables in more slowly, within limits.
GROUPING = 0.25, 4.0
FADING = 0.007, 0.1


class Directions(NamedTuple):
    """Directions (..., d, k) on the variables ``columns`` (k,), as a fit of ``functions`` of y.

    ``scores`` and ``functions`` are (..., d, n).
    """

    columns: Array
    coef: Array
    scores: Array
    functions: Array

    def expand(self, index: tuple[Any, ...], n_variables: int) -> Array:
        """One set of directions over all variables, (d, p)."""
        return spread_columns(self.coef[index], self.columns, n_variables)


@record
class Scoring:
    """Everything learned from the rows before a penalty is chosen.

    Attributes
    ----------
    basis : (m, n), orthonormal functions of y.
    trust : (m,), the pilot's weight on each; smooth functions carry most of a signal.
    penalty_scale : (p,), each variable's share of a penalty.
    n_rows, n_independent : of the whole data.
    depth : how many directions to look for.
    """

    design: Design
    basis: Array
    trust: Array
    penalty_scale: Array
    n_rows: Array
    n_independent: Array
    depth: int = static()

    def with_values(self, values: Any) -> Scoring:
        """See `Design.with_values`."""
        return dataclasses.replace(self, design=self.design.with_values(values))

    def target(self, functions: Array) -> Target:
        """Least squares of ``functions`` (k, n)."""
        return make_target(self.design, functions[None], Squared())

    def largest_penalty(self, target: Target) -> Array:
        """The least penalty that keeps every variable out."""
        return divide(norm(target.null_gradient, 1), self.penalty_scale).max()

    def optimal_scores(self, max_cut: Array | float = jnp.inf) -> Array:
        """Steps 1 and 2: functions (depth, n), each scaled by its correlation over the first's."""
        (height, n_variables), n_rows = self.design.values.shape, self.n_rows
        basis = self.trust[:, None] * self.basis
        strength = norm(self.design.correlate(basis), 0)
        room = min(n_variables, int(height * PILOT_VARIABLES_PER_ROW) + 2, PILOT_MAX_VARIABLES)
        size = jnp.minimum(jnp.int32(n_rows * PILOT_VARIABLES_PER_ROW) + 2, room)
        columns = largest_entries(strength, room)
        pilot = self.design.restrict(columns)
        ranked = differentiate_as(norm(pilot.correlate(basis), 0), strength[columns])
        # The largest squared correlation to expect of a variable that is only noise.
        noise = 2 * math.log(n_variables + 1) / n_rows
        cut = jnp.minimum(PILOT_FRACTION * ranked[0], jnp.minimum(noise**0.5, max_cut))
        # Lifting the cut to the weakest variable that has room keeps the pilot continuous.
        cut = jnp.maximum(cut, ranked[size - 1] * (size < n_variables))
        lengths = jnp.maximum(ranked - cut, 0)[None]
        shrinkage = jnp.full_like(lengths[None], PILOT_SHRINKAGE * cut)
        no_ridge = jnp.zeros(1, lengths.dtype)
        fitted = relaxed_fit(pilot, self.basis, lengths, shrinkage, no_ridge, [room], room).fitted
        fitted = self.trust[:, None] * fitted[0, 0]
        explained, mixes = best_scores(basis, fitted, self.design.weights, self.depth)
        # With many rows, a weak score that is surely real must not be drowned by a strong one.
        explained = jnp.minimum(explained, CLEAR_OF_NOISE * noise)
        return root(divide(explained, explained[0]))[:, None] * matmul(mixes, self.basis)

    def selection_penalty(self, levels: Array, ridge: Array) -> Penalty:
        """Step 3. The ridge lets correlated variables enter together."""
        thresholds = levels[:, None] * self.penalty_scale
        return Penalty(thresholds, jnp.clip(self._firmness(ridge), *GROUPING) * thresholds)

    def _firmness(self, ridge: Array) -> Array:
        return 4 * ridge / ridge_unit(self.n_rows)

    def refit_sizes(self) -> list[int]:
        """The numbers of variables to compile step 4 for, in increasing order."""
        n_rows, n_variables = self.design.values.shape
        sizes = [min(n_variables, max_variables(n_rows))]
        while sizes[0] > 96:
            sizes.insert(0, sizes[0] // 3)
        return sizes

    def directions(self, selected: Array, penalty: Penalty, ridges: Array) -> Directions:
        """Step 4, for each lane of ``selected`` and each ridge."""
        shrinkage = jnp.clip(self._firmness(ridges), *FADING)[:, None] * penalty.thresholds[:, None]
        lengths = norm(selected, 1) * (1 + penalty.ridge)
        sizes = self.refit_sizes()
        limits = sizes, max_variables(self.n_rows)
        columns, *fit = relaxed_fit(self.design, self.basis, lengths, shrinkage, ridges, *limits)
        leading = partial(best_scores, self.basis, weights=self.design.weights, count=self.depth)
        mixes = jax.vmap(jax.vmap(leading))(fit[1])[1]
        return Directions(columns, *(matmul(mixes, rows) for rows in (*fit, self.basis)))


def ridge_unit(n_rows: Array | int) -> Array:
    """The factor on the candidate ridges."""
    return jnp.minimum(1, RIDGE_ROWS / n_rows)


def max_variables[T: (int, Array, Array | int)](n_rows: T) -> T:
    """The most variables that the directions use; of a larger selection, the strongest stay."""
    return 3 * n_rows // 2 + 32


def learn_scoring(data: Data, weights: Array, depth: int, is_standardized: bool) -> Scoring:
    """Scale X and build the basis on the weighted rows."""
    design, orders = standardize(data.X, weights), basis_orders(data, depth)
    basis = response_basis(data, orders, weights)
    # Where y has heavy tails, what its ranks add to it is no rough detail but most of the signal.
    ranks = (distribution(data.ranks, weights) - 0.5) * math.sqrt(12)
    ranked = jnp.abs(covariance(basis, ranks, weights)).max(1)
    return Scoring(
        design,
        basis,
        jnp.clip(RANK_TRUST * ranked, jnp.asarray(1 / orders, weights.dtype), 1),
        design.penalty_scale(is_standardized),
        jnp.asarray(data.n_rows, weights.dtype),
        jnp.asarray(data.n_independent, weights.dtype),
        depth,
    )
