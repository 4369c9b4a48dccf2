"""The accuracy tables of docs/results.md. Real data is read from --data, if that is given."""

import argparse
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from quick import cases
from replicates import studies
from sklearn.metrics import r2_score
from tables import header, row
from tqdm import tqdm

import sdrjax
from sdrjax.simulate import autoregressive

REGRESSIONS = ["riboflavin/riboflavin.csv.gz", "eyedata/eyedata.csv", "gasoline/gasoline.csv"]


def noise(study):
    def finds_nothing(key, size):
        x_key, y_key = jax.random.split(key)
        X, y = autoregressive(x_key, n=size[0], p=size[1]), jax.random.normal(y_key, size[:1])
        return [f(X, y).dimension == 0 for f in (sdrjax.sparse_sdr, sdrjax.single_index)]

    header("pure noise, n x p", "`sparse_sdr` finds nothing", "`single_index` finds nothing")
    sizes = cases([(200, 1000), (40, 3000), (500, 20)], -1)
    for setting, empty in study(finds_nothing, grid={"size": sizes}):
        row("{} x {}".format(*setting["size"]), *(f"{share:.0%}" for share in np.mean(empty, 1)))


def out_of_fold(estimator, X, y):
    """Predictions with row i in fold i mod 5, and all tuning inside the folds."""
    fold, predicted = np.arange(len(y)) % 5, np.empty_like(y)
    for k in range(5):
        predicted[fold == k] = estimator(X[fold != k], y[fold != k]).predict(X[fold == k])
    return predicted


def real_data(folder, rng):
    header(
        "data", "n x p", "`sparse_sdr`", "`lasso`", "`sparse_sdr`, shuffled", "`lasso`, shuffled"
    )

    def compare(name, X, y, score):
        orders = [np.arange(len(y)), *(rng.permutation(len(y)) for _ in range(10))]
        scores = np.array(
            [
                [score(y[i], out_of_fold(f, X[i], y[i])) for f in (sdrjax.sparse_sdr, sdrjax.lasso)]
                for i in tqdm(orders, desc=name, leave=False, disable=None)
            ]
        )
        cells = (f"{value:.3f}" for value in (*scores[0], *scores[1:].mean(0)))
        row(name, " x ".join(map(str, X.shape)), *cells)

    for name in REGRESSIONS:
        table = pd.read_csv(folder / name).to_numpy()
        compare(f"{Path(name).parent} (R²)", table[:, 1:], table[:, 0], r2_score)
    table = pd.read_csv(folder / "lymphoma/lymphoma.csv.gz")
    X, labels = table.iloc[:, 1:].to_numpy(), table.iloc[:, 0].to_numpy(object)
    compare("lymphoma (accuracy)", X, labels, lambda y, predicted: np.mean(y == predicted))
    X, Y = (pd.read_csv(folder / "yeast" / f).to_numpy() for f in ("chip.csv.gz", "expression.csv"))
    compare("yeast (mean R² of 18)", X, Y, r2_score)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--data", type=Path, help="a folder of the data sets in docs/results.md")
    options = parser.parse_args()
    noise(studies(options.seed, options.draws))
    if options.data:
        real_data(options.data, np.random.default_rng(options.seed))
