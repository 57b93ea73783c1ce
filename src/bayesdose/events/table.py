"""Events as a frozen value: columns of numbers that have been checked against one model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum
from functools import cached_property

import numpy as np

from bayesdose.arrays import Bools, Floats, Ints
from bayesdose.findings import Finding

MODELLED_RATE = -1.0
MODELLED_DURATION = -2.0


class Evid(IntEnum):
    OBSERVATION = 0
    DOSE = 1
    OTHER = 2
    RESET = 3
    RESET_AND_DOSE = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class Events:
    """Rows grouped by subject, in the order in which they act, and in the model's units.

    Subject `i` owns rows `starts[i]:starts[i + 1]`, at least one. Within a subject, time goes
    back only at a reset. Dose columns are zero on other rows.
    """

    ids: tuple[str, ...]
    starts: Ints
    # The row in the user's table, counted as in a spreadsheet. Sorting by it gives input order.
    source_row: Ints
    time: Floats
    evid: Ints
    amount: Floats
    # Positive, zero, MODELLED_RATE or MODELLED_DURATION. A row has a rate or a duration, not both.
    rate: Floats
    duration: Floats
    # Index into the model's routes.
    route: Ints
    interval: Floats
    additional: Ints
    steady_state: Ints
    # Index into the model's outputs, on observation rows.
    output: Ints
    # NaN where there is no level to fit: a prediction row, MDV 1, or not an observation.
    value: Floats
    # 1: below `value`; -1: above it; 0: measured.
    censor: Ints
    # (row, covariate), in the model's order, with gaps filled by each covariate's own rule.
    covariates: Floats
    # Which of `covariates` were such gaps. None where there were none, or it is not known.
    filled: Bools | None = None
    # What the reader of the table wants its user to know.
    findings: tuple[Finding, ...] = ()
    # The table's comments, by source row.
    comments: Mapping[int, str] = field(default_factory=dict)
    # Where TIME was a date and time: each subject's time zero, by ID.
    origins: Mapping[str, datetime] = field(default_factory=dict)

    @cached_property
    def subject(self) -> Ints:
        """Each row's index into `ids`."""
        return np.repeat(np.arange(len(self.ids)), np.diff(self.starts))


def is_dose(evid: Ints) -> Bools:
    return np.asarray((evid == Evid.DOSE) | (evid == Evid.RESET_AND_DOSE))


def is_reset(evid: Ints) -> Bools:
    return np.asarray(evid >= Evid.RESET)
