"""The same numbers in one process and on a real cluster of two, also when one is killed."""

import os

import numpy as np
import pytest

from bayesdose import forecast, trial, validate
from bayesdose.evaluation.validation import forecasts

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_a_trial_and_a_cohort_forecast_are_the_same_on_a_cluster(client, make_model, cohort):
    options = {"patients": 6, "days": 3, "policy": ["two-level", "mode"]}
    here, there = (trial(**options, workers=each) for each in (1, client.scheduler.address))
    assert here.to_dict() == there.to_dict()
    here, there = (forecast(make_model(), cohort(3), workers=each) for each in (1, client))
    assert here.to_dict() == there.to_dict()


def test_a_validation_is_the_same_when_a_worker_is_killed(client, make_model, cohort, monkeypatch):
    import psutil

    monkeypatch.setattr(forecasts, "_BATCH", 6)
    model, table = make_model(), cohort(60)
    victim = psutil.Process(next(iter(client.run(os.getpid).values())))
    assert victim in psutil.Process().children(recursive=True)
    killed_at = []

    def kill_midway(done, total):
        if done > total / 4 and not killed_at:
            victim.kill()
            killed_at.append(done / total)

    there = validate(model, table, workers=client, progress=kill_midway)
    here = validate(model, table, workers=1)
    assert killed_at[0] < 0.5
    assert victim.pid not in client.run(os.getpid, on_error="ignore").values()
    np.testing.assert_array_equal(there.scorer.forecasts.values, here.scorer.forecasts.values)
    assert there.to_dict() == here.to_dict() and here.a_priori.n == 180
