"""Mai and Zhang's table, and the other sparse CCA figures of docs/results.md."""

import argparse
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from quick import cases
from replicates import each, share_of, studies
from tables import header, row

import sdrjax
from sdrjax.metrics import subspace_error
from sdrjax.simulate import autoregressive, mai_zhang

# Median errors in the two views, from the supplement to Mai and Zhang (2019), Table 1.
PUBLISHED_IPLS = ["0.123 / 0.126", "0.126 / 0.133", "0.235 / 0.233", "0.165 / 0.171"]
PUBLISHED_PMD = ["1.415 / 1.415", "1.054 / 1.045", "1.107 / 1.118", "1.728 / 1.716"]
# A whole pair missing gives at least 1, and one replaced by noise 1.41.
LOST = 1.0


def errors(estimator, model, p, study):
    """|P(estimate) - P(truth)|_F, as (draws, 2 views)."""

    def replicate(key):
        sample = mai_zhang(key, model=model, p=p)
        n_pairs = len(sample.correlations)
        fit = estimator(sample.X, sample.Y, n_pairs=n_pairs)
        sides = (fit.x_directions, sample.x_directions), (fit.y_directions, sample.y_directions)
        return [np.sqrt(2 * n_pairs) * subspace_error(*side) for side in sides]

    return np.transpose(study(replicate))


def medians(found):
    return " / ".join(f"{value:.3f}" for value in np.median(found, 0))


def lost(found):
    return f"{np.mean(found.max(1) >= LOST):.0%}"


def published_table(study):
    def plain(X, Y, n_pairs):
        return sdrjax.sparse_cca(X, Y, n_pairs=n_pairs, relax=False)

    header("model", "`sparse_cca`", "`relax=False`", "published IPLS", "`pmd`", "published PMD")
    defaults = {}
    for index, model in enumerate(cases(["M1", "M2", "M3", "M4"])):
        defaults[model] = errors(sdrjax.sparse_cca, model, 600, study)
        unrelaxed, pmd = (medians(errors(f, model, 600, study)) for f in (plain, sdrjax.pmd))
        published = PUBLISHED_IPLS[index], PUBLISHED_PMD[index]
        row(model, medians(defaults[model]), unrelaxed, published[0], pmd, published[1])
    return defaults


def lost_pairs(study, known):
    header("model", "error, p = q = 600", "lost a pair", "error, p = q = 2000", "lost a pair")
    for model in cases(f"M{number}" for number in range(1, 9)):
        narrow = known[model] if model in known else errors(sdrjax.sparse_cca, model, 600, study)
        wide = errors(sdrjax.sparse_cca, model, 2000, study)
        row(model, medians(narrow), lost(narrow), medians(wide), lost(wide))


def levels(study):
    def independent(key):
        return autoregressive(key, n=200, p=200).reshape(2, 100, 200)

    def one_pair(key):
        sample = mai_zhang(key, model="M6", n=200, p=100)
        return sample.X, sample.Y

    header("`cca_test` rejects at 5%", "n x p", "first pair", "second pair")
    for name, draw in cases([("independent views", independent), ("one pair (M6)", one_pair)]):
        p_values = study(lambda key, draw=draw: sdrjax.cca_test(*draw(key), n_pairs=2).p_values)
        shares = (f"{share:.1%}" for share in np.mean(p_values <= 0.05, 0))
        row(name, " x ".join(map(str, draw(jax.random.key(0))[0].shape)), *shares)


def breast_cancer(folder, study):
    X, Y, X_test, Y_test = (
        pd.read_csv(folder / f"breast_tcga/{part}_{view}.csv")
        for part in ("train", "test")
        for view in ("mrna", "mirna")
    )
    header("first test correlation", "default folds", "other folds: mean", "least")
    for estimator in (sdrjax.sparse_cca, sdrjax.pmd):

        def test_scores(key, estimator=estimator):
            return estimator(X, Y, key=key).transform(X_test, Y_test)

        scores = [test_scores(None), *each(study(test_scores))]
        default, *others = (np.corrcoef(u[:, 0], v[:, 0])[0, 1] for u, v in scores)
        cells = (f"{value:.3f}" for value in (default, np.mean(others), min(others)))
        row(f"`{estimator.__name__}`", *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=100, help="the test gets four times as many")
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--data", type=Path, help="a folder of the data sets in docs/results.md")
    options = parser.parse_args()
    study = studies(options.seed, options.draws)
    lost_pairs(study, published_table(study))
    levels(share_of(study, 4))
    if options.data:
        breast_cancer(options.data, study)
