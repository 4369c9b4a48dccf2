"""Simulation models from the literature, as pure functions of a random key.

Sizes and model names are static, so a study is ``jax.vmap(partial(seas, model="M1"))(keys)``.
"""

from sdrjax._simulate.designs import autoregressive
from sdrjax._simulate.factors import (
    ErrorsInVariables,
    FactorSample,
    errors_in_variables,
    factor_model,
    treelet_blocks,
)
from sdrjax._simulate.subspace import Sample, seas, tan_shi_yu
from sdrjax._simulate.two_views import TwoViews, mai_zhang

__all__ = [
    "ErrorsInVariables",
    "FactorSample",
    "Sample",
    "TwoViews",
    "autoregressive",
    "errors_in_variables",
    "factor_model",
    "mai_zhang",
    "seas",
    "tan_shi_yu",
    "treelet_blocks",
]
