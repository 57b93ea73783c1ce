"""Residual errors, against SciPy's distributions."""

import numpy as np
import pytest
from scipy import stats

from bayesdose.engine import residuals
from bayesdose.events.build import Dose, Level
from tests.engine.reference import assert_gradient, base_model, simulator_of

FAMILIES = {
    "normal": ("normal(sd=s * value)", lambda v, s, df: stats.norm(v, s * v)),
    "lognormal": ("lognormal(sd=s)", lambda v, s, df: stats.lognorm(s, scale=v)),
    "student_t": ("student_t(df=n, sd=s * value)", lambda v, s, df: stats.t(df, v, s * v)),
    "gamma": ("gamma(cv=s)", lambda v, s, df: stats.gamma(s**-2, scale=v * s**2)),
}


def model_with(family, scale=0.2, df=4):
    outputs = {"c": {"value": "central / V1", "error": FAMILIES[family][0]}}
    return base_model({"s": scale, "n": df}, outputs=outputs)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("scale", "df"), [(0.05, 200), (0.2, 4), (0.9, 1)])
def test_measured_and_censored_levels(family, scale, df):
    model, values = model_with(family, scale, df), 20 * np.exp(scale * np.linspace(-6, 4, 21))
    rows = [Level(0, value, censor=censor) for censor in (0, 1, -1) for value in values]
    found = simulator_of(model, [Dose(0, 1000), *rows]).predict(0, model.values, [])
    truth = FAMILIES[family][1](20, scale, df)
    expected = np.concatenate((truth.logpdf(values), truth.logcdf(values), truth.logsf(values)))
    np.testing.assert_allclose(found.log_likelihood, expected, rtol=1e-9, atol=1e-7)
    below = residuals.cdf(family, values, found.value[:21], found.scale[:21], found.df[:21])
    np.testing.assert_allclose(below, truth.cdf(values), rtol=1e-9)


@pytest.mark.parametrize("family", FAMILIES)
def test_slopes_of_censored_levels(family):
    rows = [Level(t, value, censor=c) for t, value in ((1, 15), (9, 11)) for c in (0, 1, -1)]
    at_the_limit = Level(0, 20, censor=1)
    assert_gradient(simulator_of(model_with(family), [Dose(0, 1000), at_the_limit, *rows]))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_prediction_of_zero_is_certainly_below_a_limit_and_cannot_be_a_level(family):
    model = model_with(family)
    below = simulator_of(model, [Level(0, 2, censor=1)]).gradient(0, model.values, [])
    assert below.value == pytest.approx([0], abs=1e-12)
    assert below.population == pytest.approx(np.zeros((1, 4)), abs=1e-12)
    assert simulator_of(model, [Level(0, 2)]).log_likelihood(0, model.values, []).value == -np.inf


@pytest.mark.parametrize("family", FAMILIES)
def test_drawn_levels_follow_the_density(family):
    value, scale = np.full(5000, 20.0), 6.0 if family in ("normal", "student_t") else 0.3
    drawn = residuals.draw(family, value, scale, 4.0, np.random.default_rng(2))
    assert stats.kstest(drawn, FAMILIES[family][1](20, 0.3, 4).cdf).pvalue > 0.01
