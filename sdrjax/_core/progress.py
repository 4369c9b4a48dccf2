"""Long work in steps, with a bar between them.

Compiled code cannot report without a host callback. So a plain call drives its compiled steps from
Python, and the same steps become one scan under jit, vmap or grad.
"""

import math
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from tqdm import TqdmWarning

from sdrjax._core.records import is_concrete
from sdrjax._core.schedule import is_batched

# A notebook without ipywidgets gets the text bar, which needs no warning.
with warnings.catch_warnings(action="ignore", category=TqdmWarning):
    from tqdm.auto import tqdm

# A call that ends sooner shows nothing, unless its bar was asked for.
QUIET_SECONDS = 0.5
# Callers size a step for a CPU's cache. The batched schedule runs this many as one.
MERGED_STEPS = 128


def progress_bar(total: int | None, unit: str, progress: bool | None) -> tqdm:
    """A bar on the first process. ``progress=None`` shows it on a terminal or in a notebook."""
    is_hidden = None if progress is None else not progress
    return tqdm(
        total=total,
        unit=unit,
        leave=False,
        delay=0 if progress else QUIET_SECONDS,
        disable=jax.process_index() > 0 or is_hidden,
    )


def map_in_steps[T](
    step: Callable[[Any, Array], T],
    shared: Any,
    count: int,
    n_steps: int,
    *,
    unit: str,
    progress: bool | None,
) -> T:
    """The results for the numbers from 0 to ``count`` - 1, stacked.

    ``step(shared, numbers)`` gives those of one batch. There are at most ``n_steps`` batches, and
    the last is filled up with repeats, so that all have one shape.
    """
    size = math.ceil(count / (math.ceil(n_steps / MERGED_STEPS) if is_batched() else n_steps))
    numbers = np.arange(math.ceil(count / size) * size, dtype=np.int32) % count
    batches: Any = numbers.reshape(-1, size)
    if not all(map(is_concrete, jax.tree.leaves(shared))):
        results = lax.map(lambda batch: step(shared, batch), batches)
        return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[:count], results)
    parts = []
    with progress_bar(count, unit, progress) as bar:
        for start, batch in zip(range(0, count, size), batches, strict=True):
            parts.append(jax.block_until_ready(step(shared, batch)))
            bar.update(min(size, count - start))
    return jax.tree.map(lambda *leaves: _join(leaves)[:count], *parts)


def _join(parts: tuple[Array, ...]) -> Any:
    # On the host, nothing is compiled for each new number of parts.
    return (np if is_concrete(parts[0]) else jnp).concatenate(parts)
