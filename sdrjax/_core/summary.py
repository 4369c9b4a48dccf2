"""The text that a result prints."""

import textwrap
from typing import Any

import jax
import numpy as np

from sdrjax._core.columns import Columns
from sdrjax._core.names import Labels, variable_name
from sdrjax._core.records import is_concrete
from sdrjax._core.status import Status
from sdrjax._core.weights import Weights, ranking

SHOWN_VARIABLES = 12


class Summarized:
    """A result with a ``status``, which prints as a title and labelled lines."""

    status: Any

    def _describe(self) -> tuple[str, dict[str, str]]:
        raise NotImplementedError

    def __repr__(self) -> str:
        kind = type(self).__name__
        if not _has_values(self):
            return f"{kind} (without values)"
        codes, counts = np.unique(np.asarray(self.status), return_counts=True)
        statuses = [Status(code).name for code in codes]
        if np.ndim(self.status):
            tally = ", ".join(f"{n} {name}" for n, name in zip(counts, statuses, strict=True))
            return f"{kind}: a batch of shape {np.shape(self.status)} ({tally})"
        if codes[0] == Status.INVALID_INPUT:
            return f"{kind}: INVALID_INPUT. Repeat the call outside jit and vmap to see why."
        title, lines = self._describe()
        rows = [
            textwrap.fill(
                text,
                width=96,
                initial_indent=f"  {label:<12}",
                subsequent_indent=" " * 14,
                break_long_words=False,
                break_on_hyphens=False,
            )
            for label, text in {**lines, "status": statuses[0]}.items()
            if text
        ]
        return "\n".join([f"{kind}: {title}", *rows]).replace("\0", " ")


class Weighted(Summarized):
    """A result that gives weights to variables."""

    def _weights(self) -> Weights:
        raise NotImplementedError

    def table(self) -> Columns:
        """The variables in use and their weights, by name, the most important first.

        Pass it to ``pandas.DataFrame`` or ``polars.DataFrame``. Weights in the variables' own units
        come with their ``importance``: the length of the weights on the standardised variable.
        """
        check_readable(self, "A table")
        return self._weights().table()


def _has_values(result: Summarized) -> bool:
    # JAX also builds and prints results whose leaves are tracers, shapes or axes.
    leaves = jax.tree.leaves(result) or [None]
    return all(is_concrete(leaf) and hasattr(leaf, "__array__") for leaf in leaves)


def check_readable(result: Summarized, use: str) -> None:
    """Require one valid result whose values can be read now; ``use`` says what for."""
    if not _has_values(result):
        raise ValueError(f"{use} needs values, so make it outside jit, vmap and grad.")
    if np.ndim(result.status):
        raise ValueError(
            f"{use} needs one fit, not a batch of shape {np.shape(result.status)}. Take one, as in "
            "jax.tree.map(lambda leaf: leaf[0], fits)."
        )
    if result.status == Status.INVALID_INPUT:
        raise ValueError(
            f"{use} needs a valid fit, but this one has the status INVALID_INPUT. Repeat the call "
            "outside jit and vmap to see why."
        )


def list_variables(importance: Any, names: Labels, letter: str = "x") -> str:
    """The variables of nonzero ``importance`` (p,) by name, the most important first."""
    chosen = ranking(importance)
    shown = [variable_name(names, j, letter) for j in chosen[:SHOWN_VARIABLES]]
    rest = len(chosen) - len(shown)
    # A name is never broken across lines: its spaces are hidden until the text is wrapped.
    listed = ", ".join(name.replace(" ", "\0") for name in shown)
    return listed + (f" and {rest} more" if rest else "")


def list_columns(label: str, matrix: Any, names: Labels) -> dict[str, str]:
    """A numbered line for each column of ``matrix`` (p, k), with the variables that it uses."""
    columns = enumerate(np.abs(np.asarray(matrix)).T, 1)
    return {f"{label} {k}": list_variables(sizes, names) or "none" for k, sizes in columns}


def list_numbers(values: Any, style: str = ".3g") -> str:
    """One number or several, with commas."""
    return ", ".join(format(value, style) for value in np.ravel(values))


def count(number: Any, noun: str) -> str:
    """As in "1 direction" and "2 directions"."""
    return f"{int(number)} {noun}{'' if number == 1 else 's'}"
