"""The options that every treelet function shares."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sdrjax._core.checks import check_given
from sdrjax._core.data import Data
from sdrjax._core.inputs import read_tunable
from sdrjax._core.options import check_choice, check_count, check_shape, check_width
from sdrjax._core.records import is_concrete
from sdrjax._core.status import Check
from sdrjax._treelets.merging import MAX_VARIABLES, Similarity
from sdrjax._treelets.tree import Recipe


def check_tree_width(function: str, n_variables: int, limit: int = MAX_VARIABLES) -> None:
    """Refuse more variables than ``function`` can grow a tree on."""
    remedy = (
        "Keep the columns of largest variance, or use sparse_pca or lasso, which have no limit."
    )
    check_width(function, n_variables, limit, remedy)


def read_recipe(
    function: str,
    data: Data,
    similarity: str,
    covariance_weight: Any,
    standardize: bool,
    n_levels: int | None = None,
    max_variables: int = MAX_VARIABLES,
) -> Recipe:
    """Check the options of the tree that ``function`` grows."""
    p = data.widths[0]
    check_tree_width(function, p, max_variables)
    check_choice("similarity", similarity, ("absolute", "signed"))
    n_levels = p - 1 if n_levels is None else n_levels
    check_count("n_levels", n_levels, 0, p - 1, ", one less than the number of variables")
    weight = read_tunable("covariance_weight", covariance_weight, data)
    return Recipe(Similarity(weight, similarity == "signed"), int(n_levels), bool(standardize))


def read_level(level: Any, n_levels: int) -> Any:
    """A level as an int32. One that is traced can only be checked by `is_level`."""
    if is_concrete(level):
        plain = (
            level.item() if isinstance(level, jax.Array | np.ndarray) and not level.ndim else level
        )
        check_count("level", plain, 0, n_levels, ", the top of the tree", sets_shape=False)
        return np.int32(plain)
    check_shape("level", level, (), "be one integer")
    return level.astype(jnp.int32)


def is_level(level: Array, n_levels: int) -> Array:
    """Whether a tree has this level."""
    return (level >= 0) & (level <= n_levels)


def recipe_checks(recipe: Recipe, level: Array | None = None) -> list[Check]:
    """The faults of the traced options."""
    weight = recipe.similarity.covariance_weight
    checks = check_given(covariance_weight=weight)
    if level is not None:
        message = f"level must be from 0 to {recipe.n_levels}, not {{value:g}}."
        checks.append(Check(~is_level(level, recipe.n_levels), message, value=level))
    return checks
