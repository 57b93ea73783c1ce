import numpy as np
import pytest

from bayesdose.api.resolve import resolve_model
from bayesdose.engine.simulator import Simulator
from bayesdose.events.reading import read_events
from bayesdose.model.loading import build_model
from bayesdose.population.fitting import fit_population


@pytest.fixture(scope="session")
def study(workloads):
    def load(model, table=None):
        resolved = resolve_model(workloads / f"{model}.toml")
        return resolved, read_events(workloads / f"{table or model}.csv", resolved)

    return load


@pytest.fixture(scope="session")
def theophylline(study):
    return fit_population(*study("theophylline"))


@pytest.fixture(scope="session")
def bolus_model():
    """One compartment, with any table replaced."""

    def build(**tables):
        document = {
            "format": 1,
            "name": "bolus",
            "units": {"amount": "mg", "volume": "L", "time": "h"},
            "population": {
                "cl": {"value": 5, "prior": "lognormal(median=5, sd=0.5)"},
                "v": {"value": 50, "prior": "lognormal(median=50, sd=0.5)"},
                "sigma": {"value": 0.15, "prior": "halfnormal(sd=0.3)"},
            },
            "effects": {
                "eta_cl": {"sd": 0.3, "prior": "halfnormal(sd=0.5)"},
                "eta_v": {"sd": 0.2, "prior": "halfnormal(sd=0.5)"},
            },
            "individual": {"CL": "cl * exp(eta_cl)", "V": "v * exp(eta_v)"},
            "kinetics": {"CL": "CL", "V1": "V"},
            "routes": {"iv": {"into": "central"}},
            "outputs": {"level": {"value": "central / V", "error": "lognormal(sd=sigma)"}},
        }
        return build_model(document | tables)

    return build


@pytest.fixture(scope="session")
def simulated():
    """Daily doses, each an occasion, and levels with 15% error. `days` is per subject."""

    def build(model, days, hours=(1, 6, 20), seed=0, limit=0.0):
        rng = np.random.default_rng(seed)
        rows = [
            (subject, 24.0 * day + hour, 1000.0 * (hour == 0), day, day // 2)
            for subject, count in enumerate(days)
            for day in range(max(count, 1))
            for hour in (0, *(hours if count else ()))
        ]
        table = dict(zip(("ID", "TIME", "AMT", "OCC", "VISIT"), np.array(rows).T, strict=True))
        table["EVID"] = np.sign(table["AMT"])
        simulator = Simulator(model, read_events(table, model, fitting=False))
        effects = np.zeros((len(days), simulator.width))
        for subject, own in enumerate(effects):
            covariance = simulator.layout(subject).covariance(model.covariance)
            if len(covariance):
                own[: len(covariance)] = rng.multivariate_normal(0 * covariance[0], covariance)
        predicted = simulator.predict(np.arange(len(days)), model.values, effects)
        levels = np.full(len(rows), np.nan)
        levels[predicted.row] = predicted.value * rng.lognormal(0, 0.15, len(predicted.row))
        table |= {"DV": np.maximum(levels, limit), "CENS": 1 * (levels < limit)}
        return read_events(table, model)

    return build
