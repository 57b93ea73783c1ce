import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from bayesdose.population.diagnostics import estimate


@pytest.mark.parametrize("memory", [-0.5, 0.0, 0.6, 0.97])
@pytest.mark.parametrize("kind", ["mixed", "apart", "ties"])
def test_diagnostics_agree_with_arviz(memory, kind):
    draws = lfilter([1], [1, -memory], np.random.default_rng(3).standard_t(3, (4, 500)))
    draws = {"mixed": draws, "apart": draws + np.eye(4, 1), "ties": draws.round()}[kind]
    ours, axes = estimate(draws), {"chain_axis": 0, "draw_axis": 1}
    assert ours.r_hat == pytest.approx(array_stats.rhat(draws, **axes), rel=1e-9)
    assert ours.ess_bulk == pytest.approx(array_stats.ess(draws, **axes), rel=0.01)
    tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **axes)
    assert ours.ess_tail == pytest.approx(tail, rel=0.01)


def test_chains_that_never_move_have_no_effective_draws():
    stuck = estimate(np.ones((4, 100)))
    assert stuck.ess_bulk == 0
    assert not stuck.r_hat <= 1.01
