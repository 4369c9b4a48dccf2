"""`sparse_sdr` beside the other estimators, on the designs of designs.py: `make accuracy-default`.

To try an idea, run it alone on the development designs: --groups development --rivals --seed 1.
"""

import argparse
import functools

import jax
import numpy as np
from designs import GROUPS
from quick import IS_QUICK, cases
from replicates import studies
from tables import header, row
from tqdm import tqdm

import sdrjax
from sdrjax.metrics import subspace_error

LANES = 10
# Each rival's function and options, and the share of the draws that its speed affords.
RIVALS = {
    "seas": ("seas", {}, 0.2),
    "seas, intra": ("seas", {"kernel": "intra"}, 0.2),
    "seas, pfc": ("seas", {"kernel": "pfc"}, 0.2),
    "lasso_sir": ("lasso_sir", {}, 0.5),
    "adaptive_sir": ("adaptive_sir", {}, 0.5),
    "single_index": ("single_index", {}, 1),
    "trace_pursuit": ("trace_pursuit", {}, 1),
    "trace_pursuit, dr": ("trace_pursuit", {"kernel": "dr"}, 0.2),
    "rifle": ("rifle", {}, 0.2),
    "spline_sdr": ("spline_sdr", {}, 0.2),
}


@functools.lru_cache(maxsize=12)
def scorer(name, **options):
    """From a batch of samples to their errors, and whether each dimension is right.

    The fits are outside the study that draws the samples, so designs of one shape compile once.
    """

    def score(sample):
        fit, truth = getattr(sdrjax, name)(sample.X, sample.y, **options), sample.directions
        return subspace_error(fit.directions, truth), fit.dimension == truth.any(0).sum()

    return jax.vmap(score)


def measure(design, samples, name, options, share=1):
    """(2, draws): each draw's error and right dimension. None if the estimator refuses y."""
    options = {**options, "n_classes": design.n_classes}
    if design.max_directions and name not in ("single_index", "sparse_sdr"):
        options["max_directions"] = design.max_directions
    starts = range(0, max(round(share * len(samples.y)), 1), LANES)
    batches = (jax.tree.map(lambda leaf, i=i: leaf[i : i + LANES], samples) for i in starts)
    try:
        return np.hstack([scorer(name, **options)(batch) for batch in batches])
    except ValueError:
        if design.n_classes is None:
            raise
        return None


def compare(ours, theirs):
    """The cells of `seas`, `lasso_sir`, the closest rival, and our excess on its draws."""
    excess = {name: ours[: len(errors)] - errors for name, errors in theirs.items()}
    best = max(excess, key=lambda name: excess[name].mean())
    seas = [errors.mean() for name, errors in theirs.items() if name.startswith("seas")]
    return [
        f"{min(seas):.3f}" if seas else "",
        f"{theirs['lasso_sir'].mean():.3f}" if "lasso_sir" in theirs else "",
        f"{theirs[best].mean():.3f}, {best}",
        f"{excess[best].mean():+.3f} ± {excess[best].std(ddof=1) / len(excess[best]) ** 0.5:.3f}",
    ]


def table(title, designs, study, rivals):
    columns = ["`seas`", "`lasso_sir`", "closest rival", "our excess"] if rivals else []
    header(title, "`sparse_sdr`", "right d", "`refine=False`", *columns)
    for label, design in tqdm(cases(designs.items()), leave=False, disable=None):
        samples = study(design.draw)
        errors, is_right = measure(design, samples, "sparse_sdr", {})
        linear = measure(design, samples, "sparse_sdr", {"refine": False})[0]
        cells = [f"{errors.mean():.3f} ± {errors.std(ddof=1) / len(errors) ** 0.5:.3f}"]
        cells += [f"{is_right.mean():.0%}", f"{linear.mean():.3f}"]
        if rivals:
            found = {name: measure(design, samples, *RIVALS[name]) for name in rivals}
            cells += compare(errors, {name: r[0] for name, r in found.items() if r is not None})
        row(label, *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=100, help=f"rounded up to {LANES}s")
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--designs", nargs="+", help="only those with these names")
    parser.add_argument("--rivals", nargs="*", choices=RIVALS, default=list(RIVALS))
    options = parser.parse_args()
    study = studies(options.seed, -(-options.draws // LANES) * LANES)
    for group in options.groups:
        names = [name for name in GROUPS[group] if name in (options.designs or [name])]
        # published.py compares the others on the published models.
        rivals = [] if group in ("published", "noise") else options.rivals
        rivals = ["lasso_sir"] if rivals and IS_QUICK else rivals
        table(group, {name: GROUPS[group][name] for name in names}, study, rivals)
