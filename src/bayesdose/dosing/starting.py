"""How to start a regimen so that it reaches its target sooner: early, after a pause, or loaded.

A pause lets the median level fall to the regimen's trough. A load is the smallest that brings the
median of the first day or interval up to the target.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesdose.arrays import Floats
from bayesdose.dosing.outlook import Outlook
from bayesdose.dosing.ranking import Score, median
from bayesdose.dosing.regimens import DAY_H, Course, Formulary, Regimen
from bayesdose.dosing.targets import TROUGH, Criterion, Measure, Target

# Only medians are needed, and the draws are stratified.
DRAWS = 96
# An exposure within this ratio of its steady state has as good as reached it.
NEAR = 1.1
LONGEST_PAUSE_H = 14 * DAY_H
_LIMIT_STEP_H = 0.25
_HOPELESS = 0.8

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
        courses = [self._paused(*each) for each in zip(courses, scores, openings, strict=True)]
        return self._loaded(courses, scores, openings)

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

    def _loaded(
        self, courses: list[Course], scores: Sequence[Score], openings: list[Medians]
    ) -> list[Course]:
        trials = [
            (index, loaded)
            for index, course in enumerate(courses)
            if not course.pause_h and self._lags(openings[index], scores[index])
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
        for load_mg in self.formulary.loads_mg:
            if load_mg > regimen.amount_mg or regimen.continuous:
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


def _delayed(course: Course, delay_h: float) -> Course:
    return replace(course, start_h=course.start_h + delay_h, pause_h=course.pause_h + delay_h)


def _trough_ceiling(criteria: Sequence[Criterion]) -> float:
    return min((c.at_most for c in criteria if c.measure == TROUGH), default=math.inf)
