import numpy as np
import pytest
from scipy import stats

from bayesdose.errors import InputError
from bayesdose.population.priors import draw_priors

SCALARS = {
    "normal(mean=5, sd=2)": stats.norm(5, 2),
    "lognormal(median=2, sd=0.5)": stats.lognorm(0.5, scale=2),
    "halfnormal(sd=3)": stats.halfnorm(scale=3),
    "student_t(df=4, mean=1, sd=2)": stats.t(4, 1, 2),
    "uniform(lower=0.2, upper=3)": stats.uniform(0.2, 2.8),
    "beta(alpha=2, beta=5)": stats.beta(2, 5),
    "gamma(shape=3, rate=2)": stats.gamma(3, scale=0.5),
    "inverse_gamma(shape=3, scale=2)": stats.invgamma(3, scale=2),
}


def draw(model):
    return draw_priors(model, 4000, np.random.default_rng(0))


def follows(draws, distribution):
    return stats.kstest(draws, distribution.cdf).pvalue > 0.001


@pytest.mark.parametrize("prior", SCALARS)
def test_values_follow_their_priors_or_stay_fixed(prior, bolus_model):
    population = {"cl": {"value": 0.5, "prior": prior}, "v": {"value": 50}, "sigma": {"value": 1}}
    values = draw(bolus_model(population=population)).values
    assert follows(values[:, 0], SCALARS[prior])
    assert (values[:, 1:] == [50, 1]).all()


def test_a_spread_is_cut_at_zero_and_may_be_stated_as_a_variance(bolus_model):
    effects = {
        "eta_cl": {"sd": 0.3, "prior": "normal(mean=0.1, sd=0.2)"},
        "eta_v": {"sd": 0.3, "variance_prior": "inverse_gamma(shape=3, scale=2)"},
    }
    covariance = draw(bolus_model(effects=effects)).covariance
    assert follows(covariance[:, 0, 0] ** 0.5, stats.truncnorm(-0.5, np.inf, 0.1, 0.2))
    assert follows(covariance[:, 1, 1], stats.invgamma(3, scale=2))


def test_a_spread_whose_prior_is_negative_is_refused(bolus_model):
    effects = {"eta_cl": {"sd": 0.3, "prior": "normal(mean=-2, sd=0.1)"}, "eta_v": {"sd": 0.3}}
    with pytest.raises(InputError, match=r"effects\.eta_cl.*below zero"):
        draw(bolus_model(effects=effects))


def test_lkj_correlations_have_their_beta_marginal(study):
    covariance = draw(study("theophylline")[0]).covariance
    correlation = covariance[:, 2, 1] / np.sqrt(covariance[:, 1, 1] * covariance[:, 2, 2])
    assert follows(correlation, stats.beta(2.5, 2.5, -1, 2))


def test_inverse_wishart_has_its_inverse_gamma_marginals(bolus_model):
    prior = "inverse_wishart(df=5, scale=[[2, 0.6], [0.6, 1]])"
    model = bolus_model(
        effects={"eta_cl": {"sd": 0.3}, "eta_v": {"sd": 0.2}},
        correlations=[{"effects": ["eta_v", "eta_cl"], "prior": prior}],
    )
    covariance = draw(model).covariance
    assert follows(covariance[:, 1, 1], stats.invgamma(2, scale=1))
    assert follows(covariance.sum(axis=(1, 2)), stats.invgamma(2, scale=2.1))
