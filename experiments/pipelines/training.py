"""What the examples share: an optax loop, and a network with one hidden layer."""

import jax
import jax.numpy as jnp
import optax


def train(loss, parameters, *, rate, n_steps):
    optimizer = optax.adam(rate)

    def step(_, carry):
        parameters, state = carry
        updates, state = optimizer.update(jax.grad(loss)(parameters), state)
        return optax.apply_updates(parameters, updates), state

    return jax.lax.fori_loop(0, n_steps, step, (parameters, optimizer.init(parameters)))[0]


def new_network(key, n_inputs, n_hidden, n_outputs):
    first, bias, second = jax.random.split(key, 3)
    return (
        jax.random.normal(first, (n_inputs, n_hidden)) / n_inputs**0.5,
        jax.random.normal(bias, (n_hidden,)),
        jax.random.normal(second, (n_hidden, n_outputs)) / n_hidden**0.5,
    )


def encode(network, X):
    first, bias, second = network
    return jnp.tanh(X @ first + bias) @ second
