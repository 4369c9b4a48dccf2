"""The benchmark's data, and a measure of accuracy that no contender supplies. NumPy only."""

import numpy as np


def make_problem(n, p, seed):
    """Standardised AR(0.5) columns, 10 true variables, and 100 penalties down to 1%."""
    rng = np.random.default_rng([seed, n, p])
    columns = rng.normal(size=(p, n))
    for j in range(1, p):
        columns[j] = 0.5 * columns[j - 1] + 0.75**0.5 * columns[j]
    columns -= columns.mean(1, keepdims=True)
    columns /= columns.std(1, keepdims=True)
    signs = rng.choice([-1, 1], 10)
    y = signs * rng.uniform(0.5, 1.5, 10) @ columns[rng.choice(p, 10, replace=False)]
    y += 1.5 * rng.normal(size=n)
    y -= y.mean()
    largest = np.abs(columns @ y).max() / n
    return np.ascontiguousarray(columns.T), y, np.geomspace(largest, largest / 100, 100)


def worst_gap(X, y, penalties, coefs):
    """The largest duality gap along a path (penalties, p), over the null objective."""
    n, residuals = len(y), y - np.asarray(coefs, float) @ X.T
    primal = np.sum(residuals**2, 1) / (2 * n) + penalties * np.abs(coefs).sum(1)
    points = residuals * np.minimum(1, n * penalties / np.abs(residuals @ X).max(1))[:, None]
    dual = (y @ y - np.sum((y - points) ** 2, 1)) / (2 * n)
    return float(np.max(primal - dual) / (y @ y / (2 * n)))
