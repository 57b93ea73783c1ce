import math

import numpy as np
import pytest

from bayesdose.errors import InputError
from bayesdose.model.typed import typed_model

TYPICAL = {"CL": 5, "V": 50}
CV = {"CL": 0.3, "V": 0.2}


def test_typed_values_make_a_model_that_can_advise():
    model = typed_model(TYPICAL, cv=CV, correlation=0.5, proportional_error=0.1, additive_error=3)
    a, b = math.log(1.09), math.log(1.04)
    cross = 0.5 * math.sqrt(a * b)
    np.testing.assert_allclose(model.covariance, [[a, cross], [cross, b]])
    assert model.individual_values({}) == TYPICAL
    assert model.outputs[0].error.scale.compute({"value": 40}) == 5
    assert (model.advice, model.states) == (True, ("central",))


def test_an_absorption_rate_makes_it_oral():
    sd = {"CL": 0.3, "V": 0.2, "ka": 0.5, "F": 1}
    scale = dict.fromkeys(sd, "log") | {"F": "logit"}
    (route,) = typed_model(TYPICAL | {"ka": 1, "F": 0.8}, sd=sd, scale=scale).routes
    assert (route.into, route.fraction.text) == ("depot", "F")


def test_variability_never_stands_in_for_residual_error():
    model = typed_model(TYPICAL, cv=CV)
    assert not model.advice
    assert model.outputs[0].error is None


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"sd": {"CL": 3, "V": 10}}, "Name the scale"),
        ({"covariance": [[9], [0, 100]]}, "Name the scale"),
        ({"covariance": [[9], [0, 100]], "cv": CV, "scale": "log"}, "not scaled again"),
        ({"covariance": {("CL", "CL"): 9}, "scale": "log"}, "V has no variance"),
        ({"cv": {"CL": 0.3}}, "V: it has no spread"),
        ({"cv": {"CL": 30, "V": 20}}, "30% as 0.3"),
        ({"cv": CV | {"Cl": 1}}, "Write 'CL'"),
        ({"cv": CV, "correlation": 1.5}, "outside -1 to 1"),
        ({"cv": CV, "correlation": {("CL", "V"): 0.1, ("V", "CL"): 0.2}}, "repeated"),
        ({"cv": CV, "scale": "logit"}, "between 0 and 1"),
        ({"cv": CV, "proportional_error": 15}, "15% as 0.15"),
    ],
)
def test_refusals(given, cause):
    with pytest.raises(InputError, match=cause):
        typed_model(TYPICAL, **given)
