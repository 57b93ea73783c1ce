"""Subject 1 of the theophylline study, with the other 11 as its population."""

import json

import pandas as pd
import pytest

from bayesdose import dose, fit
from bayesdose.cli import run

PUBLISHED = {(175, 6): 0.84, (225, 8): 0.71, (350, 12): 0.35}


@pytest.fixture(scope="module")
def folder(workloads, tmp_path_factory):
    study, out = pd.read_csv(workloads / "theophylline.csv"), tmp_path_factory.mktemp("fit") / "11"
    assert fit(workloads / "theophylline.toml", study[study.ID != 1], out=out).converged
    return out


@pytest.fixture(scope="module")
def files(workloads):
    return workloads / "theophylline-patient.toml", workloads / "theophylline-protocol.toml"


def test_two_levels_give_the_published_ranking(folder, files, capsys):
    patient, protocol = map(str, files)
    assert run(["dose", patient, "--model", str(folder), "--protocol", protocol, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    regimens = {(each["amount_mg"], each["interval_h"]): each for each in result["regimens"]}
    assert next(iter(regimens)) == (175, 6) and len(regimens) == 39 * 3
    chances = {key: regimens[key]["p_within"] for key in PUBLISHED}
    assert chances == pytest.approx(PUBLISHED, abs=0.05)
    assert regimens[275, 6]["p_above"] == pytest.approx(0.91, abs=0.05)
    assert result["parameters"]["half_life_h"]["q50"] == pytest.approx(11.4, rel=0.05)
    assert any("uncertainty of the population fit" in each for each in result["assumptions"])


def test_another_seed_moves_no_probability_by_more_than_two_points(folder, files):
    runs = [
        {o.regimen: o.p_within for o in dose(files[0], folder, files[1], seed=seed).regimens}
        for seed in range(6)
    ]
    spreads = [max(run[r] for run in runs) - min(run[r] for run in runs) for r in runs[0]]
    assert 0 < max(spreads) <= 0.02
