"""The kernels in plain NumPy, straight from their formulas."""

import numpy as np
from scipy.linalg import eigh, fractional_matrix_power
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from sdrjax.metrics import subspace_error
from tests.helpers import spline_columns, standardized


def two_index(seed=0, n=200, p=8):
    """Correlated columns in odd units, of which 0, 2 and 5 matter."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    X[:, 1:] += 0.3 * X[:, :-1]
    y = (X[:, 0] - X[:, 2]) * np.exp(0.8 * X[:, 5] + 0.1 * rng.normal(size=n))
    return X * np.linspace(0.5, 3, p) + 1, y


def equal_slices(y, n_slices):
    return (rankdata(y).astype(int) - 1) * n_slices // len(y)


def whitened(X):
    centred = X - X.mean(0)
    root = fractional_matrix_power(centred.T @ centred / len(X), -0.5)
    return centred @ root, root


def projected(values, labels):
    """Each row's slice mean."""
    return np.array([values[labels == label].mean(0) for label in labels])


def kernel(name, Z, y, labels=None):
    n, eye = len(Z), np.eye(Z.shape[1])
    if name == "cume":
        sums = (y[:, None] >= y) @ Z / n
        return sums.T @ sums / n
    if name == "mddm":
        points = y.reshape(n, -1)
        return -Z.T @ cdist(points, points) @ Z / n**2
    if name == "spline":
        F = np.hstack([standardized(spline_columns(column)) for column in y.reshape(n, -1).T])
        return Z.T @ F @ np.linalg.pinv(F) @ Z / n
    parts = [Z[labels == label] for label in np.unique(labels)]
    slices = [(len(part) / n, part.mean(0), part.T @ part / len(part)) for part in parts]
    if name == "sir":
        return sum(f * np.outer(m, m) for f, m, _ in slices)
    if name == "save":
        return sum(f * np.linalg.matrix_power(eye - W + np.outer(m, m), 2) for f, m, W in slices)
    # Li and Wang's definition, over pairs of slices.
    return sum(
        f * g * np.linalg.matrix_power(2 * eye - W - V + np.outer(m, k) + np.outer(k, m), 2)
        for f, m, W in slices
        for g, k, V in slices
    )


def solve(name, X, y, labels=None):
    """The eigenvalues and directions, the strongest first."""
    Z, root = whitened(X)
    values, vectors = eigh(kernel(name, Z, y, labels))
    return values[::-1], root @ vectors[:, ::-1]


def pencil(name, X, y, labels):
    """M and S of the standardised columns."""
    Z, root = whitened(standardized(X))
    back = np.linalg.inv(root)
    return back @ kernel(name, Z, y, labels) @ back, back @ back


def assert_same_span(directions, expected, atol=1e-6):
    assert subspace_error(directions, expected) < atol
