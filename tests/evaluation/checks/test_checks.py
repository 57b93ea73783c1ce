"""The checks of whole fits."""

import numpy as np
import pytest
from scipy import stats

import bayesdose
from bayesdose.evaluation.checks import fitted
from bayesdose.evaluation.checks.curves import subject_curves


def codes(report):
    return {finding.code for finding in report.findings}


def test_the_true_model_draws_no_warning(fit):
    assert [finding for finding in fit.report().findings if finding.severity != "note"] == []


def test_predictions_and_errors_follow_from_the_draws(fit):
    frame = fit.report().to_frame()
    v, k, sigma = fit.population.values[fit.kept].T[:, :, None]
    eta_v, eta_k = fit.effects[:, frame.ID.astype(int) - 1].transpose(2, 0, 1)
    logs = np.log(100 / v) - eta_v - (k + eta_k) * frame.TIME.to_numpy()
    below = stats.norm.cdf(np.log(frame.DV.to_numpy()), logs, sigma).mean(axis=0)
    assert np.allclose(frame.IPRED, np.median(np.exp(logs), axis=0))
    assert np.allclose(frame.NPE, stats.norm.ppf(below))
    assert np.allclose(frame.IWRES, np.log(frame.DV / frame.IPRED) / np.median(sigma))
    assert np.allclose(frame.PRED, bayesdose.simulate(fit, fit.events).PRED)


def test_results_do_not_depend_on_the_size_of_the_pieces(fit, monkeypatch):
    whole = fit.report().to_frame()
    monkeypatch.setattr(fitted, "_ENTRIES_PER_PIECE", 10_000)
    assert fit.report().to_frame().equals(whole)


def test_shrinkage_and_a_missing_covariate(bolus, study):
    report = bayesdose.fit(bolus(), study(150, power=0.8), draws=400, cores=1).report()
    # For a linear model, the variance of the posterior means is known.
    design = np.array([[1, 1], [1, 4], [1, 8]])
    omega, sigma = report.model.covariance, report.fit.parameters["sigma"].q50
    left = np.linalg.inv(np.linalg.inv(omega) + design.T @ design / sigma**2)
    exact = 1 - np.sqrt(1 - left.diagonal() / omega.diagonal())
    assert list(report.shrinkage.values()) == pytest.approx(exact, abs=0.05)
    pair = report.associations[0]
    assert (pair.effect, pair.covariate.name) == ("eta_v", "WT")
    assert (pair.correlation, pair.p_value) == pytest.approx(tuple(stats.pearsonr(pair.x, pair.y)))
    assert {"covariate_trend", "high_shrinkage"} <= codes(report)


def test_a_curve_of_the_wrong_shape_is_named(bolus, study):
    table = study(60, times=(1, 3, 4.5, 6, 8), bend=0.04)
    assert "npde_trend" in codes(bayesdose.fit(bolus(), table, draws=400, cores=1).report())


def test_an_error_of_the_wrong_form_is_named(bolus, study):
    fit = bayesdose.fit(bolus("normal(sd=5 * sigma)"), study(80, (1, 2, 8, 12)), draws=400, cores=1)
    assert {"npde_uneven", "npde_trend"} & codes(fit.report())


def test_a_prior_that_fights_the_data_is_named(bolus, study):
    table = study(30)
    report = bayesdose.fit(bolus(), table | {"DV": table["DV"] * 8}, draws=400, cores=1).report()
    assert report.learned["v"].tail < 0.001 and "prior_conflict" in codes(report)


def test_a_flat_prior_is_no_conflict(bolus, study):
    effects = {"eta_v": {"sd": 0.3, "prior": "halfnormal(sd=100)"}, "eta_k": {"sd": 0.02}}
    learned = bayesdose.fit(bolus(effects=effects), study(30), draws=400, cores=1).report().learned
    assert learned["sd(eta_v)"].tail < 0.005 and not learned["sd(eta_v)"].conflict


def test_resets_occasions_categories_and_rows_without_levels(bolus, study):
    import pandas as pd

    first, second = (pd.DataFrame(study(15, seed=seed, limit=1.7)) for seed in (1, 2))
    first["OCC"], second["OCC"] = 1, 2
    table = pd.concat([first, second[second.ID > 3]]).sort_values("ID", kind="stable")
    table["EVID"] = np.where(table.AMT > 0, 4, 0)
    table["SITE"] = np.array(["$a$", "<b>", "c"])[table.ID % 3]
    table.loc[(table.ID == 2) | ((table.ID == 5) & (table.TIME == 4)), ["DV", "CENS"]] = np.nan, 0
    model = bolus(
        name="<script>$x^$",
        covariates={"OCC": {}, "SITE": {"categories": ["$a$", "<b>", "c"]}},
        effects={
            "eta_v": {"sd": 0.3, "prior": "halfnormal(sd=0.5)", "per": "OCC"},
            "eta_k": {"sd": 0.02},
        },
    )
    report = bayesdose.fit(model, table, draws=400, cores=1).report()
    assert [len(effect.means) for effect in report.effects] == [26, 14]
    assert len(report.loo_by_subject.pointwise) == 14
    (pair,) = report.associations
    groups = [pair.y[pair.x == index] for index in range(3)]
    assert pair.p_value == pytest.approx(stats.f_oneway(*groups).pvalue)
    curves = list(subject_curves(report.fit, report.simulator, 5, 0, 1))
    drawn = [np.interp([1, 4, 8], curve.time, curve.own[1]) for curve in curves]
    assert np.allclose(np.ravel(drawn), report.fitted.ipred[report.levels.subject == 5], rtol=0.03)
    assert len(report.plot_vpc(by="SITE", corrected=True, log=True).axes) == 6
    page = report.html()
    assert "<script" not in page and "&lt;script&gt;" in page


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda report: report.plot_vpc("conc"), "no levels of 'conc'"),
        (lambda report: report.plot_vpc(against="wt"), "Write 'WT'"),
        (lambda report: report.plot_vpc(by="SEX"), "no covariate 'SEX'"),
        (lambda report: report.plot_vpc(bins=0), "makes no bin"),
        (lambda report: report.plot_individuals(99), "Subject 99"),
        (lambda report: report.plot_covariates("AGE"), "Covariates"),
        (lambda report: bayesdose.compare(report.fit, by="patient"), "level, subject"),
        (lambda report: bayesdose.report(report.model), "is not a fit"),
    ],
)
def test_a_wrong_argument_is_explained(fit, call, words):
    with pytest.raises(bayesdose.InputError, match=words):
        call(fit.report())


def test_the_options_of_the_plots(fit):
    report = fit.report()
    assert report.vpc(bins=[0, 2, 3, 20]).counts.tolist() == [30, 60]
    assert len(report.plot_vpc(against="WT", bins=1, corrected=False).axes) == 1
    assert len(report.plot_vpc(by="WT").axes) == 2
    figure = report.plot_individuals([3, "1"], log=True)
    assert [axes.get_title("left") for axes in figure.axes] == ["Subject 3", "Subject 1"]
    assert report.plot_predictions(log=True)._repr_png_().startswith(b"\x89PNG")
    assert report.plot_prior_predictive(log=True).axes[0].get_yscale() == "log"


def test_a_fit_shows_itself(fit):
    assert "converged" in repr(fit) and len(repr(fit)) < 1000
    assert "sd(eta_v)" in fit._repr_html_()
    assert fit.to_frame().loc["v", "q50"] == fit.parameters["v"].q50


def test_numpy_integers_serve_as_bins_and_ids(fit):
    report = fit.report()
    assert len(report.vpc(bins=np.int64(2)).counts) == 2
    assert report.plot_individuals(np.int64(7)).axes[0].get_title("left") == "Subject 7"
