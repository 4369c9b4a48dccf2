"""The result of every two-view method."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sdrjax._cca.views import Views
from sdrjax._core.columns import Columns, stack_tables
from sdrjax._core.data import Data
from sdrjax._core.linalg import leading_signs
from sdrjax._core.names import Names
from sdrjax._core.new_rows import project
from sdrjax._core.outliers import Outliers, describe_outliers
from sdrjax._core.records import record, static
from sdrjax._core.status import void_if_invalid
from sdrjax._core.summary import Summarized, check_readable, count, list_numbers, list_variables
from sdrjax._core.tables import Offset
from sdrjax._core.tuning import Tuning
from sdrjax._core.weights import Weights, implied_deviations, named_weights


@record
class CCAFit(Summarized):
    """Pairs of directions, one in each view, whose scores are correlated.

    Each pair's largest standardised weight in X is positive. A pair that was not found is zero.

    Attributes
    ----------
    x_directions, y_directions : (p, pairs) and (q, pairs), in the columns' own units.
    correlations : (pairs,), of the training scores. With many variables they flatter the fit.
    held_out_correlations : (pairs,), in cross-validation, of what each pair's scores add to the
        earlier ones. The winner of a search, so a little optimistic. None if nothing was tuned.
    tuning : the cross-validation curve, a `Tuning`; None if nothing was tuned.
    penalty, relaxed : from `sparse_cca`: (x, y), and whether the pairs were refitted.
    bounds : from `pmd`, (x, y).
    ridge : from `cca`, (x, y).
    status : a `Status`.
    names : the column names of X as ``variables`` and of Y as ``responses``, or None.
    """

    x_directions: Array
    y_directions: Array
    correlations: Array
    status: Array
    _centres: tuple[Offset, Offset]
    _importance: tuple[Array, Array]
    held_out_correlations: Array | None = None
    tuning: Tuning | None = None
    penalty: Array | None = None
    relaxed: Array | None = None
    bounds: Array | None = None
    ridge: Array | None = None
    names: Names = static(default=Names())
    _outliers: Outliers | None = None

    @property
    def x_support(self) -> Array:
        """(p,) bool: the columns of X that any pair uses."""
        return self._importance[0] > 0

    @property
    def y_support(self) -> Array:
        """(q,) bool: the columns of Y that any pair uses."""
        return self._importance[1] > 0

    def transform(self, X: Any = None, Y: Any = None) -> tuple[Any, Any]:
        """The scores (m, pairs) of new rows of each view; None for a view that is left out."""
        x_centre, y_centre = self._centres
        return (
            None if X is None else project(X, self.names, x_centre, self.x_directions),
            None if Y is None else project(Y, self.names, y_centre, self.y_directions, "Y"),
        )

    def table(self) -> Columns:
        """The variables in use in each view, by name, with their weights and ``importance``.

        Pass it to ``pandas.DataFrame`` or ``polars.DataFrame``.
        """
        check_readable(self, "A table")
        return stack_tables("view", [(view, self._weights(view).table()) for view in "XY"])

    def _weights(self, view: str) -> Weights:
        side = "XY".index(view)
        directions = (self.x_directions, self.y_directions)[side]
        names = (self.names.variables, self.names.responses)[side]
        sd = implied_deviations(directions, self._importance[side])
        return named_weights(directions, "pair", names, sd, view.lower())

    def _describe(self) -> tuple[str, dict[str, str]]:
        lines = {
            "X": list_variables(self._importance[0], self.names.variables),
            "Y": list_variables(self._importance[1], self.names.responses, "y"),
            "training": "correlations " + list_numbers(self.correlations, ".2f"),
        }
        if self.held_out_correlations is not None:
            lines["held out"] = "correlations " + list_numbers(self.held_out_correlations, ".2f")
        for name in ("penalty", "bounds", "ridge"):
            if (setting := getattr(self, name)) is not None and np.any(setting):
                lines[name] = list_numbers(setting) + (", relaxed" if self.relaxed else "")
        lines |= describe_outliers(self._outliers, self.names)
        x, y = (f"{used.sum()} of {len(used)}" for used in (self.x_support, self.y_support))
        return f"{count(len(self.correlations), 'pair')}, {x} variables in X and {y} in Y", lines


def cca_fit(
    data: Data, views: Views, coef: Array, scores: Array, status: Array, **choices: Any
) -> CCAFit:
    """Sign the pairs ``coef`` (2, pairs, width), and put them in the columns' own units."""
    correlations = views.correlations(scores)
    signs = leading_signs(coef[0])
    x, y = views.split(
        coef * jnp.stack([signs, jnp.where(correlations[:, None] < 0, -signs, signs)])
    )
    importance = lax.stop_gradient((jnp.sum(x**2, 0), jnp.sum(y**2, 0)))
    estimates = (x * views.x.inverse_scale).T, (y * views.y.inverse_scale).T, jnp.abs(correlations)
    estimates, importance, choices = void_if_invalid(status, (estimates, importance, choices))
    centres = data.X.offset.moved(views.x.mean), data.y.offset.moved(views.y.mean)
    return CCAFit(*estimates, status, centres, importance, **choices)
