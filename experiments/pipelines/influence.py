"""Every row's influence on a subspace from one Jacobian, checked against n refits."""

import jax
import jax.numpy as jnp
import numpy as np

import sdrjax

N, N_SLICES = 300, 5


def projector(fit):
    direction = fit.directions[:, 0]
    return jnp.outer(direction, direction) / (direction @ direction)


def run(key):
    """How the predicted changes in the projector compare with those from dropping each row."""
    sample = sdrjax.simulate.seas(key, model="M1", n=N, p=12)
    X, slices = sample.X, sample.y.argsort().argsort() * N_SLICES // N

    def weighted(weights):
        found = sdrjax.moments(X, slices, weights=weights, n_classes=N_SLICES)
        return projector(sdrjax.sdr(found, n_directions=1))

    def on_rows(rows):
        return projector(sdrjax.sdr(X[rows], slices[rows], n_directions=1, n_classes=N_SLICES))

    predicted = -jnp.moveaxis(jax.jacfwd(weighted)(jnp.ones(N)), -1, 0)
    others = np.array([np.delete(np.arange(N), row) for row in range(N)])
    refitted = jax.vmap(on_rows)(others) - weighted(jnp.ones(N))
    return {
        "correlation": jnp.corrcoef(predicted.ravel(), refitted.ravel())[0, 1],
        "relative error": jnp.linalg.norm(predicted - refitted) / jnp.linalg.norm(refitted),
    }
