"""Data for each kind of function: a tuple of its float64 arguments."""

import numpy as np


def with_y(n, p, seed):
    """Two indices of five scattered variables."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    X[:, 1:] += 0.4 * X[:, :-1]
    spread = np.exp((X[:, 5] - X[:, 20] + rng.normal(size=n) / 2) / 2)
    return X, (X[:, 2] - X[:, 9] + X[:, 13]) * spread


def with_view(n, p, seed):
    """Two pairs, each of which joins two variables of X to one of Y."""
    rng = np.random.default_rng(seed)
    X, Y = rng.normal(size=(2, n, p))
    Y[:, :2] += X[:, 3:5] * [1.5, 1] - X[:, 10:12]
    return X, Y


def spiked(n, p, seed):
    """Three skewed factors of variance 25, 16 and 9, each on ten variables, and their loadings."""
    rng = np.random.default_rng(seed)
    weights = rng.uniform(0.5, 1.5, (30, 1)) * np.repeat(np.eye(3), 10, 0)
    truth = np.pad(weights / np.linalg.norm(weights, axis=0) * [5, 4, 3], ((0, p - 30), (0, 0)))
    return (rng.exponential(size=(n, 3)) - 1) @ truth.T + rng.normal(size=(n, p)), truth


def alone(n, p, seed):
    return spiked(n, p, seed)[:1]


def as_covariance(n, p, seed):
    return (np.cov(spiked(n, p, seed)[0].T),)
