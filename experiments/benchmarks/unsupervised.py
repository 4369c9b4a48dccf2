"""Time treelets and sparse PCA beside their peers. Run it with `make bench-factors`."""

from functools import partial

import numpy as np
from draws import spiked
from harness import main, time_ours
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform
from sklearn.decomposition import SparsePCA
from worker import peak_bytes, timed

import sdrjax

# Thresholds in standard errors of the noise: scikit-learn's alpha, and our penalty times sqrt(n).
THRESHOLDS = 2, 2.5, 3, 3.5, 4
# At 20,000 columns, np.corrcoef can crash in threaded OpenBLAS.
MAX_PEER_WIDTH = 5000


def tree(p, seed):
    X = spiked(200, p, seed)[0]
    first, seconds, _ = time_ours(partial(sdrjax.treelets, X), 11 if p <= MAX_PEER_WIDTH else 3)
    memory, comparison = peak_bytes() / 1e9, ("", "")

    def peer():
        return linkage(squareform(1 - np.abs(np.corrcoef(X.T)), checks=False), "average")

    if p <= MAX_PEER_WIDTH:
        theirs = timed(peer, 11)[1]
        comparison = f"{theirs:.3g}", f"{seconds / theirs:.2f}"
    return p, f"{seconds:.3g}", *comparison, f"{first:.1f}", f"{memory:.1f}"


def components(n, p, seed):
    """Each contender at the fixed threshold that suits it best, over five draws."""
    draws = [spiked(n, p, [seed, draw]) for draw in range(5)]
    first = time_ours(partial(sdrjax.sparse_pca, draws[0][0], n_components=3, penalty=0.2), 0)[0]

    def ours(X, threshold):
        return np.asarray(sdrjax.sparse_pca(X, n_components=3, penalty=threshold / n**0.5).loadings)

    def peer(X, threshold, method):
        return SparsePCA(3, alpha=threshold, method=method, random_state=0).fit(X).components_.T

    def measure(find, threshold):
        runs = [(timed(partial(find, X, threshold), 0), truth) for X, truth in draws]
        errors = [sdrjax.metrics.subspace_error(run[2], truth) for run, truth in runs]
        return np.mean(errors), np.median([run[1] for run, _ in runs]), threshold

    error, seconds, _ = min(measure(ours, t) for t in THRESHOLDS)
    their_error, by_cd, best = min(measure(partial(peer, method="cd"), t) for t in THRESHOLDS)
    theirs = min(by_cd, measure(partial(peer, method="lars"), best)[1])
    speeds = f"{seconds:.3g}", f"{theirs:.3g}", f"{theirs / seconds:.1f}x"
    return f"{n} x {p}", *speeds, f"{error:.3f} / {their_error:.3f}", f"{first:.1f}"


TABLES = {
    tree: (
        "p, `treelets` (s), SciPy (s), time ratio, first call (s), peak GB",
        [(1000,), (2000,), (5000,), (20_000,)],
    ),
    components: (
        "n x p, `sparse_pca` (s), scikit-learn (s), speed-up, errors, first call (s)",
        [(200, 1000), (500, 10_000)],
    ),
}

if __name__ == "__main__":
    main(TABLES, __doc__)
