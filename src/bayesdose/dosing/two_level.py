"""The Sawchuk-Zaske method: one compartment's parameters from two levels in one interval."""

import math
from dataclasses import dataclass

from bayesdose.dosing.regimens import DAY_H


@dataclass(frozen=True, slots=True, kw_only=True)
class TwoLevelFit:
    """`peak` is at the end of the infusion. Without an interval there is no trough or AUC24."""

    k_per_h: float
    peak: float
    trough: float | None
    volume_l: float
    auc24: float | None

    @property
    def half_life_h(self) -> float:
        return math.log(2) / self.k_per_h

    @property
    def clearance_l_per_h(self) -> float:
        return self.k_per_h * self.volume_l


def sawchuk_zaske(
    amount_mg: float,
    over_h: float,
    first: tuple[float, float],
    second: tuple[float, float],
    interval_h: float | None = None,
    before_mg_l: float | None = None,
) -> TwoLevelFit:
    """Fit two falling levels, each as (hours from the start of the dose, mg/L).

    `before_mg_l` is the level before the dose: zero for a first dose. Left out, the patient is
    taken to be at steady state on `interval_h`. The AUC24 is always that of steady state.
    """
    (first_h, high), (second_h, low) = first, second
    if not (over_h <= first_h < second_h and 0 < low < high):
        raise ValueError("the levels must follow the infusion, and the second must be the lower")
    k = math.log(high / low) / (second_h - first_h)
    peak = high * math.exp(k * (first_h - over_h))
    trough = None if interval_h is None else low * math.exp(-k * (interval_h - second_h))
    before = trough if before_mg_l is None else before_mg_l
    if before is None:
        raise ValueError("the level before the dose or the interval must be known")
    # The share of the dose that is still in the body when the infusion ends.
    retained = -math.expm1(-k * over_h) / (k * over_h) if over_h else 1.0
    volume_l = amount_mg * retained / (peak - before * math.exp(-k * over_h))
    auc24 = None if interval_h is None else amount_mg * DAY_H / interval_h / (k * volume_l)
    return TwoLevelFit(k_per_h=k, peak=peak, trough=trough, volume_l=volume_l, auc24=auc24)
