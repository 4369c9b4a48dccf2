"""Learn 2000 penalty weights from past studies, by hypergradient, and use them on new ones."""

import jax
import jax.numpy as jnp

import sdrjax

from .training import train

P, N_TRAIN, N_STUDIES = 2000, 80, 20


def draw_study(key, relevant):
    """Each study has coefficients of its own, on about half of the relevant variables."""
    x_key, coef_key, use_key, noise_key = jax.random.split(key, 4)
    X = jax.random.normal(x_key, (2 * N_TRAIN, P))
    coef = jax.random.normal(coef_key, relevant.shape) * jax.random.bernoulli(use_key, 0.5, (20,))
    return X, X[:, relevant] @ coef + jax.random.normal(noise_key, (len(X),))


def held_out_error(studies, **options):
    def error(X, y):
        fit = sdrjax.lasso(X[:N_TRAIN], y[:N_TRAIN], **options)
        return jnp.mean((fit.predict(X[N_TRAIN:]) - y[N_TRAIN:]) ** 2)

    return jax.vmap(error)(*studies).mean()


def run(key):
    """The mean squared error on new studies, of which 1 is noise."""
    keys = jax.random.split(key, 2 * N_STUDIES + 1)
    relevant = jax.random.choice(keys[0], P, (20,), replace=False)
    draw = jax.vmap(draw_study, (0, None))
    past, new = (draw(part, relevant) for part in keys[1:].reshape(2, -1))

    def loss(logs, studies=past):
        return held_out_error(studies, penalty=jnp.exp(logs[0]), penalty_weights=jnp.exp(logs[1]))

    logs = train(loss, (jnp.log(0.3), jnp.zeros(P)), rate=0.1, n_steps=30)
    return {"tuned lasso": held_out_error(new), "learned weights": loss(logs, new)}
