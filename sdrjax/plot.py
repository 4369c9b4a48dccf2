"""Figures of fits, drawn with matplotlib.

Each function draws on ``ax``, or on a new figure if that is None, and returns the axes. Names of
variables and classes are drawn as plain text, whatever characters they hold.
"""

from sdrjax._plot.basis import basis
from sdrjax._plot.curves import eigenvalues, energy, ladle, tuning
from sdrjax._plot.dendrogram import dendrogram
from sdrjax._plot.scores import canonical_scores, summary
from sdrjax._plot.variables import frequencies, loadings, path

__all__ = [
    "basis",
    "canonical_scores",
    "dendrogram",
    "eigenvalues",
    "energy",
    "frequencies",
    "ladle",
    "loadings",
    "path",
    "summary",
    "tuning",
]
