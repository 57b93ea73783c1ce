"""schemathesis against the app's own OpenAPI document, in process."""

import os

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.web.helpers import ORIGIN, patient_file

schemathesis = pytest.importorskip("schemathesis", reason='needs pip install ".[dev]"')

EXAMPLES = int(os.environ.get("BAYESDOSE_TEST_EXAMPLES", "6"))


def aim(case, person):
    """Give a random request a real patient and version, so that it gets past the first refusal."""
    real = {"patient_id": 1, "order_id": 1, "entry_id": 2, "name": "vancomycin-trough"}
    case.path_parameters = {k: real.get(k, v) for k, v in (case.path_parameters or {}).items()}
    if isinstance(body := case.body, dict):
        known = {"version": person.get("/api/patients/1").json()["version"], "discharged": False}
        if "basis" in body:
            known |= person.seen(1)
        if isinstance(body.get("record"), dict):
            known["record"] = patient_file() | {"patient": body["record"].get("patient", {})}
        case.body = {key: known.get(key, value) for key, value in body.items()}


@pytest.mark.slow
def test_no_request_causes_a_server_error(administrator, patient):
    administrator.sign(1)
    schema = schemathesis.openapi.from_dict(administrator.get("/openapi.json").json())
    # Those that change the record come last, since they may leave it unable to get advice.
    operations = sorted(
        (o.ok() for o in schema.get_all_operations()), key=lambda o: o.method == "put"
    )
    assert len(operations) > 30
    statuses = []
    for operation in operations:
        cases = st.one_of(*(operation.as_strategy(mode) for mode in schemathesis.GenerationMode))

        @given(case=cases, aimed=st.booleans())
        @settings(
            max_examples=EXAMPLES, suppress_health_check=list(HealthCheck), phases=[Phase.generate]
        )
        def send(case, aimed):
            if aimed:
                aim(case, administrator)
            # Revoking the token in use would turn the rest of the run into refusals.
            if (case.path_parameters or {}).get("token_id") in (1, "1"):
                return
            sent = case.as_transport_kwargs(base_url=ORIGIN)
            response = administrator.request(
                sent["method"], sent["url"], params=sent["params"], json=sent.get("json")
            )
            statuses.append(response.status_code)
            assert response.status_code < 500, case

        send()
    assert {200, 404, 422} <= set(statuses)
    assert administrator.get("/api/me").status_code == 200
