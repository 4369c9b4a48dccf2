"""What users call their columns and classes. Names stay outside jit, so they never recompile."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sdrjax._core.records import is_concrete

type Labels = tuple[Hashable, ...] | None


@dataclasses.dataclass(frozen=True)
class Names:
    """The column names of X and y where they came in a frame, and the class labels of y."""

    variables: Labels = None
    responses: Labels = None
    classes: Labels = None

    def decode(self, codes: Array) -> Any:
        """The labels of class codes. Traced codes stay codes if JAX cannot hold the labels."""
        labels = np.array(self.classes)
        if labels.tolist() != list(self.classes or ()):
            labels = np.array(self.classes, object)
        if is_concrete(codes):
            return labels[np.asarray(codes)]
        return jnp.asarray(labels)[codes] if _fits_jax_array(labels) else codes


def _fits_jax_array(labels: np.ndarray) -> bool:
    if labels.dtype.kind not in "biuf":
        return False
    with np.errstate(over="ignore"):
        narrow = labels.astype(jax.dtypes.canonicalize_dtype(labels.dtype))
    if labels.dtype.kind == "f":
        return len(np.unique(narrow[np.isfinite(narrow)])) == len(labels)
    return np.array_equal(narrow, labels)


def column_label(names: Labels, index: int) -> str:
    """A column as an error message calls it: its quoted name, or else its index."""
    return repr(names[index]) if names and index < len(names) else str(index)


def variable_name(names: Labels, index: int, letter: str = "x") -> str:
    """A column as a summary calls it: its name, or else a letter and its index."""
    return str(names[index]) if names else f"{letter}{index}"
