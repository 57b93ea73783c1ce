"""Dosing policies and settings, with each adult vancomycin model as the truth in turn.

The true model is never among those that dose, but for the arm that shows the limit. `policies`
compares the advice with its rivals, and `settings` with variants of itself. Both judge day 3.
"""

from dataclasses import replace
from functools import partial

from bayesdose import build_model
from bayesdose.clinical.protocol_file import load_protocol
from bayesdose.evaluation.trial.patients import Disturbances
from bayesdose.evaluation.trial.results import TrialResult
from bayesdose.evaluation.trial.running import Arm, Design, joined, run
from bayesdose.individual.strength import INFERRED, parse_strength
from bayesdose.model.definition import Model
from bayesdose.model.library import library_model
from bayesdose.model.writing import to_dict
from bayesdose.reports.validation import with_interval
from benchmarks import harness

TRUTHS = tuple(
    library_model(f"vancomycin-{name}")
    for name in (
        *("goti-2018", "thomson-2009", "colin-2019", "buelga-2005", "roberts-2011"),
        *("revilla-2010", "hughes-2024", "ji-2017", "yamamoto-2009"),
    )
)
OURS = "bayesdose"
# Far fewer than the advice takes, which halves the time and adds a little noise to its choices.
DRAWS = 500
PATIENTS = {"policies": 110, "settings": 40}


def heavy_tailed(model: Model) -> Model:
    file = to_dict(model)
    for output in file["outputs"].values():
        output["error"] = output["error"].replace("normal(", "student_t(df=4, ")
    return build_model(file)


def drifting(model: Model) -> Model:
    """Give each patient a trend in clearance of their own, with an SD of 10% a day."""
    file = to_dict(model)
    file["covariates"]["DAY"] = {"from": "course_day"}
    file["effects"]["eta_drift"] = {"sd": 0.1}
    file["individual"]["CL"] = f"({file['individual']['CL']}) * exp(eta_drift * (min(DAY, 3) - 1))"
    return build_model(file)


def swapped(variants: dict[str, Model], models: tuple[Model, ...]) -> tuple[Model, ...]:
    return tuple(variants[model.name] for model in models)


def with_one_source(truth: Model, models: tuple[Model, ...]) -> tuple[Model, ...]:
    return (*models, *(m for m in TRUTHS if m.evidence == "one source" and m.name != truth.name))


def policies(truth: Model) -> tuple[Arm, ...]:
    return (
        Arm(name="nomogram", policy="nomogram", sampling="none"),
        Arm(name="trough", policy="trough", sampling="trough"),
        *(Arm(name=name, policy=name) for name in ("two-level", "mode", "mode-next-dose")),
        *(Arm(name=name, policy=name) for name in (OURS, "true-model")),
    )


def settings(truth: Model) -> tuple[Arm, ...]:
    ours = Arm(name=OURS, policy=OURS)
    variants = {
        name: partial(swapped, {model.name: change(model) for model in TRUTHS})
        for name, change in (("Student-t errors", heavy_tailed), ("drifting clearance", drifting))
    }
    return (
        ours,
        replace(ours, name="inferred strength", strength=INFERRED),
        replace(ours, name="strength 0.5", strength=parse_strength(0.5)),
        replace(ours, name="one-source models too", vary=partial(with_one_source, truth)),
        *(replace(ours, name=name, vary=vary) for name, vary in variants.items()),
        replace(ours, name="advised times", sampling="advised"),
    )


def study(part: str, patients: int, seed: int, workers: int | None = None) -> TrialResult:
    """Print a line for each truth, and return all of their patients together."""
    parts = []
    for truth in TRUTHS:
        design = Design(
            truth=truth,
            protocol=load_protocol("vancomycin-adult"),
            arms={"policies": policies, "settings": settings}[part](truth),
            days=3,
            disturbances=Disturbances(),
            seed=seed,
            draws=DRAWS,
        )
        if not parts:
            print("Off target (%) |", " | ".join(arm.name for arm in design.arms))
        parts.append(run(design, patients, workers, None))
        shares = 1 - parts[-1].within[:, :, 2].mean(axis=0)
        print(truth.name, *(f"| {100 * share:.0f}" for share in shares))
    return TrialResult(design=design, outcomes=joined(parts))


def show(result: TrialResult) -> None:
    print(f"{result.patients} patients. Beside each arm: what {OURS} gains on it.")
    print("Arm | In target | Above | Levels | Steady | Fewer off | Nearer middle | More above")
    for arm in result.arms:
        own = (arm.within[2], arm.above[2])
        gains = (result.fewer_off_target, result.nearer_middle, result.more_above)
        cells = [*(with_interval(each, percent=True) for each in own), f"{arm.levels.value:.2f}"]
        cells += [f"{arm.steady_within.value:.1%}"]
        cells += [with_interval(gain(OURS, arm.name), True, True) for gain in gains]
        print(arm.name, *cells, sep=" | ")
    for arm in result.arms:
        days = ", ".join(f"{each.value:.0%}" for each in arm.within)
        print(
            f"{arm.name}: in target by day {days}; days above {arm.time_above.value:.1%}, far "
            f"{arm.time_far_above.value:.1%}; stated {arm.stated_within.value:.1%}; "
            f"declined {arm.declined.value:.1%}"
        )
    for rival in ("mode", "mode-next-dose") * any(arm.name == "mode" for arm in result.arms):
        fewer = result.fewer_off_target(OURS, rival).value
        more = result.more_above(OURS, rival).value
        print(f"Against {rival}: fewer off target by {fewer:.2f} {harness.at_least(fewer, 0.25)}")
        print(f"Against {rival}: more above target by {more:.3f} {harness.at_most(more, 0)}")


def main() -> None:
    options = harness.start(__doc__, part=list(PATIENTS))
    for part in options.part:
        show(study(part, 1 if options.quick else PATIENTS[part], options.seed))


if __name__ == "__main__":
    main()
