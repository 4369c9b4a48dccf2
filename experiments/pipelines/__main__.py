"""The table of docs/pipelines.md: each example over 20 seeds."""

import jax

import sdrjax
from experiments.quick import cases, draws
from experiments.tables import header, row

from . import encoders, feature_map, influence, penalty_weights

header("example", "measure", "mean", "standard error")
for example in cases([penalty_weights, encoders, feature_map, influence], 2):
    results = sdrjax.study(example.run, jax.random.key(2027), n_replicates=draws(20))
    for measure, mean, error, _ in zip(*sdrjax.summarize(results).values(), strict=True):
        row(f"`{example.__name__.split('.')[-1]}`", measure, f"{mean:.3f}", f"{error:.3f}")
