import numpy as np
import pytest

import bayesdose


@pytest.fixture(scope="session")
def bolus():
    """Make a model in which log C = log(dose / V) - k t is linear in the effects."""

    def make(error="lognormal(sd=sigma)", **changes):
        return bayesdose.build_model(
            {
                "format": 1,
                "name": "bolus",
                "units": {"amount": "mg", "volume": "L", "time": "h"},
                "covariates": {"WT": {}, "OCC": {}},
                "population": {
                    "v": {"value": 10, "prior": "lognormal(median=10, sd=0.5)"},
                    "k": {"value": 0.2, "prior": "normal(mean=0.2, sd=0.02)"},
                    "sigma": {"value": 0.2, "prior": "halfnormal(sd=0.3)"},
                },
                "effects": {
                    "eta_v": {"sd": 0.3, "prior": "halfnormal(sd=0.5)"},
                    "eta_k": {"sd": 0.02},
                },
                "individual": {"V": "v * exp(eta_v)", "CL": "(k + eta_k) * V"},
                "kinetics": {"CL": "CL", "V1": "V"},
                "routes": {"iv": {"into": "central"}},
                "outputs": {"c": {"value": "central / V", "unit": "mg/L", "error": error}},
            }
            | changes
        )

    return make


@pytest.fixture(scope="session")
def study():
    """Make a table whose levels come from the formula, and not from the engine."""

    def make(subjects, times=(1, 4, 8), seed=0, power=0.0, limit=None, sigma=0.2, bend=0.0):
        rng, time = np.random.default_rng(seed), np.array([0, *times], float)
        weight = np.exp(rng.normal(np.log(70), 0.25, (subjects, 1)))
        eta_v, eta_k = rng.normal(0, 0.3, (subjects, 1)), rng.normal(0, 0.02, (subjects, 1))
        log = np.log(10 * (70 / weight) ** power) - eta_v - (0.2 + eta_k) * time
        level = np.exp(log + bend * (time - 4.5) ** 2 + rng.normal(0, sigma, log.shape))
        level[:, 0] = np.nan
        censored = level < (limit or 0)
        columns = {
            "ID": np.arange(1, subjects + 1)[:, None],
            "TIME": time,
            "AMT": np.where(time == 0, 100, 0),
            "DV": np.where(censored, limit or 0, level),
            "CENS": censored.astype(int),
            "WT": weight,
            "OCC": 1 + (time > time.max() / 2),
        }
        return {name: np.broadcast_to(each, level.shape).ravel() for name, each in columns.items()}

    return make


@pytest.fixture(scope="session")
def fit(bolus, study):
    return bayesdose.fit(bolus(), study(30), draws=512, cores=1)
