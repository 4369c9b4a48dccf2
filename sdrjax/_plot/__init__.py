"""The figures of `sdrjax.plot`."""

from sdrjax._core.extras import require

require("plot", "matplotlib", "matplotlib")
