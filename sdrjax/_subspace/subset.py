"""The classical fit on some of the variables."""

import jax.numpy as jnp
from jax import Array

from sdrjax._core.data import Data
from sdrjax._core.moments import Design
from sdrjax._core.whitening import whiten_design
from sdrjax._subspace.kernel_choice import KernelChoice


def dense_on_subset(
    data: Data, design: Design, choice: KernelChoice, columns: Array, depth: int
) -> Array:
    """Directions (depth, p) on ``columns``, in which p stands for no column."""
    p = len(design.mean)
    columns = jnp.pad(columns, (0, max(depth - len(columns), 0)), constant_values=p)
    white = whiten_design(design.subset(columns))
    coef = white.to_columns(choice.learn(data, design.weights).spectrum(white, depth).vectors)
    return jnp.zeros((depth, p), coef.dtype).at[:, columns].set(coef, mode="drop")
