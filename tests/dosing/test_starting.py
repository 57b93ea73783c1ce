"""Starts under an AUC target, for a known clearance of 4 L/h and volume of 100 L."""

import math

import pytest

from bayesdose import typed_model
from bayesdose.clinical.protocol_file import load_protocol
from bayesdose.dosing.outlook import Outlook
from bayesdose.dosing.ranking import score
from bayesdose.dosing.regimens import Course, Regimen
from bayesdose.dosing.starting import Starter
from bayesdose.dosing.targets import TROUGH
from bayesdose.events.build import Dose, Mark, make_events
from bayesdose.individual.update import update

PROTOCOL = load_protocol("vancomycin-adult")
FORMULARY = PROTOCOL.formulary(100)
K = 4 / 100


def start(past, doses, new):
    """Return the course after so many doses, and the AUC of each of its first two days."""
    model = typed_model({"CL": 4, "V": 100}, cv={"CL": 1e-6, "V": 1e-6}, proportional_error=0.1)
    past, new = FORMULARY.regimen(*past), FORMULARY.regimen(*new)
    now_h = doses * past.interval_h
    given = Course(past, 0.0).doses(now_h)
    rows = [*(Dose(t, mg, duration=over) for t, mg, over in given), Mark(now_h)]
    outlook = Outlook.of(update(model, make_events(model, rows), draws=100), draws=8)
    starter = Starter(outlook, FORMULARY, PROTOCOL.target, current=past)
    (course,) = starter.courses(score(outlook, [new], PROTOCOL.target, measures=[TROUGH]))

    def auc(until_h):
        ended = [d for d in [*given, *course.doses(until_h)] if d.time_h + d.over_h <= until_h]
        left = (
            mg * math.expm1(K * h) / (K * h) * math.exp(K * (t - until_h)) for t, mg, h in ended
        )
        return (sum(d.amount_mg for d in ended) - sum(left)) / 4

    return course, [auc(now_h + day + 24) - auc(now_h + day) for day in (0, 24)]


def test_a_patient_who_lags_is_brought_to_the_middle_and_not_just_to_the_edge():
    course, (first, second) = start((500, 12), 4, (1000, 12))
    assert course.load_mg and first == pytest.approx(480, abs=22) and 400 < second < 600


def test_a_patient_who_is_high_is_paused_to_the_middle():
    course, (first, _) = start((1500, 12), 20, (1000, 12))
    assert course.pause_h and not course.load_mg and 400 < first < 530


@pytest.mark.parametrize("regimen", [(1750, 24), (750, 8), (1000, 12)])
def test_a_steady_patient_on_target_is_left_alone(regimen):
    course, (first, _) = start(regimen, 60, regimen)
    assert first == pytest.approx(Regimen(*regimen).daily_mg / 4, rel=1e-3)
    assert (course.load_mg, course.pause_h) == (None, 0)
