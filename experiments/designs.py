"""The designs of the accuracy benchmark. Each is a pure function from a key to a `Sample`."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sdrjax.simulate import Sample, autoregressive, seas, tan_shi_yu


class Design(NamedTuple):
    draw: Callable
    n_classes: int | None = None
    max_directions: int | None = None


def equicorrelated(key, *, n, p):
    noise = jax.random.normal(key, (n, p + 1))
    return (noise[:, :1] + noise[:, 1:]) / 2**0.5


def elliptical(key, *, n, p):
    """Multivariate t with 5 degrees of freedom: all of a row's entries are large together."""
    x_key, radius_key = jax.random.split(key)
    squares = jnp.sum(jax.random.normal(radius_key, (n, 5)) ** 2, 1, keepdims=True)
    return autoregressive(x_key, n=n, p=p) * jnp.sqrt(3 / squares)


def student(key, *, n, p):
    """Independent t with 3 degrees of freedom."""
    noise = jax.random.normal(key, (4, n, p))
    return noise[0] / jnp.linalg.norm(noise[1:], axis=0)


def skewed(key, *, n, p):
    return (jnp.exp(autoregressive(key, n=n, p=p) / 2) - 1.133) / 0.604


def genotypes(key, *, n, p):
    """Counts of 0, 1 or 2, correlated along the columns."""
    alleles = autoregressive(key, n=2 * n, p=p, correlation=0.7) > 0.524
    return (alleles.reshape(2, n, p).sum(0) - 0.6) / 0.648


def factors(key, *, n, p):
    """Five common factors hold half of the variance."""
    noise_key, score_key, loading_key = jax.random.split(key, 3)
    common = jax.random.normal(score_key, (n, 5)) @ jax.random.normal(loading_key, (5, p))
    return (common / 5**0.5 + jax.random.normal(noise_key, (n, p))) / 2**0.5


def model(link, *weights, n=200, p=1000, columns=autoregressive, adjacent=False, **options):
    """y = link(*indices, noise), where each index has its ``weights`` on variables of its own."""
    owners = np.repeat(np.arange(len(weights)), [len(w) for w in weights])
    values = np.concatenate([[], *weights])

    def draw(key):
        x_key, place_key, noise_key = jax.random.split(key, 3)
        places = jax.random.permutation(place_key, p)[: len(values)]
        places = np.arange(len(values)) if adjacent else places
        directions = jnp.zeros((p, max(len(weights), 1))).at[places, owners].set(values)
        X, noise = columns(x_key, n=n, p=p), jax.random.normal(noise_key, (n,))
        return Sample(X, 1.0 * link(*(X @ directions).T[: len(weights)], noise), directions)

    return Design(draw, **options)


def signs(count, length=1.0):
    """Alternating weights of one size."""
    return length * (-1.0) ** np.arange(count) / count**0.5


def linear(u, e):
    return u + e


def with_outliers(u, e):
    """One row in twenty is wild."""
    return u + jnp.where(jnp.abs(e) > 1.96, 30 * e, 0.5 * e)


def three_classes(u, v, e):
    return jnp.where(u + 0.3 * e > 0.4, 2, v + 0.3 * jnp.roll(e, 1) > 0)


longer = partial(model, n=300)

PUBLISHED = {
    **{name: Design(partial(seas, model=name)) for name in ("M1", "M2", "M3a", "M3b", "M4")},
    **{
        f"TSY {link}, {covariance}": Design(
            partial(tan_shi_yu, link=link, covariance=covariance, n=300, p=500)
        )
        for link, covariance in [
            ("sine", "identity"),
            ("arctan", "equicorrelated"),
            ("cubic", "autoregressive"),
            ("arcsinh", "inverse_band"),
            ("exp_sign", "autoregressive"),
        ]
    },
}

# The default's constants were set on these and the published ones.
DEVELOPMENT = {
    "3 strong": model(linear, signs(3, 2)),
    "5 strong, exp": model(lambda u, e: jnp.exp(u) + 0.3 * e, signs(5)),
    "10 weak": model(linear, signs(10, 1.1)),
    "20 fading": model(linear, (-0.8) ** np.arange(20)),
    "6 adjacent, mixed signs": model(linear, signs(6, 2), adjacent=True),
    "5, equicorrelated": model(linear, signs(5, 2), columns=equicorrelated),
    "5, elliptical t": model(linear, signs(5, 2), columns=elliptical),
    "5, independent t": model(lambda u, e: jnp.tanh(u) + 0.2 * e, signs(5), columns=student),
    "5, outliers in y": model(with_outliers, signs(5)),
    "ratio": model(lambda u, v, e: u / (0.5 + (v + 1.5) ** 2) + 0.2 * e, signs(2), signs(2)),
    "2 classes": model(lambda u, e: u + e > 0, signs(4, 2), n_classes=2),
    "3 classes": model(three_classes, signs(3), signs(3), n_classes=3),
    "3 directions": longer(
        lambda u, v, w, e: jnp.sign(u) * jnp.exp(v / 2) + w + 0.2 * e, *[signs(2)] * 3
    ),
    "x1 + x2²": longer(lambda u, v, e: u + v**2 + 0.3 * e, [1], [1]),
    "(x1 + x2 - x3)²": longer(lambda u, e: u**2 + 0.3 * e, [1, 1, -1]),
    "x1 x2": longer(lambda u, v, e: u * v + 0.3 * e, [1], [1]),
    "(u + 0.3)², 5": longer(lambda u, e: (u + 0.3) ** 2 + 0.3 * e, signs(5)),
    "10 weak + v²": longer(lambda u, v, e: u + v**2 + e, signs(10), signs(2)),
    "u², 6": longer(lambda u, e: u**2 + 0.3 * e, signs(6)),
    "10 adjacent + v²": longer(lambda u, v, e: u + v**2 + e, [0.27] * 10, [1], adjacent=True),
    "u², elliptical t": longer(lambda u, e: u**2 + 0.3 * e, signs(3), columns=elliptical),
}

# These were first run for the final table.
RESERVED = {
    "4 strong, cubic": model(lambda u, e: u**3 + e, signs(4, 1.5), n=150, p=2000),
    "8, common factors": model(linear, signs(8, 2), columns=factors),
    "6, genotypes": model(linear, signs(6, 1.5), columns=genotypes),
    "5, skewed X": model(lambda u, e: jnp.arctan(u) + 0.3 * e, signs(5), columns=skewed),
    "5, counts": model(lambda u, e: jnp.floor(jnp.exp(u + 0.5 * e)), signs(5)),
    "40 weak": longer(linear, signs(40, 2)),
    "mean and spread": longer(lambda u, v, e: u + jnp.exp(v) * e / 2, signs(3), signs(3)),
    "cos u": longer(lambda u, e: jnp.cos(1.5 * u) + 0.2 * e, signs(3)),
    "abs u, equicorrelated": longer(
        lambda u, e: jnp.abs(u) + 0.2 * e, signs(4), columns=equicorrelated
    ),
    "u v": longer(lambda u, v, e: u * v + 0.3 * e, signs(2), signs(2)),
    "u + v w": longer(lambda u, v, w, e: u + v * w + 0.3 * e, signs(2), [1], [1]),
    "classes in a ring": longer(
        lambda u, v, e: u**2 + v**2 + 0.3 * e > 1.4, [1], [1], n_classes=2, max_directions=4
    ),
}

NOISE = {
    **{
        f"{n} x {p}": model(lambda e: e, n=n, p=p)
        for n, p in [(200, 1000), (300, 1000), (40, 3000), (60, 12), (500, 20)]
    },
    "heavy tails": model(lambda e: e / jnp.abs(jnp.roll(e, 1)), columns=elliptical),
    "genotypes, 2 classes": model(lambda e: e > 0, columns=genotypes, n_classes=2),
}

GROUPS = {"published": PUBLISHED, "development": DEVELOPMENT, "reserved": RESERVED, "noise": NOISE}
