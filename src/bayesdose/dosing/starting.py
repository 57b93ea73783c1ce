"""How to start a regimen so that it reaches its target sooner: early, after a pause, or loaded.

A pause lets the median level fall to the regimen's trough. A load is the smallest that brings the
median of the first day or interval up to the target. Once therapy is under way, a regimen that
meets an AUC target is instead started so that its coming day lies in the middle of that target.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesdose.arrays import Floats
from bayesdose.dosing.member import Probe
from bayesdose.dosing.outlook import Outlook
from bayesdose.dosing.ranking import Score, median
from bayesdose.dosing.regimens import DAY_H, Course, Formulary, Regimen
from bayesdose.dosing.targets import AUC24, TROUGH, Criterion, Measure, Target

# Only medians are needed, and the draws are stratified.
DRAWS = 96
# An exposure within this ratio of its steady state has as good as reached it.
NEAR = 1.1
LONGEST_PAUSE_H = 14 * DAY_H
_LIMIT_STEP_H = 0.25
_HOPELESS = 0.8
# A coming day aims just under the middle of an AUC target, since too much does more harm.
_AIM = 0.98
# A load, a pause or an early dose must bring the day's AUC this much nearer, on the log scale.
_WORTH_THE_TROUBLE = 0.04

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

    def _can_centre(self, score: Score, paused: Course) -> bool:
        """A first load stays the smallest that will do: no level has yet shown who needs more."""
        (aim, *others), regimen = self.target.criteria, score.regimen
        return (
            bool(self.outlook.given)
            and (aim.measure == AUC24 and not others)
            and 0 < aim.at_least <= score.medians[AUC24] <= aim.at_most < math.inf
            and (regimen.interval_h <= DAY_H and not regimen.continuous)
            and paused.pause_h <= DAY_H
        )

    @property
    def _aim(self) -> float:
        (aim,) = self.target.criteria
        return _AIM * math.sqrt(aim.at_least * aim.at_most)

    def _starts(
        self, usual: Course, paused: Course, opening: Medians, score: Score
    ) -> list[Course]:
        """Return the ways to start, the plainest first. None doses into a level past caution."""
        step_h, content = self.formulary.pause_step_h, [self._aim]
        # A regimen that goes on is left alone near its steady state, or it would be mended daily.
        if self.current and self.current.same_order(score.regimen):
            content.append(score.medians[AUC24])
        # A change to a longer interval can take effect when the next dose was due.
        due_h = self.outlook.due_h(self.current.interval_h) if self.current else usual.start_h
        early = (
            replace(usual, start_h=start_h, pause_h=0.0)
            for start_h in np.arange(due_h, usual.start_h - _LIMIT_STEP_H, step_h).tolist()
        )
        starts = [usual, *filter(self.allows, early)]
        if opening[AUC24] < (1 - _WORTH_THE_TROUBLE) * min(content):
            starts += self._loads(usual)
        elif opening[AUC24] > min(NEAR * max(content), self.target.criteria[0].at_most):
            pauses_h = np.arange(1, usual.regimen.interval_h // step_h + 1) * step_h
            starts += [_delayed(usual, pause_h) for pause_h in pauses_h.tolist()]
        if (caution := _trough_ceiling(self.cautions)) < math.inf and len(starts) > 1:
            starts = [each for each in starts if self._level(each.start_h) <= caution]
        return list(dict.fromkeys([*starts, paused] if len(starts) > 1 else [paused]))

    def _centred(self, starts: dict[int, list[Course]]) -> dict[int, Course]:
        """Choose by the day from the earliest start. No extra drug may overshoot the day after."""
        tried = [
            (index, course, min(each.start_h for each in own))
            for index, own in starts.items()
            if len(own) > 1
            for course in own
        ]
        chosen = {index: (math.inf, own[0]) for index, own in starts.items()}
        if tried:
            plans = [course.doses(from_h + 2 * DAY_H) for _, course, from_h in tried]
            probes = [
                tuple(Probe("auc", from_h + day, from_h + day + DAY_H) for day in (0.0, DAY_H))
                for *_, from_h in tried
            ]
            days = median(self.outlook.planned(plans, probes)).tolist()
            for (index, course, _), (first, second) in zip(tried, days, strict=True):
                plain = starts[index][0]
                extra = course.load_mg or course.start_h < plain.start_h
                if extra and second > self.target.criteria[0].at_most:
                    continue
                miss = abs(math.log(first / self._aim)) - _WORTH_THE_TROUBLE * (course is plain)
                if miss < chosen[index][0]:
                    chosen[index] = miss, course
        return {index: course for index, (_, course) in chosen.items()}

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


def _delayed(course: Course, delay_h: float) -> Course:
    return replace(course, start_h=course.start_h + delay_h, pause_h=course.pause_h + delay_h)


def _trough_ceiling(criteria: Sequence[Criterion]) -> float:
    return min((c.at_most for c in criteria if c.measure == TROUGH), default=math.inf)
