import numpy as np
import pytest

import bayesdose
from bayesdose.model.scales import lognormal_effects, parameter_units, scale_words
from bayesdose.summary import Summary


def model(clearance, error="normal(sd=1)"):
    return bayesdose.build_model(
        {
            "format": 1,
            "name": "small",
            "units": {"amount": "mg", "volume": "mL", "time": "min"},
            "covariates": {"WT": {"unit": "kg"}, "FEMALE": {}},
            "population": {"a": {"value": 2}, "b": {"value": 0.5}},
            "effects": {"eta": {"sd": 0.1}} if "eta" in clearance else {},
            "individual": {"CL": clearance},
            "kinetics": {"CL": "CL", "V1": "10"},
            "routes": {"iv": {"into": "central"}},
            "outputs": {"c": {"value": "central / 10", "unit": "mg/mL", "error": error}},
        }
    )


@pytest.mark.parametrize(
    ("clearance", "expected"),
    [
        ("a * exp(eta)", {"a": "mL/min"}),
        ("a * WT * exp(eta)", {"a": "mL/min per kg"}),
        ("a * WT / 70", {"a": "mL/min per 70 kg"}),
        ("a * (WT / 70) ** b * b ** FEMALE * (1 + b * FEMALE)", {"a": "mL/min"}),
        ("(a + b * WT) * exp(eta)", {"a": "mL/min", "b": "mL/min per kg"}),
        ("a if WT < b else 3", {"a": "mL/min"}),
        ("a * WT ** 0.75", {}),
        ("a * exp(b * log(WT))", {}),
        ("a * b", {}),
        ("a / 60", {}),
        ("60 * a", {}),
        ("a / WT", {}),
        ("exp(a + eta)", {}),
        ("a + a * WT", {}),
    ],
)
def test_a_unit_is_given_only_where_it_follows(clearance, expected):
    assert parameter_units(model(clearance)) == {"CL": "mL/min"} | expected


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ("normal(sd=hypot(a, b * value))", {"a": "mg/mL"}),
        ("student_t(df=b + 3, sd=a + b * value)", {"a": "mg/mL"}),
        ("normal(sd=sqrt(a))", {}),
        ("lognormal(sd=a)", {}),
    ],
)
def test_an_additive_error_has_the_unit_of_its_output(error, expected):
    assert parameter_units(model("1", error)) == {"CL": "mL/min"} | expected


@pytest.mark.parametrize(
    ("clearance", "lognormal"),
    [
        ("a * exp(eta)", True),
        ("exp(a + b * FEMALE - eta)", True),
        ("b + a / exp(eta)", True),
        ("a + eta", False),
        ("a * exp(2 * eta)", False),
        ("a * expit(eta)", False),
        ("a / (1 + exp(-eta))", False),
        ("a * exp(eta) / (1 + exp(eta))", False),
        ("a * exp((exp(eta) ** b - 1) / b)", False),
    ],
)
def test_only_a_log_normal_effect_has_a_cv(clearance, lognormal):
    assert lognormal_effects(model(clearance)) == ["eta"] * lognormal
    assert (bayesdose.prior(model(clearance)).effects["eta"].cv is not None) == lognormal


def test_the_cv_is_that_of_the_parameter():
    factors = np.random.default_rng(0).lognormal(0, 0.6, 1_000_000)
    words = scale_words(model("a * exp(eta)"), {"sd(eta)": Summary(0.7, 0.1, 0.4, 0.6, 1)})
    cv = float(words["sd(eta)"].strip("CV %"))
    assert cv == pytest.approx(100 * factors.std() / factors.mean(), abs=0.3)


def test_units_pass_through_a_state_to_its_initial_value(workloads):
    units = parameter_units(bayesdose.load_model(workloads / "warfarin.toml"))
    assert {name: units.get(name) for name in ("baseline", "lag", "ka_excess", "c50")} == {
        "baseline": "%",
        "lag": "h",
        "ka_excess": "1/h",
        "c50": None,
    }
