"""Hierarchical selection of terms in a regression."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.checks import admit, check_given
from sdrjax._core.factors import solve_lower
from sdrjax._core.inputs import read_data, read_tunable
from sdrjax._core.linalg import divide, epsilon, matmul, orthonormalize
from sdrjax._core.moments import Design, standardize, uniform_weights
from sdrjax._core.options import check_choice, check_count
from sdrjax._core.programs import compiled
from sdrjax._core.records import take
from sdrjax._core.schedule import discrete
from sdrjax._core.status import Verdict, empty_fit_check, judge, void_if_invalid
from sdrjax._core.tables import Offset, Table, centred_table
from sdrjax._core.tuning import Tuning, compare, fold_weights
from sdrjax._core.user_functions import make_static_function
from sdrjax._hierarchy.fit import HierarchicalFit, Terms
from sdrjax._hierarchy.operators import OPERATORS, Product, Rotation, UserOperator
from sdrjax._hierarchy.program import Program
from sdrjax._hierarchy.rounds import Plan, run_rounds
from sdrjax._regression.problem import Problem, read_problem

MAX_DEFAULT_TERMS = 30
MAX_DICTIONARY_ENTRIES = 2**29
# The costs of a term to try, as multiples of 2 log(size of the dictionary).
MULTIPLES = (8, 5, 3.5, 2.5, 2, 1.7, 1.4, 1.2, 1, 0.85, 0.7, 0.5, 0.3)


def hierarchical_selection(
    X: Any,
    y: Any,
    *,
    combine: str | Callable[[Array, Array], Array] = "product",
    selection: str = "forward",
    max_terms: int | None = None,
    n_rounds: int = 3,
    penalty: Any = None,
    standardize: bool | None = None,
    n_folds: int = 5,
    groups: Any = None,
    key: Array | None = None,
    n_classes: int | None = None,
) -> HierarchicalFit:
    """Bickel, Ritov and Tsybakov's search for interactions, in a dictionary that grows.

    The dictionary F starts as the columns. Each round selects K terms from it, and adds what
    ``combine`` makes of them::

        F <- F + {combine(f, g) : f, g in select_K(F)}

    The fit is least squares on the k terms of one round that backward elimination keeps longest,
    where the round and k minimise ``n log(squared error) + penalty * k``. A term is reached only
    through selected parents, so an interaction without main effects is usually missed.

    Parameters
    ----------
    X : (n, p); p may far exceed n.
    y : (n,) or (n, q) numbers, or (n,) class labels, whose indicators are fitted.
    combine : ``"product"``; ``"rotation"``, the two principal axes of a pair as in `treelets`; or
        a JAX function of two numbers. A term that is not finite on every row is left out.
    selection : ``"forward"``, or ``"lasso"`` for the first K terms on its path.
    max_terms : K. None is the least of sqrt(n), n / log n and 30.
    n_rounds : how often to combine. Products reach degree 2 ** n_rounds.
    penalty : the cost of a term, at least 0. None tunes it, with the whole search in each fold.
    standardize : whether to combine standardised columns. None means yes, except for rotations.
        With False, products and your operator see the columns as they are, uncentred.
    n_folds, groups, key, n_classes : as for `lasso`.

    Returns
    -------
    HierarchicalFit, with ``terms``, ``coef``, ``predict`` and ``transform``. The ``coef`` of a
    product is in X's units, for the product of the centred columns.

    Notes
    -----
    Differentiable in X and y, with the terms held fixed.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 50))
    >>> y = 3 * X[:, 0] + 2 * X[:, 1] + X[:, 0] * X[:, 1] + X[:, -1] / 100
    >>> sdrjax.hierarchical_selection(X, y).terms
    ('x0', 'x1', 'x0*x1', 'x49')
    """
    if not callable(combine):
        check_choice("combine", combine, OPERATORS, ", or a function of two numbers")
    check_choice("selection", selection, ("forward", "lasso"))
    check_count("n_rounds", n_rounds, minimum=0)
    check_count("n_folds", n_folds, minimum=2)
    data, names = read_data(X, y, n_classes, ranked=True, groups=groups)
    max_terms = _read_max_terms(max_terms, len(data.X.values), n_rounds)
    if callable(combine):
        scalar = jax.ShapeDtypeStruct((), data.X.values.dtype)
        operator: Product = UserOperator(make_static_function(combine, scalar, scalar))
    else:
        operator = OPERATORS[combine]
    is_standardized = combine != "rotation" if standardize is None else bool(standardize)
    plan = Plan(operator, selection == "lasso", max_terms, int(n_rounds), is_standardized)
    problem = read_problem(data, "squared", 0.0, None, True, None, 1)
    fit, verdict = _select(problem, plan, read_tunable("penalty", penalty, data), key, n_folds)
    return verdict.deliver(fit, names)


def _read_max_terms(max_terms: int | None, n_rows: int, n_rounds: int) -> int:
    def fits(k: int) -> bool:
        return (n_rows + k * k) * n_rounds * k * k <= MAX_DICTIONARY_ENTRIES

    if max_terms is None:
        usual = min(math.isqrt(n_rows), int(n_rows / math.log(n_rows)), MAX_DEFAULT_TERMS)
        max_terms = max(filter(fits, range(2, usual + 1)), default=usual)
    check_count("max_terms", max_terms, 1, n_rows - 1, ", one less than the rows")
    if not fits(int(max_terms)):
        raise ValueError(
            f"The new terms would not fit in memory with max_terms={max_terms}: with K for that, "
            f"(n + K^2) n_rounds K^2 may be up to {MAX_DICTIONARY_ENTRIES:,}. Lower K or n_rounds."
        )
    return int(max_terms)


@compiled("n_folds")
def _select(
    problem: Problem, plan: Plan, penalty: Array | None, key: Array | None, n_folds: int
) -> tuple[HierarchicalFit, Verdict]:
    checks = problem.checks() + check_given(penalty=penalty)
    problem, penalty = admit(checks, (problem, penalty))
    search = discrete(lambda *arguments: _search(n_folds, *arguments))
    program, (n_rounds, n_terms), tuning = search(problem, plan, penalty, key)
    X, y = problem.data.X, problem.y / problem.unit
    design = standardize(X, uniform_weights(X.values))
    inputs, origin, scale = _inputs(plan, X, design)
    pool, constants = program.fit(plan.operator, inputs, design.weights)
    ranks = jnp.arange(plan.n_terms)
    places, is_used = n_rounds * plan.n_terms + ranks, ranks < n_terms

    values = jnp.where(is_used, pool[places].T, 0)
    sizes = jnp.abs(values).max(0)
    problem = problem.on(centred_table(values, sizes, 0 * sizes))
    terms = standardize(problem.data.X, design.weights)
    estimate = _least_squares(terms, y)[None], matmul(y, design.weights)[None, :, None]
    checks += [] if penalty is None else [empty_fit_check(penalty, n_terms)]
    verdict = judge(checks)
    coef, intercept, model = problem.in_user_units(terms, estimate, verdict.status)

    composition = program.composition(constants, len(scale))[places] * is_used[:, None]
    units = plan.operator.units(composition, jnp.where(scale > 0, divide(1.0, scale), 1))
    chosen = Terms(plan.operator, program, constants, places, is_used, units, origin, scale)
    penalty = penalty if tuning is None else tuning.penalties[tuning.best]
    assert penalty is not None
    estimates = (coef[0].T / units).T, intercept[0], n_terms, composition, n_rounds, penalty, tuning
    estimates, private = void_if_invalid(verdict.status, (estimates, (chosen, coef[0])))
    return HierarchicalFit(*estimates, verdict.status, *private, model), verdict


def _inputs(plan: Plan, X: Table, design: Design) -> tuple[Array, Offset, Array]:
    """What is combined, ``(X - origin) * scale`` (n, p), with that origin and scale."""
    if plan.is_standardized or isinstance(plan.operator, Rotation):
        design = design.rescaled(plan.is_standardized)
        return design.standardized(), X.offset.moved(design.mean), design.inverse_scale
    zeros = jnp.zeros_like(design.mean)
    return X.values + X.offset.low + X.offset.high, Offset(zeros, zeros), zeros + 1


def _least_squares(design: Design, y: Array) -> Array:
    """The coefficients (q, K) of ``y`` (q, n), by Gram-Schmidt; 0 for a zero column."""
    columns = design.standardized().T
    basis = orthonormalize(columns, design.weights, 10 * epsilon(y)) * design.weights
    triangle = jnp.tril(matmul(columns, basis.T)) + jnp.diag(~basis.any(1))
    centred = y - matmul(y, design.weights)[:, None]
    return solve_lower(triangle, matmul(basis, centred.T), transpose=True).T


def _search(
    n_folds: int, problem: Problem, plan: Plan, penalty: Array | None, key: Array | None
) -> tuple[Program, tuple[Array, Array], Tuning | None]:
    """The whole data's program, its best round and number of terms, and the curve."""
    X, y, k = problem.data.X, problem.y / problem.unit, plan.n_terms
    n, p = X.values.shape
    n_made = plan.n_rounds * len(plan.operator.pairs(k)[0])
    costs = 2 * math.log(p + n_made + 1) * jnp.array(MULTIPLES, y.dtype)
    costs = costs if penalty is None else penalty[None]

    def one_fold(weights: Array) -> tuple[Program, Array, Array]:
        design = standardize(X, weights)
        found = run_rounds(plan, _inputs(plan, X, design)[0], design, y)
        errors = jnp.maximum(found.errors / found.errors[0, 0], (300 * epsilon(y)) ** 2)
        # A later round must do clearly better, and not only round differently.
        misfit = jnp.sum(weights > 0, dtype=y.dtype) * jnp.log(errors)
        misfit += (0.5 + n * 1e-4) * jnp.arange(len(errors))[:, None]
        criteria = misfit + costs[:, None, None] * jnp.arange(k + 1)
        picks = jnp.argmin(criteria.reshape(len(costs), -1), 1)
        return found.program, picks, jnp.where(weights > 0, 0, found.held_out.reshape(-1, n)[picks])

    weights = fold_weights(problem.data, n_folds * (penalty is None), key)
    programs, picks, losses = lax.map(one_fold, weights)
    tuning, best = None, jnp.int32(0)
    if penalty is None:
        by_row = losses.sum(0).T / y.var(1).sum()
        tuning = compare(costs, by_row, 1e-3 * jnp.nanmin(by_row.mean(0)))
        best = tuning.best
    return take(programs, -1), jnp.divmod(picks[-1, best], k + 1), tuning
