"""Rank-normalised R-hat and effective sizes (Vehtari et al. 2021), for draws as (chain, draw).

ArviZ gives the same numbers, but importing it takes longer than a small fit.
"""

from dataclasses import asdict
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from bayesdose.arrays import Floats
from bayesdose.population.result import Estimate
from bayesdose.summary import Summary


def estimate(draws: Floats) -> Estimate:
    summary, halves = Summary.of(draws.ravel()), _split(draws)
    scores = _normal_scores(halves)
    folded = _normal_scores(np.abs(halves - np.median(halves)))
    tails = ((halves <= limit).astype(float) for limit in (summary.q05, summary.q95))
    return Estimate(
        **asdict(summary),
        ess_bulk=_effective_size(scores),
        ess_tail=min(map(_effective_size, tails)),
        r_hat=float(max(r_hat(scores), r_hat(folded))),
    )


def r_hat(draws: Floats) -> Floats:
    """Compare the variance of all draws with that within chains. Further axes are kept."""
    length, means = draws.shape[1], draws.mean(axis=1)
    within = np.mean([chain.var(axis=0, ddof=1) for chain in draws], axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.sqrt((length - 1) / length + means.var(axis=0, ddof=1) / within))


def _split(draws: Floats) -> Floats:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


@lru_cache(maxsize=4)
def _scores(count: int) -> Floats:
    """The normal score of each rank from 1 to `count`, in steps of a half, for ties."""
    shares = (np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4)
    return np.array(list(map(NormalDist().inv_cdf, shares.tolist())))


def _normal_scores(draws: Floats) -> Floats:
    _, which, counts = np.unique(draws, return_inverse=True, return_counts=True)
    return np.asarray(_scores(draws.size)[2 * counts.cumsum() - counts - 1][which])


def _effective_size(draws: Floats) -> float:
    """Geyer's initial monotone sequence, over the chains' mean autocovariance."""
    length = draws.shape[1]
    means = draws.mean(axis=1, keepdims=True)
    power = np.abs(np.fft.rfft(draws - means, 2 * length)) ** 2
    autocovariance = np.fft.irfft(power.mean(axis=0))[:length] / length
    total = autocovariance[0] + means.var(ddof=1)
    if not total > 0:
        return 0.0
    correlation = 1 - (autocovariance[0] * length / (length - 1) - autocovariance) / total
    correlation[0] = 1.0
    pairs = correlation[: (length - 1) // 2 * 2].reshape(-1, 2).sum(axis=1)
    last = int(np.argmax(pairs <= 0)) if (pairs <= 0).any() else len(pairs) - 1
    time = 2 * np.minimum.accumulate(pairs[:last]).sum() - 1 + max(correlation[2 * last], 0.0)
    return float(draws.size / max(time, 1 / np.log10(draws.size)))
