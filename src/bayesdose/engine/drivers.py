"""The ways into the compiled engine. They are the same for every model, and cached on disk."""

import math

from bayesdose.engine import rows
from bayesdose.engine.exposure import ABOVE, Scan, scan_window
from bayesdose.engine.layout import choose_subjects, lay_out
from bayesdose.engine.native import (
    LANES,
    FloatPointer,
    IntPointer,
    Record,
    compiled,
    inner,
    offset,
    record_at,
)
from bayesdose.engine.observe import observe_all, observe_one
from bayesdose.engine.status import NOT_FINITE, OK
from bayesdose.engine.sweeps import backward, clear_slopes, forward
from bayesdose.engine.workspace import Schedule, Workspace

LAY_OUT, LIKELIHOOD, GRADIENT, PREDICTIONS, SENSITIVITIES, EXPOSURE = range(6)


class Job(Record):
    """Cases to run, in the given order, and room for what is asked of them."""

    task: int
    count: int
    order: IntPointer
    subjects: IntPointer
    # A stride of zero gives every case the same values.
    population: FloatPointer
    population_stride: int
    effects: FloatPointer
    effects_stride: int
    status: IntPointer
    # Log-likelihoods (case,), predictions (result row, entry) or exposures (case, window, total).
    values: FloatPointer
    # Where each case's entries begin.
    starts: IntPointer
    d_population: FloatPointer
    d_effects: FloatPointer
    # The address of a Scan, for exposure.
    scan: int


class Cohort(Record, changing=()):
    """Every subject once, in groups of eight. `subjects` is -1 in an empty lane."""

    groups: int
    subjects: IntPointer
    # The same, with empty lanes repeating a subject.
    filled: IntPointer
    # The address of each group's schedule, unless doses move.
    schedules: IntPointer


# Kept on disk, so that a first fit need not compile again what a first dose has compiled.
@compiled
def _likelihood(work: Workspace, schedule: Schedule, with_gradient: bool) -> None:
    forward(work, schedule, with_gradient)
    if with_gradient:
        clear_slopes(work, schedule)
    observe_all(work, schedule, rows.FIT if with_gradient else rows.PREDICT, True)
    if with_gradient:
        backward(work, schedule)
    for lane in range(LANES):
        total = work.log_likelihood[lane]
        for i in range(work.program.parameters * with_gradient):
            total += work.d_population[i * LANES + lane]
        for i in range(work.width * with_gradient):
            total += work.d_effects[i * LANES + lane]
        if work.status[lane] == OK and not math.isfinite(total):
            work.status[lane] = NOT_FINITE
        if work.status[lane] != OK:
            work.log_likelihood[lane] = -math.inf


@compiled
def cohort_gradient(cohort: Cohort, work: Workspace, group: int) -> None:
    """Read the workspace's population and effects; write its log-likelihood, slopes and status."""
    schedule = record_at(cohort.schedules[group], Schedule)
    if work.program.moving:
        choose_subjects(work, offset(cohort.filled, group * LANES))
        schedule = work.schedule
    _likelihood(work, schedule, True)


@inner
def _keep_slopes(work: Workspace, job: Job, lane: int, entry: int) -> None:
    factor = 1.0 if work.status[lane] == OK else math.nan
    for i in range(work.program.parameters):
        slope = work.d_population[i * LANES + lane]
        job.d_population[entry * work.program.parameters + i] = factor * slope
    for i in range(work.width):
        job.d_effects[entry * work.width + i] = factor * work.d_effects[i * LANES + lane]


@inner
def _predict(work: Workspace, job: Job, cases: IntPointer, lanes: int) -> None:
    schedule, entries = work.schedule, job.starts[job.count]
    forward(work, schedule, job.task == SENSITIVITIES)
    observe_all(work, schedule, rows.PREDICT, False)
    for lane in range(lanes):
        first, factor = job.starts[cases[lane]], 1.0 if work.status[lane] == OK else math.nan
        for position in range(job.starts[cases[lane] + 1] - first):
            for i in range(rows.RESULT_ROWS):
                result = work.results[(position * rows.RESULT_ROWS + i) * LANES + lane]
                job.values[i * entries + first + position] = factor * result
    for channel in range(work.program.channels if job.task == SENSITIVITIES else 0):
        index = 0
        clear_slopes(work, schedule)
        while observe_one(work, schedule, channel, index, rows.SENSITIVITY):
            backward(work, schedule)
            for lane in range(lanes):
                if work.position[lane] >= 0:
                    _keep_slopes(work, job, lane, job.starts[cases[lane]] + work.position[lane])
            clear_slopes(work, schedule)
            index += 1


@inner
def _expose(work: Workspace, job: Job, cases: IntPointer, lanes: int) -> None:
    scan = record_at(job.scan, Scan)
    totals = ABOVE + scan.thresholds
    forward(work, work.schedule, False)
    for window in range(scan.windows):
        scan_window(work, work.schedule, scan, window)
        for lane in range(lanes):
            for i in range(totals):
                place = (cases[lane] * scan.windows + window) * totals + i
                job.values[place] = scan.totals[i * LANES + lane]


@compiled
def run(work: Workspace, job: Job) -> None:
    program = work.program
    for first in range(0, job.count, LANES):
        cases, lanes = offset(job.order, first), min(LANES, job.count - first)
        for lane in range(LANES):
            case = cases[min(lane, lanes - 1)]
            work.position[lane] = job.subjects[case]
            for i in range(program.parameters):
                work.population[i * LANES + lane] = job.population[case * job.population_stride + i]
            for i in range(work.width):
                work.effects[i * LANES + lane] = job.effects[case * job.effects_stride + i]
        if choose_subjects(work, work.position) and not program.moving:
            for lane in range(LANES):
                work.status[lane] = OK
            lay_out(work)
            for lane in range(LANES):
                work.schedule.status[lane] = work.status[lane]

        if job.task in (LIKELIHOOD, GRADIENT):
            _likelihood(work, work.schedule, job.task == GRADIENT)
            for lane in range(lanes):
                job.values[cases[lane]] = work.log_likelihood[lane]
                if job.task == GRADIENT:
                    _keep_slopes(work, job, lane, cases[lane])
        elif job.task in (PREDICTIONS, SENSITIVITIES):
            _predict(work, job, cases, lanes)
        elif job.task == EXPOSURE:
            _expose(work, job, cases, lanes)
        for lane in range(lanes):
            job.status[cases[lane]] = work.status[lane]
