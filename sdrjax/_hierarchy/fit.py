"""The result of `hierarchical_selection`."""

import dataclasses
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sdrjax._core.columns import Columns
from sdrjax._core.names import Names, variable_name
from sdrjax._core.new_rows import centre_rows
from sdrjax._core.records import record, static
from sdrjax._core.status import Check, Verdict, judge
from sdrjax._core.summary import Summarized, check_readable, count, list_variables
from sdrjax._core.tables import Offset
from sdrjax._core.tuning import Tuning
from sdrjax._hierarchy.operators import Product, UserOperator
from sdrjax._hierarchy.program import Program
from sdrjax._regression.fits import LinearModel, coef_titles


@record
class Terms:
    """The chosen terms as a function of the inputs, ``(X - origin) * scale``.

    Attributes
    ----------
    places : (K,), theirs in the program; ``is_used`` (K,) marks the real ones.
    units : (K,), what turns them into terms in X's units.
    """

    operator: Product
    program: Program
    constants: Array
    places: Array
    is_used: Array
    units: Array
    origin: Offset
    scale: Array

    def __call__(self, X: Any, names: Names) -> Array:
        values, verdict = _evaluate(self, centre_rows(X, names, self.origin, self.scale))
        verdict.report(names)
        return values


@jax.jit
def _evaluate(terms: Terms, inputs: Array) -> tuple[Array, Verdict]:
    pool = terms.program.evaluate(terms.operator, terms.constants, jnp.atleast_2d(inputs))
    values = jnp.where(terms.is_used, pool[terms.places].T, 0)
    is_bad = ~jnp.isfinite(values).all(1)
    message = "A term is not finite in row {value:.0f} of X: it overflows, or is undefined there."
    check = Check(is_bad.any(), message, value=jnp.append(is_bad, True).argmax())
    return values[0] if inputs.ndim == 1 else values, judge([check])


@record
class HierarchicalFit(Summarized):
    """A least-squares fit on a few terms, the most useful first, padded with zeros to K.

    Attributes
    ----------
    coef : (K,), or (K, q) for several responses or more than two classes.
    intercept : () or (q,). The fit is ``intercept + transform(X) @ coef``.
    n_terms : how many terms there are.
    composition : (K, p), each column's power in a product, its weight in a rotation, or how often
        it occurs in your operator's term.
    n_rounds : the round that the terms were selected in; 0 if nothing was combined.
    penalty : the cost of a term, as given or tuned.
    tuning : the cross-validation curve, a `Tuning`; None when the penalty was given.
    status : a `Status`.
    names : ``variables``, ``responses`` and ``classes``, each a tuple or None.
    """

    coef: Array
    intercept: Array
    n_terms: Array
    composition: Array
    n_rounds: Array
    penalty: Array
    tuning: Tuning | None
    status: Array
    _terms: Terms
    _coef: Array
    _model: LinearModel
    names: Names = static(default=Names())

    @property
    def support(self) -> Array:
        """(p,) bool: the variables that any term uses."""
        return jnp.any(jnp.abs(self.composition) > 0, -2)

    @property
    def terms(self) -> tuple[str, ...]:
        """The ``n_terms`` terms by variable name, such as ``dose*age^2``. Not under jit or vmap."""
        operator, program = self._terms.operator, self._terms.program
        names = partial(variable_name, self.names.variables)
        combine = operator.function.function if isinstance(operator, UserOperator) else None
        function = getattr(combine, "__name__", "combine")
        function = function if function.isidentifier() else "combine"
        rows = zip(np.asarray(self.composition), np.asarray(self._terms.places), strict=True)
        return tuple(
            operator.write(composition, names, program.nested(place, function, names))
            for composition, place in list(rows)[: int(self.n_terms)]
        )

    def transform(self, X: Any) -> Array:
        """The values (m, K) of the terms on new rows."""
        return self._terms(X, self.names) * self._terms.units

    def predict(self, X: Any) -> Any:
        """For rows (m, p): the fitted mean of y, (m,) or (m, q), or class labels (m,)."""
        return self._model.predict_one(*self._on_terms(X))

    def predict_proba(self, X: Any) -> Array:
        """Class probabilities (m, classes): the fitted indicators, clipped."""
        return self._model.probabilities(*self._on_terms(X))[..., 0, :]

    def _on_terms(self, X: Any) -> tuple[Array, Names, Array]:
        names = dataclasses.replace(self.names, variables=None)
        return self._terms(X, self.names), names, self._coef

    def table(self) -> Columns:
        """The terms and their coefficients, by name, the most useful first.

        Pass it to ``pandas.DataFrame`` or ``polars.DataFrame``.
        """
        check_readable(self, "A table")
        coef = np.asarray(self.coef).reshape(len(self.coef), -1)[: int(self.n_terms)]
        columns = zip(coef_titles(coef.shape[1], self.names), coef.T.tolist(), strict=True)
        return Columns(term=list(self.terms), **dict(columns))

    def _describe(self) -> tuple[str, dict[str, str]]:
        lines = {
            "terms": list_variables(np.arange(int(self.n_terms), 0, -1), self.terms),
            "penalty": f"{self.penalty:.3g}",
        }
        if self.tuning is not None:
            lines["penalty"] += ", by cross-validation"
            lines["held out"] = f"R² {1 - self.tuning.loss[self.tuning.best]:.2f}"
        used = f"{self.support.sum()} of {count(len(self.support), 'variable')}"
        return f"{count(self.n_terms, 'term')} in {used}, from round {self.n_rounds}", lines
