"""The estimators of `sdrjax.sklearn`."""

from sdrjax._core.extras import require

require("sklearn", "sklearn", "scikit-learn")
