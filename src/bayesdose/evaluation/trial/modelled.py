"""Policies that use a model: the advice of `dose`, and dosing by the posterior's mode."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesdose.arrays import Floats
from bayesdose.clinical.advice.bedside import Bedside
from bayesdose.clinical.advice.current import current_regimen, stopped_at_now
from bayesdose.clinical.advice.estimate import Estimate
from bayesdose.clinical.assessment import assess
from bayesdose.dosing import ranking
from bayesdose.dosing.outlook import Outlook
from bayesdose.dosing.panel import median
from bayesdose.dosing.parameters import HALF_LIFE, parameters
from bayesdose.dosing.regimens import DAY_H, Course, Regimen
from bayesdose.dosing.targets import Exposures, Target
from bayesdose.evaluation.trial import manual
from bayesdose.evaluation.trial.patients import hours
from bayesdose.evaluation.trial.rounds import TURNAROUND_H, Order, Round
from bayesdose.individual.update import FEWEST_DRAWS


class _Rough(Estimate):
    @cached_property
    def outlook(self) -> Outlook:
        return self.outlook_of(self.effective_draws)


def advice(round: Round) -> Order | None:
    """Order the first choice of `advise`, without working out what it only shows."""
    if (estimate := _estimate(round)) is None:
        return None
    average = estimate.average
    if average.conflict.gross or any(each.severity == "stop" for each in average.findings):
        return None
    protocol = round.protocol
    bedside = Bedside(estimate, current_regimen(round.chart, protocol.intervals_h))
    half_life_h = _half_life(estimate.outlook)
    best = ranking.order(bedside.allowed, protocol.target, half_life_h, bedside.current)[0]
    (option,) = bedside.options([best])

    def next_level_h() -> float | None:
        found = bedside.next_level(option)
        return hours(found.time) if found else None

    start_h = hours(option.next_dose)
    course = Course(option.regimen, start_h, option.load_mg, option.load_over_h or 0.0)
    return Order(course, option.p_within, next_level_h)


def mode(round: Round) -> Order | None:
    """Aim the steady state at the middle of the target, and start or change as a ward does."""
    outlook = _at_mode(round)
    return Order(manual.ordered(round, _centred(round, outlook))) if outlook else None


def mode_next_dose(round: Round) -> Order | None:
    """As `mode`, but size the next dose from the history, so that the coming day is on target."""
    if (outlook := _at_mode(round)) is None:
        return None
    regimen, formulary = _centred(round, outlook), round.formulary
    usual = Course(regimen, round.due_h(regimen.interval_h))
    sized = (
        replace(usual, load_mg=mg, load_over_h=formulary.infusion.hours(mg))
        for mg in sorted({*formulary.amounts_mg, *formulary.loads_mg} - {regimen.amount_mg})
    )
    left_out = replace(usual, start_h=usual.start_h + min(regimen.interval_h, DAY_H))
    courses = [manual.within_limit(round, usual), *filter(round.allows, sized)]
    courses += [left_out] if round.chart.given else []
    target = round.protocol.target
    exposures = outlook.opening(courses, target.measures)
    if "auc24" in {measure.kind for measure in target.measures} and regimen.interval_h <= DAY_H:
        auc24 = next(measure for measure in target.measures if measure.kind == "auc24")
        exposures[auc24] = outlook.next_auc24(courses)
    return Order(courses[int(np.argmin(_unsuitable(target, exposures)))])


def _estimate(round: Round) -> Estimate | None:
    record = stopped_at_now(round.chart)
    if not round.models or (assessment := assess(record, round.models)).declined:
        return None
    # A level is of use only if it is back by the next round.
    sampling = replace(round.protocol.sampling, within_h=DAY_H - TURNAROUND_H)
    return (_Rough if round.draws else Estimate)(
        record=record,
        protocol=replace(round.protocol, sampling=sampling),
        formulary=round.formulary,
        histories=assessment.histories,
        strength=round.strength,
        seed=round.seed,
        effective_draws=round.draws,
    )


def _at_mode(round: Round) -> Outlook | None:
    if (estimate := _estimate(round)) is None:
        return None
    (member,) = replace(estimate, effective_draws=FEWEST_DRAWS).members
    posterior = member.posterior.thinned(1)
    at_mode = replace(posterior, effects=posterior.mode.effects[None], population_draw=None)
    return Outlook((replace(member, posterior=at_mode),), round.now_h)


def _centred(round: Round, outlook: Outlook) -> Regimen:
    """Equal daily doses are told apart as in the advice: by cautions, then by half-life."""
    protocol, regimens = round.protocol, round.formulary.regimens()
    scores = ranking.score(outlook, regimens, protocol.target, cautions=protocol.cautions)
    exposures = {m: np.array([[s.medians[m]] for s in scores]) for m in protocol.target.measures}
    nearness = np.exp(-_unsuitable(protocol.target, exposures)).tolist()
    scores = [replace(s, p_within=near) for s, near in zip(scores, nearness, strict=True)]
    return ranking.order(scores, protocol.target, _half_life(outlook))[0].regimen


def _unsuitable(target: Target, exposures: Exposures) -> Floats:
    """Return how unsuitable each row is. Missing a limit counts most."""
    return (10 * target.distance(exposures) + off_middle(target, exposures))[:, 0]


def off_middle(target: Target, exposures: Exposures) -> Floats:
    """Return the distance from the middle of every range of the target, on the log scale."""
    total = np.zeros_like(exposures[target.measures[0]])
    for each in target.criteria:
        if 0 < each.at_least < each.at_most < math.inf:
            ratio = exposures[each.measure] / math.sqrt(each.at_least * each.at_most)
            total = total + np.abs(np.log(np.maximum(ratio, 1e-9)))
    return total


def _half_life(outlook: Outlook) -> float | None:
    draws = parameters(outlook).get(HALF_LIFE)
    return None if draws is None else float(median(draws))
