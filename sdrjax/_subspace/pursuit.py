"""Adding and dropping variables by what they give to the trace of SIR, SAVE or DR."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.factors import solve_lower
from sdrjax._core.linalg import divide, einsum, epsilon, matmul, normalize, orthogonal_part, root
from sdrjax._core.moments import Design
from sdrjax._core.records import choose, record, static
from sdrjax._core.schedule import while_loop
from sdrjax._subspace.kernels import SAVE, SIR, Kernel
from sdrjax._subspace.slices import Slices
from sdrjax._subspace.spectrum import NullLaw, p_values_of

# The noise of SAVE and DR grows with the slices.
DEFAULT_SLICES = 4
# A slice of up to this many rows, such as a rare class, cannot estimate its own variance.
THIN_SLICE = 4


class SliceMeans(NamedTuple):
    """For J variables g: the slice means of g (H, J), of g^2 (H, J), and of g z (H, K, J).

    z is the chosen variables, whitened. SIR needs only the first.
    """

    means: Array
    squares: Array | None
    products: Array | None


@record
class Pursuit:
    """Up to K chosen variables, and every variable's residual on them.

    Attributes
    ----------
    members : (K,), in order of entry; p past the ``size``.
    scores : z (K, n), the members whitened in that order.
    overlaps : (K, p), the covariances of z and the variables.
    variances, residuals : (p,), and the `SliceMeans` of the residuals.
    """

    kind: type[Kernel] = static()
    slices: Slices
    size: Array
    members: Array
    scores: Array
    overlaps: Array
    variances: Array
    residuals: SliceMeans

    def increments(self) -> Array:
        """(p,): what each variable would add to the trace; -1 if the members explain it."""
        is_free = self.variances > 1000 * epsilon(self.variances)
        scale = divide(1.0, root(jnp.where(is_free, self.variances, 0)))
        means, squares, products = self.residuals
        if squares is not None and products is not None:
            squares, products = squares * scale**2, products * scale
        centres = matmul(self.slices.averages, self.scores.T)[..., None]
        gains = self._gains(SliceMeans(means * scale, squares, products), centres)
        return jnp.where(is_free, gains, -1)

    def _gains(self, g: SliceMeans, centres: Array) -> Array:
        """For variables g of unit variance, given the slice means (H, K, J or 1) of z."""
        shares = self.slices.shares
        first = matmul(shares, g.means**2)
        if g.squares is None or g.products is None:
            return first
        if self.kind is SAVE:
            covariances = g.products - g.means[:, None] * centres
            terms = (1 - g.squares + g.means**2) ** 2 + 2 * jnp.sum(covariances**2, 1)
            return matmul(shares, terms)
        second = matmul(shares, (1 - g.squares) ** 2 + 2 * jnp.sum(g.products**2, 1))
        mixed = jnp.sum((shares[:, None] * g.means)[:, None] * centres, 0)
        trace = matmul(shares, jnp.sum(centres**2, 1))
        return 2 * second + 4 * (first**2 + jnp.sum(mixed**2, 0) + trace * first)

    def residual(self, design: Design, column: Array) -> Array:
        """(n,): what the members leave of a variable, with unit variance."""
        values = design.restrict(column[None]).standardized()[:, 0]
        values = orthogonal_part(values, self.scores, design.weights)
        return divide(values, root(matmul(values**2, design.weights)))

    def add(self, design: Design, column: Array) -> Pursuit:
        """With one more member. It costs one product with X."""
        score, averages = self.residual(design, column), self.slices.averages
        means, squares, products = self.residuals
        in_slices = divide(averages, design.weights)[: 0 if squares is None else None] * score
        overlap, raw = jnp.split(design.correlate(jnp.vstack([score, in_slices])), [1])
        means -= matmul(averages, score)[:, None] * overlap
        if squares is not None and products is not None:
            own, shared = (
                matmul(averages, score**2)[:, None],
                matmul(averages * score, self.scores.T),
            )
            before = raw - matmul(shared, self.overlaps)
            squares += (own * overlap - 2 * before) * overlap
            products -= shared[..., None] * overlap
            products = products.at[:, self.size].set(before - own * overlap)
        return dataclasses.replace(
            self,
            size=self.size + 1,
            members=self.members.at[self.size].set(column),
            scores=self.scores.at[self.size].set(score),
            overlaps=self.overlaps.at[self.size].set(overlap[0]),
            variances=(self.variances - overlap[0] ** 2).at[column].set(0),
            residuals=SliceMeans(means, squares, products),
        )

    def weakest(self) -> tuple[Array, Array, Array]:
        """The member that adds least to the others: its place, its gain, and its axis in z (K,)."""
        is_member = jnp.arange(len(self.members)) < self.size
        loadings = self.overlaps.at[:, self.members].get(mode="fill", fill_value=0).T
        identity = jnp.eye(len(loadings), dtype=loadings.dtype)
        axes = normalize(solve_lower(jnp.tril(loadings) + jnp.diag(~is_member), identity), 0)
        averages, own = self.slices.averages, matmul(axes.T, self.scores)
        means, squares = matmul(averages, own.T), matmul(averages, own.T**2)
        g = SliceMeans(means, None, None)
        if self.kind is not SIR:
            products = matmul(averages[:, None] * self.scores, own.T) - axes * squares[:, None]
            g = SliceMeans(means, squares, products)
        centres = matmul(averages, self.scores.T)[..., None] - axes * means[:, None]
        gains = jnp.where(is_member, self._gains(g, centres), jnp.inf)
        place = jnp.argmin(gains)
        return place, gains[place], axes[:, place]

    def p_value(self, gain: Array, g: Array, z: Array, weights: Array) -> Array:
        """Of the hypothesis that y is independent of g (n,), given the white z (K, n)."""
        roots = root(self.slices.shares)[:, None]
        marks = roots * divide(self.slices.averages, weights)
        centres = matmul(self.slices.averages, z.T)
        if self.kind is SIR:
            partners, spread = marks, 0.0
        elif self.kind is SAVE:
            partners, spread = 2**0.5 * marks[:, None] * (z - centres[..., None]), 1.0
        else:
            own_centres, trace = (
                einsum("hn,hk->kn", roots * marks, centres),
                jnp.sum((roots * centres) ** 2),
            )
            by_slice = (marks[:, None] * z).reshape(-1, len(g))
            partners, spread = 2 * jnp.vstack([by_slice, own_centres, root(trace) * marks]), 2**0.5
        partners = partners.reshape(-1, len(g))
        partners -= matmul(partners, weights)[:, None] + matmul(matmul(partners * weights, z.T), z)
        # A few rows would make their own size pass for noise, so they get a Gaussian's spread.
        is_thin, signs = jnp.any(self.slices.averages > 1 / (THIN_SLICE + 0.5), 0), jnp.sign(g)
        g, excess = jnp.where(is_thin, signs, g), jnp.where(is_thin, 2**0.5 * signs, g**2 - 1)
        rows = jnp.vstack([g * partners, spread * excess * (marks - roots)])
        rows = (rows - matmul(rows, weights)[:, None]) * root(weights)
        gram = matmul(rows, rows.T) if len(rows) < len(g) else matmul(rows.T, rows)
        law = NullLaw(gain / weights.max(), jnp.trace(gram), jnp.sum(gram**2))
        return p_values_of(law)[1]


def start_pursuit(design: Design, slices: Slices, kind: type[Kernel], capacity: int) -> Pursuit:
    """With no members, and room for ``capacity``."""
    (n, p), dtype = design.values.shape, design.mean.dtype
    residuals = SliceMeans(design.correlate(divide(slices.averages, design.weights)), None, None)
    if kind is not SIR:
        squares = matmul(slices.averages, design.standardized() ** 2)
        residuals = SliceMeans(
            residuals.means, squares, jnp.zeros((len(squares), capacity, p), dtype)
        )
    members, variances = jnp.full(capacity, p, jnp.int32), jnp.sign(design.inverse_scale)
    scores, overlaps = jnp.zeros((capacity, n), dtype), jnp.zeros((capacity, p), dtype)
    return Pursuit(kind, slices, jnp.int32(0), members, scores, overlaps, variances, residuals)


def _best(pursuit: Pursuit) -> tuple[Array, Array]:
    """The variable that would add most, the first of near equals, and its gain."""
    gains = pursuit.increments()
    column = jnp.argmax(gains >= gains.max() - 1000 * epsilon(gains) * jnp.abs(gains.max()))
    return column.astype(jnp.int32), gains[column]


def forward(
    start: Pursuit, design: Design, is_enough: Callable[[Array], Array]
) -> tuple[Pursuit, Array]:
    """Add the best variable until ``is_enough`` of the traces (K,), which are NaN until reached."""

    def add_best(state: tuple) -> tuple:
        pursuit, traces, total, column, gain = state
        traces = traces.at[pursuit.size].set(total + gain)
        pursuit = pursuit.add(design, column)
        return pursuit, traces, total + gain, *_best(pursuit)

    def should_continue(state: tuple) -> Array:
        return (state[0].size < len(state[1])) & (state[-1] >= 0) & ~is_enough(state[1])

    column, gain = _best(start)
    traces = jnp.full(len(start.members), jnp.nan, gain.dtype)
    return while_loop(should_continue, add_best, (start, traces, 0 * gain, column, gain))[:2]


def stepwise(start: Pursuit, design: Design, level: Array, least: int) -> Array:
    """Members (K,) that each pass a test at ``level``, while no other does; or at ``least``."""
    capacity, p = start.overlaps.shape
    places = jnp.arange(capacity)

    def step(state: tuple) -> tuple:
        pursuit, members, _, n_steps = state
        size = jnp.sum(members < p, dtype=jnp.int32)
        pursuit = lax.fori_loop(
            pursuit.size, size, lambda k, old: old.add(design, members[k]), pursuit
        )
        (place, loss, axis), (column, gain), z = pursuit.weakest(), _best(pursuit), pursuit.scores
        weakest = matmul(axis, z)
        variables = jnp.stack([weakest, pursuit.residual(design, column)])
        others = jnp.stack([z - axis[:, None] * weakest, z])
        tests = jax.vmap(pursuit.p_value, (0, 0, 0, None))
        p_values = tests(
            jnp.nan_to_num(jnp.stack([loss, gain]), posinf=0), variables, others, design.weights
        )
        drops = (size > least) & (p_values[0] > level)
        adds = ~drops & (size < capacity) & (gain >= 0) & ((p_values[1] <= level) | (size < least))
        shorter = jnp.where(places < place, members, jnp.append(members[1:], jnp.int32(p)))
        members = jnp.where(drops, shorter, jnp.where(adds & (places == size), column, members))
        return choose(drops, start, pursuit), members, drops | adds, n_steps + 1

    # The bound on the steps ends a cycle.
    state = start, start.members, jnp.array(True), jnp.int32(0)
    return while_loop(lambda state: state[2] & (state[3] <= 3 * capacity), step, state)[1]
