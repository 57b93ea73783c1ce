"""Exposure, against predictions on a fine grid and against closed forms."""

import numpy as np
import pytest
from hypothesis import given, settings
from scipy.integrate import trapezoid

from bayesdose.engine.structure import is_proportional
from bayesdose.events.build import Dose, Mark, Reset
from tests.engine.reference import base_model, levels, simulator_of, typical
from tests.engine.test_properties import plain_model, random_doses, random_values, seeds, shapes


def exposure(model, rows, *window, **options):
    return simulator_of(model, rows).exposure(0, model.values, [], window, **options)


@settings(max_examples=30)
@given(seeds, shapes)
def test_any_window_agrees_with_a_fine_grid(rng, shape):
    values = random_values(rng, *shape)
    doses, (start, end) = random_doses(rng, 1 + shape[1]), np.sort(rng.uniform(20, 70, 2))
    corners = [
        dose.time + k * dose.interval + length
        for dose in doses
        for k in range(dose.additional + 1)
        for length in (0, dose.duration, dose.rate and dose.amount / dose.rate)
    ]
    grid = np.concatenate(
        (np.linspace(start, end, 8001), np.add.outer(corners, [-1e-9, 1e-9]).flat)
    )
    grid = np.unique(grid[(grid >= start) & (grid <= end)])
    curve = typical(plain_model(values), [*doses, *levels(*grid)])
    threshold = curve.mean() + 1e-6
    model = plain_model(values, ode=rng.random() < 0.3)
    found = exposure(model, [Mark(0), *doses, Mark(70)], start, end, thresholds=[threshold, 1e9])
    expected = (trapezoid(curve, grid), curve.max(), curve.min())
    np.testing.assert_allclose(
        np.ravel((found.auc, found.peak, found.trough)), expected, 2e-5, 1e-7
    )
    above = trapezoid(1.0 * (curve > threshold), grid)
    assert found.time_above[0, 0] == pytest.approx([above, 0], abs=0.02)


@pytest.mark.parametrize("ka", [0.15, 1, 40, 1e5])
def test_the_true_peak_of_an_oral_dose(ka):
    model = base_model({"KA": ka}, routes={"oral": {"into": "depot"}})
    found = exposure(model, [Dose(0, 500), Mark(500)], 0, 500)
    assert found.peak[0, 0] == pytest.approx(10 * (ka / 0.1) ** (0.1 / (0.1 - ka)), rel=2e-6)
    assert found.auc[0, 0] == pytest.approx(100, rel=1e-6)


def test_a_window_holds_the_bolus_at_its_start_and_not_the_one_at_its_end():
    rows = [Dose(0.1, 1000, interval=0.7, additional=3), Mark(9)]
    found = exposure(base_model(), rows, 0.1, 0.8, thresholds=[19])
    assert (found.peak[0, 0], found.trough[0, 0]) == pytest.approx((20, 20 * np.exp(-0.07)))
    assert found.time_above[0, 0, 0] == pytest.approx(10 * np.log(20 / 19))


def test_only_time_since_the_last_reset_counts():
    found = exposure(
        base_model(), [Dose(0, 9000), Reset(5), Dose(6, 1000), Mark(16)], 0, 16, 20, 30
    )
    assert found.auc[0] == pytest.approx([200 * (1 - 1 / np.e), 0])
    assert np.isnan(found.peak[0, 1])


@pytest.mark.parametrize(
    ("change", "value", "expected"),
    [
        ("k * (central - x)", "central / V1", True),
        ("k * (central - x)", "2 * x / V1 + central", True),
        ("k * (1 - x)", "central / V1", True),
        ("k * (1 - x)", "x", False),
        ("central / (k + x)", "x", False),
        ("k * (central > 5)", "x", False),
        ("k * (central - x)", "central / V1 + k", False),
        ("k * (central - x)", "central * x", False),
    ],
)
def test_which_outputs_are_proportional_to_dose(change, value, expected):
    model = base_model({"k": 1}, odes={"x": change}, outputs={"c": {"value": value}})
    assert is_proportional(model, 0) == expected
