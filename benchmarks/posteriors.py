"""Summaries of draws, and the check that two samplers found the same posterior."""

import math
from collections.abc import Mapping

import numpy as np

Summaries = Mapping[str, Mapping[str, float]]


def summarise(draws: Mapping[str, np.ndarray]) -> Summaries:
    """Every sampler's (chain, draw) arrays are judged by ArviZ."""
    from arviz_stats.base import array_stats

    return {
        name: {
            "q50": float(np.median(each)),
            "sd": float(each.std()),
            "ess_bulk": float(array_stats.ess(each, method="bulk")),
            "r_hat": float(array_stats.rhat(each)),
        }
        for name, each in draws.items()
    }


def assert_same(ours: Summaries, theirs: Summaries) -> None:
    """Each median must lie within five Monte Carlo errors of the other."""
    gaps = {}
    for name, other in theirs.items():
        own = ours[name]
        gaps[name] = abs(own["q50"] - other["q50"]) / own["sd"]
        error = 1.25 * math.sqrt(1 / own["ess_bulk"] + 1 / other["ess_bulk"])
        assert gaps[name] < 5 * error, f"the posteriors of {name} differ: {own} and {other}"
    print(f"  The same posterior: {len(gaps)} medians within {max(gaps.values()):.2f} SD")
