"""What the checks of a fit found, in words. They prompt a look at a plot, and stop nothing."""

from collections.abc import Iterator

from bayesdose.evaluation.checks.checks import Checks
from bayesdose.evaluation.checks.effects import Association
from bayesdose.evaluation.checks.npde import Errors
from bayesdose.findings import Finding

HIGH_SHRINKAGE = 0.3
_SIGNIFICANT_OVERALL = 0.01
# In a large study, a correlation that explains nothing is significant too.
_LARGE_CORRELATION = 0.1


def review(checks: Checks) -> Iterator[Finding]:
    yield from checks.simulated.findings
    for name, errors in checks.errors.items():
        yield from _errors(name, errors["npde"])
        if checks.npde_drift(name):
            message = (
                f"The NPDE of {name} drift with time, so the model's curve has the wrong shape. "
                "See where in their plot, and try another compartment or form of absorption."
            )
            yield Finding("npde_trend", "warning", message)
        elif checks.npde_drift(name, spread=True):
            message = (
                f"The spread of the NPDE of {name} changes with time. See where in their plot: "
                "a parameter may need an effect, or the residual error another form."
            )
            yield Finding("npde_uneven", "warning", message)
    for each in notable(checks.associations):
        message = (
            f"{each.effect} is related to {each.covariate.name} (r = {each.correlation:.2f}, "
            f"p = {each.p_value:.1g}). Try that covariate in the model, or change its form."
        )
        yield Finding("covariate_trend", "warning", message)
    if names := [name for name, each in checks.learned.items() if each.conflict]:
        message = (
            f"The estimate is far in the tail of its prior for {', '.join(names)}, so the prior "
            "may be pulling on it. Check that prior and its units."
        )
        yield Finding("prior_conflict", "warning", message)
    if names := [name for name, each in checks.learned.items() if each.unmoved]:
        message = f"The data say little about {', '.join(names)}: the result is mostly the prior."
        yield Finding("prior_dominates", "note", message)
    if high := [f"{n} ({s:.0%})" for n, s in checks.shrinkage.items() if s > HIGH_SHRINKAGE]:
        message = (
            f"Shrinkage is above {HIGH_SHRINKAGE:.0%} for {', '.join(high)}. Plots of these "
            "effects, and of individual predictions, can hide a misfit. Rely on the NPDE and the "
            "visual predictive checks."
        )
        yield Finding("high_shrinkage", "note", message)


def notable(associations: list[Association]) -> list[Association]:
    """Those that stand out, allowing for the number of pairs that were tried."""
    return [
        each
        for each in associations
        if each.p_value * len(associations) < _SIGNIFICANT_OVERALL
        and abs(each.correlation) > _LARGE_CORRELATION
    ]


def _errors(output: str, errors: Errors) -> Iterator[Finding]:
    if errors.biased:
        message = (
            f"The NPDE of {output} have mean {errors.mean:.2f} where 0 is expected: the model "
            f"predicts too {'low' if errors.mean > 0 else 'high'}."
        )
        yield Finding("npde_biased", "warning", message)
    if errors.wrong_spread:
        message = (
            f"The NPDE of {output} have SD {errors.sd:.2f} where 1 is expected: the model has "
            f"too {'little' if errors.sd > 1 else 'much'} variability."
        )
        yield Finding("npde_spread", "warning", message)
