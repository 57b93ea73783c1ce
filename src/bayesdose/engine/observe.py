"""Predictions and log densities, from the states at the observations."""

import math

from bayesdose.engine import rows
from bayesdose.engine.native import LANES, call, inner, offset, row
from bayesdose.engine.status import NOT_FINITE, OK
from bayesdose.engine.workspace import Schedule, Workspace


@inner
def observe_one(
    work: Workspace, schedule: Schedule, channel: int, index: int, purpose: int
) -> bool:
    """Work on each lane's observation of that index in a channel. Return whether any has one.

    `work.position` gets their places among the lanes' observations, or -1.
    """
    program, plan = work.program, work.plan
    size, observed = program.states, program.observed_rows
    states, held = work.gathered, row(work.gathered, size)
    facts = row(held, observed)
    result = row(facts, rows.FACT_ROWS)
    found = False
    for lane in range(LANES):
        bounds = offset(
            plan.channel_observations, schedule.subjects[lane] * program.channels + channel
        )
        work.position[lane] = -1
        if bounds[0] + index >= bounds[1]:
            continue
        found, source = True, plan.observation_row[bounds[0] + index]
        work.position[lane] = plan.row_observation[source]
        first_state = schedule.seen[work.position[lane] * LANES + lane] * size * LANES + lane
        first_held = plan.row_block[source] * program.held_rows + program.held_observed
        work.origins[lane], work.origins[LANES + lane] = first_state, first_held * LANES + lane
        for i in range(size):
            states[i * LANES + lane] = work.states[first_state + i * LANES]
        for i in range(observed):
            held[i * LANES + lane] = work.held[(first_held + i) * LANES + lane]
        facts[rows.OBSERVED_TIME * LANES + lane] = plan.time[source]
        facts[rows.LEVEL * LANES + lane] = plan.value[source]
        facts[rows.CENSOR * LANES + lane] = plan.censor[source]
    if not found:
        return False

    d_states, d_held = work.d_gathered, row(work.d_gathered, size)
    kernel = program.observe[channel * rows.PURPOSES + purpose]
    call(kernel, states, held, facts, result, d_states, d_held)
    has_level = channel % rows.CHANNELS != rows.UNMEASURED and purpose != rows.SENSITIVITY
    for lane in range(LANES):
        if work.position[lane] < 0:
            continue
        density = result[rows.LOG_DENSITY * LANES + lane] if has_level else 0.0
        density = density if density < math.inf else -math.inf
        work.log_likelihood[lane] += density
        if work.status[lane] == OK and not math.isfinite(result[rows.VALUE * LANES + lane]):
            work.status[lane] = NOT_FINITE
        if purpose == rows.PREDICT:
            kept = offset(work.results, work.position[lane] * rows.RESULT_ROWS * LANES + lane)
            for i in range(rows.LOG_DENSITY):
                kept[i * LANES] = result[i * LANES + lane]
            kept[rows.LOG_DENSITY * LANES] = density
            continue
        for i in range(size):
            work.d_states[work.origins[lane] + i * LANES] += d_states[i * LANES + lane]
        for i in range(observed):
            work.d_held[work.origins[LANES + lane] + i * LANES] += d_held[i * LANES + lane]
    return True


@inner
def observe_all(work: Workspace, schedule: Schedule, purpose: int, levels_only: bool) -> None:
    for channel in range(work.program.channels):
        if not (levels_only and channel % rows.CHANNELS == rows.UNMEASURED):
            index = 0
            while observe_one(work, schedule, channel, index, purpose):
                index += 1
