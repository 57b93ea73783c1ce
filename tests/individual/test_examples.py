import runpy

import numpy as np
import pandas as pd
import pytest

import bayesdose


@pytest.mark.slow
def test_the_held_out_table_is_reproduced(workloads):
    example = runpy.run_path(workloads.parent / "held_out.py")
    study = pd.read_csv(workloads / "theophylline.csv", na_values=".")
    means = np.mean([example["hold_out"](study, id, seed=1) for id in study.ID.unique()], axis=0)
    np.testing.assert_allclose(means[:, :2], [[1.34, 0.85], [1.11, 0.42]], atol=0.06)
    np.testing.assert_allclose(means[:, 2], [0.041, 0.021], atol=0.003)
    assert (means[:, 3] > 0.85).all()


@pytest.mark.slow
def test_the_four_level_model_is_fitted_and_sampled_but_gives_no_advice(workloads):
    example, rng = (
        runpy.run_path(workloads.parent / "prior_strength_study.py"),
        np.random.default_rng(1),
    )
    patients = example["draw_patients"](12, rng)
    events = example["draw_events"](patients, rng)
    fit = bayesdose.fit(example["MODEL"], events, draws=200)
    assert (
        fit.parameters["residual_variance"].q05 < 0.0225 < fit.parameters["residual_variance"].q95
    )
    result = bayesdose.forecast(fit, events, prior_strength="dynamic-prior")
    found = [subject.parameters["CL"] for subject in result]
    assert (
        sum(each.q05 < true < each.q95 for each, true in zip(found, patients.CL, strict=True)) >= 9
    )
    assert "not_for_dosing" in [finding.code for finding in result.findings]
