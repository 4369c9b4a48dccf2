import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import BSpline

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
REFERENCE = json.loads((ROOT / "tests" / "reference" / "r_packages.json").read_text())

# Three orthogonal columns with mean 0 and variance 1.
H = np.array([[1.0, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])


def read_shared(name):
    """A real data set, which its licence keeps out of this repository."""
    path = SHARED / "data" / name
    if not SHARED.exists() or not (path.exists() or os.environ.get("CI")):
        pytest.skip(f"needs the real data set {name} in ../shared/data")
    return pd.read_csv(path)


def exhaustive(*values):
    """A case of a parametrised test that only `make test-all` runs."""
    return pytest.param(*values, marks=pytest.mark.exhaustive)


def in_tiers(cases, always):
    """The cases, of which `make test` runs only those in ``always``."""
    return [case if case in always else exhaustive(case) for case in cases]


def linear_data(seed=0, n=60, p=12, noise=0.5):
    """Correlated columns, of which 0, 2 and 5 matter."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    X[:, 1:] += 0.4 * X[:, :-1]
    return X, 2 * X[:, 0] - 1.5 * X[:, 2] + X[:, 5] + noise * rng.normal(size=n)


def two_views(seed=0, n=60, p=12, q=5):
    """`linear_data`'s X, and a Y that has its y in column 0 and X's column 7 in column 3."""
    X, y = linear_data(seed, n, p)
    Y = np.random.default_rng([seed, 1]).normal(size=(n, q))
    Y[:, 0] += y
    Y[:, 3] += 1.2 * X[:, 7]
    return X, Y


def correlations(u, v):
    """Of matching columns."""
    return np.mean(standardized(np.asarray(u, float)) * standardized(np.asarray(v, float)), 0)


def spline_columns(y):
    """SciPy's quadratic B-splines with knots at the quintiles, less one to centre them."""
    knots = np.quantile(y, np.r_[0, 0, np.linspace(0, 1, 6), 1, 1])
    return BSpline.design_matrix(y, knots, 2).toarray()[:, 1:]


def with_column(matrix, index, values):
    matrix = matrix.copy()
    matrix[:, index] = values
    return matrix


def standardized(X):
    return (X - X.mean(0)) / X.std(0)


def r_squared(y, predicted):
    return 1 - np.sum((y - np.asarray(predicted)) ** 2) / np.sum((y - y.mean(0)) ** 2)


def relative_gap(X, y, coef, penalty):
    """The lasso's duality gap over its null objective, from the textbook dual, in float64."""
    Z, y = standardized(X), (y - y.mean(0)).reshape(len(y), -1)
    b = np.asarray(coef, float).reshape(X.shape[1], -1) * X.std(0)[:, None]
    n, residual = len(y), y - Z @ b
    primal = np.sum(residual**2) / (2 * n) + penalty * np.linalg.norm(b, axis=1).sum()
    point = residual * min(1, n * penalty / np.linalg.norm(Z.T @ residual, axis=1).max())
    dual = (np.sum(y**2) - np.sum((y - point) ** 2)) / (2 * n)
    return (primal - dual) / (np.sum(y**2) / (2 * n))
