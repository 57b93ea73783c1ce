import pytest


@pytest.fixture
def document():
    return {
        "format": 1,
        "name": "base",
        "units": {"amount": "mg", "volume": "L", "time": "h"},
        "covariates": {"WT": {"unit": "kg"}},
        "population": {"cl": {"value": 5}, "v": {"value": 50}},
        "effects": {"eta_cl": {"sd": 0.3}, "eta_v": {"sd": 0.2}},
        "individual": {"CL": "cl * WT / 70 * exp(eta_cl)", "V": "v * exp(eta_v)"},
        "kinetics": {"CL": "CL", "V1": "V"},
        "routes": {"iv": {"into": "central"}},
        "outputs": {"level": {"value": "central / V", "unit": "mg/L", "error": "normal(sd=1)"}},
    }
