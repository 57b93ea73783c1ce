"""How to start a regimen so that it reaches its target sooner: early, after a pause, or loaded.

Each choice brings the median curve onto the one that the regimen keeps at steady state.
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
        """A longer interval need not be waited out once the level has fallen to its trough."""
        usual = self.outlook.usual_course(score.regimen)
        if self._above(score.medians) or (self.current and self.current.same_order(score.regimen)):
            return usual
        for interval_h in self.formulary.intervals_h:
            start_h = self.outlook.due_h(interval_h)
            if start_h < usual.start_h and self._level(start_h) * NEAR < score.medians[TROUGH]:
                early = replace(usual, start_h=start_h)
                if self.allows(early):
                    return early
        return usual

    def _paused(self, course: Course, score: Score, opening: Medians) -> Course:
        if not self.outlook.given:
            return course
        level, resume = self._level(course.start_h), _trough_ceiling(self.target.criteria)
        if math.isinf(resume):
            if not (self._above(opening) or level > _trough_ceiling(self.cautions)):
                return course
            # A regimen that is too weak need not wait for its own low trough.
            shortfall = max(
                c.at_least / max(score.medians[c.measure], 1e-300) for c in self.target.criteria
            )
            resume = NEAR * score.medians[TROUGH] * max(shortfall, 1.0)
        if level <= resume:
            return course
        step_h = self.formulary.pause_step_h
        pauses_h = np.arange(step_h, LONGEST_PAUSE_H + step_h, step_h)
        low_enough = np.interp(course.start_h + pauses_h, *self._washout) <= resume
        return _delayed(course, float(pauses_h[np.argmax(low_enough) if low_enough.any() else -1]))

    def _loaded(
        self, courses: list[Course], scores: Sequence[Score], openings: list[Medians]
    ) -> list[Course]:
        trials = [
            (index, loaded)
            for index, course in enumerate(courses)
            if not course.pause_h and self._lags(openings[index], scores[index])
            for loaded in self._loads(course)
        ]
        gaps = [self._gap(opening, score) for opening, score in zip(openings, scores, strict=True)]
        tried = self._openings([course for _, course in trials]) if trials else []
        # Loads come in rising order, so the smallest one that is enough is kept.
        for (index, course), opening in zip(trials, tried, strict=True):
            gap = self._gap(opening, scores[index])
            if gap < gaps[index] and not self._above(opening):
                enough = not self._lags(opening, scores[index])
                courses[index], gaps[index] = course, 0.0 if enough and gap < 0.1 else gap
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

    def _gap(self, opening: Medians, score: Score) -> float:
        pairs = [
            (opening[c.measure], score.medians[c.measure])
            for c in self.target.criteria
            if c.at_least > 0
        ]
        return max(
            (abs(math.log(a / b)) if a > 0 < b < math.inf else math.inf for a, b in pairs),
            default=0.0,
        )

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
