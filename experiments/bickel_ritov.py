"""Five experiments on the questions that Bickel and Ritov raise. Run it with `make experiments`.

Each prints its table and draws its figure in docs/figures, for docs/experiments.md.
"""

import argparse
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from factors import ica_medians, overlapping_loadings
from figures import save
from quick import cases
from replicates import share_of, studies
from tables import header, row, table

import sdrjax
from sdrjax.metrics import amari_error
from sdrjax.simulate import errors_in_variables, factor_model, treelet_blocks


def on_one_vector(vector, X, y):
    """Least squares on one score, as coefficients and an intercept."""
    slope, intercept = jnp.polyfit(X @ vector, y, 1)
    return slope * vector, intercept


def errors_in_variables_risks(study):
    def linear(fit):
        return fit.coef, fit.intercept

    methods = {
        "PCA": lambda X, y: on_one_vector(
            sdrjax.sparse_pca(X, n_components=1, penalty=0).loadings[:, 0], X, y
        ),
        "top treelet": lambda X, y: on_one_vector(
            sdrjax.best_basis(X, n_components=1).vectors[:, 0], X, y
        ),
        "`treelet_regression`": lambda X, y: linear(sdrjax.treelet_regression(X, y)),
        "`lasso`": lambda X, y: linear(sdrjax.lasso(X, y)),
    }
    loadings = [500**-0.5, 0.07, 0.1, 0.14, 0.2, 0.3, 0.5, 1.0]

    def replicate(key, loading):
        sample = errors_in_variables(key, n=100, p=500, loading=loading, slope=2)
        found = [sample.risk_of(*method(sample.X, sample.y)) for method in methods.values()]
        return *found, sample.risk, sample.null_risk

    means = np.mean(study(replicate, grid={"loading": loadings}).results, 2).T
    risks, null_risk = dict(zip([*methods, "best"], means[:-1], strict=True)), means[-1, -1]
    table("c_p", [f"{loading:.3g}" for loading in loadings], risks, ".2f")
    figure, axis = plt.subplots(figsize=(7, 4), layout="constrained")
    for name, values in risks.items():
        axis.semilogx(loadings, values, "k--" if name == "best" else "o-", label=name.strip("`"))
    axis.axhline(null_risk, color="grey", linestyle=":", label="predicting 0")
    axis.set(xlabel="$c_p$", ylabel="risk", title="Errors in variables, n = 100, p = 500")
    axis.legend()
    save(figure, "errors-in-variables")


def one_covariance(study):
    # The second block example, written with its two free factors; then the same, turned by 45°.
    blocks = np.asarray(treelet_blocks(jax.random.key(0), example=2, p=30).loadings)
    first = blocks @ np.array([[1, 0], [0, 1], [-0.3, 0.925]]) * np.sqrt([290, 300])
    truths = {"A": first, "B": first @ np.array([[1, -1], [1, 1]]) / 2**0.5}
    methods = {
        "`best_basis`": lambda X: sdrjax.best_basis(X, n_components=2).vectors,
        "`sparse_pca`": lambda X: sdrjax.sparse_pca(X, n_components=2).loadings,
        "`sparse_ica`": lambda X: sdrjax.sparse_ica(X, n_components=2).loadings,
    }
    figure, axes = plt.subplots(
        2, 4, figsize=(10, 4), sharex=True, sharey=True, layout="constrained"
    )
    header("method", "drawn from", "Amari error from A", "from B", "nearer the truth")
    for (source, truth), panels in cases(zip(truths.items(), axes, strict=True)):
        draw = partial(factor_model, loadings=truth, n=1000, sources="uniform")
        shown = {f"loadings {source}": truth}
        for name, method in methods.items():
            found = np.asarray(study(lambda key, draw=draw, method=method: method(draw(key).X)))
            errors = np.array([[amari_error(f, t) for t in truths.values()] for f in found])
            right = np.mean(errors.argmin(1) == list(truths).index(source))
            row(name, source, *(f"{error:.3f}" for error in np.median(errors, 0)), f"{right:.0%}")
            shown[name.strip("`")] = found[0]
        for axis, (title, loadings) in zip(panels, shown.items(), strict=True):
            axis.plot(loadings[:14] / np.linalg.norm(loadings, axis=0), "o-", markersize=4)
            axis.set(title=title)
    figure.supxlabel("variable")
    save(figure, "one-covariance")


def growing_samples(study):
    sizes = cases([250, 500, 1000, 2000, 4000])
    widths = {"p = 100": lambda n: 100, "p = 1000": lambda n: 1000, "p = n": lambda n: n}
    methods = "`sparse_ica`", "`threshold=0`", "PCA, FastICA"
    figure, axes = plt.subplots(
        2, 3, figsize=(10, 5.5), sharex=True, sharey="row", layout="constrained"
    )
    header("width", "n", *methods)
    for (title, width), panels in cases(zip(widths.items(), axes.T, strict=True)):
        medians = []
        for n in sizes:
            truth = overlapping_loadings(width(n))
            medians.append(ica_medians(share_of(study, 0.4), truth, n=n, sources="uniform")[0])
            row(title, n, *("{:.3f} / {:.3f}".format(*pair) for pair in medians[-1]))
        for axis, values in zip(panels, np.moveaxis(medians, 2, 0), strict=True):
            axis.loglog(sizes, values, "o-", label=[name.strip("`") for name in methods])
            axis.set_xticks(sizes, map(str, sizes))
            axis.set_xticks([], minor=True)
        panels[0].set(title=title)
        panels[1].set(xlabel="n")
    axes[0, 0].set(ylabel="Amari error")
    axes[1, 0].set(ylabel="subspace error")
    axes[0, 0].legend()
    save(figure, "sparse-ica")


def dictionaries(study):
    signals = {
        "two factors": lambda X, u: u[0] + u[1],
        "a factor and a variable": lambda X, u: u[0] + X[50],
        "three variables": lambda X, u: X[0] - X[50] + X[99],
        "an interaction": lambda X, u: X[0] + X[50] + X[0] * X[50],
    }
    methods = {
        "`lasso`": sdrjax.lasso,
        "one level": partial(sdrjax.treelet_regression, dictionary="level"),
        "union": sdrjax.treelet_regression,
        "hierarchical rotations": partial(sdrjax.hierarchical_selection, combine="rotation"),
        "hierarchical products": sdrjax.hierarchical_selection,
    }
    loadings = 0.8 * np.repeat(np.eye(20), 10, 0)

    def replicate(key, method):
        x_key, y_key = jax.random.split(key)
        sample = factor_model(x_key, loadings, n=2100)
        X, noise = sample.X, 0.5 * jax.random.normal(y_key, (2100,))

        def error(mean):
            y = mean / mean.std() + noise
            return jnp.mean((method(X[:100], y[:100]).predict(X[100:]) - y[100:]) ** 2)

        return jax.vmap(error)(jnp.stack([f(X.T, sample.factors.T) for f in signals.values()]))

    errors = np.stack(study(replicate, grid={"method": methods.values()}).results, -1)
    means, spreads = errors.mean(0), errors.std(0, ddof=1) / len(errors) ** 0.5
    table("y depends on", signals, dict(zip(methods, means.T, strict=True)))
    print(f"\nStandard errors are at most {spreads.max():.3f}.")
    figure, axis = plt.subplots(figsize=(8, 4), layout="constrained")
    for k, name in enumerate(methods):
        places = np.arange(len(signals)) + 0.16 * (k - 2)
        axis.bar(places, means[:, k], 0.15, yerr=spreads[:, k], label=name.strip("`"))
    axis.axhline(0.25, color="black", linestyle="--", label="noise")
    axis.set_xticks(range(len(signals)), signals)
    axis.set(ylabel="test mean squared error", ylim=(0, 1.6 * means.max()))
    axis.legend(ncols=3)
    save(figure, "dictionaries")


def near_ties(study):
    def first_merge(key, gap, n):
        covariance = jnp.array([[1, 0.6, 0.2], [0.6, 1, 0.6 - gap], [0.2, 0.6 - gap, 1]])
        tree = sdrjax.treelets(jax.random.normal(key, (n, 3)) @ jnp.linalg.cholesky(covariance).T)
        return (tree.pairs[0] != np.array([0, 1])).any(), tree.margins[0] * n**0.5

    gaps, rates, outcomes = np.array([0, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2]), {}, []
    for n in (100, 1000, 10_000):
        found = share_of(study, 40)(partial(first_merge, n=n), grid={"gap": gaps}).results
        rates[f"n = {n}"] = [np.mean(is_other) for is_other, _ in found]
        outcomes += found[1:]
    table("true margin", gaps, rates, ".1%")
    is_other, scaled = np.concatenate(outcomes, 1)
    edges = [0, 0.5, 1, 1.5, 2, 3, np.inf]
    bins = np.digitize(scaled, edges) - 1
    labels = [f"from {edge:g}" for edge in edges[:-1]]
    wrong = np.bincount(bins, is_other, len(labels)) / np.bincount(bins, None, len(labels)).clip(1)
    table("reported margin times sqrt(n)", labels, {"another pair first": wrong}, ".1%")
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
    left.plot(gaps, np.transpose(list(rates.values())), "o-", label=list(rates))
    left.set(xlabel="true margin", ylabel="share of trees that start with another pair")
    left.legend()
    right.bar(labels, wrong)
    right.set(xlabel=r"reported margin times $\sqrt{n}$")
    save(figure, "near-ties")


EXPERIMENTS = errors_in_variables_risks, one_covariance, growing_samples, dictionaries, near_ties

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--draws", type=int, default=50)
    parser.add_argument("--only", type=int, nargs="+", default=range(5), help="from 0 to 4")
    options = parser.parse_args()
    # A draw that is not identified, or does not converge, is scored as it stands.
    warnings.simplefilter("ignore", UserWarning)
    for index in options.only:
        EXPERIMENTS[index](studies(options.seed, options.draws))
