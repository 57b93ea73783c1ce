import json

import pytest

from bayesdose.cli import run

TYPED = "prior --typical CL=5 --typical V=50 "


def test_typed_values_as_json(capsys):
    spreads = "--covariance CL,CL=9 --covariance V,V=25 --covariance V,CL=6 --scale natural"
    assert run(f"{TYPED}{spreads} --at CL=8 --json".split()) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["correlation"][0][1] == pytest.approx(0.4)
    assert result["impossible"]["kinetics.CL"] == pytest.approx(0.048, abs=1e-3)
    assert result["position"]["distance"] == pytest.approx(1)


def test_a_table_and_a_plot(capsys, tmp_path):
    plot = tmp_path / "prior.svg"
    assert run(["prior", "vancomycin-hughes-2024", "--plot", str(plot)]) == 0
    assert "0.9691" in capsys.readouterr().out
    assert "<svg" in plot.read_text()


def test_a_patient_outside_the_population_gets_status_3_and_the_json(capsys):
    assert run(["prior", "vancomycin-goti-2018", "--covariate", "WT=7kg", "--json"]) == 3
    assert json.loads(capsys.readouterr().out)["findings"][0]["code"] == "outside_population"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("prior", "exactly one"),
        ("prior vancomycin-goti-2018 --cv CL=1", "own spreads"),
        ("prior vancomycin-goti-2018 --covariate WT", "NAME=VALUE"),
        ("prior vancomycin-goti-2018 --covariate WGT=70kg", "Write 'WT'"),
        ("prior vancomycin-goti-2018 --at CL=3", "depends on covariates"),
        ("prior vancomycin-goti-2018 --plot prior.doc", ".png"),
        (f"{TYPED}--cv CL=0.3 --cv V=0.2 --correlation CL,V=2", "outside -1 to 1"),
    ],
)
def test_bad_input(capsys, command, message):
    assert run(command.split()) == 2
    assert message in capsys.readouterr().err
