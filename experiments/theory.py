"""Three theorems of dimension reduction, seen in simulation. Run it with `make theory`.

Each prints its table and draws its figure in docs/figures, for docs/theory.md.
"""

import argparse
import math
from functools import partial

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from figures import save
from quick import cases
from replicates import share_of, studies
from tables import table

import sdrjax
from sdrjax.metrics import subspace_error


def sparse_index(key, n, p, s):
    """Independent columns, weights of +-1/sqrt(s) on the first s, and y = u + sin(u) + e."""
    x_key, sign_key, y_key = jax.random.split(key, 3)
    X = jax.random.normal(x_key, (n, p))
    weights = jnp.pad(jax.random.rademacher(sign_key, (s,)) / s**0.5, (0, p - s))
    return X, X @ weights + jnp.sin(X @ weights) + jax.random.normal(y_key, (n,)), weights


def means(study, function, sizes):
    """Over the replicates, at each number of rows."""
    return np.mean(study(function, grid={"n": sizes}).results, 1)


def signs_recovered(key, n, p, s):
    """By the lasso anywhere on its path, and by diagonal thresholding that is told s."""
    X, y, truth = sparse_index(key, n, p, s)
    path = jnp.sign(sdrjax.lasso_path(X, y, penalties=np.geomspace(0.5, 0.08, 30)).coefs)
    kept = sdrjax.screen(X, y, method="sir_diagonal").ranking[:s]
    direction = sdrjax.sdr(X[:, kept], y, n_directions=1).directions[:, 0]
    agreement = jnp.sum(jnp.sign(direction) * jnp.sign(truth[kept]))
    return jnp.stack([jnp.all(path == jnp.sign(truth), 1).any(), jnp.abs(agreement) == s])


def phase_transition(study):
    ratios, columns = cases([1, 2, 4, 8, 16, 32]), {}
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), sharey=True, layout="constrained")
    for p in (100, 400, 900):
        s = math.isqrt(p)
        sizes = [round(ratio * s * math.log(p - s)) for ratio in ratios]
        shares = means(study, partial(signs_recovered, p=p, s=s), sizes)
        for ax, name, curve in zip(axes, ("lasso", "diagonal"), shares.T, strict=True):
            columns[f"{name}, p = {p}"] = curve
            ax.semilogx(ratios, curve, "o-", base=2, label=f"p = {p}")
            ax.set(title=name, xlabel="n / (s log(p - s))")
    axes[0].set(ylabel="all signs right")
    axes[0].legend()
    table("n / (s log(p - s))", ratios, dict(sorted(columns.items(), reverse=True)), ".0%")
    save(figure, "phase-transition")


def log_cosh(fitted, y):
    return jnp.logaddexp(fitted - y, y - fitted)


LINKS = {
    "u": lambda u: u,
    "u³": lambda u: u**3,
    "exp(u)": jnp.exp,
    "sign(u)": jnp.sign,
    "u²": jnp.square,
}
FITS = {
    "squared": lambda X, y: sdrjax.single_index(X, y, penalty=0),
    "huber": lambda X, y: sdrjax.single_index(X, y, penalty=0, loss="huber"),
    "log cosh": lambda X, y: sdrjax.single_index(X, y, penalty=0, loss=log_cosh),
    "logistic, y > 1": lambda X, y: sdrjax.single_index(X, y > 1, penalty=0, loss="logistic"),
    "`sdr`, save": lambda X, y: sdrjax.sdr(X, y, kernel="save", n_directions=1),
}


def li_duan(study):
    def errors(key, fit, n):
        X, _, truth = sparse_index(key, n, 10, 10)
        noise = jax.random.normal(jax.random.fold_in(key, 9), (n,)) / 2
        ys = jnp.stack([link(X @ truth) + noise for link in LINKS.values()])
        return jax.vmap(lambda y: subspace_error(fit(X, y).directions, truth))(ys)

    sizes = cases([500, 8000])
    found = {name: means(study, partial(errors, fit=fit), sizes) for name, fit in FITS.items()}
    cells = {
        name: [", ".join(f"{error:.3f}" for error in by_size) for by_size in by_link.T]
        for name, by_link in found.items()
    }
    table("link", LINKS, cells, "s")


def rate(study):
    def squared_error(key, n, p, s):
        X, y, truth = sparse_index(key, n, p, s)
        return subspace_error(sdrjax.adaptive_sir(X, y, n_directions=1).directions, truth) ** 2

    ratios, columns = np.array(cases([3, 6, 12, 24, 48])), {}
    figure, ax = plt.subplots(figsize=(5, 3.4), layout="constrained")
    for p, s in ((200, 5), (500, 10), (1000, 20)):
        sizes = np.round(ratios * s * math.log(math.e * p / s)).astype(int).tolist()
        errors = means(share_of(study, 0.8), partial(squared_error, p=p, s=s), sizes)
        columns[f"p = {p}, s = {s}"] = errors * ratios
        ax.loglog(1 / ratios, errors, "o-", base=2, label=f"p = {p}, s = {s}")
    ax.loglog(1 / ratios, 1 / ratios, "k:", base=2, label="the rate")
    ax.set(xlabel="s log(e p / s) / n", ylabel="squared subspace error")
    ax.legend()
    table("n / (s log(e p / s))", ratios, columns, ".2f")
    save(figure, "adaptive-rate")


if __name__ == "__main__":
    experiments = {work.__name__: work for work in (phase_transition, li_duan, rate)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=50)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--only", nargs="+", choices=experiments, default=list(experiments))
    options = parser.parse_args()
    for name in options.only:
        experiments[name](studies(options.seed, options.draws))
