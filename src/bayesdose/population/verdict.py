"""Whether a run can be trusted, and if not, what to tell its user."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from bayesdose.arrays import Floats
from bayesdose.findings import Finding, Severity
from bayesdose.model.definition import PopulationDraws
from bayesdose.population.diagnostics import estimate, r_hat
from bayesdose.population.mirror import Disposition, scope_of
from bayesdose.population.problem import Problem
from bayesdose.population.result import Estimate, Mode, named_draws
from bayesdose.population.sampler import MOST_DOUBLINGS, Run
from bayesdose.population.search import Candidate

MOST_R_HAT = 1.01
MOST_EFFECT_R_HAT = 1.05
LEAST_EFFECTIVE_SIZE = 400
MOST_DIVERGENT_SHARE = 0.001
MOST_RIVAL_SHARE = 0.01

_MOST_NAMED = 6
_MIRROR_REMEDY = (
    "The data cannot tell absorption from elimination (flip-flop). Either order the rates, as in "
    'KA = "CL / V + ka_excess * exp(eta_ka)", which assumes that absorption is the faster and is '
    "wrong for sustained release; or put a physiological prior on the volume, which assumes that "
    "you know roughly how large it is, and nothing about the rates"
)
_RIVAL_REMEDY = (
    "Rule one out with priors that hold what you know, or simplify the part of the model in "
    "which they differ"
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Assessment:
    population: PopulationDraws
    draws: Mapping[str, Floats]
    parameters: Mapping[str, Estimate]
    divergent: Floats
    # The IDs of those whose effects differ between chains.
    unsettled: list[str]
    saturated: bool

    @property
    def disagreeing(self) -> list[str]:
        return [name for name, each in self.parameters.items() if not each.r_hat <= MOST_R_HAT]

    @property
    def sizes(self) -> dict[str, float]:
        return {name: min(each.ess_bulk, each.ess_tail) for name, each in self.parameters.items()}

    @property
    def diverges(self) -> bool:
        return bool(self.divergent.mean() > MOST_DIVERGENT_SHARE)

    @property
    def mixes(self) -> bool:
        enough = all(size >= LEAST_EFFECTIVE_SIZE for size in self.sizes.values())
        return enough and not self.disagreeing and not self.unsettled

    @property
    def nearly_mixes(self) -> bool:
        """Whether longer chains should be enough."""
        return all(each.r_hat <= MOST_EFFECT_R_HAT for each in self.parameters.values())


def assess(problem: Problem, run: Run) -> Assessment:
    chains, _, size = run.points.shape
    population = problem.space.populations(run.points.reshape(-1, size), run.units)
    draws = named_draws(problem.model, population)
    unsettled = (r_hat(run.effects) > MOST_EFFECT_R_HAT).any(axis=1)
    return Assessment(
        population=population,
        draws=draws,
        parameters={name: estimate(each.reshape(chains, -1)) for name, each in draws.items()},
        divergent=run.statistics["diverging"].ravel(),
        unsettled=[problem.events.ids[i] for i in np.flatnonzero(unsettled)],
        saturated=bool((run.statistics["tree_depth"] >= MOST_DOUBLINGS).mean() > 0.1),
    )


def sampling_findings(problem: Problem, assessment: Assessment) -> list[Finding]:
    findings, parameters = [], assessment.parameters
    if names := sorted(assessment.disagreeing, key=lambda name: -parameters[name].r_hat):
        listed = _listing(f"{name} ({parameters[name].r_hat:.3f})" for name in names)
        message = f"The chains disagree: R-hat is above {MOST_R_HAT} for {listed}."
        findings.append(Finding("high-r-hat", "stop", f"{message} {_cause(assessment, names[0])}"))
    sizes = assessment.sizes
    if names := [
        n for n in sorted(sizes, key=sizes.__getitem__) if sizes[n] < LEAST_EFFECTIVE_SIZE
    ]:
        listed = _listing(f"{name} ({sizes[name]:.0f})" for name in names)
        message = f"There are fewer than {LEAST_EFFECTIVE_SIZE} effective draws of {listed}."
        cause = "" if findings else f" {_cause(assessment, names[0])}"
        findings.append(Finding("few-effective-draws", "stop", message + cause))
    if assessment.unsettled:
        message = (
            f"The chains disagree on the effects of subject {_listing(assessment.unsettled)} "
            f"(R-hat above {MOST_EFFECT_R_HAT}). Their levels may have two explanations: check "
            "their rows, and any lag or absorption rate that varies between subjects."
        )
        findings.append(Finding("unsettled-subjects", "stop", message))
    if count := int(assessment.divergent.sum()):
        message = f"{count} of {len(assessment.divergent)} draws ended in a divergence"
        if assessment.diverges:
            message += f", so the estimates may be biased. {_divergence_cause(problem, assessment)}"
        else:
            message += f", which is within the limit of {MOST_DIVERGENT_SHARE:.1%}."
        findings.append(Finding("divergences", "stop" if assessment.diverges else "note", message))
    return findings


def _cause(assessment: Assessment, name: str) -> str:
    ranks = {key: each.argsort().argsort() for key, each in assessment.draws.items()}
    ties = {key: abs(np.corrcoef(ranks[name], each)[0, 1]) for key, each in ranks.items()}
    partner = max((key for key in ties if key != name), key=ties.__getitem__, default=None)
    if partner and ties[partner] > 0.9:
        return (
            f"The likely cause is that the data hardly tell {name} from {partner}. Fix one of "
            "them, or give it a narrower prior."
        )
    if assessment.parameters[name].r_hat > 1.2 and not assessment.saturated:
        return (
            f"The likely cause is that {name} has several modes. Give it a prior that holds what "
            "you know, or simplify that part of the model."
        )
    return (
        f"The likely cause is that the data say little about {name}. Give it a narrower prior, "
        "fix it, or ask for more draws."
    )


def _divergence_cause(problem: Problem, assessment: Assessment) -> str:
    where = assessment.divergent > 0
    places = {
        name: each.argsort().argsort()[where].mean() / len(each) - 0.5
        for name, each in assessment.draws.items()
    }
    name = max(places, key=lambda key: abs(places[key]), default=None)
    if name and abs(places[name]) > 0.1 + 0.75 / where.sum() ** 0.5:
        side = "high" if places[name] > 0 else "low"
        return f"They gather where {name} is {side}. Give it a prior that keeps it from there."
    return (
        "The likely cause is an edge in the model: an effect that can make a parameter "
        "impossible (put it on the log scale), or an error that vanishes where the prediction "
        "does (add an additive part)."
    )


def modes_of(
    problem: Problem, candidates: list[Candidate], shares: Floats, assessment: Assessment
) -> tuple[tuple[Mode, ...], list[Finding]]:
    """The first candidate was sampled. Any other that the chains visited is part of it."""
    space = problem.space
    drawn = np.column_stack(list(assessment.draws.values()) or [assessment.divergent])
    modes, mirrored = [], False
    for candidate, share in zip(candidates, shares.tolist(), strict=True):
        peak = space.populations(candidate.summit.point[None], space.search_units)
        named = {name: float(each[0]) for name, each in named_draws(problem.model, peak).items()}
        low, high = np.quantile(drawn, (0.002, 0.998), axis=0)
        at = np.array([named.get(name, np.nan) for name in assessment.draws])
        if modes and not ((at < low) | (at > high)).any():
            modes[0] = Mode(share=modes[0].share + share, parameters=modes[0].parameters)
            continue
        mirrored |= bool(modes) and candidate.mirrored
        modes.append(Mode(share=share, parameters=named | _physical(problem, peak.values[0])))
    if len(modes) == 1:
        return tuple(modes), []

    rival = max(modes[1:], key=lambda mode: mode.share)
    both = " ".join(
        f"{label} ({_percent(mode.share)} of the mass): {_describe(mode, other, assessment)}."
        for label, mode, other in (("Sampled", modes[0], rival), ("Other", rival, modes[0]))
    )
    kind = "a mirror mode" if mirrored else "another mode"
    if 1 - modes[0].share <= MOST_RIVAL_SHARE:
        message = f"The posterior has {kind} with negligible mass, which was left out. {both}"
        return tuple(modes), [Finding("minor-mode", "note", message)]
    remedy = _MIRROR_REMEDY if mirrored else _RIVAL_REMEDY
    message = f"The posterior has {kind}, which the draws leave out. {both} {remedy}."
    return tuple(modes), [Finding("rival-mode", "stop", message)]


def _physical(problem: Problem, values: Floats) -> dict[str, float]:
    """The typical subject of an oral model, in the model's units."""
    model, disposition = problem.model, Disposition(problem)
    if not disposition.oral:
        return {}
    scope = scope_of(problem, problem.subjects, values, np.zeros(len(model.effects)))
    ka, volume, k10 = (float(np.median(each)) for each in disposition(scope)[:3])
    time = model.units.time
    return {
        f"absorption rate (/{time})": ka,
        f"elimination rate (/{time})": k10,
        f"volume ({model.units.volume})": volume,
    }


def _describe(mode: Mode, other: Mode, assessment: Assessment) -> str:
    """Give the physical values, and the parameters in which the two modes differ most."""
    gaps = {
        name: abs(mode.parameters[name] - other.parameters[name]) / each.sd
        for name, each in assessment.parameters.items()
        if each.sd > 0
    }
    names = sorted(gaps, key=lambda name: -gaps[name])[:3]
    names = [name for name in mode.parameters if name not in assessment.parameters] + names
    return ", ".join(f"{name} = {mode.parameters[name]:.3g}" for name in names)


def subject_findings(problem: Problem, candidate: Candidate, run: Run) -> list[Finding]:
    """Report subjects with a second mode that the draws gave less than half of its due."""
    rivals, missed = candidate.rivals, {}
    for subject, effects, root, share in zip(
        rivals.subjects, rivals.effects, rivals.root, rivals.share, strict=True
    ):
        distance = np.linalg.norm((run.effects[:, :, subject] - effects) @ root.T, axis=-1)
        if (distance < problem.used[subject].sum() ** 0.5 + 2).mean() < share / 2:
            missed[problem.events.ids[subject]] = share
    if not missed:
        return []
    order = sorted(missed, key=lambda name: -missed[name])
    message = (
        "The levels of these subjects have a second explanation, which the draws leave out (its "
        f"share in brackets): {_listing(f'{name} ({_percent(missed[name])})' for name in order)}."
    )
    severity: Severity = "warning"
    if sum(missed.values()) > MOST_RIVAL_SHARE * len(problem.subjects):
        remedy = _MIRROR_REMEDY if Disposition(problem).oral else _RIVAL_REMEDY
        severity, message = "stop", f"{message} {remedy}."
    return [Finding("rival-mode" if severity == "stop" else "subject-modes", severity, message)]


def _percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.99 else "over 99%"


def _listing(names: Iterable[str]) -> str:
    listed = list(names)
    rest = f" and {len(listed) - _MOST_NAMED} more" if len(listed) > _MOST_NAMED else ""
    return ", ".join(listed[:_MOST_NAMED]) + rest
