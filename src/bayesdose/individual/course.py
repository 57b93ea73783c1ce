"""Bands at any times of a patient's recorded course, or after it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayesdose.arrays import Floats
from bayesdose.errors import InputError
from bayesdose.events.build import Level, append, hide_levels, select
from bayesdose.events.table import Events, Evid, is_reset
from bayesdose.individual.averaging import Average
from bayesdose.individual.bands import Bands, bands
from bayesdose.individual.posterior import Posterior

MOST_TIMES = 20_000


def course_bands(
    mixture: Average,
    times: Sequence[float] | Floats,
    output: int = 0,
    levels: tuple[float, ...] = (0.05, 0.5, 0.95),
) -> Bands:
    """Times are on the clock that the last reset started. The last occasion carries on."""
    grid = np.asarray(times, dtype=np.float64).ravel()
    if not 0 < len(grid) <= MOST_TIMES or not np.isfinite(grid).all():
        problem = "they are missing, too many or not finite"
        raise InputError("Times", problem, f"Give 1 to {MOST_TIMES:,} numbers")
    rows = [Level(time, output=output) for time in grid.tolist()]
    return bands(mixture, [_with_rows(each, rows) for each in mixture.posteriors], levels)


def _with_rows(posterior: Posterior, rows: list[Level]) -> Events:
    events = hide_levels(select(posterior.events, posterior.subject))
    # The table's own observation rows stay as marks, since they may carry a covariate's change.
    evid = np.where(events.evid == Evid.OBSERVATION, Evid.OTHER, events.evid)
    first = float(events.time[0])
    if not is_reset(events.evid).any() and min(row.time for row in rows) < first:
        problem = f"the record begins at time {first:g}"
        raise InputError("Times", problem, "Ask for none before it")
    return append(replace(events, evid=evid), posterior.model, rows)
