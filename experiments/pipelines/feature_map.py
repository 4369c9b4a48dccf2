"""Train a feature map through `sdr`, until one direction of the features explains y."""

import jax
import jax.numpy as jnp

import sdrjax

from .training import encode, new_network, train

N_TRAIN = 1000


def run(key):
    """R² on new rows; 0.94 is the most that the noise allows."""
    data_key, network_key = jax.random.split(key)
    *columns, noise = jax.random.normal(data_key, (7, 2 * N_TRAIN))
    X, y = jnp.stack(columns, 1), columns[0] * columns[1] + jnp.sin(2 * columns[2]) + 0.3 * noise

    def fit(features):
        return sdrjax.sdr(features[:N_TRAIN], y[:N_TRAIN], n_directions=1)

    def held_out_r2(features):
        errors = fit(features).predict(features[N_TRAIN:]) - y[N_TRAIN:]
        return 1 - jnp.mean(errors**2) / y[N_TRAIN:].var()

    start = new_network(network_key, 6, 16, 6)
    trained = train(lambda net: -fit(encode(net, X)).eigenvalues[0], start, rate=0.02, n_steps=200)
    return {"raw columns": held_out_r2(X), "features": held_out_r2(encode(trained, X))}
