"""The result of every dimension reduction, and the normalisation that they all share."""

import dataclasses
import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sdrjax._core.data import Data
from sdrjax._core.factors import whiten
from sdrjax._core.linalg import by_rows, divide, leading_signs, matmul, root
from sdrjax._core.moments import Design, covariance
from sdrjax._core.names import Names
from sdrjax._core.new_rows import project
from sdrjax._core.outliers import LISTED_CELLS, Outliers, describe_outliers
from sdrjax._core.records import is_concrete, record, static
from sdrjax._core.status import Status, void_if_invalid
from sdrjax._core.summary import Weighted, count, list_numbers, list_variables
from sdrjax._core.tables import Offset
from sdrjax._core.tuning import FoldScores, Tuning
from sdrjax._core.weights import Weights, implied_deviations, named_weights
from sdrjax._subspace.class_link import Discriminant
from sdrjax._subspace.link import Training
from sdrjax._subspace.polynomial import whitening
from sdrjax._subspace.spans import with_rows

# The most that the second stage of `sparse_sdr` can find, whatever max_directions is.
MAX_REFINED_DIRECTIONS = 4


def direction_cost(n_variables: Any) -> Any:
    """How far each direction of a tuned fit must lower the held-out deviance.

    Among more variables, some follow pure noise well enough to be chosen in every fold. This is
    near the 95th percentile of that gain, simulated for n of 20 to 1000.
    """
    return 3 + 1.2 * (math.log if is_concrete(n_variables) else jnp.log)(n_variables)


@record
class SubspaceFit(Weighted):
    """A few directions that carry what X says about y, and a link from them to y.

    The training scores are uncorrelated with unit variance, the strongest first. Each
    direction's largest standardised weight is positive.

    Attributes
    ----------
    directions : (p, d), in X's units. Columns past ``dimension`` are zero.
    dimension : how many directions were found.
    support : (p,) bool, the variables that the directions use.
    penalty, ridge : as given, or as tuned; None for a method without them. For `seas` the penalty
        is a pair.
    held_out_r2 : (d,), the share of the variance of each direction's function of y that it
        explains in cross-validation. If ``refined``, the shares that the link explains of the d
        functions that it predicts best. The winner of a search, so a little optimistic. None when
        nothing was tuned.
    held_out_score, held_out_log_loss : how well `predict` and `predict_proba` did in the folds.
    tuning : the cross-validation curve, a `Tuning`; None when nothing was tuned.
    refined : from `sparse_sdr`: whether its second stage changed the directions.
    relaxed, y_support : from `spline_sdr`: whether it was refitted, and the responses in use, (q,).
    p_values : from `c3`, or `sdr` with a test: of the hypotheses that the dimension is 0, 1, ...
    eigenvalues : (p,), from `sdr`.
    n_kept : from `rifle`: how many variables it was allowed, as given or as tuned.
    status : a `Status`.
    names : ``variables``, ``responses`` and ``classes``, each a tuple or None.
    """

    directions: Array
    dimension: Array
    support: Array
    status: Array
    _centre: Offset
    _importance: Array
    _training: Training
    penalty: Array | None = None
    ridge: Array | None = None
    held_out_r2: Array | None = None
    tuning: Tuning | None = None
    refined: Array | None = None
    relaxed: Array | None = None
    y_support: Array | None = None
    p_values: Array | None = None
    eigenvalues: Array | None = None
    n_kept: Array | None = None
    _outliers: Outliers | None = None
    _is_capped: bool = static(default=False)
    names: Names = static(default=Names())

    @property
    def held_out_score(self) -> Array | None:
        """The cross-validated R² of `predict`, or its accuracy; None when nothing was tuned."""
        return self._mask_score(self._training.fit_link().score)

    @property
    def held_out_log_loss(self) -> Array | None:
        """The cross-validated log loss of `predict_proba`; None unless classes were tuned on."""
        return self._mask_score(self._training.fit_link().log_loss)

    def _mask_score(self, score: Array | None) -> Array | None:
        return None if self._training.folds is None else void_if_invalid(self.status, score)

    def transform(self, X: Any) -> Array:
        """The scores (m, d) of rows (m, p): ``(X - training mean) @ directions``."""
        return project(X, self.names, self._centre, self.directions)

    def predict(self, X: Any) -> Any:
        """For rows (m, p): the fitted mean of y, (m,) or (m, q), or class labels (m,)."""
        scores, link = self._padded_scores(X), self._training.fit_link().link
        if isinstance(link, Discriminant):
            return self.names.decode(link.probabilities(scores).argmax(-1))
        means = link.predict(scores)
        return means[..., 0] if means.shape[-1] == 1 else means

    def predict_proba(self, X: Any) -> Array:
        """Class probabilities (m, classes), in the order of ``names.classes``."""
        scores, link = self._padded_scores(X), self._training.fit_link().link
        if not isinstance(link, Discriminant):
            raise ValueError("predict_proba needs classes: text or boolean y, or n_classes.")
        return link.probabilities(scores)

    def trim(self) -> SubspaceFit:
        """The same fit without the zero columns of ``directions``."""
        if not is_concrete(self.dimension) or self.dimension.ndim:
            raise ValueError("trim() changes a shape, so it needs one fit, outside jit and vmap.")
        d = int(self.dimension)
        r2 = None if self.held_out_r2 is None else self.held_out_r2[:d]
        return dataclasses.replace(self, directions=self.directions[:, :d], held_out_r2=r2)

    def _padded_scores(self, X: Any) -> Array:
        padding = self._training.scores.shape[-1] - self.directions.shape[-1]
        directions = self.directions
        if padding:
            directions = jnp.pad(directions, ((0, 0), (0, padding)))
        return project(X, self.names, self._centre, directions)

    def _weights(self) -> Weights:
        directions = np.asarray(self.directions)[:, : int(self.dimension)]
        sd = implied_deviations(directions, self._importance)
        return named_weights(directions, "direction", self.names.variables, sd)

    def _describe_link(self) -> dict[str, str]:
        link, is_used, score, log_loss = self._training.fit_link()
        lines = {"held out": f"R² {score:.2f}", "link": ""}
        if log_loss is not None:
            lines["held out"] = f"accuracy {score:.2f}, log loss {log_loss:.2f}"
        if self._training.folds is None:
            del lines["held out"]
        if isinstance(link, Discriminant):
            return lines
        parts = ["curved" if link.is_curved else "straight"]
        scores = np.asarray(self._training.scores)[np.asarray(is_used)]
        # Each direction's profile over the middle of its range, with the other scores at 0.
        levels = np.quantile(scores, np.linspace(0.05, 0.95, 19), 0).astype(scores.dtype)
        steps = np.diff(
            link.predict(levels[:, None] * np.eye(len(levels.T), dtype=levels.dtype)), axis=0
        )
        if steps.shape[-1] == 1:
            is_decreasing = steps.sum(0) < -0.9 * np.abs(steps).sum(0)
            parts += [f"decreasing in direction {k + 1}" for k in np.flatnonzero(is_decreasing)]
        if (omitted := np.flatnonzero(self._training.is_included & ~is_used)).size:
            rows = list_numbers(omitted[:LISTED_CELLS], "d") + ", ..." * (
                len(omitted) > LISTED_CELLS
            )
            parts.append(f"fitted and scored without {count(len(omitted), 'gross row')}: {rows}")
        return lines | {"link": ", ".join(parts)}

    def _describe(self) -> tuple[str, dict[str, str]]:
        d = int(self.dimension)
        lines = {"variables": list_variables(self._importance, self.names.variables)}
        if self.y_support is not None and len(self.y_support) > 1:
            lines["responses"] = list_variables(1 * self.y_support, self.names.responses, "y")
        if self.penalty is not None:
            ridge = f", ridge {self.ridge:.3g}" if self.ridge else ""
            lines["penalty"] = list_numbers(self.penalty) + ridge + ", relaxed" * bool(self.relaxed)
            lines["penalty"] += ", then refined through the link" * bool(self.refined)
        lines |= self._describe_link() if d else {}
        lines |= describe_outliers(self._outliers, self.names)
        if self.eigenvalues is not None:
            lines["eigenvalues"] = list_numbers(self.eigenvalues[: d + 3])
        if self.p_values is not None:
            lines["p-values"] = list_numbers(self.p_values, ".2g") + ", from dimension 0 up"
        is_at_stage_limit = self.refined and d == MAX_REFINED_DIRECTIONS
        if d == 0:
            lines["note"] = "No direction was found that predicts y."
        elif self._is_capped and d == self._training.scores.shape[1] and not is_at_stage_limit:
            lines["note"] = "The dimension is at its cap. Raise max_directions to look for more."
        title = f"dimension {d}, {self.support.sum()} of {count(len(self.support), 'variable')}"
        return title, lines


def whiten_folds(folds: FoldScores, raw_scores: Array | None = None) -> FoldScores:
    """Each fold's scores, centred and white on its training rows.

    If cells were clipped, the same map is applied to the ``raw_scores``, which `predict` will see.
    """

    def whiten_fold(weights: Array, scores: Array, raw_scores: Array) -> Array:
        mean = matmul(scores, weights)[:, None]
        return matmul(whitening((scores - mean) * (weights > 0), weights), raw_scores - mean)

    arrays = (*folds, folds.scores if raw_scores is None else raw_scores)
    return FoldScores(
        folds.weights, lax.map(lambda fold: whiten_fold(*fold), lax.stop_gradient(arrays))
    )


def subspace_fit(
    data: Data,
    design: Design,
    coef: Array,
    status: Array,
    folds: FoldScores | None = None,
    **choices: Any,
) -> SubspaceFit:
    """Normalise directions ``coef`` (d, p), on standardised columns, and fit their link.

    Rows come strongest first, and those that were not found are zero. ``design`` may discount
    outliers of ``data``. ``folds`` come from `whiten_folds`, and ``choices`` are the method's
    own fields.
    """
    found = jnp.any(coef != 0, 1)
    scores = by_rows(design.combine, coef)
    gram = covariance(scores, scores, design.weights)
    inverse_sd = divide(1.0, root(jnp.diagonal(gram)))
    correlation = gram * inverse_sd * inverse_sd[:, None] + jnp.diag(~found)
    mixing = whiten(jnp.diag(inverse_sd), correlation)
    coef = matmul(mixing, coef)
    signs = leading_signs(coef)
    rows = data if data.source is None else data.source.sample
    if rows.X.values is design.values:
        scores = matmul(mixing, scores)
    else:
        scores = design.with_values(rows.X.values).combine(coef)
    scores = jnp.where(status == Status.INVALID_INPUT, 0, signs * scores).T
    y, indicators = (rows.y, None) if rows.n_classes is None else (None, rows.indicators())
    directions = (signs * coef * design.inverse_scale).T
    importance = lax.stop_gradient(jnp.sum(coef**2, 0))
    estimates = directions, found.sum(dtype=jnp.int32), importance > 0
    estimates, choices = void_if_invalid(status, (estimates, choices))
    if folds is not None:
        kept = jax.vmap(partial(with_rows, count=len(coef)))(lax.stop_gradient(folds.scores))
        is_kept = (jnp.arange(len(coef)) < found.sum()) & (status != Status.INVALID_INPUT)
        folds = FoldScores(folds.weights > 0, jnp.where(is_kept[:, None], kept, 0))
    training = Training(scores, y, indicators, rows.weights > 0, folds)
    centre = data.X.offset.moved(design.mean)
    return SubspaceFit(
        *estimates,
        status,
        centre,
        importance,
        training,
        **choices,
    )
