"""Levels as an assay reports them: the value or, beyond a limit, that limit."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesdose.arrays import Bools, Floats, Ints
from bayesdose.events.table import Events


@dataclass(frozen=True, eq=False)
class Readings:
    """`value` is the limit of a censored level. A limit is infinite where there was none."""

    value: Floats
    censor: Ints
    lower: Floats
    upper: Floats

    @classmethod
    def of(cls, events: Events) -> Self:
        """Return an entry for each row."""
        value, censor, output = events.value, events.censor, events.output
        lower = _lower_limits(value, censor == 1, output)
        return cls(value, censor, lower, -_lower_limits(-value, censor == -1, output))

    def __getitem__(self, chosen: Ints | Bools | slice) -> Self:
        return type(self)(*(each[chosen] for each in vars(self).values()))

    def reported(self, levels: Floats) -> Floats:
        """Return what the assay would report for other levels in their place, on the last axis."""
        return np.clip(levels, self.lower, self.upper)

    def chance_between(self, below: Floats, low: Floats | float, high: Floats | float) -> Floats:
        """Return the chance that each censored level lies between two points of its forecast.

        All three are cumulative probabilities, and `below` is that of the limit.
        """
        start = np.where(self.censor == 1, 0.0, below)
        end = np.where(self.censor == 1, below, 1.0)
        overlap = (np.minimum(end, high) - np.maximum(start, low)).clip(0)
        return np.asarray(overlap / (end - start).clip(1e-300))


def _lower_limits(value: Floats, censored: Bools, output: Ints) -> Floats:
    """A table states a limit only where it was hit. Others take the highest that they passed."""
    limits = np.full(len(value), -np.inf)
    for index in np.unique(output[censored]):
        own = output == index
        stated = np.append(-np.inf, np.unique(value[own & censored]))
        limits[own] = stated[np.searchsorted(stated, value[own], side="right") - 1]
    return limits
