"""Rank regimens by their chance of meeting a target."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesdose.arrays import Bools, Ints
from bayesdose.dosing.outlook import Exposures, Outlook, Panels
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
    # The regimen's row in each panel, which it shares with those that were scored with it.
    panels: Panels
    row: int
    medians: dict[Measure, float]
    # Where the median passes a caution level.
    cautions: tuple[Criterion, ...]
    # How far the medians are from the target, which orders regimens that have no chance.
    distance: float

    @property
    def draws(self) -> Exposures:
        return {measure: panel.row(self.row) for measure, panel in self.panels.items()}

    @property
    def summaries(self) -> dict[Measure, Summary]:
        return {measure: panel.summaries[self.row] for measure, panel in self.panels.items()}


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
        # Those go first, so that one simulator is made with all of their shapes in it.
        panels = outlook.thinned(_SHOWN_DRAWS).panels(regimens, shown)
        panels = outlook.panels(regimens, target.measures) | panels
    else:
        panels = outlook.panels(regimens, list(wanted))
    return judge(regimens, panels, target, cautions)


def judge(
    regimens: Sequence[Regimen], panels: Panels, target: Target, cautions: Sequence[Criterion] = ()
) -> list[Score]:
    below, above = target.misses({measure: panels[measure].draws for measure in target.measures})
    size, over, missed = above.shape[1], _counts(above), _counts(below | above)
    p_within, p_below, p_above = (np.array([size - missed, missed - over, over]) / size).tolist()
    middles = {measure: panel.medians for measure, panel in panels.items()}
    medians, distances = np.array([*middles.values()]).T.tolist(), target.distance(middles).tolist()
    clear = [
        ((c.at_least <= middles[c.measure]) & (middles[c.measure] <= c.at_most)).tolist()
        for c in cautions
    ]
    return [
        Score(
            regimen=regimen,
            p_within=p_within[row],
            p_below=p_below[row],
            p_above=p_above[row],
            panels=panels,
            row=row,
            medians=dict(zip(middles, medians[row], strict=True)),
            cautions=tuple([c for c, rows in zip(cautions, clear, strict=True) if not rows[row]]),
            distance=distances[row],
        )
        for row, regimen in enumerate(regimens)
    ]


def _counts(marked: Bools) -> Ints:
    """Count each row, eight draws at a time."""
    return np.asarray(np.bitwise_count(np.packbits(marked, axis=1)).sum(axis=1, dtype=np.int64))


def order(
    scores: Sequence[Score],
    target: Target,
    half_life_h: float | None,
    current: Regimen | None = None,
) -> list[Score]:
    chances: dict[float, list[float]] = defaultdict(list)
    if target.daily_dose_decides:
        for each in scores:
            chances[round(each.regimen.daily_mg, 6)].append(each.p_within)

    def key(each: Score) -> tuple[float, ...]:
        daily_mg, interval_h = round(each.regimen.daily_mg, 6), each.regimen.interval_h
        own = each.p_within
        chance = max([other for other in chances[daily_mg] if other < own + _TIE] + [own])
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
