"""What every page about one patient shares."""

from typing import Any

from fastapi import Request, Response

from bayesdose.errors import BayesdoseError, InputError
from bayesdose.web.pages import forms
from bayesdose.web.responses import page
from bayesdose.web.store.patients import Chart
from bayesdose.web.work import entries, records, staleness


def viewed(request: Request, patient_id: int, what: str) -> Chart:
    return records.view(request.app.state.database, request.state.caller, patient_id, what)


def chart_page(
    request: Request,
    chart: Chart,
    template: str,
    *,
    error: BayesdoseError | None = None,
    typed: dict[str, str] | None = None,
    **values: Any,
) -> Response:
    """After any refusal the form takes the chart's version, so it lists what others entered."""
    seen = forms.version(typed or {}) if error else 0
    details = records.details(chart)
    return page(
        request,
        template,
        error=entries.in_plain_words(error) if isinstance(error, InputError) else error,
        typed=typed,
        chart=chart,
        details=details,
        zone=details["timezone"],
        home=f"/patients/{chart.id}",
        writable=request.state.caller.account.is_at_least("pharmacist") and not chart.discharged,
        stale=staleness.cause_now(request.app.state.database, chart),
        meanwhile=[entry for entry in chart.history if entry.version > seen > 0],
        **values,
    )
