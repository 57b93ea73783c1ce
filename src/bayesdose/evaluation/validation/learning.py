"""Whether a model that was refitted to a site forecasts its patients better than as published."""

from dataclasses import replace

from bayesdose.evaluation.bootstrap import Figure
from bayesdose.evaluation.validation.results import BackTest
from bayesdose.findings import Finding
from bayesdose.population.result import Fit

# A percentile interval from fewer patients is too narrow to adopt a model on.
FEWEST_SUBJECTS = 20


def held_out_change(test: BackTest) -> Figure:
    """Compare the second method with the first, on every level with all that came before it."""
    return test.scorer.crps_change(1, 0, 1, test.scorer.levels(0))


def verdict(test: BackTest, fit: Fit) -> Finding:
    change, subjects = held_out_change(test), test.a_priori.subjects
    said = (
        f"On {subjects} held-out subjects its CRPS differs by {change.value:+.1%} "
        f"(95% interval {change.low:+.1%} to {change.high:+.1%})"
    )
    if not fit.converged:
        said = "Its fit did not converge"
    elif subjects < FEWEST_SUBJECTS:
        said = f"That takes at least {FEWEST_SUBJECTS} held-out subjects, and there are {subjects}"
    elif change.high < 0:
        message = f"The local model forecasts better than the published one. {said}."
        return Finding("local_model_better", "note", message)
    message = f"The local model is not shown to be better, and gives no dose advice. {said}."
    return Finding("local_model_not_better", "warning", message)


def judged(fit: Fit, finding: Finding) -> Fit:
    """Bar a local model from advice unless it has been shown to be better."""
    model = fit.model
    if finding.code != "local_model_better" and model.advice:
        reason = "It was not shown to forecast held-out patients better than the published model"
        model = replace(model, advice=False, reason=reason)
    return replace(fit, model=model, findings=(finding, *fit.findings))
