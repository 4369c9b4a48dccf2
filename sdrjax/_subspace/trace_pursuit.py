"""Yu, Dong and Zhu's trace pursuit: stepwise selection without a model."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from sdrjax._core.checks import check_probability
from sdrjax._core.data import Data
from sdrjax._core.inputs import read_data, read_option
from sdrjax._core.moments import Design
from sdrjax._core.options import check_choice, check_count
from sdrjax._core.records import record, static
from sdrjax._core.status import Check, Status
from sdrjax._subspace.fit import SubspaceFit
from sdrjax._subspace.kernel_choice import read_kernel
from sdrjax._subspace.pursuit import DEFAULT_SLICES, forward, start_pursuit, stepwise
from sdrjax._subspace.slices import slice_response
from sdrjax._subspace.spans import same_eigenvectors
from sdrjax._subspace.subset import dense_on_subset
from sdrjax._subspace.tuned import Fits, Found, Method, estimate

DEFAULT_MAX_VARIABLES = 100
MAX_VARIABLES = 500
# The forward search ends this many steps after its best criterion.
PATIENCE = 10


def trace_pursuit(
    X: Any,
    y: Any,
    *,
    kernel: str = "sir",
    method: str = "hybrid",
    n_directions: int | None = None,
    level: Any = 0.1,
    n_slices: int | None = None,
    max_variables: int | None = None,
    max_directions: int | None = None,
    n_folds: int = 5,
    groups: Any = None,
    key: Array | None = None,
    n_classes: int | None = None,
) -> SubspaceFit:
    """Yu, Dong and Zhu's selection of variables by the trace of a kernel, and `sdr` on those.

    Let T(A) be the sum of the kernel's eigenvalues on the variables A::

        forward    add the j of largest T(A + j) - T(A), and keep the A that minimises
                   -log T(A) + |A| (log n + 2 log p) / n
        stepwise   add and drop variables by tests of that difference, each at level / p
        hybrid     stepwise, among the variables of forward

    Parameters
    ----------
    X : (n, p); p may far exceed n.
    y : (n,) or (n, q) numbers, or (n,) class labels.
    kernel : ``"sir"``, or ``"save"`` or ``"dr"``, which see symmetric links.
    method : ``"hybrid"``, ``"stepwise"`` or ``"forward"``, which alone keeps too many.
    n_directions : the exact number of directions. None chooses it, and may choose 0.
    level : about the chance that a stepwise search takes a variable that does not matter.
    n_slices : as for `sdr`, but 4 by default.
    max_variables : the most to choose, at most 500. By default n / log(n), up to 100.
    max_directions, n_folds, groups, key, n_classes : as for `sparse_sdr`.

    Returns
    -------
    SubspaceFit, with ``directions`` (p, d).

    Notes
    -----
    Differentiable in X, with the variables held fixed.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(300, 1000))
    >>> y = X[:, 7] + X[:, 3] ** 2 + 0.3 * rng.normal(size=300)
    >>> print(np.flatnonzero(sdrjax.trace_pursuit(X, y, kernel="dr").support))
    [3 7]
    """
    check_choice("method", method, ("hybrid", "stepwise", "forward"))
    data, names = read_data(X, y, n_classes, ranked=True, groups=groups)
    allowed, (n, p) = ("sir", "save", "dr"), data.X.values.shape
    choice = read_kernel(
        data, kernel, n_slices, allowed=allowed, default_slices=DEFAULT_SLICES, n_projections=0
    )
    size = choice.size(data, n_directions, max_directions)
    if max_variables is None:
        max_variables = max(min(int(n / math.log(n)), DEFAULT_MAX_VARIABLES), size.depth)
    check_count("max_variables", max_variables, size.depth if size.is_exact else 1, MAX_VARIABLES)
    level, capacity = read_option("level", level, data), min(max_variables, p)
    pursuit = TracePursuit(level, choice, size, True, method, capacity)
    fit, verdict = estimate(data, pursuit, n_folds, key)
    return verdict.deliver(fit, names)


@record
class TracePursuit(Method):
    """The setting is the level, and the carry the chosen variables."""

    mode: str = static()
    capacity: int = static()

    setting_name = None
    is_nested = True

    def checks(self) -> list[Check]:
        assert self.setting is not None
        return [check_probability("level", self.setting)]

    def prepare(self, data: Data, design: Design) -> Array:
        """The chosen variables, padded with p."""
        p, least = len(design.mean), self.depth * self.size.is_exact
        slices = slice_response(data, design.weights, self.kernel.n_slices)
        assert self.setting is not None
        level = self.setting / design.n_varying

        def test_among(design: Design) -> Array:
            start = start_pursuit(design, slices, self.kernel.kind, self.capacity)
            return stepwise(start, design, level, least)

        if self.mode == "stepwise":
            return test_among(design)
        sizes, n = jnp.arange(1, self.capacity + 1), 1 / design.weights.max()

        def best_size(traces: Array) -> Array:
            criterion = sizes * (jnp.log(n) + 2 * jnp.log(design.n_varying)) / n - jnp.log(traces)
            return (
                jnp.argmin(jnp.where(jnp.isnan(criterion) | (sizes < least), jnp.inf, criterion))
                + 1
            )

        def is_enough(traces: Array) -> Array:
            return jnp.sum(~jnp.isnan(traces)) >= jnp.maximum(best_size(traces), least) + PATIENCE

        start = start_pursuit(design, slices, self.kernel.kind, self.capacity)
        pursuit, traces = forward(start, design, is_enough)
        members = jnp.where(sizes <= best_size(traces), pursuit.members, p)
        if self.mode == "forward":
            return members
        return members.at[test_among(design.subset(members))].get(mode="fill", fill_value=p)

    def advance(
        self, data: Data, design: Design, fold: Array, carry: None, block: Array, precise: Array
    ) -> Fits:
        coef = dense_on_subset(data, design, self.kernel, fold, self.depth)[None]
        return Fits(coef, design.combine(coef), 0 * block, None)

    def finish(self, data: Data, design: Design, setting: Array, found: Found) -> Array:
        formula = dense_on_subset(data, design, self.kernel, found.fold, self.depth)
        return same_eigenvectors(formula, found.coef)

    def warnings(self, data: Data, found: Found) -> list[Check]:
        p = data.widths[0]
        is_full = jnp.all(found.fold < p) & (found.dimension > 0) & (self.capacity < p)
        message = f"The search stopped at max_variables={self.capacity}. Raise it to look for more."
        return [Check(is_full & (self.mode != "forward"), message, Status.OK)]
