"""The error for an optional module whose library is not installed."""

from importlib.util import find_spec


def require(extra: str, module: str, package: str) -> None:
    """``sdrjax.<extra>`` imports ``module``, which pip knows as ``package``."""
    if find_spec(module) is None:
        raise ModuleNotFoundError(
            f"sdrjax.{extra} needs {package}. Run `pip install {package}`, or install sdrjax with "
            f'its extra: `pip install ".[{extra}]"` in a clone.',
            name=module,
        )
