"""The default fits on untidy data, over many replicates: `make accuracy-untidy`.

A fault is put in the training rows only. The test rows come from the same model without it.
"""

import argparse
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from quick import cases, draws
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import KFold
from tables import header, row

import sdrjax

SHAPES = (200, 300), (300, 60), (400, 1000)
TEST_ROWS = 3000


def simulate_linear(rng, n, p):
    X = rng.normal(size=(n + TEST_ROWS, p))
    return X, X[:, :3] @ [1, -1, 1] + 0.5 * rng.normal(size=len(X))


def evaluate_regression(X, y, n, estimator=sdrjax.sparse_sdr, **options):
    fit = estimator(X[:n], y[:n], **options)
    result = {"test": r2_score(y[n:], fit.predict(X[n:])), "support": np.asarray(fit.support)}
    if isinstance(fit, sdrjax.SubspaceFit):
        result |= {"reported": float(fit.held_out_score), "dimension": int(fit.dimension)}
    return result


def make_gross_cell(in_y=False, estimator=sdrjax.sparse_sdr, fraction=0):
    def run(rng, n, p):
        X, y = simulate_linear(rng, n, p)
        (y if in_y else X[:, 0])[rng.choice(n, max(int(fraction * n), 1), replace=False)] = -999
        return evaluate_regression(X, y, n, estimator)

    return run


def run_logarithms(rng, n, p):
    X, y = simulate_linear(rng, n, p)
    return evaluate_regression(np.exp(X), y, n)


def make_linear(transform, noise):
    def run(rng, n, p):
        X = transform(simulate_linear(rng, n, p)[0])
        return evaluate_regression(X, X[:, :3] @ [1, -1, 1] + noise * rng.normal(size=len(X)), n)

    return run


def relate_columns(X):
    X[:, 1], X[:, 4] = X[:, 0] ** 2 + 0.5 * X[:, 1], np.abs(X[:, 2]) + 0.3 * X[:, 4]
    return X


def make_repeated_noise(jitter, copies=2, has_groups=False):
    def run(rng, n, p):
        X, y = rng.normal(size=(n + TEST_ROWS, p)), rng.normal(size=n + TEST_ROWS)
        groups = np.arange(n) % (n // copies)
        X[:n], y[:n] = X[groups] + jitter * rng.normal(size=(n, p)), y[groups]
        return evaluate_regression(X, y, n, groups=groups if has_groups else None)

    return run


def run_product(rng, n, p):
    X = rng.normal(size=(n + TEST_ROWS, p))
    y = X[:, 0] * X[:, 1] + 0.2 * rng.normal(size=len(X))
    return evaluate_regression(X, y, n, penalty=0.2, refine=True)


def make_tall(link):
    def run(rng, n, p):
        X = rng.normal(size=(100 * n + TEST_ROWS, 20))
        return evaluate_regression(X, link(X) + 0.2 * rng.normal(size=len(X)), 100 * n)

    return run


def run_ordered_classes(rng, n, p):
    X, codes = rng.normal(size=(n + TEST_ROWS, p)), np.arange(n + TEST_ROWS) % 3
    X[:, :2] += 4 * codes[:, None]
    predicted = sdrjax.lasso(X[:n], np.array(list("abc"))[codes[:n]]).predict(X[n:])
    return {"test": np.mean(predicted[codes[n:] == 1] == "b")}


def make_views(loading, corrupt):
    def run(rng, n, p):
        views = rng.normal(size=(2, n + TEST_ROWS, p // 2))
        views[..., :3] += loading * rng.normal(size=(n + TEST_ROWS, 1))
        X, Y = corrupt(views)
        fit = sdrjax.sparse_cca(X[:n], Y[:n])
        u, v = (np.asarray(scores[:, 0], float) for scores in fit.transform(X[n:], Y[n:]))
        test = np.corrcoef(u, v)[0, 1] if u.std() * v.std() > 0 else 0
        return {"test": test, "reported": float(fit.held_out_correlations[0])}

    return run


def add_gross_cells(views):
    views[0, 0, 20] = views[1, 0, 10] = -999
    return views


def scale_first_row(views):
    views[:, 0] *= 10
    return views


def binarize_null_columns(views):
    views[..., 3:] = views[..., 3:] > 2.33
    return views


def simulate_classes(rng, n, p, weights, intercept=0, transform=lambda X: X):
    X = transform(rng.normal(size=(n + TEST_ROWS, p)))
    return X, X[:, : len(weights)] @ weights + intercept + rng.logistic(size=len(X)) > 0


def simulate_three_classes(rng, n, p):
    X, codes = rng.normal(size=(n + TEST_ROWS, p)), np.arange(n + TEST_ROWS) % 3
    X[:, :6] += np.repeat(np.eye(3), 2, 1)[codes]
    return X, np.array(list("abc"))[codes]


def evaluate_classes(X, y, n):
    fit, baseline = sdrjax.sparse_sdr(X[:n], y[:n]), sdrjax.lasso(X[:n], y[:n])
    test, lasso = (log_loss(y[n:], each.predict_proba(X[n:])) for each in (fit, baseline))
    return {"test": test, "lasso": lasso, "reported": float(fit.held_out_log_loss)}


CLASSES = {
    "ten weak variables": lambda *size: simulate_classes(*size, [0.7] * 10),
    "three strong variables": lambda *size: simulate_classes(*size, [2, -2, 2]),
    "nearly separable": lambda *size: simulate_classes(*size, [8, -8, 8]),
    "a class of 8%": lambda *size: simulate_classes(*size, [1, -1, 1], -3.5),
    "0/1 columns": lambda *size: simulate_classes(*size, [2, -2] * 3, 0, lambda X: 1.0 * (X > 1)),
    "log-normal columns": lambda *size: simulate_classes(*size, [1, -1] * 2, 0, np.exp),
    "no signal": lambda *size: simulate_classes(*size, [0]),
    "three classes": simulate_three_classes,
}


def require_above(limit):
    return f"test above {limit}", lambda result: result["test"] > limit


def require_dimension(expected):
    return f"dimension {expected}", lambda result: result["dimension"] == expected


NO_PAIR = "reported below 0.3", lambda result: result["reported"] < 0.3
CHECKS = {
    "independent views, -999 in one row": (make_views(0, add_gross_cells), NO_PAIR),
    "independent log-normal views": (make_views(0, np.exp), NO_PAIR),
    "a pair, one row times 10": (make_views(1, scale_first_row), require_above(0.65)),
    "a pair, null columns with 1% ones": (
        make_views(1, binarize_null_columns),
        require_above(0.65),
    ),
    "a pair in log-normal views": (make_views(1, np.exp), require_above(0.25)),
    "y linear in log X": (run_logarithms, require_above(0.6)),
    "-999 in y": (make_gross_cell(in_y=True), require_above(0.85)),
    "-999 in 5% of y": (make_gross_cell(in_y=True, fraction=0.05), require_above(0.85)),
    "-999 in a true column": (make_gross_cell(), require_above(0.85)),
    "-999 in 5% of a true column": (make_gross_cell(fraction=0.05), require_above(0.8)),
    "`lasso`, -999 in a true column": (make_gross_cell(False, sdrjax.lasso), require_above(0.5)),
    "`lasso`, -999 in y": (make_gross_cell(True, sdrjax.lasso), require_above(0.85)),
    "y linear in log-normal X": (make_linear(np.exp, 1), require_dimension(1)),
    "y linear in 0/1 X, 5% ones": (
        make_linear(lambda X: 1.0 * (X > 1.64), 0.2),
        require_dimension(1),
    ),
    "y linear in related columns": (make_linear(relate_columns, 0.5), require_dimension(1)),
    "noise, each row twice": (make_repeated_noise(0), require_dimension(0)),
    "noise, technical replicates": (make_repeated_noise(0.3), require_dimension(0)),
    "noise, four visits, `groups`": (make_repeated_noise(1, 4, True), require_dimension(0)),
    "ten weak variables, two classes": (
        lambda rng, n, p: evaluate_classes(*CLASSES["ten weak variables"](rng, n, p), n),
        ("log loss below 0.66", lambda result: result["test"] < 0.66),
    ),
    "`lasso`, recall of a middle class": (run_ordered_classes, require_above(0.9)),
    "x0 x1, given penalty": (
        run_product,
        ("both selected", lambda result: result["support"][:2].all()),
    ),
    "x0 x1 + x2 x3, 100 n x 20": (
        make_tall(lambda X: X[:, 0] * X[:, 1] + X[:, 2] * X[:, 3]),
        require_above(0.95),
    ),
    "a step, 100 n x 20": (make_tall(lambda X: np.sign(X[:, 0] + X[:, 1])), require_above(0.93)),
}


def replicate(run, shape, options):
    generators = np.random.default_rng([options.seed, *shape]).spawn(draws(options.draws))
    return pd.DataFrame([run(rng, *shape) for rng in generators])


def select(designs, options):
    names = [name for name in designs if any(part in name for part in options.only)]
    return cases((name, designs[name]) for name in names) if names else []


def print_checks(options):
    header("untidy data", "passes if", *(f"{n} x {p}" for n, p in options.shapes))
    for name, (run, (condition, is_passed)) in select(CHECKS, options):
        cells = []
        for shape in options.shapes:
            results = replicate(run, shape, options)
            means = [f"{results[key].mean():.2f}" for key in ("test", "reported") if key in results]
            cells.append(f"{results.apply(is_passed, axis=1).mean():.0%}; {', '.join(means)}")
        row(name, condition, *cells)


def print_classes(options):
    header("log loss", *(f"{n} x {p}" for n, p in options.shapes))
    for name, simulate in select(CLASSES, options):

        def run(rng, n, p, simulate=simulate):
            return evaluate_classes(*simulate(rng, n, p), n)

        means = [replicate(run, shape, options).mean() for shape in options.shapes]
        row(name, *(f"{m.test:.3f}, {m.reported:.3f}; {m.test / m.lasso:.2f}" for m in means))


def print_real_data(directory, options):
    header("real data", "score", "reported", "on new rows")
    table = pd.read_csv(directory / "riboflavin/riboflavin.csv.gz")
    X, y = table.drop(columns="y").to_numpy(), table["y"].to_numpy()
    reported, outer = [], []
    for seed in range(draws(options.draws // 5)):
        predicted = np.empty_like(y)
        for train, test in KFold(shuffle=True, random_state=seed).split(X):
            fit = sdrjax.sparse_sdr(X[train], y[train])
            predicted[test] = fit.predict(X[test])
            reported.append(fit.held_out_score)
        outer.append(r2_score(y, predicted))
    row("riboflavin", "R²", f"{np.mean(reported):.3f}", f"{np.mean(outer):.3f}")
    X, y, X_test, y_test = (
        pd.read_csv(directory / f"breast_tcga/{part}_{name}.csv").squeeze()
        for part in ("train", "test")
        for name in ("mrna", "subtype")
    )
    keys = [None, *map(jax.random.key, range(draws(options.draws)))]
    fits = [sdrjax.sparse_sdr(X, y, key=key) for key in keys]
    losses = [(fit.held_out_log_loss, log_loss(y_test, fit.predict_proba(X_test))) for fit in fits]
    for label, pair in ("default folds", losses[0]), ("other folds", np.mean(losses[1:], 0)):
        row(f"breast_tcga, {label}", "log loss", *(f"{loss:.3f}" for loss in pair))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=50)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the designs' names")
    parser.add_argument("--shapes", type=int, nargs="+", default=[0], help="indices")
    parser.add_argument("--data", type=Path, help="a directory of the data sets in docs/results.md")
    options = parser.parse_args()
    options.shapes = [SHAPES[index] for index in options.shapes]
    print_checks(options)
    print_classes(options)
    if options.data:
        print_real_data(options.data, options)
