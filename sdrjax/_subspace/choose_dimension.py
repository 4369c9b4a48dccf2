"""How many directions a classical kernel finds."""

import dataclasses
from typing import Any

from jax import Array

from sdrjax._core.inputs import read_option
from sdrjax._core.records import record, static
from sdrjax._core.status import void_if_invalid
from sdrjax._core.summary import Summarized, list_numbers
from sdrjax._core.tuning import read_key
from sdrjax._subspace.classical import Plan, read_classical, read_rule, run_classical
from sdrjax._subspace.kernels import KernelFunction
from sdrjax._subspace.rules import Case, Evidence
from sdrjax._subspace.size import Size

DEFAULT_MAX_DIMENSION = 6


@record
class DimensionChoice(Summarized):
    """A dimension, and the grounds for it. A field that the rule lacks is None.

    Attributes
    ----------
    dimension : from 0 to ``max_directions``.
    eigenvalues : (p,), as from `sdr`.
    statistics, p_values : of the hypotheses that the dimension is 0, 1, ..., max_directions - 1.
    degrees_of_freedom : of each chi-square test.
    criterion : at the dimensions 0, 1, ..., max_directions; the least is chosen.
    status : a `Status`.
    """

    dimension: Array
    statistics: Array | None
    degrees_of_freedom: Array | None
    p_values: Array | None
    criterion: Array | None
    eigenvalues: Array
    status: Array
    _cap: int | None = static(default=None)

    def _describe(self) -> tuple[str, dict[str, str]]:
        lines = {"eigenvalues": list_numbers(self.eigenvalues[: int(self.dimension) + 3])}
        for label, values in (("p-values", self.p_values), ("criterion", self.criterion)):
            if values is not None:
                lines[label] = list_numbers(values, ".2g") + ", from dimension 0 up"
        if self.dimension == self._cap:
            lines["note"] = "The dimension is at its cap. Raise max_directions to look for more."
        return f"dimension {self.dimension}", lines


def choose_dimension(
    X: Any,
    y: Any = None,
    *,
    kernel: str | KernelFunction = "sir",
    rule: str | None = None,
    n_slices: int | None = None,
    level: Any = 0.05,
    n_resamples: int | None = None,
    max_directions: int = DEFAULT_MAX_DIMENSION,
    groups: Any = None,
    key: Array | None = None,
    n_classes: int | None = None,
    progress: bool | None = None,
) -> DimensionChoice:
    """How many directions a kernel of `sdr` finds; 0 if it finds none.

    With l_1 >= l_2 >= ... the kernel's eigenvalues, the first two rules test d = 0, 1, ... until
    one is not rejected, and the others minimise over d::

        test          n sum_{j > d} l_j, or its like, against a chi-square       Li; Cook
        permutation   the same, against shuffles of the other p - d directions   Cook, Yin
        bic           n/2 sum_{j > d} (l_j - log(1 + l_j)) + C d (2p - d + 1)/2  Zhu, Miao, Peng
        ladle         l_{d+1}, and how the first d vectors vary in a bootstrap   Luo, Li
        augmentation  l_{d+1}, and the first d vectors' weight on added noise    Luo, Li

    Parameters
    ----------
    X, y, kernel, n_slices, n_classes : as for `sdr`.
    rule : None is the kernel's default. ``test`` assumes Gaussian X, and exists for ``sir``,
        ``spline``, ``save`` and ``phd``.
    level : of each test.
    n_resamples : by default 199 shuffles, 200 bootstrap samples, or 10 draws for the others.
        Past 100,000 entries of X, the first two fall towards 39.
    max_directions : the most that may be chosen.
    groups : (n,) labels. Rows with one label, such as a patient's visits, stay together in
        every resample.
    key : for the resamples. None is one fixed key.
    progress : whether to show a bar. None shows one on a terminal or in a notebook.

    Returns
    -------
    DimensionChoice, with ``dimension``, and for tests ``statistics`` and ``p_values``.

    Examples
    --------
    >>> sample = sdrjax.simulate.seas(jax.random.key(0), model="M3a", n=500, p=10)
    >>> choice = sdrjax.choose_dimension(sample.X, sample.y)
    >>> print(choice.dimension, choice.p_values[:3] < 0.05)
    2 [ True  True False]
    """
    data, names, choice = read_classical(
        "choose_dimension", X, y, kernel, n_slices, n_classes, groups
    )
    size = choice.size(data, None, max_directions)
    plan = Plan(choice, read_rule(data, rule, choice, n_resamples), size, _grounds)
    found, verdict = run_classical(
        data, read_option("level", level, data), read_key(key), plan, progress
    )
    verdict.report(names)
    return dataclasses.replace(found, _cap=size.depth if size.is_capped else None)


def _grounds(case: Case, evidence: Evidence, _: Size, status: Array) -> DimensionChoice:
    evidence, eigenvalues = void_if_invalid(status, (evidence, case.spectrum.eigenvalues))
    return DimensionChoice(**vars(evidence), eigenvalues=eigenvalues, status=status)
