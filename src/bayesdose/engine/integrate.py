"""Adaptive ODE steps across one slot. Each lane has its own step size and its own method."""

import math

from bayesdose.engine import rows
from bayesdose.engine.native import LANES, FloatPointer, call, clear_rows, copy_rows, inner, row
from bayesdose.engine.status import OK, SOLVER_FAILED
from bayesdose.engine.workspace import Workspace

_MOST_ATTEMPTS = 50_000
# A lane turns to the stiff method, until its next dose, after this many steps that stability held
# back; or after the larger number of any kind within one slot.
_HELD_BACK = 30
_MOST_EXPLICIT = 2_000
_DONE = -1


@inner
def restart_solver(work: Workspace) -> None:
    """Forget earlier steps, so that a result never depends on what else was worked out."""
    clear_rows(work.control, work.program.states + 1)
    for lane in range(LANES):
        work.control[lane], work.step[lane], work.held_back[lane] = work.tolerance, math.inf, 0


@inner
def _is_stiff(work: Workspace, lane: int) -> bool:
    return bool(work.held_back[lane] >= _HELD_BACK or work.attempts[lane] >= _MOST_EXPLICIT)


@inner
def _judge(work: Workspace, lane: int, h: float, span: float, verdict: FloatPointer) -> bool:
    """Set a lane's next step, and return whether this one stands."""
    ratio, factor = (
        verdict[rows.ERROR_RATIO * LANES + lane],
        verdict[rows.STEP_FACTOR * LANES + lane],
    )
    accepted = ratio <= 1
    work.attempts[lane] += 1
    shortest = h <= 1e-14 * work.elapsed[lane] + 1e-25 * span
    if shortest and ratio < math.inf:
        # An input that switches on while every state is zero has no scale to be judged against.
        accepted = True
        for state in range(work.program.states):
            accepted &= ratio <= 1 or work.control[(state + 1) * LANES + lane] == 0
    if (shortest and not accepted) or work.attempts[lane] > _MOST_ATTEMPTS:
        work.status[lane], work.attempts[lane] = SOLVER_FAILED, _DONE
        return False
    proposed = h * (min(factor, 6.0) if factor > 0.1 else 0.1)
    # A step that was cut short to end the slot says little about the next.
    keep = accepted and h < work.step[lane] and factor >= 1
    work.step[lane] = max(proposed, work.step[lane]) if keep else proposed
    if accepted and verdict[rows.STIFFNESS * LANES + lane] > 1 and span > _HELD_BACK * h:
        work.held_back[lane] += 1
    return bool(accepted)


@inner
def integrate(
    work: Workspace, before: FloatPointer, held: FloatPointer, slot: FloatPointer, now: FloatPointer
) -> None:
    program = work.program
    states, first_bolus = program.states, rows.RATES + program.dosed
    trial, verdict = work.trial, row(work.trial, states)
    copy_rows(before, now, states)
    for lane in range(LANES):
        work.elapsed[lane] = 0.0
        work.attempts[lane] = 0 if work.status[lane] == OK else _DONE
        if slot[rows.DISTURBED * LANES + lane]:
            # A long first step could pass over a brief peak without noticing it.
            work.step[lane] = min(work.step[lane], held[rows.FIRST_STEP * LANES + lane])
            work.held_back[lane] = 0
    while True:
        waiting, stiff = False, True
        for lane in range(LANES):
            if work.attempts[lane] != _DONE:
                waiting = True
                stiff &= _is_stiff(work, lane)
                if work.tape_used == work.tape_size:
                    work.status[lane] = SOLVER_FAILED
        if not waiting or work.tape_used == work.tape_size:
            return

        entry = row(work.tape, work.tape_used * work.tape_rows)
        inputs, ends = row(entry, states), row(entry, states + program.slot_rows)
        copy_rows(now, entry, states)
        copy_rows(slot, inputs, program.slot_rows)
        ends[LANES] = stiff
        for lane in range(LANES):
            left = slot[lane] - work.elapsed[lane]
            ends[lane] = left <= 1.05 * work.step[lane]
            inputs[lane] = left if ends[lane] else work.step[lane]
            inputs[rows.TIME * LANES + lane] += slot[rows.TICK * LANES + lane] * work.elapsed[lane]
            for i in range(first_bolus, program.slot_rows):
                inputs[i * LANES + lane] *= ends[lane]
        kernel = program.stiff_step if stiff else program.step
        call(kernel, entry, held, inputs, work.control, trial, verdict)

        moved = 0
        for lane in range(LANES):
            taking_part = work.attempts[lane] != _DONE and _is_stiff(work, lane) == stiff
            if taking_part and _judge(work, lane, inputs[lane], slot[lane], verdict):
                moved = 1
                work.elapsed[lane] += inputs[lane]
                if ends[lane]:
                    work.attempts[lane] = _DONE
                for i in range(lane, states * LANES, LANES):
                    now[i] = trial[i]
                    work.control[LANES + i] = max(work.control[LANES + i], abs(trial[i]))
            else:
                # On the way back, this lane's step is one of no length.
                inputs[lane] = ends[lane] = 0.0
        work.tape_used += moved * work.recording


@inner
def integrate_adjoint(work: Workspace, slot: int, held: FloatPointer, d_held: FloatPointer) -> None:
    """Retrace a slot's steps at their recorded sizes. The last takes up any change in its span."""
    program = work.program
    states, slot_rows = program.states, program.slot_rows
    d_after, d_before, d_step = work.trial, row(work.trial, states), row(work.trial, 2 * states)
    d_slot = row(work.d_inputs, slot * slot_rows)
    clear_rows(d_slot, slot_rows * program.moving)
    copy_rows(row(work.d_states, slot * states), d_after, states)
    for step in range(work.tape_ends[slot] - 1, work.tape_ends[slot - 1] - 1, -1):
        entry = row(work.tape, step * work.tape_rows)
        inputs, ends = row(entry, states), row(entry, states + slot_rows)
        kernel = program.stiff_step_adjoint if ends[LANES] else program.step_adjoint
        clear_rows(d_before, states)
        call(kernel, entry, held, inputs, d_after, d_before, d_held, d_step)
        d_after, d_before = d_before, d_after
        for i in range(slot_rows * program.moving):
            only_last = i == rows.SPAN or i >= rows.RATES + program.dosed
            for lane in range(LANES):
                d_slot[i * LANES + lane] += d_step[i * LANES + lane] * (
                    ends[lane] if only_last else 1
                )
    d_previous = row(work.d_states, (slot - 1) * states)
    for i in range(states * LANES):
        d_previous[i] += d_after[i]
