"""Small models, and a short way to read a table written in a test."""

import numpy as np

from bayesdose.events.reading import read_events
from bayesdose.model.loading import build_model


def model(time="h", **tables):
    """One compartment, with CL 5 L/h and V 50 L."""
    error = "normal(sd=1)"
    return build_model(
        {
            "format": 1,
            "name": "base",
            "units": {"amount": "mg", "volume": "L", "time": time},
            "kinetics": {"CL": "5", "V1": "50"},
            "routes": {"iv": {"into": "central"}},
            "outputs": {"conc": {"value": "central / 50", "unit": "mg/L", "error": error}},
        }
        | tables
    )


def with_covariates(**covariates):
    terms = (
        f"({n} == '{c['categories'][0]}')" if "categories" in c else n
        for n, c in covariates.items()
    )
    return model(covariates=covariates, kinetics={"CL": " + ".join(["5", *terms]), "V1": "50"})


BASE = model()


def read(text, model=BASE, **options):
    """A bar stands for the end of a line."""
    return read_events(text.replace("|", "\n").encode(), model, **options)


def codes(events):
    return {finding.code for finding in events.findings}


def assert_same(events, expected):
    assert events.ids == expected.ids
    for name, column in vars(expected).items():
        if isinstance(column, np.ndarray) and name not in ("source_row", "subject"):
            np.testing.assert_allclose(getattr(events, name), column, rtol=1e-12, err_msg=name)
            assert getattr(events, name).dtype == column.dtype
