"""Time every public function through each interface, at three sizes: `make bench-interfaces`."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from draws import alone, as_covariance, with_view, with_y
from harness import main, time_ours
from sklearn.model_selection import cross_val_score
from worker import peak_bytes, timed

import sdrjax

SMALL, WIDE, TALL = (110, 32), (230, 560), (1500, 48)
N_LANES = 3
ESTIMATES = [
    *("coef", "coefs", "directions", "x_directions", "scores", "angles", "covariance"),
    *("vectors", "eigenvalues", "correlations"),
]


def one_pass(X, *_):
    return X[:, 0] @ X


def gram(X, *_):
    return X.T @ X


def cross(X, Y):
    return X.T @ Y


class Row(NamedTuple):
    """A function's data, its large size, the product that it cannot avoid, and its estimator."""

    draw: Callable = with_y
    size: tuple[int, int] = WIDE
    product: Callable = one_pass
    estimator: str | None = None
    options: tuple = ()


CLASSICAL, TREE = Row(with_y, TALL, gram), Row(alone, WIDE, gram)
THREE, PAIRS = (("n_components", 3),), Row(with_view, WIDE, cross, options=(("n_pairs", 2),))
ROWS = {
    "lasso": Row(estimator="Lasso"),
    "sparse_sdr": Row(estimator="SparseSDRRegressor"),
    "screen": Row(estimator="Screen"),
    **dict.fromkeys(["lasso_path", "single_index", "spline_sdr", "lasso_sir"], Row()),
    **dict.fromkeys(["adaptive_sir", "seas", "convex_sdr", "rifle", "trace_pursuit"], Row()),
    **dict.fromkeys(["sequential_sdr", "hierarchical_selection"], Row()),
    "stability_selection": Row(),
    "sdr": CLASSICAL._replace(estimator="SDR"),
    **dict.fromkeys(["choose_dimension", "shrinkage_sir", "cise", "c3", "moments"], CLASSICAL),
    "sparse_cca": PAIRS._replace(estimator="SparseCCA"),
    **dict.fromkeys(["pmd", "cca_test"], PAIRS),
    "cca": PAIRS._replace(size=TALL),
    "treelets": TREE._replace(estimator="Treelets"),
    "best_basis": TREE._replace(options=THREE),
    "treelet_bootstrap": TREE._replace(options=(("n_resamples", 20),)),
    "treelet_regression": Row(product=gram),
    **dict.fromkeys(["treelet_covariance", "threshold_covariance"], TREE),
    "sparse_pca": TREE._replace(estimator="SparsePCA", options=THREE),
    "sparse_ica": TREE._replace(options=THREE),
    "treelets_from_covariance": Row(as_covariance),
    "sparse_pca_from_covariance": Row(as_covariance, options=THREE),
}


def least(call, seconds=0.3):
    """The least time of a call that is compiled already, among as many as fit in ``seconds``."""
    times, end = [], time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        times.append(time_ours(call, 0)[0])
    return min(times)


def first_and_later(call):
    return time_ours(call, 0)[0], least(call)


def transformed(function, draws):
    """The seconds of one compiled call, one lane of a vmap, and one gradient."""

    def total(*data):
        result = function(*data)
        return jnp.sum(next(getattr(result, n) for n in ESTIMATES if hasattr(result, n)) ** 3)

    lanes = [[jnp.float32(array) for array in draw] for draw in draws]
    stacked = [jnp.stack(arrays) for arrays in zip(*lanes, strict=True)]
    jobs = [(function, lanes[0]), (jax.vmap(function), stacked)]
    jobs += [(jax.grad(total), lanes[0])] * (function.func is not sdrjax.stability_selection)
    # Compiling takes most of this benchmark's time, and none of it is measured here.
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(jax.jit(f).lower(*data).compile) for f, data in jobs]
    one, many, *gradient = (future.result() for future in futures)
    jit = least(partial(one, *lanes[0]))
    vmap = least(partial(many, *stacked)) / least(lambda: [one(*lane) for lane in lanes])
    return jit, vmap, least(partial(*gradient, *lanes[0])) / jit if gradient else None


def functions(name, seed):
    draw, (n, p), product, estimator, options = ROWS[name]
    function = partial(getattr(sdrjax, name), **dict(options))
    if name == "stability_selection":
        function = partial(function, partial(sdrjax.lasso, penalty=0.5))
    draws = [draw(n, p, [seed, lane]) for lane in range(N_LANES)]
    first, plain = first_and_later(partial(function, *draws[0]))
    floor = least(partial(product, *map(np.float32, draws[0])), 0.05)
    small = first_and_later(partial(function, *draw(*SMALL, seed)))[1]
    larger = first_and_later(partial(function, *draw(int(n * 10**0.5), int(p * 10**0.5), seed)))[1]
    peak, wrapped = peak_bytes(), None
    if estimator:
        model = getattr(sdrjax.sklearn, estimator)(**dict(options))
        wrapped = least(lambda: model.fit(*draws[0]).result_) / least(partial(function, *draws[0]))
    jit, vmap, grad = transformed(function, draws)
    ratios = (
        "" if ratio is None else f"{ratio:.1f}x" for ratio in (jit / plain, vmap, grad, wrapped)
    )
    times = f"{first:.1f}", f"{1e3 * small:,.1f}", f"{1e3 * plain:,.1f}"
    sizes = f"{larger / plain:.0f}x", f"{peak / 1e9:.1f}"
    return f"`{name}`", f"{n} x {p}", *times, f"{plain / floor:,.0f}", *ratios, *sizes


def on_rows(fit, method):
    """A method of ``fit(X, y)`` on 5000 new rows."""

    def prepare(seed):
        new = with_y(5000, WIDE[1], seed + 1)[0]
        return partial(getattr(fit(*with_y(*WIDE, seed)), method), new), partial(one_pass, new)

    return prepare


def of_tree(method):
    return lambda seed: (getattr(sdrjax.treelets(*alone(*WIDE, seed)), method), None)


def simulation(name, *arguments):
    def prepare(seed):
        call = partial(getattr(sdrjax.simulate, name), jax.random.key(seed), *arguments, n=5000)
        call = call if arguments else partial(call, p=WIDE[1])
        return call, partial(np.random.default_rng(seed).standard_normal, (5000, WIDE[1]))

    return prepare


def metric(name):
    def prepare(seed):
        spans = with_view(10**5, 12, seed)
        return partial(getattr(sdrjax.metrics, name), *spans), partial(cross, *spans)

    return prepare


def tree_of(X, _):
    return sdrjax.treelets(X)


LASSO, SIR = (
    partial(sdrjax.lasso, penalty=0.1),
    partial(sdrjax.lasso_sir, penalty=0.1, n_directions=2),
)
MODELS = (
    "autoregressive",
    "seas",
    "tan_shi_yu",
    "mai_zhang",
    "treelet_blocks",
    "errors_in_variables",
)
METHODS = {
    "LassoFit.predict": on_rows(LASSO, "predict"),
    **{f"SubspaceFit.{name}": on_rows(SIR, name) for name in ("transform", "predict")},
    "SubspaceFit.predict_proba": on_rows(
        lambda X, y: SIR(X, y > 0, n_directions=1), "predict_proba"
    ),
    "HierarchicalFit.predict": on_rows(
        partial(sdrjax.hierarchical_selection, penalty=20), "predict"
    ),
    **{f"Treelets.{name}": on_rows(tree_of, name) for name in ("transform", "inverse_transform")},
    **{f"Treelets.{name}": of_tree(name) for name in ("basis", "clusters", "linkage", "table")},
    **{f"simulate.{name}": simulation(name) for name in MODELS},
    "simulate.factor_model": simulation("factor_model", np.ones((WIDE[1], 3))),
    **{
        f"metrics.{kind}_error": metric(f"{kind}_error")
        for kind in ("subspace", "support", "amari")
    },
}


def methods(name, seed):
    call, floor = METHODS[name](seed)
    first, later = first_and_later(call)
    return (
        f"`{name}`",
        f"{first:.2f}",
        f"{1e3 * later:.1f}",
        f"{later / least(floor):.1f}" if floor else "",
    )


def outer_folds(estimator, seed):
    """Five folds that leave from 209 to 221 rows to train on, from a cold start."""
    X, y = with_y(269, WIDE[1], seed)
    held_out = np.split(np.arange(len(y)), np.cumsum([48, 51, 54, 56]))
    folds = [(np.setdiff1d(np.arange(len(y)), rows), rows) for rows in held_out]
    model = getattr(sdrjax.sklearn, estimator)()
    first, later, _ = timed(partial(cross_val_score, model, X, y, cv=folds), 1)
    return f"`{estimator}`", f"{first:.1f}", f"{later:.2f}"


TABLES = {
    functions: (
        "function, n x p, first call (s), small (ms), large (ms), products, jit, vmap, grad, "
        "scikit-learn, 10x, peak GB",
        [(name,) for name in ROWS],
    ),
    methods: ("method, first call (s), later (ms), over the floor", [(name,) for name in METHODS]),
    outer_folds: (
        "five outer folds of different sizes, first run (s), later (s)",
        [("Lasso",), ("SparseSDRRegressor",)],
    ),
}

if __name__ == "__main__":
    main(TABLES, __doc__)
