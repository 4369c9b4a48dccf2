"""Sparse dimension reduction, sparse CCA, treelets and a fast lasso, as pure JAX functions."""

import importlib
from types import ModuleType

from sdrjax import metrics, simulate
from sdrjax._cca.cca import cca
from sdrjax._cca.fit import CCAFit
from sdrjax._cca.pmd import pmd
from sdrjax._cca.significance import CCATest, cca_test
from sdrjax._cca.sparse_cca import sparse_cca
from sdrjax._core.columns import Columns
from sdrjax._core.schedule import use_schedule
from sdrjax._core.status import Status
from sdrjax._core.tuning import Tuning
from sdrjax._factors.covariance import threshold_covariance
from sdrjax._factors.fit import FactorFit
from sdrjax._factors.sparse_ica import sparse_ica
from sdrjax._factors.sparse_pca import sparse_pca, sparse_pca_from_covariance
from sdrjax._factors.thresholding import CovarianceFit
from sdrjax._hierarchy.fit import HierarchicalFit
from sdrjax._hierarchy.selection import hierarchical_selection
from sdrjax._regression.fits import LassoFit, LassoPath
from sdrjax._regression.lasso import lasso
from sdrjax._regression.lasso_path import lasso_path
from sdrjax._study.grid import Grid
from sdrjax._study.study import study
from sdrjax._study.summary import summarize
from sdrjax._subspace.adaptive_sir import adaptive_sir
from sdrjax._subspace.c3 import c3
from sdrjax._subspace.choose_dimension import DimensionChoice, choose_dimension
from sdrjax._subspace.cise import cise
from sdrjax._subspace.convex_sdr import convex_sdr
from sdrjax._subspace.fit import SubspaceFit
from sdrjax._subspace.lasso_sir import lasso_sir
from sdrjax._subspace.rifle import rifle
from sdrjax._subspace.screen import Screening, screen
from sdrjax._subspace.sdr import sdr
from sdrjax._subspace.seas import seas
from sdrjax._subspace.sequential_sdr import sequential_sdr
from sdrjax._subspace.shrinkage_sir import shrinkage_sir
from sdrjax._subspace.single_index import single_index
from sdrjax._subspace.sparse_sdr import sparse_sdr
from sdrjax._subspace.spline_sdr import spline_sdr
from sdrjax._subspace.stability import Stability, stability_selection
from sdrjax._subspace.trace_pursuit import trace_pursuit
from sdrjax._tall.moments import Moments
from sdrjax._tall.reading import moments
from sdrjax._tall.stream import stream_moments
from sdrjax._treelets.best_basis import BestBasis, best_basis
from sdrjax._treelets.bootstrap import TreeletBootstrap, treelet_bootstrap
from sdrjax._treelets.covariance import treelet_covariance
from sdrjax._treelets.fit import Treelets
from sdrjax._treelets.regression import TreeletRegression, treelet_regression
from sdrjax._treelets.treelets import treelets, treelets_from_covariance

__all__ = [
    "BestBasis",
    "CCAFit",
    "CCATest",
    "Columns",
    "CovarianceFit",
    "DimensionChoice",
    "FactorFit",
    "Grid",
    "HierarchicalFit",
    "LassoFit",
    "LassoPath",
    "Moments",
    "Screening",
    "Stability",
    "Status",
    "SubspaceFit",
    "TreeletBootstrap",
    "TreeletRegression",
    "Treelets",
    "Tuning",
    "adaptive_sir",
    "best_basis",
    "c3",
    "cca",
    "cca_test",
    "choose_dimension",
    "cise",
    "convex_sdr",
    "hierarchical_selection",
    "lasso",
    "lasso_path",
    "lasso_sir",
    "metrics",
    "moments",
    "pmd",
    "rifle",
    "screen",
    "sdr",
    "seas",
    "sequential_sdr",
    "shrinkage_sir",
    "simulate",
    "single_index",
    "sparse_cca",
    "sparse_ica",
    "sparse_pca",
    "sparse_pca_from_covariance",
    "sparse_sdr",
    "spline_sdr",
    "stability_selection",
    "stream_moments",
    "study",
    "summarize",
    "threshold_covariance",
    "trace_pursuit",
    "treelet_bootstrap",
    "treelet_covariance",
    "treelet_regression",
    "treelets",
    "treelets_from_covariance",
    "use_schedule",
]


def __getattr__(name: str) -> ModuleType:
    """The two extras are imported when they are first used."""
    if name in ("plot", "sklearn"):
        return importlib.import_module(f"sdrjax.{name}")
    raise AttributeError(f"module 'sdrjax' has no attribute {name!r}")
