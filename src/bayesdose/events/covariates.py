"""A covariate's value where it was not measured, by its `between_rows` rule."""

import numpy as np

from bayesdose.arrays import Floats, Ints
from bayesdose.model.definition import BetweenRows


def values_at(times: Floats, known_times: Floats, known: Floats, rule: BetweenRows) -> Floats:
    """Sample one sorted timeline, or a column of each. Beyond its ends, the nearest value holds."""
    after = np.searchsorted(known_times, times, side="right")
    before, after = np.maximum(after - 1, 0), np.minimum(after, len(known) - 1)
    after = np.where(known_times[before] >= times, before, after)
    return _between(times, known_times, known, before, after, rule)


def fill_gaps(
    values: Floats, time: Floats, subject: Ints, clock: Ints, rule: BetweenRows
) -> Floats:
    """Fill NaN from the same subject's rows. It stays where the subject has no value at all.

    Rows on the same `clock` (between two resets) come first: a visit's weight, entered on its
    second row, belongs to its first row too.
    """
    filled = values.copy()
    for group in (clock, subject):
        gaps, known = np.flatnonzero(np.isnan(filled)), np.flatnonzero(~np.isnan(values))
        if not len(gaps) or not len(known):
            break
        position = np.searchsorted(known, gaps)
        before = known[np.maximum(position - 1, 0)]
        after = known[np.minimum(position, len(known) - 1)]
        before = np.where(group[before] == group[gaps], before, after)
        after = np.where(group[after] == group[gaps], after, before)
        if group is clock:
            found = _between(time[gaps], time, values, before, after, rule)
        else:
            # Times on different clocks cannot be compared.
            found = values[after if rule == "next" else before]
        filled[gaps] = np.where(group[before] == group[gaps], found, np.nan)
    return filled


def _between(
    times: Floats, known_times: Floats, known: Floats, before: Ints, after: Ints, rule: BetweenRows
) -> Floats:
    if rule != "linear":
        return known[before if rule == "previous" else after]
    span = known_times[after] - known_times[before]
    share = np.divide(times - known_times[before], span, out=np.zeros(len(span)), where=span > 0)
    return np.asarray(known[before] + (share * (known[after] - known[before]).T).T)
