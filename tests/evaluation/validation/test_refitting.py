from dataclasses import replace

import pandas as pd
import pytest

from bayesdose import learn, load_fit, validate
from bayesdose.evaluation.validation import refitting
from bayesdose.evaluation.validation.refitting import with_local_priors

pytestmark = pytest.mark.slow


def test_theophylline_from_two_levels_matches_the_published_check(workloads):
    files = workloads / "theophylline.toml", workloads / "theophylline.csv"
    result = validate(*files, folds=4, design=[7, 24], workers=1)
    assert (result.a_priori.n, result.a_posteriori.n) == (96, 96)
    assert result.a_priori.mae == pytest.approx(1.34, abs=0.15)
    assert result.a_posteriori.mae == pytest.approx(1.11, abs=0.1)
    assert 0.88 < result.a_posteriori.coverage_90 < 0.99


def test_a_subject_is_never_in_the_fit_that_forecasts_them(make_model, cohort):
    model, table = with_local_priors(make_model()), cohort(8)
    before = validate(model, table, folds=2, workers=1).to_frame()
    table.loc[table.ID == 1, "DV"] *= 1.5
    after = validate(model, table, folds=2, workers=1).to_frame()
    same = before.a_priori_forecast == after.a_priori_forecast
    assert same[before.id == "1"].all() and same.sum() == 12


def test_a_fit_that_fails_leaves_out_its_subjects_by_name(make_model, cohort, monkeypatch):
    fit = refitting.fit_population

    def failing_with_subject_one(model, events, **options):
        # Fifty draws a chain are too few to pass the checks.
        return fit(
            model, events, **options | ({"draws": 50, "mend": False} if "1" in events.ids else {})
        )

    monkeypatch.setattr(refitting, "fit_population", failing_with_subject_one)
    result = validate(with_local_priors(make_model()), cohort(6), folds=2, workers=1)
    assert len(result.problems) == 3 == result.a_priori.subjects
    assert all("did not converge" in each.reason and each.id != "1" for each in result.problems)


def test_a_site_that_differs_gets_a_better_model(make_model, cohort, tmp_path):
    result = learn(make_model(), cohort(40, cl=2.5), tmp_path / "site", folds=2, workers=1)
    assert result.better and result.crps_change.high < 0
    assert result.fit.parameters["cl"].q50 == pytest.approx(2.5, rel=0.15)
    assert load_fit(tmp_path / "site").model.advice
    assert [each.model for each in result.validation.methods] == ["small", "small-local"]


def test_a_model_that_is_no_better_gives_no_advice(make_model, cohort, tmp_path):
    result = learn(make_model(), cohort(30), tmp_path / "site", fixed=["v"], folds=2, workers=1)
    assert not result.better and "v" not in result.fit.parameters
    assert not load_fit(tmp_path / "site").model.advice


def test_the_phenobarbital_model_forecasts_its_own_study(workloads):
    table = pd.read_csv(workloads / "phenobarbital.csv").assign(ASPHYXIA=lambda t: (t.APGR < 5) * 1)
    result = validate("phenobarbital-grasela-1985", table, workers=1)
    assert (result.a_priori.n, result.a_posteriori.n) == (155, 96)
    assert result.a_posteriori.relative_rmse < 0.8 * result.a_priori.relative_rmse
    assert 0.8 < result.a_posteriori.coverage_90 < 0.97


def test_local_priors_are_centred_on_the_published_values(make_model):
    model = make_model()
    values = [replace(model.population[0], value=value) for value in (4.0, -0.2, 0.0)]
    local = with_local_priors(replace(model, population=tuple(values)), spread=0.5)
    positive, negative, zero = (each.prior for each in local.population)
    assert (positive.family, positive.arguments) == ("lognormal", {"median": 4, "sd": 0.5})
    assert (negative.family, negative.arguments) == ("normal", {"mean": -0.2, "sd": 0.1})
    assert zero is None and local.effects[0].prior.arguments["median"] == 0.3
