import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from bayesdose import InputError, load_model, prior, typed_model
from bayesdose.model.definition import PopulationDraws

TYPICAL = {"CL": 5, "V": 50}
NATURAL = typed_model(TYPICAL, sd={"CL": 3, "V": 5}, correlation=0.4, scale="natural")
COVARIANCE = [[0.09, 0.03], [0.03, 0.04]]
LOG = typed_model(TYPICAL, covariance=COVARIANCE, scale="log")


def codes(result):
    return {finding.code: finding for finding in result.findings}


def agrees(summary, distribution):
    expected = (distribution.mean(), distribution.std(), *distribution.ppf([0.05, 0.5, 0.95]))
    got = (summary.mean, summary.sd, summary.q05, summary.q50, summary.q95)
    assert got == pytest.approx(expected, abs=0.01 * distribution.std())


def test_marginals_on_the_log_scale():
    result = prior(LOG)
    agrees(result.parameters["CL"], stats.lognorm(0.3, scale=5))
    agrees(result.parameters["V"], stats.lognorm(0.2, scale=50))
    assert result.effects["eta_CL"].cv == pytest.approx(math.sqrt(math.expm1(0.09)))
    assert (result.basis, result.impossible) == ("plug-in", {})


def test_mass_below_zero_is_reported_and_kept():
    result = prior(NATURAL)
    agrees(result.parameters["CL"], stats.norm(5, 3))
    assert result.impossible == {"kinetics.CL": pytest.approx(stats.norm.cdf(-5 / 3), abs=5e-4)}
    assert "4.8%" in codes(result)["impossible_values"].message
    assert result.effects["eta_CL"].cv is None


def test_truncation_says_what_it_cut():
    result = prior(NATURAL, truncate=True, at={"CL": 6, "V": 52})
    agrees(result.parameters["CL"], stats.truncnorm(-5 / 3, np.inf, 5, 3))
    assert result.cut == pytest.approx(0.0478, abs=5e-4)
    assert "prior_truncated" in codes(result)
    whole = stats.multivariate_normal([5, 50], [[9, 6], [6, 25]]).pdf([6, 52])
    assert result.position.density == pytest.approx(whole / stats.norm.sf(-5 / 3), rel=1e-3)
    assert result.locate({"CL": -1, "V": 50}).density == 0


def test_the_logit_scale_keeps_to_its_bounds():
    model = typed_model({"E": 80}, sd={"E": 2}, scale="logit", bounds={"E": (0, 100)})
    result = prior(model, at={"E": 50})
    assert 0 < result.draws["E"].min() < result.draws["E"].max() < 100
    assert result.position.distance == pytest.approx(math.log(4) / 2)
    assert result.position.density == pytest.approx(stats.norm(math.log(4), 2).pdf(0) / 25)


@pytest.mark.parametrize("point", [(5, 50), (2, 70), (0.05, 900), (500, 50)])
def test_distance_and_density_of_a_vector(point):
    position = prior(LOG).locate(dict(zip(TYPICAL, point, strict=True)))
    eta = np.log(point) - np.log([5, 50])
    square = eta @ np.linalg.solve(COVARIANCE, eta)
    density = stats.multivariate_normal(cov=COVARIANCE).pdf(eta) / np.prod(point)
    assert position.distance == pytest.approx(math.sqrt(square), abs=1e-7)
    assert position.tail_probability == pytest.approx(stats.chi2(2).sf(square))
    assert position.density == pytest.approx(density, rel=1e-5, abs=0)


def test_part_of_a_vector_gets_its_marginal():
    result = prior(LOG)
    assert result.locate({"V": 70}).density == pytest.approx(stats.lognorm(0.2, scale=50).pdf(70))
    assert result.locate({"eta_CL": 0.6}).distance == pytest.approx(2)
    assert result.locate({"CL": -1}).distance == math.inf


def test_a_fixed_parameter_has_no_density():
    result = prior(typed_model(TYPICAL, sd={"CL": 0.3, "V": 0}, scale="log"))
    position = result.locate({"CL": 5 * math.exp(0.3), "V": 50})
    assert (position.distance, position.density) == (pytest.approx(1), None)
    assert result.locate({"V": 51}).distance == math.inf


def test_parameters_that_mix_effects_are_placed_together_or_not_at_all(workloads):
    model = load_model(workloads / "theophylline.toml")
    result = prior(model, covariates={"WT": 70})
    values = model.individual_values({"WT": 70, "eta_cl": 0.3, "eta_v": -0.4, "eta_ka": 1})
    assert result.locate({k: values[k] for k in ("CL", "V", "KA")}).distance == pytest.approx(3)
    with pytest.raises(InputError, match="other parameters"):
        result.locate({"KA": 2})


def test_a_fit_carries_its_uncertainty():
    log_typical = 0.4 * stats.norm.ppf((np.arange(1000) + 0.5) / 1000)
    values = np.column_stack([5 * np.exp(log_typical), np.full(1000, 50)])
    draws = PopulationDraws(values=values, covariance=np.tile(COVARIANCE, (1000, 1, 1)))
    result = prior(replace(LOG, draws=draws))
    assert result.basis == "population draws"
    agrees(result.parameters["CL"], stats.lognorm(0.5, scale=5))


def test_there_is_no_default_patient():
    result = prior("vancomycin-goti-2018")
    assert list(result.parameters) == ["V2", "Q"]
    assert "WT (kg), CRCL (mL/min), DIAL" in codes(result)["covariates_not_given"].message


def test_covariates_are_converted_and_held_to_the_population():
    def thomson(weight):
        return prior("vancomycin-thomson-2009", covariates={"wt": weight, "CRCL": "3.96 L/h"})

    result = thomson("80000 g")
    assert result.typical == pytest.approx({"CL": 2.99, "V1": 54, "V2": 58.56, "Q": 2.28})
    assert "outside_population" not in codes(result)
    assert codes(thomson(20))["outside_population"].severity == "stop"
    with pytest.raises(InputError, match="no unit"):
        thomson("80")


def test_a_patient_file_gives_the_covariates_and_is_checked(workloads):
    patient = workloads / "vancomycin-patient.toml"
    crcl = (140 - 62) * 72 / (72 * 1.2) * 0.85
    typical = prior("vancomycin-goti-2018", patient=patient).typical
    assert typical["CL"] == pytest.approx(4.5 * (crcl / 120) ** 0.8, rel=1e-3)
    assert "outside_population" in codes(prior("vancomycin-le-2013", patient=patient))


def test_the_plot_and_the_notebook_view():
    result = prior(replace(NATURAL, name="<b>$x^$"), at={"CL": 2})
    figure = result.plot()
    figure.canvas.draw()
    assert "4.8% below zero" in figure.axes[0].get_title("left")
    assert "&lt;b&gt;" in result._repr_html_()
