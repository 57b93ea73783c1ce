import numpy as np
import pytest

from benchmarks.calibration import DESIGNS, RANKED_DRAWS, calibrate, is_uniform


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
def test_ranks_are_uniform(design):
    ranks, _ = calibrate(design, data_sets=20, seed=1, draws=200, mend=False)
    assert is_uniform(ranks)


@pytest.mark.parametrize(("shift", "width"), [(1.0, 1.0), (0.0, 0.4), (0.0, 3.0)])
def test_twenty_data_sets_would_show_a_gross_fault(shift, width):
    rng = np.random.default_rng(0)
    draws = rng.normal(shift, width, (20, RANKED_DRAWS))
    assert not is_uniform({"x": (draws < rng.normal(size=(20, 1))).sum(axis=1)})
