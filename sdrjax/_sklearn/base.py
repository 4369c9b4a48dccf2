"""Between scikit-learn's conventions and ours: parameters, input, labels and output."""

import dataclasses
import numbers
from collections.abc import Callable
from typing import Any, dataclass_transform

import jax
import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from sdrjax._core.containers import as_frame, check_row_order, fill_masked
from sdrjax._core.responses import Codes, as_labels, encode, sort_classes

# Integers with more distinct values than this are counts or measurements.
MAX_INTEGER_CLASSES = 20


@dataclass_transform(kw_only_default=True, eq_default=False)
def parameters[T](cls: type[T]) -> type[T]:
    """Make a class's annotated attributes the keyword arguments that scikit-learn inspects."""
    return dataclasses.dataclass(kw_only=True, repr=False, eq=False)(cls)


class Estimator(BaseEstimator):
    """Calls a function with the estimator's parameters, and keeps its result."""

    result_: Any

    def _call(
        self, function: Callable[..., Any], X: Any, *others: Any, groups: Any = None, **options: Any
    ) -> Any:
        """Fit ``function(X, *others)``, with ``options`` in place of the parameters if given."""
        if any(other is None for other in others):
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        options = options or self.get_params(deep=False)
        if "random_state" in options:
            options["key"] = _key(options.pop("random_state"))
        if groups is not None:
            options["groups"] = groups
        self.result_ = function(self._checked(X, reset=True), *others, **options)
        return self

    def _call_with_target(
        self,
        function: Callable[..., Any],
        X: Any,
        y: Any,
        convert: Callable[[Any], Any],
        groups: Any = None,
    ) -> Any:
        """`_call` on ``convert(y)``, which may drop the index and the mask of y."""
        check_row_order(X, y, "y")
        return self._call(function, X, convert(fill_masked(y)), groups=groups)

    def _checked(self, X: Any, *, reset: bool = False) -> Any:
        """X, after scikit-learn's checks. A frame stays one, so results and errors have names."""
        if not reset:
            check_is_fitted(self)
        frame = None if nw.dependencies.is_into_series(X) else as_frame(X)
        if frame is not None:
            return validate_data(self, frame.to_native(), reset=reset, skip_check_array=True)
        least = 2 if reset else 1
        return validate_data(
            self, fill_masked(X), reset=reset, ensure_all_finite=False, ensure_min_samples=least
        )


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """An estimator whose result has ``transform``, and ``_n_features_out`` columns of scores."""

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the columns of scores."""
        check_is_fitted(self)
        return super().get_feature_names_out(input_features)

    def transform(self, X: Any) -> np.ndarray:
        """The scores (m, k) of rows (m, p)."""
        rows = self._checked(X)
        return np.array(self.result_.transform(rows))[:, : self._n_features_out]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


class Regressor(RegressorMixin, Estimator):
    """An estimator whose result has a numeric ``predict``."""

    def predict(self, X: Any) -> np.ndarray:
        """The fitted mean of y, (m,) or (m, q)."""
        rows = self._checked(X)
        return np.array(self.result_.predict(rows), np.float64)


class Supervised:
    """For an estimator that needs y, and takes several columns of it."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags


def _key(random_state: Any) -> jax.Array | None:
    if random_state is None:
        return None
    if not isinstance(random_state, numbers.Integral):
        random_state = check_random_state(random_state).randint(2**31 - 1)
    return jax.random.key(random_state)


def as_classes(y: Any) -> Codes:
    """One column of labels of any type, as codes into the sorted classes."""
    labels = np.asarray(y).astype(object).ravel()
    classes = sort_classes(labels, None)
    return Codes(encode(labels, classes), classes)  # type: ignore[arg-type]


def as_target(y: Any) -> Any:
    """For a transformer, whose y may be either: a few distinct integers are taken for classes."""
    values = np.asarray(y)
    is_integers = values.dtype.kind in "iu" and values.size == len(values)
    if is_integers and len(np.unique(values)) <= min(MAX_INTEGER_CLASSES, len(values) / 2):
        return as_classes(values)
    return y


def as_numeric(y: Any) -> Any:
    """For a regressor, which must not turn into a classifier on booleans or text."""
    if y is None or as_labels(y) is None:
        return y
    try:
        return np.asarray(y, float)
    except ValueError:
        raise ValueError("y holds labels, not numbers. Use SparseSDRClassifier.") from None
