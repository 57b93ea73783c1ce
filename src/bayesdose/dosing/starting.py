"""How to start a regimen so that it reaches its target sooner: early, after a pause, or loaded.

A pause lets the median level fall to the regimen's trough. A load is the smallest that brings the
median of the first day or interval up to the target. Once a level is known, a regimen that
meets an AUC target is instead started in the way least likely to miss it over the next two days.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesdose.arrays import Floats
from bayesdose.dosing.member import Probe
from bayesdose.dosing.outlook import Outlook
from bayesdose.dosing.panel import median
from bayesdose.dosing.ranking import Score
from bayesdose.dosing.regimens import DAY_H, Course, Formulary, Regimen
from bayesdose.dosing.targets import AUC24, TROUGH, Criterion, Measure, Target

# Only medians and smoothed chances are needed, and the draws are stratified.
DRAWS = 256
# An exposure within this ratio of its steady state has as good as reached it.
NEAR = 1.1
LONGEST_PAUSE_H = 14 * DAY_H
_LIMIT_STEP_H = 0.25
_HOPELESS = 0.8
_LOAD_LASTS_H = 2 * DAY_H
# A day over an AUC target counts as this many under it, since it does more harm. So a
# start aims lower the less is known.
_TOO_MUCH = 2.0
# The day after the coming one counts for less, since a later order can still mend it.
_DAY_WEIGHTS = (1.0, 0.5)
# No model foresees a day's AUC more closely than about this SD, on the log scale.
_UNFORESEEN = 0.08
# A load, a pause or an early dose must lower the weighted chance of a miss by this much.
_WORTH_THE_TROUBLE = 0.05
# A regimen whose coming day is within this share of its steady state has settled.
_SETTLED = 0.04

Medians = dict[Measure, float]


@dataclass(frozen=True, eq=False)
class Starter:
    """`outlook` is thinned to DRAWS. Each score must hold the trough among its measures."""

    outlook: Outlook
    formulary: Formulary
    target: Target
    cautions: Sequence[Criterion] = ()
    current: Regimen | None = None

    def courses(self, scores: Sequence[Score]) -> list[Course]:
        # A total over the course has no level to reach, and an effect lags behind the level.
        if any(m.kind == "cumulative_auc" or m.output for m in self.target.measures):
            return [self.within_limit(self.outlook.usual_course(s.regimen)) for s in scores]
        courses = [self.within_limit(self._on_time(score)) for score in scores]
        openings = self._openings(courses)
        paused = [self._paused(*each) for each in zip(courses, scores, openings, strict=True)]
        centred = self._centred(
            {
                index: self._starts(courses[index], paused[index], openings[index], score)
                for index, score in enumerate(scores)
                if self._can_centre(score, paused[index])
            }
        )
        rest = [index for index in range(len(scores)) if index not in centred]
        loaded = self._loaded(
            [paused[i] for i in rest], [scores[i] for i in rest], [openings[i] for i in rest]
        )
        chosen = centred | dict(zip(rest, loaded, strict=True))
        return [chosen[index] for index in range(len(scores))]

    def within_limit(self, course: Course) -> Course:
        """Put a course off until the doses already given leave room for it in the daily limit."""
        if self.formulary.breaches(course.regimen):
            return course
        for step in range(int(2 * DAY_H / _LIMIT_STEP_H)):
            delay_h = step * _LIMIT_STEP_H
            delayed = _delayed(course, delay_h)
            if self.allows(delayed):
                return delayed
        return course

    def allows(self, course: Course) -> bool:
        planned = course.doses(course.start_h + DAY_H + course.load_over_h)
        return self.formulary.allows(self.outlook.given[-100:], planned)

    def holds(self, course: Course) -> bool:
        """Whether a pause waits out too much drug, as against putting one dose off a little."""
        regimen, limits = course.regimen, [*self.target.criteria, *self.cautions]
        due_h = course.start_h - course.pause_h
        if self.current:
            # A longer interval must not hide a level that is too high for the dose now ordered.
            due_h = min(due_h, self.outlook.due_h(self.current.interval_h))
        return (
            regimen.continuous
            or course.pause_h > min(regimen.interval_h, DAY_H)
            or self._level(due_h) > _trough_ceiling(limits)
        )

    def _on_time(self, score: Score) -> Course:
        """A new, longer interval need not be waited out once the level is under its trough."""
        usual = self.outlook.usual_course(score.regimen)
        if self._above(score.medians):
            return usual
        for interval_h in self.formulary.intervals_h:
            start_h = self.outlook.due_h(interval_h)
            if start_h >= usual.start_h or (self.current and interval_h < self.current.interval_h):
                continue
            early = replace(usual, start_h=start_h)
            if self._level(start_h) * NEAR < score.medians[TROUGH] and self.allows(early):
                return early
        return usual

    def _paused(self, course: Course, score: Score, opening: Medians) -> Course:
        if not self.outlook.given or self._shown_as_ordered(score):
            return course
        level, resume = self._level(course.start_h), _trough_ceiling(self.target.criteria)
        if math.isinf(resume):
            caution = _trough_ceiling(self.cautions)
            if not (self._above(opening) or level > caution):
                return course
            resume = min(NEAR * score.medians[TROUGH] * self._scale_to_target(score), caution)
        if not level > resume:
            return course
        step_h = self.formulary.pause_step_h
        pauses_h = np.arange(step_h, LONGEST_PAUSE_H + step_h, step_h)
        low_enough = np.interp(course.start_h + pauses_h, *self._washout) <= resume
        return _delayed(course, float(pauses_h[np.argmax(low_enough) if low_enough.any() else -1]))

    def _shown_as_ordered(self, score: Score) -> bool:
        """No pause saves a current regimen that is far too strong, so it shows what it would do."""
        weakest_mg = self.formulary.amounts_mg[0] * DAY_H / self.formulary.intervals_h[-1]
        is_current = self.current is not None and self.current.same_order(score.regimen)
        return is_current and score.p_above > _HOPELESS and score.regimen.daily_mg > weakest_mg

    def _scale_to_target(self, score: Score) -> float:
        """A regimen that is off target waits for the trough that it would have were it on."""
        ratios = [
            min(max(value, c.at_least), c.at_most) / value
            for c in self.target.criteria
            if 0 < (value := score.medians[c.measure]) < math.inf
        ]
        return min(ratios, default=1.0) if self._above(score.medians) else max(ratios, default=1.0)

    @property
    def _measured(self) -> bool:
        return bool(self.outlook.members[0].posterior.levels)

    def _awaits_level(self, course: Course) -> bool:
        """Under an AUC target, a second load waits until a level shows that it is needed."""
        since_h, regimen = course.start_h - _LOAD_LASTS_H, course.regimen
        recent = (dose for dose in self.outlook.given[-100:] if dose.time_h >= since_h)
        return (
            self.target.measures == (AUC24,)
            and not (self._measured or regimen.continuous)
            and any(dose.amount_mg > regimen.amount_mg for dose in recent)
        )

    def _can_centre(self, score: Score, paused: Course) -> bool:
        """Until a level has shown who needs more, a load stays the smallest that will do."""
        (aim, *others), regimen = self.target.criteria, score.regimen
        return (
            bool(self.outlook.given)
            and self._measured
            and (aim.measure == AUC24 and not others)
            and 0 < aim.at_least <= score.medians[AUC24] <= aim.at_most < math.inf
            and (regimen.interval_h <= DAY_H and not regimen.continuous)
            and paused.pause_h <= DAY_H
        )

    def _starts(
        self, usual: Course, paused: Course, opening: Medians, score: Score
    ) -> list[Course]:
        """Return the ways to start, the plainest first. None doses into a level past caution."""
        (aim,), first, steady = self.target.criteria, opening[AUC24], score.medians[AUC24]
        # A regimen that goes on is left alone near its steady state, or it would be mended daily.
        ongoing = self.current is not None and self.current.same_order(score.regimen)
        if ongoing and aim.at_least <= first <= aim.at_most and abs(first / steady - 1) < _SETTLED:
            return [paused]
        step_h = self.formulary.pause_step_h
        # A change to a longer interval can take effect when the next dose was due.
        due_h = self.outlook.due_h(self.current.interval_h) if self.current else usual.start_h
        early = (
            replace(usual, start_h=start_h, pause_h=0.0)
            for start_h in np.arange(due_h, usual.start_h - _LIMIT_STEP_H, step_h).tolist()
        )
        starts = [usual, *filter(self.allows, early)]
        middle = math.sqrt(aim.at_least * aim.at_most)
        if first < middle:
            starts += self._loads(usual)
        if first * NEAR > middle:
            starts += [_delayed(usual, n * step_h) for n in range(1, int(DAY_H // step_h) + 1)]
        if (caution := _trough_ceiling(self.cautions)) < math.inf:
            starts = [each for each in starts if self._level(each.start_h) <= caution]
        return list(dict.fromkeys([*starts, paused]))

    def _centred(self, starts: dict[int, list[Course]]) -> dict[int, Course]:
        """Choose by the risk over the next two days. No extra drug may overshoot the second."""
        tried = [(index, course) for index, own in starts.items() if len(own) > 1 for course in own]
        chosen = {index: (math.inf, own[0]) for index, own in starts.items()}
        if tried:
            (aim,), now_h = self.target.criteria, self.outlook.now_h
            plans = [course.doses(now_h + 2 * DAY_H) for _, course in tried]
            days = tuple(Probe("auc", now_h + day, now_h + day + DAY_H) for day in (0.0, DAY_H))
            aucs = self.outlook.planned(plans, [days] * len(plans))
            risks, seconds = _risk(aucs, aim).tolist(), median(aucs[:, 1]).tolist()
            for (index, course), risk, second in zip(tried, risks, seconds, strict=True):
                plain = starts[index][0]
                if (course.load_mg or course.start_h < plain.start_h) and second > aim.at_most:
                    continue
                risk -= _WORTH_THE_TROUBLE * (course is plain)
                if risk < chosen[index][0]:
                    chosen[index] = risk, course
        return {index: course for index, (_, course) in chosen.items()}

    def _loaded(
        self, courses: list[Course], scores: Sequence[Score], openings: list[Medians]
    ) -> list[Course]:
        trials = [
            (index, loaded)
            for index, course in enumerate(courses)
            if not course.pause_h and self._lags(openings[index], scores[index])
            if not self._awaits_level(course)
            for loaded in self._loads(course)
        ]
        tried = self._openings([course for _, course in trials]) if trials else []
        # Loads come in rising order, so the first that is enough is kept, or else the largest.
        for (index, course), opening in zip(trials, tried, strict=True):
            if self._lags(openings[index], scores[index]) and not self._above(opening):
                courses[index], openings[index] = course, opening
        return courses

    def _loads(self, course: Course) -> list[Course]:
        regimen, loaded = course.regimen, []
        larger = [mg for mg in self.formulary.loads_mg if mg > regimen.amount_mg]
        # With doses on board, a single step more is not worth a second order.
        larger = larger[1:] if self.outlook.given else larger
        for load_mg in self.formulary.loads_mg:
            if load_mg in larger or regimen.continuous:
                over_h = self.formulary.infusion.hours(load_mg)
                trial = replace(course, load_mg=load_mg, load_over_h=over_h)
                if over_h >= regimen.interval_h or not self.allows(trial):
                    break
                loaded.append(trial)
        return loaded

    def _lags(self, opening: Medians, score: Score) -> bool:
        """Whether the start misses a lower limit, and by more than the steady state does."""
        return any(
            opening[c.measure] < c.at_least and opening[c.measure] * NEAR < score.medians[c.measure]
            for c in self.target.criteria
        )

    def _above(self, opening: Medians) -> bool:
        return any(opening[c.measure] > c.at_most for c in self.target.criteria)

    def _openings(self, courses: Sequence[Course]) -> list[Medians]:
        found = self.outlook.opening(courses, self.target.measures)
        medians = np.column_stack([median(draws) for draws in found.values()])
        return [dict(zip(found, row, strict=True)) for row in medians.tolist()]

    def _level(self, time_h: float) -> float:
        return float(np.interp(time_h, *self._washout))

    @cached_property
    def _washout(self) -> tuple[Floats, Floats]:
        """The median level if nothing more is given, on a grid that widens with time."""
        horizon_h = LONGEST_PAUSE_H + max(self.formulary.intervals_h)
        times_h = self.outlook.now_h + horizon_h * np.linspace(0.0, 1.0, 65) ** 2
        return times_h, median(self.outlook.levels([], times_h))


def _risk(aucs: Floats, aim: Criterion) -> Floats:
    """Return the weighted chance of missing the target, from AUCs as (course, day, draw)."""
    # Logistic edges, whose SD is what no model foresees, also smooth the chance over few draws.
    power = math.pi / math.sqrt(3) / _UNFORESEEN
    with np.errstate(over="ignore", divide="ignore"):
        below = 1 / (1 + (np.maximum(aucs, 0) / aim.at_least) ** power)
        above = 1 / (1 + (aim.at_most / np.maximum(aucs, 0)) ** power)
    return np.asarray((below + _TOO_MUCH * above).mean(axis=-1) @ _DAY_WEIGHTS)


def _delayed(course: Course, delay_h: float) -> Course:
    return replace(course, start_h=course.start_h + delay_h, pause_h=course.pause_h + delay_h)


def _trough_ceiling(criteria: Sequence[Criterion]) -> float:
    return min((c.at_most for c in criteria if c.measure == TROUGH), default=math.inf)
