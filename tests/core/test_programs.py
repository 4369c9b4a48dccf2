import jax
import numpy as np

from sdrjax._core.programs import MAX_PROGRAMS, compiled


def test_only_the_latest_programs_are_kept():
    traced = []

    @compiled("power")
    def raised(array, power):
        traced.append(len(array))
        return array**power

    def n_alive():
        return len(jax.devices()[0].client.live_executables())

    for size in range(1, 1 + MAX_PROGRAMS):
        raised(np.ones(size), 2)
    before = n_alive()
    for size in range(100, 100 + MAX_PROGRAMS):
        raised(np.ones(size), 2)
    assert n_alive() <= before
    traced.clear()
    assert raised(np.full(100, 3.0), 2)[0] == 9
    raised(np.ones(1), 2)
    assert traced == [1]
