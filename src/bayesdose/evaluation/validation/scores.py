"""Errors, coverage and a proper score of forecasts, each with an interval over patients."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesdose.arrays import Bools, Floats, Ints
from bayesdose.errors import InputError
from bayesdose.evaluation.bootstrap import Figure, Resampling, figure
from bayesdose.evaluation.readings import Readings
from bayesdose.evaluation.validation.forecasts import Forecasts

METRICS = (
    *("mpe", "mae", "rmse", "relative_mpe", "relative_mae", "relative_rmse"),
    *("within_tolerance", "coverage_50", "coverage_90", "crps"),
)
NOMINAL = tuple(step / 10 for step in range(1, 10))
_CHANCE_BINS = 5
_UNKNOWN = Figure(math.nan, math.nan, math.nan)


@dataclass(frozen=True, slots=True)
class Tolerance:
    """A forecast is close enough if it is within either of these of the level."""

    relative: float = 0.2
    absolute: float = 0.0

    def __post_init__(self) -> None:
        if not (0 <= self.relative < 1 and 0 <= self.absolute < math.inf):
            remedy = "Give a fraction of the level, such as 0.2, and an amount of zero or more"
            raise InputError("Tolerance", "it is out of range", remedy)


@dataclass(frozen=True)
class Scores:
    """Each of METRICS reads as an attribute, and with its interval from `figures`."""

    n: int
    subjects: int
    figures: Mapping[str, Figure]

    def __getattr__(self, name: str) -> float:
        if name not in METRICS:
            raise AttributeError(name)
        return self.figures[name].value

    def to_dict(self) -> dict[str, Any]:
        values = {name: each.value for name, each in self.figures.items()}
        intervals = {name: (each.low, each.high) for name, each in self.figures.items()}
        return {"n": self.n, "subjects": self.subjects, **values, "intervals": intervals}


@dataclass(frozen=True, slots=True)
class Reliability:
    """How often something happened that was given a chance."""

    stated: float
    observed: Figure
    n: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Scorer:
    """`subject` and `observed` have an entry for each level of `forecasts`.

    A forecast is scored as the assay would report it, so one beyond a limit counts as that limit.
    """

    forecasts: Forecasts
    subject: Ints
    observed: Readings
    tolerance: Tolerance
    seed: int

    def levels(self, stage: int) -> Bools:
        """Every level is scored a priori, and a posteriori each that had a level to go on."""
        return np.asarray(self.forecasts.known >= stage)

    def scores(self, method: int, stage: int, among: Bools | bool = True) -> Scores:
        chosen = self.levels(stage) & among
        if not chosen.any():
            return Scores(0, 0, dict.fromkeys(METRICS, _UNKNOWN))
        forecast, pit, crps = (
            self.forecasts.column(name, method, stage)[chosen]
            for name in ("forecast", "pit", "crps")
        )
        readings, mean = self.observed[chosen], self._resampling(chosen).mean
        observed = readings.value
        error = readings.reported(forecast) - observed
        relative = error / np.where(observed > 0, observed, np.nan)
        allowed = np.maximum(self.tolerance.relative * np.abs(observed), self.tolerance.absolute)
        replicates = (
            *(mean(error), mean(np.abs(error)), np.sqrt(mean(error**2))),
            *(mean(relative), mean(np.abs(relative)), np.sqrt(mean(relative**2))),
            mean(np.abs(error) <= allowed),
            *(mean(_covered(readings, pit, nominal)) for nominal in (0.5, 0.9)),
            mean(crps),
        )
        figures = dict(zip(METRICS, map(figure, replicates), strict=True))
        return Scores(int(chosen.sum()), len(np.unique(self.subject[chosen])), figures)

    def crps_change(self, method: int, reference: int, stage: int, chosen: Bools) -> Figure:
        """Return a method's score over that of another on the same levels, less one."""
        if not chosen.any():
            return _UNKNOWN
        mean = self._resampling(chosen).mean
        own, other = (self.forecasts.column("crps", m, stage)[chosen] for m in (method, reference))
        with np.errstate(invalid="ignore", divide="ignore"):
            return figure(mean(own) / mean(other) - 1)

    def coverage(self, method: int, stage: int) -> list[Reliability]:
        """Return how often each central interval held the level."""
        if not (chosen := self.levels(stage)).any():
            return []
        pit = self.forecasts.column("pit", method, stage)[chosen]
        readings, mean = self.observed[chosen], self._resampling(chosen).mean
        return [Reliability(p, figure(mean(_covered(readings, pit, p))), len(pit)) for p in NOMINAL]

    def attainment(self, method: int, stage: int) -> list[Reliability]:
        """Return how often the level was in the target range, by the chance stated for that."""
        chosen = self.levels(stage)
        within = self.forecasts.column("in_target", method, stage)
        stated = self.forecasts.column("p_target", method, stage)
        return reliability(stated[chosen], within[chosen], self.subject[chosen], self.seed)

    def _resampling(self, chosen: Bools) -> Resampling:
        return Resampling.of(self.subject[chosen], self.seed)


def reliability(
    stated: Floats, happened: Floats | Bools, subject: Ints, seed: int
) -> list[Reliability]:
    """Compare chances with what happened, in fifths of the range from 0 to 1."""
    bins = np.clip(stated * _CHANCE_BINS, 0, _CHANCE_BINS - 1).astype(np.int64)
    return [
        Reliability(
            float(stated[own].mean()),
            figure(Resampling.of(subject[own], seed).mean(happened[own])),
            int(own.sum()),
        )
        for own in (bins == each for each in np.unique(bins))
    ]


def _covered(readings: Readings, pit: Floats, nominal: float) -> Floats:
    """A censored level counts by its chance of being inside the interval."""
    censored = readings.chance_between(pit, 0.5 - nominal / 2, 0.5 + nominal / 2)
    return np.where(readings.censor == 0, np.abs(pit - 0.5) <= nominal / 2, censored)
