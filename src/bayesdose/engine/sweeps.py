"""A whole history, forward to its states and backward to the slopes in its parameters."""

from bayesdose.engine import rows
from bayesdose.engine.blocks import run_block, run_block_adjoint, settle_block, solve_cycle
from bayesdose.engine.layout import lay_out, lay_out_adjoint
from bayesdose.engine.native import (
    LANES,
    FloatPointer,
    IntPointer,
    add_rows,
    call,
    clear_rows,
    copy_rows,
    inner,
    offset,
    row,
)
from bayesdose.engine.plan import ADD, CONTINUE, CYCLE, RESET
from bayesdose.engine.status import IMPOSSIBLE_PARAMETER
from bayesdose.engine.workspace import Schedule, Workspace


@inner
def _block_effects(work: Workspace, schedule: Schedule, block: int) -> FloatPointer:
    if not work.program.occasions:
        return work.effects
    places = offset(schedule.places, block * work.program.effects * LANES)
    for i in range(work.program.effects * LANES):
        work.block_effects[i] = work.effects[places[i] * LANES + i % LANES]
    return work.block_effects


@inner
def _all_are(kinds: IntPointer, kind: int) -> bool:
    same = True
    for lane in range(LANES):
        same &= kinds[lane] == kind
    return same


@inner
def _prepare(work: Workspace, schedule: Schedule) -> None:
    program, status = work.program, work.status
    clear_rows(work.log_likelihood, 1)
    for lane in range(LANES):
        status[lane] = schedule.status[lane]
    for block in range(schedule.blocks[0]):
        held = row(work.held, block * program.held_rows)
        covariates = row(schedule.covariates, block * program.covariate_rows)
        effects = _block_effects(work, schedule, block)
        memo = row(work.block_memos, block * program.block_memo_rows)
        call(program.prepare, work.population, effects, covariates, held, memo)
        for lane in range(LANES):
            if held[rows.POSSIBLE * LANES + lane] != 1:
                status[lane] = IMPOSSIBLE_PARAMETER
    if program.moving:
        lay_out(work)


@inner
def forward(work: Workspace, schedule: Schedule, recording: bool) -> None:
    """Fill in the states. A schedule whose doses move must be the workspace's own."""
    program, size = work.program, work.program.states
    _prepare(work, schedule)
    work.tape_used = 0
    for block in range(schedule.blocks[0]):
        first, kinds = schedule.blocks[block + 1], offset(schedule.kinds, block * LANES)
        start = row(work.states, first * size)
        initial = row(work.held, block * program.held_rows + rows.INITIAL)
        work.recording, work.tape_ends[first] = recording, work.tape_used if recording else 0
        if _all_are(kinds, CONTINUE) or _all_are(kinds, RESET):
            copy_rows(initial if kinds[0] == RESET else row(start, -size), start, size)
            run_block(work, schedule, block)
            continue
        before_cycle = row(work.states, (schedule.blocks[block] - 1) * size)
        for lane in range(LANES):
            kind = kinds[lane]
            for i in range(lane, size * LANES, LANES):
                start[i] = initial[i] if kind in (RESET, CYCLE) else start[i - size * LANES]
                if kind == ADD:
                    start[i] += before_cycle[i]
            work.unsettled[lane] = kind == CYCLE
            work.recording |= kind == CYCLE
        settle_block(work, schedule, block)
    work.recording = work.tape_used = 0


@inner
def clear_slopes(work: Workspace, schedule: Schedule) -> None:
    blocks = schedule.blocks[0]
    clear_rows(work.d_states, schedule.blocks[blocks + 1] * work.program.states)
    clear_rows(work.d_held, blocks * work.program.held_rows)


@inner
def _prepare_adjoint(work: Workspace, schedule: Schedule) -> None:
    program = work.program
    if program.moving:
        lay_out_adjoint(work)
    clear_rows(work.d_population, program.parameters)
    clear_rows(work.d_effects, work.width)
    for block in range(schedule.blocks[0]):
        call(
            program.prepare_adjoint,
            work.population,
            _block_effects(work, schedule, block),
            row(schedule.covariates, block * program.covariate_rows),
            row(work.d_held, block * program.held_rows),
            work.d_population,
            work.d_block_effects if program.occasions else work.d_effects,
            row(work.block_memos, block * program.block_memo_rows),
        )
        places = offset(schedule.places, block * program.effects * LANES)
        for i in range(program.effects * LANES * program.occasions):
            work.d_effects[places[i] * LANES + i % LANES] += work.d_block_effects[i]
            work.d_block_effects[i] = 0.0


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
        if _all_are(kinds, CONTINUE) or _all_are(kinds, RESET):
            add_rows(d_start, d_initial if kinds[0] == RESET else row(d_start, -size), size)
            continue
        d_before_cycle = row(work.d_states, (schedule.blocks[block] - 1) * size)
        for lane in range(LANES):
            for i in range(lane, size * LANES, LANES):
                if kinds[lane] == RESET:
                    d_initial[i] += d_start[i]
                if kinds[lane] in (CONTINUE, ADD):
                    d_start[i - size * LANES] += d_start[i]
                if kinds[lane] == ADD:
                    d_before_cycle[i] += d_start[i]
    _prepare_adjoint(work, schedule)
