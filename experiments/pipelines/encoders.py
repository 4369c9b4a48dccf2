"""Train two encoders through `sparse_cca`, on views that share nothing linear."""

import jax
import jax.numpy as jnp

import sdrjax

from .training import encode, new_network, train

N_TRAIN = 1000


def draw_views(key):
    """In each view two of six columns are a point. The two points share only their radius."""
    column_key, radius_key, noise_key = jax.random.split(key, 3)
    views = jax.random.normal(column_key, (2, 2 * N_TRAIN, 6))
    radii = jax.random.uniform(radius_key, (2 * N_TRAIN, 1), minval=0.5, maxval=2.5)
    radii += 0.15 * jax.random.normal(noise_key, (2, 2 * N_TRAIN, 1))
    return views.at[..., :2].mul(radii / jnp.linalg.norm(views[..., :2], axis=-1, keepdims=True))


def fit(X, Y):
    return sdrjax.sparse_cca(X[:N_TRAIN], Y[:N_TRAIN], penalty=0.02)


def held_out_correlation(X, Y):
    u, v = fit(X, Y).transform(X[N_TRAIN:], Y[N_TRAIN:])
    return jnp.corrcoef(u[:, 0], v[:, 0])[0, 1]


def run(key):
    """The first canonical correlation on new rows; 0.94 is that of the two radii."""
    data_key, *keys = jax.random.split(key, 3)
    views, start = draw_views(data_key), [new_network(k, 6, 16, 8) for k in keys]

    def codes(networks):
        return map(encode, networks, views, strict=True)

    trained = train(lambda nets: -fit(*codes(nets)).correlations[0], start, rate=0.02, n_steps=150)
    return {
        "raw columns": held_out_correlation(*views),
        "encoded": held_out_correlation(*codes(trained)),
    }
