"""The accuracy of sparse PCA, sparse ICA, hierarchical selection and treelet regression."""

import argparse
import warnings
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from accuracy import out_of_fold
from quick import cases
from replicates import each, share_of, studies
from sklearn.decomposition import PCA, FastICA
from sklearn.metrics import r2_score
from tables import header, row

import sdrjax
from sdrjax.metrics import amari_error, subspace_error
from sdrjax.simulate import factor_model


def overlapping_loadings(p):
    loadings = np.zeros((p, 3))
    loadings[:12, 0] = loadings[4:16, 1] = loadings[12:20, 2] = 1
    return loadings


def fastica(X):
    """The loadings of scikit-learn's FastICA on the first three principal components."""
    pca = PCA(3, random_state=0).fit(X)
    return pca.components_.T @ FastICA(3, random_state=0).fit(pca.transform(X)).mixing_


def ica_medians(study, truth, **model):
    """The (Amari, subspace) errors of the default, `threshold=0` and FastICA; the share flagged."""

    def replicate(key):
        X = factor_model(key, truth, **model).X
        fits = [sdrjax.sparse_ica(X, n_components=3, threshold=t) for t in (3, 0)]
        return X, [fit.loadings for fit in fits], fits[0].status != sdrjax.Status.OK

    results = study(replicate)
    found = [(*ours, fastica(np.float64(X))) for X, ours, _ in each(results)]
    errors = [[(amari_error(f, truth), subspace_error(f, truth)) for f in one] for one in found]
    return np.median(errors, 0), results[2].mean()


def ica_errors(study):
    header("factors", "noise, n, p", "`sparse_ica`", "`threshold=0`", "PCA, FastICA", "flagged")
    settings = [("uniform", 1, 500, 300), ("uniform", 2, 2000, 300), ("uniform", 2, 20_000, 60)]
    shapes = ["laplace", "exponential", "skewed", ("gaussian", "gaussian", "uniform"), "gaussian"]
    for sources, noise, n, p in cases(settings + [(shape, 1, 500, 300) for shape in shapes]):
        truth = overlapping_loadings(p)
        medians, flagged = ica_medians(study, truth, n=n, noise=noise, sources=sources)
        cells = ("{:.3f} / {:.3f}".format(*pair) for pair in medians)
        name = sources if isinstance(sources, str) else ", ".join(sources)
        row(name, f"{noise}, {n}, {p}", *cells, f"{flagged:.0%}")


def pca_errors(study):
    methods, study = ("power", "diagonal", "elastic_net", "fantope"), share_of(study, 0.2)

    def cells(n, p, standardize):
        truth = np.pad(np.repeat(np.diag([1, 0.8, 0.7]), 10, 0), ((0, p - 30), (0, 0)))

        def draw(key):
            X = factor_model(key, truth, n=n).X
            return X / X.std(0) if standardize else X

        def error(key, method):
            fit = sdrjax.sparse_pca(draw(key), n_components=3, method=method)
            return subspace_error(fit.loadings, truth)

        for method in methods:
            is_refused = (method == "fantope" and p > 500) or (method == "diagonal" and standardize)
            yield "refused" if is_refused else f"{study(partial(error, method=method)).mean():.3f}"
        peers = (PCA(3, random_state=0).fit(np.float64(X)) for X in study(draw))
        yield f"{np.mean([subspace_error(peer.components_.T, truth) for peer in peers]):.3f}"

    header("n x p", *(f"`{method}`" for method in methods), "PCA")
    for n, p, standardize in cases([(100, 60, False), (200, 1000, False), (200, 1000, True)]):
        row(f"{n} x {p}" + ", standardised" * standardize, *cells(n, p, standardize))


def interactions(study):
    models = {
        "x1 + x2 + x3 + x1 x2 + x1 x2 x3": [(0,), (1,), (2,), (0, 1), (0, 1, 2)],
        "x1 x2 x3": [(0, 1, 2)],
        "nothing": [],
    }

    def fit(key, model, selection):
        draws = jax.random.normal(key, (300, 201))
        y = 0.5 * draws[:, -1] + sum(draws[:, term].prod(1) for term in models[model])
        return sdrjax.hierarchical_selection(draws[:, :-1], y, selection=selection)

    header("y, less noise", "selection", "every term", "and no other")
    grid = {"model": cases(models), "selection": cases(["forward", "lasso"])}
    for setting, fits in study(fit, grid=grid):
        wanted = {"*".join(f"x{j}" for j in term) for term in models[setting["model"]]}
        found = [set(one.terms) for one in each(fits)]
        shares = np.mean([(terms >= wanted, terms == wanted) for terms in found], 0)
        row(*setting.values(), *(f"{share:.0%}" for share in shares))


def real_data(folder, rng):
    methods = {
        "union": sdrjax.treelet_regression,
        "one level": partial(sdrjax.treelet_regression, dictionary="level"),
        "`lasso`": sdrjax.lasso,
    }
    header("data", *methods)
    for name in "gasoline/gasoline.csv", "eyedata/eyedata.csv", "riboflavin/riboflavin.csv.gz":
        values = pd.read_csv(folder / name).to_numpy()
        orders = [np.arange(len(values)), *(rng.permutation(len(values)) for _ in range(5))]
        scores = [
            [r2_score(values[i, 0], out_of_fold(f, values[i, 1:], values[i, 0])) for i in orders]
            for f in methods.values()
        ]
        row(name.split("/")[0], *(f"{s[0]:.3f} ({np.mean(s[1:]):.3f})" for s in scores))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--data", type=Path, help="a folder with the real data sets")
    options = parser.parse_args()
    # A draw that is not identified, or does not converge, is scored as it stands.
    warnings.simplefilter("ignore", UserWarning)
    for experiment in ica_errors, pca_errors, interactions:
        experiment(studies(options.seed, options.draws))
    if options.data:
        real_data(options.data, np.random.default_rng(options.seed))
