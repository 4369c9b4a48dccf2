"""The results of `lasso` and `lasso_path`."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from sdrjax._core.columns import Columns, stack_tables
from sdrjax._core.linalg import einsum
from sdrjax._core.names import Names, variable_name
from sdrjax._core.new_rows import project
from sdrjax._core.outliers import Outliers, describe_outliers
from sdrjax._core.records import record, static
from sdrjax._core.summary import Summarized, Weighted, check_readable, count, list_variables
from sdrjax._core.tables import Offset
from sdrjax._core.tuning import Tuning
from sdrjax._core.weights import Weights, named_weights
from sdrjax._solvers.losses import Loss


def coef_titles(n_columns: int, names: Names) -> list[str]:
    """What a table calls the coefficients of each response or class."""
    labels = [variable_name(names.classes or names.responses, k, "y") for k in range(n_columns)]
    return [f"coef_{label}" for label in labels] if n_columns > 1 else ["coef"]


@record
class LinearModel:
    """Linear predictors about the training mean, where no digits cancel.

    Attributes
    ----------
    centre : (p,), the training mean of X.
    level : (lanes, q), the linear predictors there.
    x_scale : (p,) and y_scale : (), the sizes of the columns and of the response.
    """

    centre: Offset
    level: Offset
    x_scale: Array
    y_scale: Array
    loss: Loss

    def intercepts(self, coef: Array) -> Array:
        """(lanes, q), for ``coef`` (lanes, p, q)."""
        at_centre = einsum("p,lpq->lq", self.centre.high + self.centre.low, coef)
        return self.level.low - at_centre + self.level.high

    def weights(self, coef: Any, names: Names) -> Weights:
        """One lane's ``coef``, (p,) or (p, q), with a column for each response or class."""
        titles = coef_titles(math.prod(coef.shape[1:]), names)
        return named_weights(coef, titles, names.variables, self.x_scale)

    def means(self, X: Any, names: Names, coef: Array) -> Any:
        """The fitted mean of y, (m, lanes, q), for ``coef`` (lanes, p, q) in any equal shape."""
        n_lanes, q = self.level.low.shape[-2:]
        columns = jnp.moveaxis(coef.reshape(n_lanes, -1, q), 0, 1).reshape(-1, n_lanes * q)
        scores = project(X, names, self.centre, columns)
        scores = scores.reshape(*scores.shape[:-1], n_lanes, q)
        return self.loss.mean(self.level.restore(scores, self.y_scale))

    def probabilities(self, X: Any, names: Names, coef: Array) -> Array:
        """(m, lanes, classes). Under the squared loss these are clipped fitted values."""
        if names.classes is None:
            raise ValueError("predict_proba needs classes: text or boolean y, or n_classes.")
        means = jnp.clip(self.means(X, names, coef), 1e-30, 1)
        if means.shape[-1] == 1:
            return jnp.concatenate([1 - means, means], -1)
        return means / means.sum(-1, keepdims=True)

    def predict(self, X: Any, names: Names, coef: Array, is_matrix: bool) -> Any:
        """Labels (m, lanes), or fitted means (m, lanes) or (m, lanes, q)."""
        if names.classes is not None:
            return names.decode(self.probabilities(X, names, coef).argmax(-1))
        means = self.means(X, names, coef)
        return means if is_matrix else means[..., 0]

    def predict_one(self, X: Any, names: Names, coef: Array) -> Any:
        """The same for the one lane ``coef``, (p,) or (p, q), without that axis."""
        is_matrix = coef.ndim == 2 and names.classes is None
        predictions = self.predict(X, names, coef, is_matrix)
        return predictions[..., 0, :] if is_matrix else predictions[..., 0]


@record
class LassoFit(Weighted):
    """A lasso at one penalty.

    Attributes
    ----------
    coef : (p,), or (p, q) for several responses or more than two classes; in X's units.
    intercept : () or (q,)
    support : (p,) bool, the variables with a nonzero coefficient.
    penalty : as given, or as tuned.
    tuning : the cross-validation curve, a `Tuning`; None when the penalty was given.
    gap : the duality gap over the null objective, or the KKT residual of a user's loss.
    n_steps : the proximal-gradient steps of the last solve.
    status : a `Status`.
    names : ``variables``, ``responses`` and ``classes``, each a tuple or None.
    """

    coef: Array
    intercept: Array
    support: Array
    penalty: Array
    tuning: Tuning | None
    gap: Array
    n_steps: Array
    status: Array
    _model: LinearModel
    names: Names = static(default=Names())
    _outliers: Outliers | None = None

    def predict(self, X: Any) -> Any:
        """For rows (m, p): the fitted mean of y, (m,) or (m, q), or class labels (m,).

        Under the logistic loss the mean of a numeric y is a probability.
        """
        return self._model.predict_one(X, self.names, self.coef)

    def predict_proba(self, X: Any) -> Array:
        """Class probabilities (m, classes), in the order of ``names.classes``."""
        return self._model.probabilities(X, self.names, self.coef)[..., 0, :]

    def _weights(self) -> Weights:
        return self._model.weights(self.coef, self.names)

    def _describe(self) -> tuple[str, dict[str, str]]:
        lines = {
            "variables": list_variables(self._weights().importance, self.names.variables),
            "penalty": f"{self.penalty:.4g}",
        }
        if self.tuning is not None:
            best = self.tuning.best
            lines["penalty"] += ", by cross-validation"
            lines["held out"] = (
                f"mean loss {self.tuning.loss[best]:.4g} (standard error "
                f"{self.tuning.error[best]:.2g}); {self.tuning.loss[0]:.4g} at the largest penalty"
            )
        lines |= describe_outliers(self._outliers, self.names)
        return f"{self.support.sum()} of {count(len(self.coef), 'variable')}", lines


@record
class LassoPath(Summarized):
    """A lasso at each of L penalties.

    Attributes
    ----------
    penalties : (L,)
    coefs : (L, p), or (L, p, q) for several responses; in X's units.
    intercepts : (L,) or (L, q)
    gaps : (L,), each duality gap over the null objective.
    n_steps : (L,), the proximal-gradient steps; neighbouring penalties take theirs together.
    status : a `Status`, for the whole path.
    names : ``variables``, ``responses`` and ``classes``, each a tuple or None.
    """

    penalties: Array
    coefs: Array
    intercepts: Array
    gaps: Array
    n_steps: Array
    status: Array
    _model: LinearModel
    names: Names = static(default=Names())

    def predict(self, X: Any) -> Any:
        """For rows (m, p): fitted means (m, L) or (m, L, q), or class labels (m, L)."""
        return self._model.predict(X, self.names, self.coefs, self.coefs.ndim == 3)

    def table(self) -> Columns:
        """For each penalty in turn, the rows of `LassoFit.table`."""
        check_readable(self, "A table")
        parts = zip(self.penalties.tolist(), self._along(), strict=True)
        return stack_tables("penalty", [(penalty, one.table()) for penalty, one in parts])

    def _along(self) -> list[Weights]:
        return [self._model.weights(coef, self.names) for coef in np.asarray(self.coefs)]

    def _describe(self) -> tuple[str, dict[str, str]]:
        n_penalties, p = self.coefs.shape[:2]
        sizes = (np.asarray(self.coefs).reshape(n_penalties, p, -1) != 0).any(2).sum(1)
        return f"{n_penalties} {'penalty' if n_penalties == 1 else 'penalties'}", {
            "penalties": f"from {self.penalties[0]:.4g} to {self.penalties[-1]:.4g}",
            "variables": f"from {sizes[0]} to {sizes[-1]} of {p}",
            "gap": f"at most {self.gaps.max():.1e}",
        }
