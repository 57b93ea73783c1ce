import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesdose.dosing.regimens import (
    Administration,
    Course,
    Formulary,
    InfusionRule,
    Regimen,
    most_in_a_day,
    plain_number,
)
from bayesdose.dosing.two_level import sawchuk_zaske


@pytest.mark.parametrize(("mg_per_h", "expected_h"), [(600, 2.5), (1000, 1.5)])
def test_infusion_time_of_1500_mg(mg_per_h, expected_h):
    rule = InfusionRule(at_least_h=1, max_mg_per_h=mg_per_h)
    assert (rule.hours(1500), rule.hours(250)) == (expected_h, 1)


def test_a_load_replaces_the_first_dose_or_precedes_a_continuous_infusion():
    assert Course(Regimen(1000, 12, 1), 2, 2000, 2).doses(26) == [(2, 2000, 2), (14, 1000, 1)]
    assert Course(Regimen(2400, 24, 24), 0, 1500, 1.5).doses(24) == [
        (0, 1500, 1.5),
        (1.5, 2400, 24),
    ]


def test_the_daily_limit_counts_the_fullest_24_hours():
    formulary = Formulary(amounts_mg=(1000, 1500), intervals_h=(18,), max_daily_mg=2500)
    assert [regimen.amount_mg for regimen in formulary.regimens()] == [1000]


@given(st.lists(st.tuples(st.integers(0, 72), st.integers(1, 9), st.sampled_from([1, 12, 24]))))
def test_the_fullest_day_agrees_with_a_search_by_the_minute(entries):
    doses = [Administration(*map(float, entry)) for entry in entries[:8]]
    minutes = np.zeros(125 * 60)
    for time_h, mg, over_h in doses:
        length = int(over_h * 60) if over_h > 1 else 1
        minutes[int(time_h * 60) : int(time_h * 60) + length] += mg / length
    running = np.cumsum(np.concatenate([np.zeros(1440), minutes]))
    assert most_in_a_day(doses) == pytest.approx((running[1440:] - running[:-1440]).max(), abs=0.06)


@pytest.mark.parametrize(
    ("value", "text"), [(0.5, "0.5"), (1000.0, "1000"), (2e6, "2000000"), (6.25e-5, "0.0000625")]
)
def test_doses_have_a_leading_zero_and_no_trailing_zero(value, text):
    assert plain_number(value) == text


def test_sawchuk_zaske_worked_example():
    fit = sawchuk_zaske(1000, 1, (3, 28), (11.5, 12), interval_h=12)
    found = (fit.k_per_h, fit.peak, fit.trough, fit.volume_l, fit.clearance_l_per_h, fit.auc24)
    assert found == pytest.approx((0.09968, 34.18, 11.42, 39.92, 3.979, 502.6), rel=4e-4)


@pytest.mark.parametrize("over_h", [0, 1])
def test_sawchuk_zaske_recovers_a_first_dose(over_h):
    end = 200 * -np.expm1(-0.1) if over_h else 20
    first, second = ((t, end * np.exp(-0.1 * (t - over_h))) for t in (3, 11))
    fit = sawchuk_zaske(1000, over_h, first, second, before_mg_l=0)
    assert (fit.volume_l, fit.clearance_l_per_h) == pytest.approx((50, 5))
    assert fit.auc24 is None
