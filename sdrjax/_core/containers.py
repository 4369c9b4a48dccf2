"""From the containers that users hold to arrays of numbers, with their labels."""

import datetime
import numbers
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np

from sdrjax._core.names import Labels, column_label
from sdrjax._core.records import is_concrete
from sdrjax._core.sharding import auto_sharded
from sdrjax._core.summary import Summarized

EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def as_numbers(name: str, data: Any) -> tuple[Any, Labels]:
    """A real NumPy or JAX array, and the column names if ``data`` is a frame or series.

    A missing value becomes NaN. A date becomes seconds since 1970, and a duration seconds.
    """
    if isinstance(data, jax.Array) and not jnp.iscomplexobj(data):
        # A large integer keeps its digits only on the host.
        if data.dtype.kind in "iu" and is_concrete(data) and len(data.devices()) == 1:
            return np.asarray(data), None
        return auto_sharded(name, data), None
    if isinstance(data, Summarized):
        raise ValueError(f"This function needs the rows of {name}, not a {type(data).__name__}.")
    if hasattr(data, "toarray"):
        raise ValueError(f"{name} is a sparse matrix. Pass {name}.toarray().")
    frame, names = as_frame(data), None
    if frame is not None:
        names, data = tuple(frame.columns), _convert_frame(name, frame)
    if isinstance(data, np.ndarray) and data.dtype.names:
        raise ValueError(f"{name} is a structured array. Pass pandas.DataFrame({name}).")
    try:
        array = np.asarray(data := fill_masked(data))
    except ValueError:
        raise ValueError(f"{name} must have rows of equal length.") from None
    if array.dtype.kind in "OUST":
        array = _convert_objects(name, np.asarray(data, object), names)
    if array.dtype.kind in "Mm":
        array = _convert_to_seconds(array)
    if array.dtype.kind == "c":
        raise ValueError(f"{name} must be real, not complex.")
    return array, names


def as_frame(data: Any) -> nw.DataFrame[Any] | None:
    """``data`` as a narwhals frame, if it is a frame or series of any library."""
    pyarrow = nw.dependencies.get_pyarrow()
    if pyarrow is not None and isinstance(data, pyarrow.RecordBatch):
        data = pyarrow.table(data)
    frame = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(frame, nw.Series):
        return frame.to_frame()
    if isinstance(frame, nw.LazyFrame):
        return frame.collect()
    return frame if isinstance(frame, nw.DataFrame) else None


def fill_masked(data: Any) -> Any:
    """``data``, with a missing value for each masked entry: NaN among numbers, otherwise None."""
    if not np.ma.is_masked(data):
        return data
    if data.dtype.kind in "iuf":
        return np.where(data.mask, np.nan, data.data)
    return np.where(data.mask, None, data.data.astype(object))


def is_missing(value: Any) -> bool:
    """Whether a scalar is None, NaN, NaT or pandas's NA, which has no truth value."""
    is_equal = value == value
    return value is None or not isinstance(is_equal, bool | np.bool_) or not is_equal


def check_row_order(X: Any, other: Any, name: str) -> None:
    """Raise if the pandas index of ``other`` is a reordering of that of ``X``."""
    left, right = _get_index(X), _get_index(other)
    if left is None or right is None or len(left) != len(right) or left.equals(right):
        return
    if left.isin(right).all() and right.isin(left).all():
        raise ValueError(
            f"The indices of X and {name} hold the same labels in different orders, but rows are "
            f"matched by position. Pass {name}.loc[X.index], or {name}.to_numpy() to keep its "
            "order."
        )


def match_entries(name: str, vector: Any, variables: Labels) -> Any:
    """One value for each variable: a dict or a labelled pandas Series is matched by name."""
    if isinstance(vector, Mapping):
        if variables is None:
            raise ValueError(f"{name} can be a dict only if X is a frame with column names.")
        values, order = list(vector.values()), column_positions(name, list(vector), variables)
        return values[order] if isinstance(order, slice) else [values[index] for index in order]
    labels = _get_index(vector) if nw.dependencies.is_into_series(vector) else None
    if labels is None or variables is None:
        return vector
    # The default index is no label, unless the variables are numbered too.
    is_default = list(labels) == list(range(len(labels))) and not set(variables) <= set(labels)
    return vector if is_default else vector.iloc[column_positions(name, labels, variables)]


def column_positions(
    name: str, labels: Any, trained: Labels, earlier: str = "the training data"
) -> Any:
    """An index that puts the columns ``labels`` in the order of those that ``earlier`` had."""
    if trained is None or tuple(labels) == trained:
        return slice(None)
    position = {label: index for index, label in enumerate(labels)}
    for label in trained:
        if label not in position:
            raise ValueError(f"{name} lacks column {label!r}, which {earlier} had.")
    return [position[label] for label in trained]


def _get_index(data: Any) -> Any:
    is_pandas = nw.dependencies.is_pandas_like_dataframe, nw.dependencies.is_pandas_like_series
    return data.index if any(test(data) for test in is_pandas) else None


def _is_plain_numeric(frame: nw.DataFrame[Any]) -> bool:
    """Whether every column is a float or an integer that NumPy reads as one."""
    if frame.implementation.is_pandas():
        # For thousands of columns, this is ten times as fast as building the schema.
        dtypes = set(frame.to_native().dtypes.tolist())
        return all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in dtypes)
    return all(dtype.is_float() or dtype.is_integer() for dtype in set(frame.schema.dtypes()))


def _convert_frame(name: str, frame: nw.DataFrame[Any]) -> np.ndarray:
    if _is_plain_numeric(frame):
        return np.asarray(frame.to_native())
    # Mixed types: the plain floats still go together, and the others one by one.
    values, dtypes = np.empty(frame.shape[::-1]), frame.schema.dtypes()
    floats: Any = [index for index, dtype in enumerate(dtypes) if dtype.is_float()]
    if floats:
        values[floats] = frame[:, floats].to_numpy().T
    for index in np.setdiff1d(np.arange(len(dtypes)), floats).tolist():
        series, dtype = frame[:, index], dtypes[index]
        if dtype.is_numeric() or dtype == nw.Boolean:
            values[index] = series.cast(nw.Float64).to_numpy()
        elif dtype.is_temporal() or dtype == nw.Object:
            values[index] = as_numbers(f"Column {series.name!r} of {name}", series.to_numpy())[0]
        else:
            raise ValueError(
                f"Column {series.name!r} of {name} holds {dtype}, not numbers. "
                "Drop it, or encode it as indicator columns."
            )
    return values.T


def _convert_objects(name: str, array: np.ndarray, names: Labels) -> np.ndarray:
    values = np.empty(array.shape[::-1])
    for index, entry in np.ndenumerate(array.T):
        number = _convert_object(entry)
        if number is None:
            where = f" in column {column_label(names, index[0])}" if array.ndim == 2 else ""
            raise ValueError(
                f"{name} must hold numbers, but has {entry!r}{where}. "
                "Drop text columns, or encode them as indicator columns."
            )
        values[index] = number
    return values.T


def _convert_object(entry: Any) -> Any:
    """The number that ``entry`` stands for, or None if there is none."""
    match entry:
        case np.datetime64() | np.timedelta64():
            return _convert_to_seconds(entry)
        case numbers.Number() | np.bool_():
            return entry
        case _ if np.ndim(entry) == 0 and is_missing(entry):
            return np.nan
        case datetime.datetime():
            return (entry.replace(tzinfo=entry.tzinfo or datetime.UTC) - EPOCH).total_seconds()
        case datetime.date():
            return (entry - EPOCH.date()).total_seconds()
        case datetime.timedelta():
            return entry.total_seconds()
    return None


def _convert_to_seconds(array: Any) -> Any:
    elapsed = array - np.datetime64(0, "s") if array.dtype.kind == "M" else array
    return elapsed / np.timedelta64(1, "s")
