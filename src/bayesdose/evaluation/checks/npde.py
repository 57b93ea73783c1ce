"""Normalised prediction distribution errors (Brendel et al. 2006; Nguyen et al. 2012 if censored).

The observed levels are treated exactly as one more replicate: they share in the mean and the
covariance, and are censored and filled in alike. So under the true model each rank is uniform,
however many levels a subject has.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesdose.arrays import Floats
from bayesdose.evaluation.checks.fitted import normal_score
from bayesdose.evaluation.checks.levels import Levels

# A covariance needs more replicates than levels, so a longer record is taken in runs.
_LONGEST_RUN = 100
_FEWEST_REPLICATES = 20
SIGNIFICANT = 0.005
# In a large study, departures that are too small to matter are significant too.
_LARGE_MEAN, _LARGE_SD_RATIO = 0.1, 1.1


@dataclass(frozen=True, slots=True)
class Errors:
    """Errors that should be standard normal, with two-sided tests of their mean and spread."""

    n: int
    mean: float
    sd: float
    # Beyond ±1.96, where 5% belong.
    outside: float
    p_mean: float
    p_sd: float

    @classmethod
    def of(cls, errors: Floats) -> Self:
        from scipy.special import chdtr, ndtr

        errors = errors[~np.isnan(errors)]
        if (n := len(errors)) < 2:
            return cls(n, *[math.nan] * 5)
        mean, sd = float(errors.mean()), float(errors.std(ddof=1))
        below = float(chdtr(n - 1, (n - 1) * sd**2))
        p_mean = 2 * float(ndtr(-abs(mean) * math.sqrt(n)))
        return cls(
            n, mean, sd, float((abs(errors) > 1.96).mean()), p_mean, 2 * min(below, 1 - below)
        )

    @property
    def biased(self) -> bool:
        return self.p_mean < SIGNIFICANT and abs(self.mean) > _LARGE_MEAN

    @property
    def wrong_spread(self) -> bool:
        return self.p_sd < SIGNIFICANT and not 1 / _LARGE_SD_RATIO < self.sd < _LARGE_SD_RATIO


def npde(levels: Levels, simulated: Floats, seed: int) -> Floats:
    """`simulated` is (replicate, level). A subject that could hardly be simulated gets NaN."""
    rng = np.random.default_rng([seed, 0, 3])
    values = np.column_stack([levels.value, simulated.T])
    for index in np.flatnonzero(np.isfinite(levels.lower) | np.isfinite(levels.upper)):
        for side, limit in ((1, levels.lower[index]), (-1, levels.upper[index])):
            beyond = side * values[index] < side * limit
            pool = values[index, beyond]
            beyond[0] = levels.censor[index] == side
            if len(pool):
                values[index, beyond] = rng.choice(pool, beyond.sum())
    place = np.arange(len(levels)) - np.searchsorted(levels.subject, levels.subject)
    runs = np.split(values, np.flatnonzero(place % _LONGEST_RUN == 0)[1:])
    return normal_score(np.concatenate([_ranks(run, rng) for run in runs]))


def _ranks(values: Floats, rng: np.random.Generator) -> Floats:
    """Decorrelate (level, replicate) values, and return where the first replicate lies in each."""
    values = values[:, ~np.isnan(values).any(axis=0)]
    if values.shape[1] < _FEWEST_REPLICATES:
        return np.full(len(values), np.nan)
    # QR is Cholesky decorrelation without squaring the condition number.
    scores, triangle = np.linalg.qr((values - values.mean(axis=1, keepdims=True)).T)
    scores *= np.sign(triangle.diagonal())
    below, tied = (scores < scores[0]).sum(axis=0), (scores == scores[0]).sum(axis=0)
    return np.asarray((below + rng.integers(tied) + 0.5) / len(scores))
