"""A whole history, forward to its states and backward to the slopes in its parameters."""

from bayesdose.engine import rows
from bayesdose.engine.blocks import run_block_adjoint, settle_block, solve_cycle
from bayesdose.engine.layout import lay_out, lay_out_adjoint
from bayesdose.engine.native import LANES, call, clear_rows, inner, offset, row
from bayesdose.engine.plan import ADD, CONTINUE, CYCLE, RESET
from bayesdose.engine.status import IMPOSSIBLE_PARAMETER
from bayesdose.engine.workspace import Schedule, Workspace


@inner
def _gather_effects(work: Workspace, schedule: Schedule, block: int) -> None:
    places = offset(schedule.places, block * work.program.effects * LANES)
    for i in range(work.program.effects * LANES):
        work.block_effects[i] = work.effects[places[i] * LANES + i % LANES]


@inner
def forward(work: Workspace, schedule: Schedule, recording: bool) -> None:
    """Fill in the states. A schedule whose doses move must be the workspace's own."""
    program, size = work.program, work.program.states
    for lane in range(LANES):
        work.status[lane], work.log_likelihood[lane] = schedule.status[lane], 0.0
    for block in range(schedule.blocks[0]):
        _gather_effects(work, schedule, block)
        held = row(work.held, block * program.held_rows)
        covariates = row(schedule.covariates, block * program.covariate_rows)
        call(program.prepare, work.population, work.block_effects, covariates, held)
        for lane in range(LANES):
            if held[rows.POSSIBLE * LANES + lane] != 1:
                work.status[lane] = IMPOSSIBLE_PARAMETER
    if program.moving:
        lay_out(work)

    work.tape_used = 0
    for block in range(schedule.blocks[0]):
        first, kinds = schedule.blocks[block + 1], offset(schedule.kinds, block * LANES)
        start = row(work.states, first * size)
        initial = row(work.held, block * program.held_rows + rows.INITIAL)
        before_cycle = row(work.states, (schedule.blocks[block] - 1) * size)
        for i in range(size * LANES):
            kind = kinds[i % LANES]
            start[i] = initial[i] if kind in (RESET, CYCLE) else start[i - size * LANES]
            if kind == ADD:
                start[i] += before_cycle[i]
        work.recording = recording
        for lane in range(LANES):
            work.unsettled[lane] = kinds[lane] == CYCLE
            work.recording |= work.unsettled[lane]
        work.tape_ends[first] = work.tape_used if recording else 0
        settle_block(work, schedule, block)
    work.recording = work.tape_used = 0


@inner
def clear_slopes(work: Workspace, schedule: Schedule) -> None:
    blocks = schedule.blocks[0]
    clear_rows(work.d_states, schedule.blocks[blocks + 1] * work.program.states)
    clear_rows(work.d_held, blocks * work.program.held_rows)


@inner
def backward(work: Workspace, schedule: Schedule) -> None:
    """Carry the slopes that observations left in the states back to population and effects."""
    program, size = work.program, work.program.states
    for block in range(schedule.blocks[0] - 1, -1, -1):
        kinds = offset(schedule.kinds, block * LANES)
        d_end = row(work.d_states, (schedule.blocks[block + 2] - 1) * size)
        for lane in range(LANES):
            # At a fixed point, a change acts once in every earlier cycle.
            if kinds[lane] == CYCLE:
                solve_cycle(work, block, lane, offset(d_end, lane), True)
        run_block_adjoint(work, schedule, block)
        d_start = row(work.d_states, schedule.blocks[block + 1] * size)
        d_initial = row(work.d_held, block * program.held_rows + rows.INITIAL)
        d_before_cycle = row(work.d_states, (schedule.blocks[block] - 1) * size)
        for i in range(size * LANES):
            kind = kinds[i % LANES]
            if kind == RESET:
                d_initial[i] += d_start[i]
            if kind in (CONTINUE, ADD):
                d_start[i - size * LANES] += d_start[i]
            if kind == ADD:
                d_before_cycle[i] += d_start[i]
    if program.moving:
        lay_out_adjoint(work)

    clear_rows(work.d_population, program.parameters)
    clear_rows(work.d_effects, work.width)
    for block in range(schedule.blocks[0]):
        _gather_effects(work, schedule, block)
        call(
            program.prepare_adjoint,
            work.population,
            work.block_effects,
            row(schedule.covariates, block * program.covariate_rows),
            row(work.d_held, block * program.held_rows),
            work.d_population,
            work.d_block_effects,
        )
        places = offset(schedule.places, block * program.effects * LANES)
        for i in range(program.effects * LANES):
            work.d_effects[places[i] * LANES + i % LANES] += work.d_block_effects[i]
