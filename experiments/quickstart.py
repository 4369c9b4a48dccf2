"""The main job on real data: which measurements predict the progress of diabetes?

The data are those of Efron, Hastie, Johnstone and Tibshirani (2004), as scikit-learn ships them.
Their 10 measurements are hidden among 5,000 columns of noise.
"""

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.metrics import r2_score

import sdrjax

N_NOISE = 5000


def main():
    diabetes = load_diabetes(as_frame=True, scaled=False)
    noise = np.random.default_rng(0).normal(size=(len(diabetes.data), N_NOISE))
    X = diabetes.data.join(pd.DataFrame(noise).add_prefix("noise"))
    y = diabetes.target
    held_out = np.arange(len(y)) % 4 == 0
    print(f"Training on {np.sum(~held_out)} patients and {X.shape[1]} variables.\n")

    fit = sdrjax.sparse_sdr(X[~held_out], y[~held_out])

    print(fit)
    score = r2_score(y[held_out], fit.predict(X[held_out]))
    print(f"\nR² on {held_out.sum()} patients that the fit never saw: {score:.2f}")
    return fit, score


if __name__ == "__main__":
    main()
