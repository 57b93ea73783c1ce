"""Adaptive ODE steps across one slot. Each lane has its own step size and its own method.

An entry of the tape holds a step's state and inputs, the lanes whose slot it ends, and the phase
of the lanes in which it stood.
"""

import math

from bayesdose.engine import rows
from bayesdose.engine.native import (
    LANES,
    FloatPointer,
    add_rows,
    call,
    clear_rows,
    copy_rows,
    inner,
    row,
)
from bayesdose.engine.status import OK, SOLVER_FAILED
from bayesdose.engine.workspace import Workspace


@inner
def restart_solver(work: Workspace) -> None:
    """Forget earlier steps, so that a result never depends on what else was worked out."""
    control = work.control
    clear_rows(control, rows.PEAKS + work.program.states)
    for lane in range(LANES):
        control[rows.TOLERANCE * LANES + lane] = work.tolerance
        control[rows.STEP * LANES + lane] = math.inf


@inner
def _any_is(values: FloatPointer, wanted: int) -> bool:
    found = False
    for lane in range(LANES):
        found |= values[lane] == wanted
    return found


@inner
def _begin(work: Workspace, held: FloatPointer, slot: FloatPointer) -> None:
    step, held_back = row(work.control, rows.STEP), row(work.control, rows.HELD_BACK)
    phase = row(work.control, rows.PHASE)
    clear_rows(row(work.control, rows.ELAPSED), 1)
    clear_rows(row(work.control, rows.ATTEMPTS), 1)
    for lane in range(LANES):
        if slot[rows.DISTURBED * LANES + lane]:
            # A long first step could pass over a brief peak without noticing it.
            step[lane], held_back[lane] = min(step[lane], held[rows.FIRST_STEP * LANES + lane]), 0
        method = rows.STIFF if held_back[lane] >= rows.MOST_HELD_BACK else rows.EXPLICIT
        phase[lane] = method if work.status[lane] == OK else rows.DONE


@inner
def integrate(
    work: Workspace, before: FloatPointer, held: FloatPointer, slot: FloatPointer, now: FloatPointer
) -> None:
    program, control, phase = work.program, work.control, row(work.control, rows.PHASE)
    states, control_rows = program.states, rows.PEAKS + program.states
    new_control = row(control, control_rows)
    _begin(work, held, slot)
    copy_rows(before, now, states)
    while work.tape_used < work.tape_size:
        method = rows.EXPLICIT if _any_is(phase, rows.EXPLICIT) else rows.STIFF
        if not _any_is(phase, method):
            break
        entry = row(work.tape, work.tape_used * work.tape_rows)
        copy_rows(now, entry, states)
        kernel = program.step if method == rows.EXPLICIT else program.stiff_step
        call(kernel, entry, held, slot, control, now, new_control, row(entry, states))
        copy_rows(new_control, control, control_rows)
        work.tape_used += work.recording & _any_is(row(entry, work.tape_rows - 1), method)
    for lane in range(LANES):
        if phase[lane] != rows.DONE:
            work.status[lane] = SOLVER_FAILED


@inner
def integrate_adjoint(work: Workspace, slot: int, held: FloatPointer, d_held: FloatPointer) -> None:
    """Retrace a slot's steps at their recorded sizes. The last takes up any change in its span."""
    program = work.program
    states, slot_rows, first_bolus = program.states, program.slot_rows, rows.RATES + program.dosed
    d_after, d_before, d_step = work.trial, row(work.trial, states), row(work.trial, 2 * states)
    d_slot = row(work.d_inputs, slot * slot_rows)
    clear_rows(d_slot, slot_rows * program.moving)
    copy_rows(row(work.d_states, slot * states), d_after, states)
    for step in range(work.tape_ends[slot] - 1, work.tape_ends[slot - 1] - 1, -1):
        entry = row(work.tape, step * work.tape_rows)
        inputs, ends = row(entry, states), row(entry, states + slot_rows)
        kernel = (
            program.stiff_step_adjoint
            if _any_is(row(ends, 1), rows.STIFF)
            else program.step_adjoint
        )
        clear_rows(d_before, states)
        call(kernel, entry, held, inputs, d_after, d_before, d_held, d_step)
        d_after, d_before = d_before, d_after
        if program.moving:
            add_rows(row(d_step, rows.TIME), row(d_slot, rows.TIME), first_bolus - rows.TIME)
            if _any_is(ends, 1):
                for lane in range(LANES):
                    d_slot[lane] += ends[lane] * d_step[lane]
                    for i in range(first_bolus * LANES + lane, slot_rows * LANES, LANES):
                        d_slot[i] += ends[lane] * d_step[i]
    add_rows(d_after, row(work.d_states, (slot - 1) * states), states)
