"""What `sdr` and `choose_dimension` share: a kernel's spectrum, and a rule's evidence."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.checks import admit, check_probability
from sdrjax._core.data import Data
from sdrjax._core.inputs import read_data
from sdrjax._core.moments import standardize
from sdrjax._core.names import Names
from sdrjax._core.options import check_choice, check_count, check_width
from sdrjax._core.programs import compiled
from sdrjax._core.records import is_concrete
from sdrjax._core.replicates import group_rows
from sdrjax._core.status import Check, Status, Verdict, judge, missing_check
from sdrjax._core.whitening import whiten_design
from sdrjax._subspace.kernel_choice import KernelChoice, check_classical, read_kernel
from sdrjax._subspace.kernels import KERNELS, KernelFunction
from sdrjax._subspace.rules import RULES, Case, Evidence, Rule
from sdrjax._subspace.size import Size
from sdrjax._tall.moments import Moments
from sdrjax._tall.stand_in import count_slices, stand_in

MAX_VARIABLES = 5000
# Large data gets fewer resamples by default: about this many entries in all.
RESAMPLED_ENTRIES = 20_000_000
MIN_RESAMPLES = 39
SLICED_KERNELS = "sir", "save", "dr"
RULES_WITHOUT_ROWS = "test", "ladle"


def read_classical(
    function: str,
    X: Any,
    y: Any,
    kernel: str | KernelFunction,
    n_slices: int | None,
    n_classes: int | None,
    groups: Any,
) -> tuple[Data, Names, KernelChoice]:
    """Rows or `Moments`, and the kernel, for the public ``function``."""
    if isinstance(X, Moments):
        if groups is not None:
            raise ValueError("groups labels the rows of X, so it cannot be used with Moments.")
        check_choice("kernel", kernel, SLICED_KERNELS, " for Moments")
        check_width(function, X.widths[0], MAX_VARIABLES, "Keep fewer columns.")
        n_slices = count_slices(X, n_slices, KERNELS[str(kernel)].default_slices)
        data, names = stand_in(X, y, n_slices=n_slices), X.names
    else:
        data, names = read_data(X, y, n_classes, ranked=True, groups=groups)
        check_classical(function, data, MAX_VARIABLES)
    return data, names, read_kernel(data, kernel, n_slices, takes_function=True)


def read_rule(data: Data, rule: str | None, choice: KernelChoice, n_resamples: int | None) -> Rule:
    """Check the options, and fill in the kernel's own rule and the number of resamples."""
    default = choice.kind.default_rule
    allowed = [name for name in RULES if name != "test" or choice.kind.has_test]
    reason = "" if choice.kind.has_test else " for this kernel"
    if data.source is not None:
        allowed, reason = [name for name in allowed if name in RULES_WITHOUT_ROWS], " for Moments"
    if data.groups is not None:
        # The noise that augmentation adds is independent between rows.
        allowed, reason = [name for name in allowed if name != "augmentation"], " with groups"
        default = default if default in allowed else "ladle"
    rule = default if rule is None else rule
    check_choice("rule", rule, allowed, reason)
    if n_resamples is None:
        affordable = max(RESAMPLED_ENTRIES // data.X.values.size, MIN_RESAMPLES)
        n_resamples = min(RULES[rule].n_resamples, affordable)
    else:
        check_count("n_resamples", n_resamples)
    return dataclasses.replace(RULES[rule], n_resamples=n_resamples)


class Plan(NamedTuple):
    """Static options. ``present`` makes the result from the case, its evidence and the status."""

    choice: KernelChoice
    rule: Rule
    size: Size
    present: Callable[[Case, Evidence, Size, Array], Any]


def run_classical(
    data: Data, level: Array, key: Array, plan: Plan, progress: bool | None
) -> tuple[Any, Verdict]:
    """The result: from one program, or from three if the rule draws resamples."""
    if plan.size.is_exact or plan.rule.draw is None:
        return _at_once(data, level, key, plan)
    case, verdict = _analyse(data, level, key, plan.choice, plan.size)
    if is_concrete(verdict.status) and verdict.status == Status.INVALID_INPUT:
        return None, verdict  # Its report raises, without waiting for the resamples.
    return _conclude(case, plan.rule.resample(case, progress), verdict.status, plan), verdict


@compiled("plan")
def _at_once(data: Data, level: Array, key: Array, plan: Plan) -> tuple[Any, Verdict]:
    case, verdict = _analyse(data, level, key, plan.choice, plan.size)
    return _conclude(case, None, verdict.status, plan), verdict


@compiled("choice", "size")
def _analyse(
    data: Data, level: Array, key: Array, choice: KernelChoice, size: Size
) -> tuple[Case, Verdict]:
    checks = [*data.checks(), *size.checks(data), check_probability("level", level)]
    if data.source is not None:
        message = "There must be more rows than variables, but the weights add up to {value:g}."
        checks.append(Check(data.source.n_rows <= data.widths[0], message, value=data.n_rows))
    data, level = admit(checks, (data, level))
    data, weights = data if data.groups is None else group_rows(data), data.weights
    white, kernel = whiten_design(standardize(data.X, weights)), choice.learn(data, weights)
    spectrum = kernel.spectrum(white, size.depth)
    if choice.function is not None:
        message = (
            "kernel must give a finite, positive semidefinite matrix. Square an indefinite one."
        )
        checks.append(
            Check(~(spectrum.eigenvalues[-1] >= -1e-3 * spectrum.eigenvalues[0]), message)
        )
    if size.is_exact:
        checks.append(missing_check("n_directions", white.to_columns(spectrum.vectors)))
    return Case(data, kernel, white, spectrum, level, key, choice), judge(checks)


@compiled("plan")
def _conclude(case: Case, draws: Array | None, status: Array, plan: Plan) -> Any:
    if plan.size.is_exact:
        evidence = Evidence(jnp.int32(plan.size.depth))
    else:
        evidence = plan.rule.decide(lax.stop_gradient(case), draws)
    return plan.present(case, evidence, plan.size, status)
