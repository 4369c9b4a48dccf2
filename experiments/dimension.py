"""The level of the dimension tests, and each rule's record on each kernel: `make dimension`."""

import argparse
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from quick import cases
from replicates import studies
from tables import header, row

import sdrjax

KERNELS = "sir", "spline", "cume", "mddm", "save", "dr", "phd", "phd_y"
SECOND_ORDER, WITH_TEST = KERNELS[4:], ("sir", "spline", "save", "phd")
RULES = "test", "permutation", "bic", "ladle", "augmentation"
# n, p, and whether X is Gaussian.
DESIGNS = (300, 6, True), (300, 6, False), (250, 15, True), (800, 40, True)


def responses(kernel, x, e):
    """Models of the dimensions 0, 1, 1, 2 and 2, all of whose directions this kernel can see."""
    if kernel in SECOND_ORDER:
        ones = x[0] ** 2 + e / 2, jnp.cos(1.5 * x[0]) + e / 2
        twos = x[0] * x[1] + e / 2, x[0] ** 2 + 2 * jnp.abs(x[1]) + e / 2
    else:
        ones = x[0] + e, jnp.exp(x[0]) + e / 2
        twos = x[0] / (0.5 + (x[1] + 1.5) ** 2) + e / 2, x[0] * jnp.exp(x[1] + e / 2)
    return jnp.stack([e, *ones, *twos]), np.array([0, 1, 1, 2, 2])


def draw(kernel, key, n, p, is_gaussian):
    x_key, y_key, tail_key = jax.random.split(key, 3)
    X = jax.random.normal(x_key, (n, p))
    # Multivariate t with 8 degrees of freedom, at unit variance.
    X *= jnp.where(is_gaussian, 1, jnp.sqrt(6 / jax.random.chisquare(tail_key, 8, (n, 1))))
    return X, *responses(kernel, X.T, jax.random.normal(y_key, (n,)))


def rejects(key, kernel, rule):
    X, ys, _ = draw(kernel, key, 500, 5, True)
    options = {"kernel": kernel, "rule": rule, "max_directions": 2, "n_resamples": 39}
    choose = partial(sdrjax.choose_dimension, X, key=jax.random.fold_in(key, 7), **options)
    return jnp.diagonal(jax.vmap(choose)(ys[:2]).p_values) <= 0.05


def levels(study):
    header("kernel", "rule", "rejects a true d = 0", "a true d = 1")
    tests = [(k, "test") for k in WITH_TEST] + [(k, "permutation") for k in KERNELS]
    for kernel, rule in cases(tests):
        shares = study(partial(rejects, kernel=kernel, rule=rule)).mean(0)
        row(f"`{kernel}`", f"`{rule}`", *(f"{share:.1%}" for share in shares))


def is_right(key, kernel, rule, design):
    X, ys, truth = draw(kernel, key, *design)
    options = {"kernel": kernel, "rule": rule, "max_directions": 3}
    options |= {"n_resamples": 39} if rule in ("permutation", "ladle") else {}
    return jax.vmap(partial(sdrjax.choose_dimension, X, **options))(ys).dimension == truth


def records(study, kernels):
    """Over the models, for all designs: the share of right answers, and that for noise alone."""

    def cell(kernel, rule):
        if rule == "test" and kernel not in WITH_TEST:
            return ""
        grid = study(partial(is_right, kernel=kernel, rule=rule), grid={"design": cases(DESIGNS)})
        right = np.concatenate(grid.results)
        return f"{right.mean():.0%} ({right[:, 0].mean():.0%})"

    header("kernel", *(f"`{rule}`" for rule in RULES))
    for kernel in cases(kernels):
        row(f"`{kernel}`", *(cell(kernel, rule) for rule in RULES))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--only", choices=["levels", "records"])
    parser.add_argument("--kernels", nargs="+", default=KERNELS)
    options = parser.parse_args()
    if options.only != "records":
        levels(studies(options.seed, 1000))
    if options.only != "levels":
        records(studies(options.seed, 25), options.kernels)
