"""Rank regimens by their chance of meeting a target."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesdose.arrays import Floats
from bayesdose.dosing.outlook import Exposures, Outlook
from bayesdose.dosing.parameters import HALF_LIFE, parameters
from bayesdose.dosing.regimens import Regimen
from bayesdose.dosing.targets import AUC24, Criterion, Measure, Target
from bayesdose.summary import Summary

# A change of order has its own risks, so it must gain more than this.
WORTH_A_CHANGE = 0.02
# Equal daily doses that differ by less than this differ by rounding alone.
_TIE = 0.002
# Enough, being stratified, for the centiles of a measure that decides no chance.
_SHOWN_DRAWS = 1024


@dataclass(frozen=True, kw_only=True, eq=False)
class Score:
    """The chances add up to one: a draw that misses on both sides counts as above."""

    regimen: Regimen
    p_within: float
    p_below: float
    p_above: float
    draws: Exposures
    medians: dict[Measure, float]
    # Where the median passes a caution level.
    cautions: tuple[Criterion, ...]
    # How far the medians are from the target, which orders regimens that have no chance.
    distance: float


def rank(
    outlook: Outlook,
    regimens: Sequence[Regimen],
    target: Target,
    *,
    current: Regimen | None = None,
    cautions: Sequence[Criterion] = (),
    measures: Sequence[Measure] = (),
) -> list[Score]:
    """Score regimens, best first. `measures` asks for draws beyond those that are judged.

    Among equal chances, fewer cautions come first, then the lower daily dose, then the longest
    interval within one half-life. The current regimen leads while it is within 0.02 of the best.
    """
    scores = score(outlook, regimens, target, cautions=cautions, measures=measures)
    half_lives = parameters(outlook).get(HALF_LIFE)
    half_life_h = None if half_lives is None else float(np.median(half_lives))
    return order(scores, target, half_life_h, current)


def score(
    outlook: Outlook,
    regimens: Sequence[Regimen],
    target: Target,
    *,
    cautions: Sequence[Criterion] = (),
    measures: Sequence[Measure] = (),
) -> list[Score]:
    """Score regimens in the order given."""
    wanted = dict.fromkeys([*target.measures, *(c.measure for c in cautions), *measures])
    shown = [measure for measure in wanted if measure not in target.measures]
    if (
        shown
        and target.measures == (AUC24,)
        and outlook.size > _SHOWN_DRAWS
        and outlook.proportional
    ):
        # The AUC alone is nearly free, while each interval and infusion time has its own peak.
        exposures = outlook.exposures(regimens, target.measures)
        exposures |= outlook.thinned(_SHOWN_DRAWS).exposures(regimens, shown)
    else:
        exposures = outlook.exposures(regimens, list(wanted))
    return judge(regimens, exposures, target, cautions)


def judge(
    regimens: Sequence[Regimen],
    exposures: Exposures,
    target: Target,
    cautions: Sequence[Criterion] = (),
) -> list[Score]:
    below, above = target.misses(exposures)
    p_above, p_within = above.mean(axis=1).tolist(), (~(below | above)).mean(axis=1).tolist()
    p_below = (below & ~above).mean(axis=1).tolist()
    middles = {measure: median(draws) for measure, draws in exposures.items()}
    distances = target.distance(middles).tolist()
    scores = []
    for row, regimen in enumerate(regimens):
        medians = {measure: float(values[row]) for measure, values in middles.items()}
        scores.append(
            Score(
                regimen=regimen,
                p_within=p_within[row],
                p_below=p_below[row],
                p_above=p_above[row],
                draws={measure: draws[row] for measure, draws in exposures.items()},
                medians=medians,
                cautions=tuple(
                    c for c in cautions if not c.at_least <= medians[c.measure] <= c.at_most
                ),
                distance=distances[row],
            )
        )
    return scores


def order(
    scores: Sequence[Score],
    target: Target,
    half_life_h: float | None,
    current: Regimen | None = None,
) -> list[Score]:
    by_daily_dose: dict[float, list[Score]] = defaultdict(list)
    if target.daily_dose_decides:
        for each in scores:
            by_daily_dose[round(each.regimen.daily_mg, 6)].append(each)

    def key(each: Score) -> tuple[float, ...]:
        daily_mg, interval_h = round(each.regimen.daily_mg, 6), each.regimen.interval_h
        equals = [o for o in by_daily_dose[daily_mg] if abs(o.p_within - each.p_within) < _TIE]
        chance = max((o.p_within for o in equals), default=each.p_within)
        distance = 0.0 if chance else round(each.distance, 4)
        too_long = interval_h > (half_life_h or 0.0)
        suits = (too_long, interval_h if too_long else -interval_h)
        return -chance, distance, len(each.cautions), daily_mg, *suits

    ranked = sorted(scores, key=key)
    ongoing = next((s for s in ranked if current and s.regimen.same_order(current)), None)
    # Where nothing has a chance, being level with the best is no reason to go on.
    if ongoing and ongoing.p_within >= max(ranked[0].p_within - WORTH_A_CHANGE, WORTH_A_CHANGE):
        ranked.remove(ongoing)
        ranked.insert(0, ongoing)
    return ranked


def median(draws: Floats) -> Floats:
    """Return the middle draw of the last axis, which stays defined where some are infinite."""
    middle = (draws.shape[-1] - 1) // 2
    return np.partition(draws, middle, axis=-1)[..., middle]


def centiles(draws: Floats) -> Floats:
    """Return the 5th, 50th and 95th centile of each row of equally weighted draws."""
    places = np.ceil(np.array([0.05, 0.5, 0.95]) * draws.shape[1]).astype(int) - 1
    return np.sort(draws, axis=1)[:, places]


def summaries(draws: Floats) -> list[Summary]:
    """Summarise each row of equally weighted draws. Infinite draws make the mean infinite."""
    with np.errstate(invalid="ignore"):
        table = np.column_stack([draws.mean(axis=1), draws.std(axis=1), centiles(draws)])
    return [Summary(*row) for row in table.tolist()]
