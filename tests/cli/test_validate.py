import csv
import json

import pytest

from bayesdose import InputError, validate
from bayesdose.cli import run


@pytest.fixture
def files(workloads, tmp_path):
    """The first eight neonates, one of whom has markup and a formula for a name."""
    header, *rows = (workloads / "phenobarbital.csv").read_text().splitlines()
    rows = [row for row in rows if int(row.split(",")[0]) <= 8]
    rows = ["=<b>x</b>" + row[1:] if row[0] == "8" else row for row in rows]
    rows.append("<i>bad</i>,0,0,-1,7,10,0,0")
    (tmp_path / "events.csv").write_text("\n".join([header, *rows]))
    return [str(workloads / "phenobarbital.toml"), str(tmp_path / "events.csv")]


def test_json_has_both_stages(files, capsys):
    assert run(["validate", *files, "--json", "--prior-strength", "inferred"]) == 0
    found = json.loads(capsys.readouterr().out)
    for stage in ("a_priori", "a_posteriori"):
        assert {"n", "mpe", "mae", "rmse", "coverage_90"} <= found[stage].keys()
        low, high = found[stage]["intervals"]["rmse"]
        assert low < found[stage]["rmse"] < high
    assert found["a_priori"]["n"] == found["a_posteriori"]["n"] + 8
    assert [each["id"] for each in found["problems"]] == ["<i>bad</i>"]


def test_the_report_and_the_forecasts_keep_names_as_text(files, tmp_path, capsys):
    page, table = tmp_path / "report.html", tmp_path / "forecasts.csv"
    assert run(["validate", *files, "--report", str(page), "--forecasts", str(table)]) == 0
    assert "In 90% interval" in capsys.readouterr().out
    html = page.read_text(encoding="utf-8")
    assert "&lt;i&gt;bad" in html and "<i>" not in html and "data:image/png" in html
    assert list(csv.DictReader(table.read_text().splitlines()))[-1]["id"] == "'=<b>x</b>"


def test_data_are_never_written_over(files, tmp_path, capsys):
    (other := tmp_path / "other.csv").write_text("ID,TIME")
    for path in (files[1], str(other)):
        assert run(["validate", *files, "--forecasts", path]) == 2
        assert "not a table of forecasts" in capsys.readouterr().err
        assert run(["validate", *files, "--report", path]) == 2
    with pytest.raises(InputError, match="a web page"):
        validate(*files).report(other)
    assert other.read_text() == "ID,TIME"
    for _ in range(2):
        assert run(["validate", *files, "--forecasts", str(tmp_path / "new.csv")]) == 0


def test_no_forecast_at_all_is_no_answer(files, tmp_path, capsys):
    (tmp_path / "events.csv").write_text("ID,TIME,AMT,DV,WT,APGR\n1,0,20,,,7\n1,2,0,17,,7\n")
    assert run(["validate", *files, "--json", "--report", str(tmp_path / "r.html")]) == 3
    found = json.loads(capsys.readouterr().out)
    assert found["findings"][0]["code"] == "no_forecasts" and found["a_priori"]["n"] == 0


@pytest.mark.slow
def test_learning_from_a_few_patients_adopts_nothing(files, capsys):
    assert run(["learn", *files, "--folds", "2", "--workers", "1"]) == 0
    said = capsys.readouterr().out
    assert "at least 20 held-out subjects" in said and "no fit has them: <i>bad</i>." in said


def test_trial_prints_json_and_writes_its_report(tmp_path, capsys):
    command = ["trial", "--patients", "5", "--days", "3", "--policy", "Two level", "--json"]
    assert run([*command, "--report", str(tmp_path / "trial.html")]) == 0
    (arm,) = json.loads(capsys.readouterr().out)["arms"]
    assert arm["levels"]["value"] == 2 and len(arm["within"]) == 3
    assert "not clinical evidence" in (tmp_path / "trial.html").read_text(encoding="utf-8")
