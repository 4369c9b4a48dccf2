"""Every public function that takes data, behind one interface, with data that suits it."""

import dataclasses
import inspect
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

import sdrjax
from tests.helpers import in_tiers, linear_data, two_views

COLUMNS = [f"gene {letter}" for letter in "abcdefghijkl"]
PER_VARIABLE = "coefs", "directions", "covariance", "loadings", "upper", "vectors", "scores"


def factor_data(seed):
    """Two skewed factors, on six and four of the twelve columns."""
    rng = np.random.default_rng(seed)
    X = rng.exponential(size=(200, 2)) @ np.repeat(np.diag([3, -2, 0])[:2], [6, 4, 2], 1)
    return X + rng.normal(size=X.shape), None


DRAWS = {
    "response": linear_data,
    "X": partial(two_views, q=12),
    "Y": lambda seed: two_views(seed, q=12)[::-1],
    "rows": factor_data,
    "S": factor_data,
}


@dataclasses.dataclass(frozen=True)
class Subject:
    """A function whose ``kind`` says where the table under test goes, and what comes with it.

    That is X with a ``response``; one view, ``X`` or ``Y``, with the other; ``rows`` alone; or rows
    whose covariance is ``S``. ``call`` stands in for a function that needs help to give a fit.
    """

    name: str
    kind: str
    options: dict = dataclasses.field(default_factory=dict)
    call: Callable | None = None

    def __call__(self, table, other=None, **options):
        arguments = {"Y": (other, table), "rows": (table,)}.get(self.kind, (table, other))
        arguments = (covariance_of(table),) if self.kind == "S" else arguments
        function = self.call or getattr(sdrjax, self.name)
        return function(*arguments, **{**self.options, **options})

    @property
    def argument(self):
        """What errors call the table."""
        return self.kind if len(self.kind) == 1 else "X"

    @property
    def is_view(self):
        return self.kind in ("X", "Y")

    def takes(self, option):
        return option in inspect.signature(getattr(sdrjax, self.name)).parameters

    def draw(self, seed=0):
        return DRAWS[self.kind](seed)

    def unit_free(self, *arguments):
        return self(*arguments, **{"standardize": True} if self.takes("standardize") else {})

    def weights(self, result):
        """(p, k), whatever the result calls them; (0, 1) if it has none."""
        if self.is_view:
            return np.asarray(getattr(result, f"{self.kind.lower()}_directions"))
        if isinstance(result, sdrjax.Treelets):
            return np.asarray(result.basis())[:, :11]
        if isinstance(result, sdrjax.HierarchicalFit):
            return np.asarray(result.composition.T * result.coef)
        for name in (*PER_VARIABLE, "coef", "frequencies"):
            if hasattr(result, name):
                found = np.asarray(getattr(result, name))
                return found.T if name == "coefs" else found.reshape(len(found), -1)
        return np.zeros((0, 1))

    def applied(self, result, rows):
        """The predictions or scores of new rows; None if the result gives neither."""
        if self.is_view:
            return np.asarray(result.transform(**{self.kind: rows})["XY".index(self.kind)])
        method = getattr(result, "predict", None) or getattr(result, "transform", None)
        return None if method is None else np.asarray(method(rows))

    def answer(self, result, rows):
        """`applied` where there is such a thing, and otherwise the estimates."""
        if isinstance(result, sdrjax.DimensionChoice):
            return np.append(result.eigenvalues[:4], result.dimension)
        applied = self.applied(result, rows)
        return self.weights(result) if applied is None else applied


def covariance_of(table):
    with np.errstate(invalid="ignore"):
        values = np.asarray(table, float)
        # Taking off a row first leaves no dust in the variance of a constant.
        S = np.atleast_2d(np.cov((values - values[0]).T))
    return pd.DataFrame(S, columns=table.columns) if hasattr(table, "columns") else S


def in_one_chunk(X, y, **options):
    return sdrjax.sdr(sdrjax.stream_moments([(X, y)], progress=False), **options)


def tested_fit(X, Y, **options):
    return sdrjax.cca_test(X, Y, **options).fit


PLAIN = [
    *("lasso", "single_index", "sparse_sdr", "spline_sdr", "c3", "sdr", "choose_dimension"),
    *("lasso_sir", "adaptive_sir", "convex_sdr", "seas", "rifle", "shrinkage_sir", "cise"),
    *("trace_pursuit", "sequential_sdr", "screen", "hierarchical_selection"),
]
TWO = {"n_components": 2}
STABLE_LASSO = partial(sdrjax.stability_selection, sdrjax.lasso)
SUBJECTS = {
    subject.name + "_Y" * (subject.kind == "Y"): subject
    for subject in [
        *(Subject(name, "response") for name in PLAIN),
        Subject("lasso_path", "response", {"n_penalties": 3}),
        Subject("treelet_regression", "response", {"standardize": True}),
        Subject("stability_selection", "response", {"n_resamples": 10}, STABLE_LASSO),
        Subject("moments", "response", call=lambda X, y: sdrjax.sdr(sdrjax.moments(X, y))),
        Subject("stream_moments", "response", call=in_one_chunk),
        *(
            Subject(name, side, {"n_pairs": 2}, tested_fit if name == "cca_test" else None)
            for name in ("cca", "sparse_cca", "pmd", "cca_test")
            for side in "XY"
        ),
        *(Subject(n, "rows") for n in ("treelets", "treelet_covariance", "threshold_covariance")),
        *(Subject(name, "rows", TWO) for name in ("best_basis", "sparse_pca", "sparse_ica")),
        Subject("treelet_bootstrap", "rows", {**TWO, "level": 8, "n_resamples": 9}),
        Subject("treelets_from_covariance", "S"),
        Subject("sparse_pca_from_covariance", "S", TWO),
    ]
}
# The others read their input through the same layers as these, and wait for `make test-all`.
ALWAYS = [
    *("lasso", "lasso_path", "sparse_sdr", "sdr", "lasso_sir", "screen"),
    *("cca", "cca_Y", "sparse_cca", "sparse_cca_Y"),
    *("treelets", "threshold_covariance", "sparse_pca"),
]


def subjects(applies=lambda subject: True, always=ALWAYS):
    """The names of those that a test ``applies`` to, in their tiers."""
    return in_tiers([name for name, subject in SUBJECTS.items() if applies(subject)], always)
