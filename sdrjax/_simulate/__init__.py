"""The models behind `sdrjax.simulate`, a family to a file."""
