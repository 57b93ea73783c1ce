"""The library through the engine: units, routes and structure against worked exposures."""

import numpy as np
import pytest

from bayesdose import InputError, models
from bayesdose.engine.simulator import Simulator
from bayesdose.events.build import Dose, Mark, make_events
from bayesdose.model.library import library_model

MAN = {"WT": 80, "CRCL": 88.89}
DIGOXIN = {"WT": 60, "CRCL": 80, "SPIRONOLACTONE": 0, "CALCIUM_BLOCKER": 0}
TACROLIMUS = {"FORMULATION": 0, "HCT": 30, "CYP3A5": 0, "VISIT": 1}


@pytest.mark.parametrize(
    ("name", "covariates", "amount", "interval", "auc"),
    [
        ("vancomycin-goti-2018", MAN | {"DIAL": 0}, 2000, 24, 565),
        ("vancomycin-thomson-2009", MAN, 2000, 24, 495),
        ("vancomycin-buelga-2005", MAN, 2000, 24, 347),
        ("linezolid-sasaki-2011", {"WT": 60, "CRCL": 58.33, "CIRRHOSIS": 0}, 600, 12, 432 / 2),
        ("digoxin-yukawa-2001", DIGOXIN, 250, 24, 0.94 * 24),
        ("tacrolimus-woillard-2011", TACROLIMUS, 4, 12, 158),
    ],
)
def test_exposure_at_steady_state(name, covariates, amount, interval, auc):
    model = library_model(name)
    rows = [Dose(time=0, amount=amount, interval=interval, steady_state=1), Mark(time=interval)]
    simulator = Simulator(model, make_events(model, rows, covariates))
    effects = np.zeros(len(model.effects))
    exposure = simulator.exposure(0, model.values, effects, np.array([[0.0, interval]]))
    assert exposure.auc.item() == pytest.approx(auc, rel=4e-3)


def test_an_unknown_drug_gets_the_nearest():
    with pytest.raises(InputError, match="Write 'gentamicin'"):
        models("gentamycin")
