"""The five numbers by which every distribution is reported."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesdose.arrays import Floats


@dataclass(frozen=True, slots=True)
class Summary:
    mean: float
    sd: float
    q05: float
    q50: float
    q95: float

    @classmethod
    def of(cls, draws: Floats, weights: Floats | None = None) -> Self:
        """Summarise a vector of draws. Weights need not sum to one."""
        mean = np.average(draws, weights=weights)
        sd = np.sqrt(np.average((draws - mean) ** 2, weights=weights))
        return cls(float(mean), float(sd), *quantiles(draws, (0.05, 0.5, 0.95), weights).tolist())


def quantiles(draws: Floats, levels: tuple[float, ...], weights: Floats | None = None) -> Floats:
    """Return quantiles over the first axis of the draws, one row per level."""
    if weights is None:
        return np.asarray(np.quantile(draws, levels, axis=0))
    return np.asarray(np.quantile(draws, levels, axis=0, weights=weights, method="inverted_cdf"))
