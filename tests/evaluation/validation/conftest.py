import numpy as np
import pandas as pd
import pytest

import bayesdose


@pytest.fixture(scope="session")
def make_model():
    def make(rule="previous", cl=4.0, name="small", error="lognormal(sd=sigma)", **more):
        return bayesdose.build_model(
            {
                "format": 1,
                "name": name,
                "units": {"amount": "mg", "volume": "L", "time": "h"},
                "covariates": {"CRCL": {"unit": "mL/min", "between_rows": rule}},
                "population": {"cl": {"value": cl}, "v": {"value": 50}, "sigma": {"value": 0.15}},
                "effects": {"eta_cl": {"sd": 0.3}, "eta_v": {"sd": 0.2}},
                "individual": {"CL": "cl * CRCL / 100 * exp(eta_cl)", "V": "v * exp(eta_v)"},
                "kinetics": {"CL": "CL", "V1": "V"},
                "routes": {"iv": {"into": "central"}},
                "outputs": {"level": {"unit": "mg/L", "value": "central / V", "error": error}},
            }
            | more
        )

    return make


@pytest.fixture(scope="session")
def cohort():
    """Boluses every 12 h and three levels, simulated here by the textbook formula."""

    def make(subjects, seed=0, cl=4.0):
        rng, rows = np.random.default_rng(seed), []
        for id in range(1, subjects + 1):
            crcl = round(rng.uniform(40, 140))
            volume = 50 * rng.lognormal(0, 0.2)
            rate = cl * crcl / 100 * rng.lognormal(0, 0.3) / volume
            for time in (0, 3, 12, 23, 24, 34):
                since = time - np.arange(0, time, 12)
                level = (1000 / volume * np.exp(-rate * since)).sum() * rng.lognormal(0, 0.15)
                given = time % 12 == 0
                rows.append((id, time, 1000.0 * given, np.nan if given else level, crcl))
        return pd.DataFrame(rows, columns=["ID", "TIME", "AMT", "DV", "CRCL"]).astype(
            {"CRCL": float}
        )

    return make
