"""The replicates of an experiment, which `sdrjax.study` runs."""

from functools import partial

import jax
from quick import draws

import sdrjax


def studies(seed, n_replicates):
    """`study`, on one set of keys. A call that asks for fewer replicates gets the first ones."""
    return partial(sdrjax.study, key=jax.random.key(seed), n_replicates=draws(n_replicates))


def share_of(study, share):
    """The same studies, with a multiple of their replicates."""
    return partial(study, n_replicates=draws(max(round(share * study.keywords["n_replicates"]), 1)))


def each(results):
    """One replicate at a time, for code that cannot be traced."""
    leaves, structure = jax.tree.flatten(jax.device_get(results))
    return [structure.unflatten(one) for one in zip(*leaves, strict=True)]
