"""Small inputs that dosing tools have got wrong, with the right values."""

import numpy as np
import pytest

from bayesdose.errors import InputError, NoAnswerError
from bayesdose.events.build import Dose, Level, Mark, Reset
from tests.engine.reference import assert_gradient, base_model, levels, simulator_of, typical


def near(*values):
    return pytest.approx(list(values), abs=6e-5)


def with_route(population=None, into="central", **route):
    return base_model(population, routes={"only": {"into": into, **route}})


def test_rows_at_one_time_act_in_order():
    assert typical(base_model(), [Dose(0, 1000), Level(12), Dose(12, 1000)]) == near(6.0239)
    assert typical(base_model(), [Dose(0, 1000), Dose(12, 1000), Level(12)]) == near(26.0239)


def test_two_levels_at_a_dose_do_not_give_it_twice():
    rows = [Dose(0, 1000), *levels(12, 12), Dose(12, 1000), Level(12)]
    assert typical(base_model(), rows) == near(6.0239, 6.0239, 26.0239)


def test_a_repeat_follows_a_level_at_its_time_whatever_the_rounding():
    rows = [Dose(0.7, 1000, interval=0.1, additional=1), *levels(0.8, 0.9)]
    trough = 20 * np.exp(-0.01)
    assert typical(base_model(), rows) == near(trough, (trough + 20) * np.exp(-0.01))


def test_a_lagged_bolus_is_seen_as_it_arrives_whatever_the_rounding():
    assert typical(with_route(lag="0.2"), [Dose(0.1, 1000), Level(0.3)]) == near(20)


def test_overlapping_infusions_add():
    rows = [Dose(0, 1000, duration=2), Dose(1, 1000, duration=2), *levels(1.5, 3)]
    assert typical(base_model(), rows) == near(18.8063, 34.5288)


def test_infusions_overlap_at_steady_state():
    rows = [Dose(0, 1200, duration=18, interval=12, steady_state=1, additional=1), *levels(2, 9)]
    assert typical(base_model(), rows) == near(19.6184, 19.7109)


def test_an_infusion_as_long_as_its_interval_is_constant():
    model = base_model()
    rows = [Dose(0, 1200, duration=12, interval=12, steady_state=1, additional=1)]
    rows += levels(0, 5, 12, 24)
    assert typical(model, rows) == near(20, 20, 20, 20)
    assert simulator_of(model, rows).exposure(0, model.values, [], [0, 24]).auc[0] == near(480)


def test_a_constant_infusion_at_steady_state_stops_at_its_row():
    rows = [Dose(0, 0, rate=100, steady_state=1), *levels(0, 10)]
    assert typical(base_model(), rows) == near(20, 20 / np.e)


@pytest.mark.parametrize("lag", ["2", "14"])
def test_steady_state_with_a_lag(lag):
    rows = [Dose(0, 500, interval=12, steady_state=1), *levels(1, 4)]
    assert typical(with_route({"KA": 1}, "depot", lag=lag), rows) == near(5.2925, 11.5142)


def test_a_lag_moves_an_infusion_whole():
    rows = [Dose(0, 1000, duration=2), *levels(2, 3, 4)]
    assert typical(with_route(lag="2"), rows) == near(0, 9.5163, 18.1269)


def test_a_fraction_shortens_a_given_rate_and_slows_a_given_duration():
    model = with_route(fraction="0.5")
    assert typical(model, [Dose(0, 1000, rate=500), Level(1)]) == near(9.5163)
    assert typical(model, [Dose(0, 1000, duration=2), Level(1)]) == near(4.7581)


def test_each_infusion_keeps_its_own_length():
    rows = [Dose(0, 2000, duration=2), Dose(12, 1000, duration=1), *levels(12.5, 14)]
    assert typical(base_model(), rows) == near(22.4407, 28.1408)


@pytest.mark.parametrize("ka", [0.1, 0.1 + 1e-7])
def test_absorption_as_slow_as_elimination(ka):
    model, rows = with_route({"KA": ka}, "depot"), [Dose(0, 500), Level(10, 3)]
    assert typical(model, rows) == near(3.6788)
    assert_gradient(simulator_of(model, rows))


def test_a_reset_cancels_a_dose_that_has_not_arrived():
    model = with_route({"lag": 2}, lag="lag")
    rows = [Dose(0, 1000, duration=2, interval=2, additional=5), Reset(1), Level(6, 1)]
    assert typical(model, rows) == near(0)
    assert_gradient(simulator_of(model, [*rows, Dose(1.5, 300, duration=4)]))


def clearance_covariate(rule):
    covariates = {"X": {"between_rows": rule}}
    return base_model(covariates=covariates, kinetics={"CL": "CL * X / 5", "V1": "V1"})


@pytest.mark.parametrize(
    ("rule", "expected"),
    [("previous", (6.0239, 3.3060)), ("next", (10.9762, 6.0239)), ("linear", (8.1314, 4.4626))],
)
def test_covariates_between_rows(rule, expected):
    model, timeline = clearance_covariate(rule), {"X": [(0, 5), (12, 2.5)]}
    assert typical(model, [Dose(0, 1000), *levels(12, 24)], timeline) == near(*expected)
    dense = typical(model, [Dose(0, 1000), *levels(*np.linspace(0, 24, 241))], timeline)
    alone = typical(model, [Dose(0, 1000), Level(24)], timeline)
    assert dense[-1] == pytest.approx(alone[0], rel=1e-7 if rule == "linear" else 1e-12)


@pytest.mark.parametrize("rule", ["previous", "next", "linear"])
def test_repeats_meet_the_covariates_of_their_own_time(rule):
    model, timeline = clearance_covariate(rule), {"X": [(0, 5), (12, 2.5), (15, 9), (40, 1)]}
    seen = levels(12, 14, 30, 50)
    repeated = typical(model, [Dose(0, 1000, interval=6, additional=7), *seen], timeline)
    written_out = typical(model, [*seen, *(Dose(6 * k, 1000) for k in range(8))], timeline)
    assert repeated == pytest.approx(written_out, rel=1e-7)


def saturable():
    return base_model({"KM": 5}, kinetics={"CL": "CL * KM / (KM + central / V1)", "V1": "V1"})


@pytest.mark.parametrize("daily_mg", [601, 700, 60_000])
def test_dosing_past_the_capacity_to_eliminate_has_no_steady_state(daily_mg):
    with pytest.raises(NoAnswerError, match="Subject 1: there is no steady state"):
        typical(saturable(), [Dose(0, daily_mg, interval=24, steady_state=1), Level(1)])


@pytest.mark.parametrize("rate", [1, 20, 24.9])
def test_a_saturable_constant_infusion(rate):
    found = typical(saturable(), [Dose(0, 0, rate=rate, steady_state=1), Level(0)])
    assert found == pytest.approx([5 * rate / (25 - rate)], rel=1e-6)


def test_no_clearance_has_no_steady_state():
    model = base_model()
    simulator = simulator_of(model, [Dose(0, 100, interval=12, steady_state=1), Level(1)])
    with pytest.raises(NoAnswerError, match="no steady state"):
        simulator.require(0, simulator.predict(0, [0, 50], []).status)


def test_steady_states_of_a_saturable_model_do_not_add():
    with pytest.raises(InputError, match="Row 1, column SS"):
        simulator_of(saturable(), [Dose(0, 100, interval=24, steady_state=2), Mark(1)])


@pytest.mark.parametrize("values", [[-1, 50, 1], [5, 0, 1], [np.nan, 50, 1], [5, 50, -1]])
def test_an_impossible_parameter_gives_no_number_and_spares_its_neighbours(values):
    model = with_route({"lag": 1}, lag="lag")
    simulator = simulator_of(model, [Dose(0, 1000), Level(13, 6)])
    result = simulator.predict(0, [values, model.values], [])
    assert np.isnan(result.value[0])
    assert result.value[1:] == near(6.0239)
    assert simulator.log_likelihood(0, values, []).value[0] == -np.inf
    with pytest.raises(NoAnswerError, match="a parameter is impossible"):
        simulator.require(0, result.status)
