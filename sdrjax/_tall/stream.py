"""From chunks that can be read only once, on one process or many, to their `Moments`."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from sdrjax._core.containers import as_frame, as_numbers, check_row_order, column_positions
from sdrjax._core.inputs import as_matrices, as_matrix
from sdrjax._core.names import Labels, Names
from sdrjax._core.progress import progress_bar
from sdrjax._core.records import is_concrete
from sdrjax._core.responses import as_labels, as_response, encode, sort_classes
from sdrjax._core.sharding import from_every_process
from sdrjax._tall.blocks import BLOCK_ENTRIES, Block, block_height, in_blocks, sum_blocks
from sdrjax._tall.moments import Moments
from sdrjax._tall.reading import check_size, read_sample
from sdrjax._tall.slicing import choose_slicing
from sdrjax._tall.sums import merge_all

# The slices and the classes are learned from the rows that hold this many first entries.
LOOKAHEAD = 4 * BLOCK_ENTRIES
# If more of the rows than this would have to change slices to fit those first ones, y has drifted.
MAX_DRIFT = 0.25


def stream_moments(
    chunks: Iterable[Any],
    *,
    n_slices: int | None = None,
    y_sample: Any = None,
    n_classes: int | None = None,
    across_processes: bool = False,
    progress: bool | None = None,
) -> Moments:
    """The `moments` of rows that come in chunks, in memory that does not grow with their number.

    The sums ``sum_i (z_i - mean)(z_i - mean)'`` of each block of rows are merged in pairs, by the
    update of Chan, Golub and LeVeque.

    Parameters
    ----------
    chunks : an iterable of X (m, p), or of tuples (X, y), with any number of rows in each.
    n_slices, n_classes : as for `moments`.
    y_sample : values from the whole range of y, or every class. By default they come from the first
        16 million entries of X, which will not do if the stream is in order of y.
    across_processes : if True, every process of ``jax.distributed`` makes this call with chunks of
        its own, and each gets the moments of them all.
    progress : whether to show a bar. None shows one on a terminal or in a notebook.

    Returns
    -------
    Moments

    Examples
    --------
    >>> chunks = (np.arange(start, start + 3.0) for start in (1e9, 1e9 + 3))
    >>> found = sdrjax.stream_moments(chunks)
    >>> print(found.n_rows, found.mean - 1e9, np.asarray(found.covariance * 12).round(3))
    6.0 [2.5] [[35.]]
    """
    if not isinstance(chunks, Iterable) or hasattr(chunks, "shape") or isinstance(chunks, tuple):
        raise ValueError(
            "chunks must be a list or iterator of X, or of (X, y). For one, use moments."
        )
    rest = _counted(_read_chunks(iter(chunks)), progress)
    first = _look_ahead(rest)
    widths, columns = first[0].widths, (first[0].variables, first[0].responses)
    seen = np.concatenate([chunk.y[:, :1] for chunk in first])
    if across_processes:
        layouts, samples = zip(*from_every_process(((widths, columns), seen)), strict=True)
        if len(set(layouts)) > 1:
            raise ValueError("Every process must have the same columns, in the same order.")
        seen = np.concatenate(samples)
    classes = _find_classes(seen, y_sample, n_classes)
    names = Names(*columns, classes)
    sample = seen if y_sample is None or classes else read_sample(y_sample)
    slicing = choose_slicing(widths, sample, None, n_slices, len(classes or ()))

    blocks = (chunk.coded(classes) for chunk in itertools.chain(_drained(first), rest))
    sums = sum_blocks(
        in_blocks(blocks, block_height(sum(widths), slicing.n_slices)), slicing, names
    )
    if across_processes:
        sums = merge_all(*from_every_process(jax.device_get(sums)))
    has_drifted = False
    if y_sample is None and not classes:
        planned = np.bincount(slicing.labels(seen), minlength=slicing.n_slices) / len(seen)
        has_drifted = bool(np.abs(np.asarray(sums.shares) - planned).sum() / 2 > MAX_DRIFT)
    return Moments(sums, widths, slicing.known_edges(), names, has_drifted)


class Chunk(NamedTuple):
    """NumPy arrays X (m, p) and y (m, q). Class labels are objects, and not yet codes."""

    X: np.ndarray
    y: np.ndarray
    variables: Labels
    responses: Labels

    @property
    def widths(self) -> tuple[int, int]:
        """p and q."""
        return self.X.shape[1], self.y.shape[1]

    def coded(self, classes: Labels) -> Block:
        """With each label replaced by its place among the classes."""
        if self.y.dtype != object:
            return Block(self.X, self.y)
        try:
            return Block(self.X, encode(self.y[:, 0], classes or ())[:, None])
        except KeyError as error:
            raise ValueError(
                f"y has the class {error}, which the first rows lack. List all classes in y_sample."
            ) from None


def _counted(chunks: Iterator[Chunk], progress: bool | None) -> Iterator[Chunk]:
    with progress_bar(None, "row", progress) as bar:
        for chunk in chunks:
            yield chunk
            bar.update(len(chunk.X))


def _read_chunks(chunks: Iterator[Any]) -> Iterator[Chunk]:
    """Those that have rows, with their columns in the order of the first."""
    like = None
    for number, chunk in enumerate(chunks):
        if isinstance(chunk, tuple) and len(chunk) != 2:
            raise ValueError(
                f"A chunk must be X or (X, y), but chunk {number} has {len(chunk)} parts."
            )
        X, y = chunk if isinstance(chunk, tuple) else (chunk, None)
        check_row_order(X, y, "y")
        X, variables = _on_host("X", X, like and like.variables)
        X = as_matrix(X)
        if len(X) == 0:
            continue
        check_size(*X.shape)
        labels = None if y is None else as_labels(y)
        if labels is not None:
            y, responses = np.asarray(labels).astype(object), None
        else:
            y, responses = _on_host("y", X[:, :0] if y is None else y, like and like.responses)
        found = Chunk(*as_matrices(X, y), variables, responses)
        like = like or found._replace(X=found.X[:0].copy(), y=found.y[:0].copy())
        if found.widths != like.widths or (found.y.dtype == object) != (like.y.dtype == object):
            raise ValueError(
                f"Chunk {number} must have the first one's columns, {like.widths} in X and y, and "
                f"its kind of y, but has {found.widths}."
            )
        yield found


def _on_host(name: str, data: Any, known: Any) -> tuple[np.ndarray, Labels]:
    frame = as_frame(data)
    if frame is not None and known and len(known) > 1:
        data = frame[:, column_positions(name, frame.columns, known, "the first chunk")]
    array, labels = as_numbers(name, data)
    if not is_concrete(array):
        raise ValueError(
            "stream_moments reads its chunks on the host. Under jit or grad, use moments."
        )
    return np.asarray(array), labels


def _look_ahead(chunks: Iterator[Chunk]) -> list[Chunk]:
    first: list[Chunk] = []
    n_entries = 0
    for chunk in chunks:
        n_entries += chunk.X.size
        if n_entries >= LOOKAHEAD:
            return [*first, chunk]
        # A reader may fill the same buffer again.
        first.append(chunk._replace(X=chunk.X.copy(), y=chunk.y.copy()))
    if not first:
        raise ValueError("chunks gave no rows. An iterator can be read only once.")
    return first


def _drained(chunks: list[Chunk]) -> Iterator[Chunk]:
    while chunks:
        yield chunks.pop(0)


def _find_classes(seen: np.ndarray, y_sample: Any, n_classes: int | None) -> Labels:
    if seen.dtype != object:
        return as_response(seen, n_classes)[2]
    listed: Any = [] if y_sample is None else np.asarray(y_sample, object).ravel()
    labels = np.concatenate([seen[:, 0], listed])
    if len(set(labels)) == 1:
        raise ValueError(f"The first rows are all {labels[0]!r}. List every class in y_sample.")
    return sort_classes(labels, n_classes)
