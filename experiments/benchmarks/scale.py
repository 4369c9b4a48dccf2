"""Time `study`, gradients and streams. Run it with `make bench-scale`."""

import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from draws import alone, with_y
from harness import main, time_ours
from quick import IS_QUICK
from worker import glmnet_path, peak_bytes

import sdrjax


def with_view(n, p, seed):
    sample = sdrjax.simulate.mai_zhang(jax.random.key(seed), model="M2", n=2 * n, p=p)
    return sample.X, sample.Y


def alternating(first, second, seconds=3):
    """The least seconds of two calls, taken in turns so that both meet the same machine."""
    longest = max(time_ours(call, 1)[1] for call in (first, second))
    turns = range(int(np.clip(seconds / longest, 2, 30)))
    return np.min([[time_ours(call, 0)[0] for call in (first, second)] for _ in turns], 0)


def study(n, p, n_replicates, seed):
    """Ours includes drawing the data; cv.glmnet is timed on 10 of the same draws."""

    def draw(key):
        x_key, coef_key, noise_key = jax.random.split(key, 3)
        X = sdrjax.simulate.autoregressive(x_key, n=n, p=p)
        coef = jax.random.uniform(coef_key, (10,), minval=0.5, maxval=1.5) * (-1) ** np.arange(10)
        return X, X[:, :: p // 10] @ coef + 1.5 * jax.random.normal(noise_key, (n,))

    def fit(key):
        return sdrjax.lasso(*draw(key))

    run = partial(sdrjax.study, key=jax.random.key(seed), n_replicates=n_replicates)
    first, warm, fits = time_ours(partial(run, fit), 2)
    assert not fits.status.any()
    memory, draws = (
        peak_bytes() / 1e9,
        zip(*map(np.float64, run(draw, n_replicates=10)), strict=True),
    )
    loop = n_replicates * np.mean([glmnet_path(*d, np.ones(100), None, 3)[0] for d in draws])
    ours = (f"{seconds:.1f} ({loop / seconds:.1f}x)" for seconds in (warm, first))
    return f"{n} x {p}", n_replicates, f"{loop:.1f}", *ours, f"{memory:.1f}"


FIXED = {
    "lasso": (with_y, lambda X, y, t: sdrjax.lasso(X, y, penalty=t).coef),
    "sparse_sdr": (
        with_y,
        lambda X, y, t: sdrjax.sparse_sdr(X, y, n_directions=2, penalty=t, ridge=0.06).directions,
    ),
    "sparse_cca": (
        with_view,
        lambda X, Y, t: sdrjax.sparse_cca(X, Y, n_pairs=2, penalty=t).x_directions,
    ),
    "treelets": (alone, lambda X, t: sdrjax.treelets(X, covariance_weight=t).angles),
}


def gradient(name, n, p, seed):
    """In all the data and the penalty. The memory is the compiled program's, beside its input."""
    make, function = FIXED[name]
    data = make(n, p, seed)
    arguments = [jnp.asarray(array) for array in (*data, 0.15)]
    both = jax.value_and_grad(lambda *a: jnp.sum(function(*a) ** 3), range(len(arguments)))
    programs = [jax.jit(f).lower(*arguments).compile() for f in (function, both)]
    fit, slope = alternating(*(partial(program, *arguments) for program in programs))
    assert np.any(programs[1](*arguments)[1][0])
    sizes = (f"{program.memory_analysis().temp_size_in_bytes / 1e6:.0f}" for program in programs)
    shape = "{} x {}".format(*data[0].shape)
    return f"`{name}`", shape, f"{fit:.2g}", f"{slope / fit:.1f}x", *sizes


def stream(n, p, seed):
    """SIR on rows at an offset of a million, in chunks that are generated as they are read."""
    height, truth, generating = 50_000, np.r_[1, -1, 1, np.zeros(p - 3)], []

    def chunks(n_rows):
        for index in range(n_rows // height):
            start, rng = time.perf_counter(), np.random.default_rng([seed, index])
            X = rng.standard_normal((height, p), np.float32)
            y = np.tanh(X[:, :3] @ truth[:3]) + rng.standard_normal(height)
            X = np.add(X, 1e6, dtype=np.float64)
            generating.append(time.perf_counter() - start)
            yield X, y

    def streamed(n_rows, **options):
        return sdrjax.sdr(sdrjax.stream_moments(chunks(n_rows), **options), n_directions=1)

    seconds, _, fit = time_ours(partial(streamed, n), 0)
    cells = f"{seconds:.0f}", f"{sum(generating):.0f}", f"{peak_bytes() / 1e9:.2f}"
    X, y = map(np.concatenate, zip(*chunks(500_000), strict=True))
    prefix = streamed(len(y), y_sample=y).directions, sdrjax.sdr(X, y, n_directions=1).directions
    errors = (sdrjax.metrics.subspace_error(*pair) for pair in [(fit.directions, truth), prefix])
    return f"{n:,} x {p}", *cells, *(f"{error:.1e}" for error in errors)


TABLES = {
    study: (
        "tuned `lasso`, replicates, cv.glmnet (s), `study` (s), with compilation, peak GB",
        [(200, 1000, 200)],
    ),
    gradient: (
        "function, n x p, fit (s), value and gradient, fit's MB, gradient's MB",
        [(name, *size) for name in FIXED for size in [(200, 1000), (500, 5000)]],
    ),
    stream: (
        "n x p, seconds, of which generating, peak GB, error, distance on a prefix",
        [(2_000_000, 100), (20_000_000, 100)],
    ),
}

if __name__ == "__main__":
    if IS_QUICK:
        del TABLES[study]  # It needs R.
    main(TABLES, __doc__)
