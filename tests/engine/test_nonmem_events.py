"""Awkward dosing records, against NONMEM's predictions."""

import numpy as np
import pandas as pd
import pytest

import bayesdose
from tests.engine.reference import base_model

ROUTES = {
    "oral": {"into": "depot", "cmt": 1},
    "iv": {"into": "central", "cmt": 2, "lag": "ALAG2", "fraction": "F2", "duration": "D2"},
}


@pytest.mark.filterwarnings("ignore:.*given as a bolus")
def test_every_history_in_both_forms(shared):
    folder = shared / "reference" / "nonmem-events"
    table, groups = pd.read_csv(folder / "events.csv"), pd.read_csv(folder / "ids.csv")
    seen = table[table.EVID == 0]
    core = seen.ID.isin(groups.ID[groups.GROUP == "core"]).to_numpy()
    assert (seen.ID.nunique(), core.sum()) == (54, 5502)
    for clearance in ("CL", "CL * (1 + 1e-300 * t)"):
        model = base_model(
            {"CL": 1.1, "V1": 20, "KA": 1.5},
            covariates={"ALAG2": {}, "F2": {}, "D2": {}},
            kinetics={"CL": clearance, "V1": "V1", "KA": "KA"},
            routes=ROUTES,
            outputs={"cp": {"value": "1000 * central / V1"}},
        )
        found = bayesdose.simulate(model, folder / "events.csv").PRED.to_numpy()
        np.testing.assert_allclose(found[core], seen.CP_NONMEM[core], rtol=1e-4, atol=1e-6)
        np.testing.assert_allclose(found, seen.CP_EXACT, rtol=1e-6, atol=1e-6)
