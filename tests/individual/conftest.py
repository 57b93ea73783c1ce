import pytest

from bayesdose.model.loading import build_model


def _model(effects=None, error="normal(sd=add)", add=1.0, **tables):
    """One compartment with CL 5 L/h and V 50 L. Its clearance alone varies, with an SD of 0.3."""
    effects = {"eta_cl": 0.3} if effects is None else effects
    effects = {k: v if isinstance(v, dict) else {"sd": v} for k, v in effects.items()}

    def varied(typical, *names):
        return f"{typical} * exp({' + '.join(['0', *(n for n in names if n in effects)])})"

    document = {
        "format": 1,
        "name": "base",
        "units": {"amount": "mg", "volume": "L", "time": "h"},
        "population": {"cl": {"value": 5.0}, "v": {"value": 50.0}, "add": {"value": add}},
        "effects": effects,
        "individual": {"CL": varied("cl", "eta_cl", "kappa"), "V": varied("v", "eta_v")},
        "kinetics": {"CL": "CL", "V1": "V"},
        "routes": {"iv": {"into": "central"}},
        "outputs": {"concentration": {"unit": "mg/L", "value": "central / V", "error": error}},
    }
    for key, table in tables.items():
        merge = key in ("population", "individual", "kinetics")
        document[key] = document[key] | table if merge else table
    return build_model(document)


@pytest.fixture(scope="session")
def base_model():
    return _model
