"""The memory of one pass over eight cases. Compiled code allocates nothing.

Shapes are given without their last axis, which is always the lane.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesdose.engine import rows
from bayesdose.engine.native import LANES, FloatPointer, IntPointer, Record, lane_buffer
from bayesdose.engine.plan import Plan, Planned
from bayesdose.engine.program import Program

# One cursor for each lane, and one for laying out a steady-state cycle.
CURSORS = LANES + 1
CURSOR_WORDS = 16
# The points of a panel, when a window is scanned for exposure.
PANEL_POINTS = 5
# Room on the tape, in ODE steps. Memory that is never touched costs nothing.
_STEPS_PER_SLOT = 50
_SPARE_STEPS = 50_000


class Schedule(Record, changing=()):
    """Eight histories, side by side.

    A *slot* advances the state under constant inputs, and may end with a bolus. The first slot
    of each block only sets the state. Lanes that need fewer slots get empty ones.
    """

    subjects: IntPointer
    # What laying out found, where that is done once for all parameters.
    status: IntPointer
    # One number, and then each block's first slot, with the end of the last. Not by lane.
    blocks: IntPointer
    kinds: IntPointer  # (block,)
    covariates: FloatPointer  # (block, covariate row)
    places: IntPointer  # (block, effect), into the subject's effects
    inputs: FloatPointer  # (slot, slot row)
    seen: IntPointer  # (observation,): the slot at whose end it is made


class Workspace(Record, changing=("recording", "tape_used")):
    program: Program
    plan: Plan
    schedule: Schedule
    width: int
    tolerance: float

    population: FloatPointer
    effects: FloatPointer
    log_likelihood: FloatPointer
    d_population: FloatPointer
    d_effects: FloatPointer
    status: IntPointer

    # Names that begin with d_ hold the derivative of the result with respect to the rest.
    held: FloatPointer  # (block, held row)
    d_held: FloatPointer
    states: FloatPointer  # (slot, state), at the slot's end
    d_states: FloatPointer
    d_inputs: FloatPointer
    block_memos: FloatPointer
    slot_memos: FloatPointer
    block_effects: FloatPointer
    d_block_effects: FloatPointer

    # Laying out doses. The queues are (cursor, entry), with no lane.
    cursors: IntPointer
    cursor_rates: FloatPointer
    queue_size: int
    queue_time: FloatPointer
    queue_amount: FloatPointer
    queue_row: IntPointer
    queue_role: IntPointer
    node_row: IntPointer  # (slot,): the dose whose start or stop ends it, or -1
    node_role: IntPointer

    # Observations.
    position: IntPointer
    origins: IntPointer  # (2,): where their states and held values were gathered from
    gathered: FloatPointer  # (state + observed row + fact row + result row,)
    d_gathered: FloatPointer
    results: FloatPointer  # (observation, result row)

    # Steady state.
    unsettled: IntPointer
    matrices: FloatPointer  # (block, state, state)
    system: FloatPointer

    # ODEs. The tape holds each step's state and inputs, for the way back.
    recording: int
    tape_used: int
    tape_size: int
    tape_rows: int
    tape: FloatPointer
    tape_ends: IntPointer  # (slot,), with no lane
    control: FloatPointer
    trial: FloatPointer  # (2 states + slot row,)

    # Exposure.
    panel_states: FloatPointer  # (point, state)
    panel_values: FloatPointer  # (point,)
    panel_inputs: FloatPointer
    scan: FloatPointer


_SEEN_FROM_PYTHON = {
    *Schedule.__annotations__,
    *("population", "effects", "log_likelihood", "d_population", "d_effects", "status"),
}


def _carve(shapes: Mapping[str, tuple[int, ...]], dtype: type) -> dict[str, Any]:
    """Cut aligned lane buffers from one allocation of zeros.

    Those that Python never looks at are left as addresses, which are far quicker to make.
    """
    sizes = [LANES * math.prod(shape) for shape in shapes.values()]
    memory: Any = np.zeros(sum(sizes) + LANES, dtype)
    address = memory.ctypes.data
    start, buffers = -address % 64 // 8, {f"memory_of_{dtype.__name__}": memory}
    for (name, shape), size in zip(shapes.items(), sizes, strict=True):
        buffers[name] = address + 8 * start
        if name in _SEEN_FROM_PYTHON:
            buffers[name] = memory[start : start + size].reshape(*shape, LANES)
        start += size
    return buffers


def new_schedule(program: Program, blocks: int, slots: int, observations: int) -> Schedule:
    numbers = {"covariates": (blocks, program.covariate_rows), "inputs": (slots, program.slot_rows)}
    indices = {
        "subjects": (),
        "status": (),
        "kinds": (blocks,),
        "places": (blocks, program.effects),
        "seen": (observations,),
    }
    schedule = Schedule(
        blocks=np.zeros(blocks + 2, np.int64),
        **_carve(numbers, np.float64),
        **_carve(indices, np.int64),
    )
    schedule.subjects[:] = -1
    return schedule


def new_workspace(program: Program, planned: Planned, tolerance: float) -> Workspace:
    blocks, nodes = int(planned.blocks.max()), int(planned.nodes.max())
    observations = int((planned.observed_starts[1:] - planned.observed_starts[:-1]).max())
    width, states = int(planned.effects.widths.max()), program.states
    # Each block is as long as its longest lane, and each lane may be longest in some block.
    slots = int(planned.slots.max())
    if blocks > 1:
        slots = LANES * slots if program.moving else int(np.sort(planned.slots)[-LANES:].sum())
    steps = 0 if program.advance else _STEPS_PER_SLOT * min(slots, 20_000) + slots + _SPARE_STEPS
    gathered = states + program.observed_rows + rows.FACT_ROWS + rows.RESULT_ROWS
    tape_rows = states + program.slot_rows + 2
    moving_slots = slots * program.moving
    queue = CURSORS * nodes // LANES + 1
    numbers = {
        **dict.fromkeys(("population", "d_population"), (program.parameters,)),
        **dict.fromkeys(("effects", "d_effects"), (width,)),
        "log_likelihood": (),
        **dict.fromkeys(("block_effects", "d_block_effects"), (program.effects,)),
        **dict.fromkeys(("gathered", "d_gathered"), (gathered,)),
        "cursor_rates": (2 * program.dosed,),
        "system": (states, states + 1),
        "control": (2, rows.PEAKS + states),
        "trial": (2 * states + program.slot_rows,),
        "panel_states": (PANEL_POINTS, states),
        "panel_values": (PANEL_POINTS,),
        "panel_inputs": (program.slot_rows + rows.FACT_ROWS,),
        "scan": (4,),
        **dict.fromkeys(("held", "d_held"), (blocks, program.held_rows)),
        "block_memos": (blocks, program.block_memo_rows),
        "slot_memos": (slots, program.slot_memo_rows),
        "matrices": (blocks, states, states),
        "results": (observations, rows.RESULT_ROWS),
        **dict.fromkeys(("states", "d_states"), (slots, states)),
        "d_inputs": (moving_slots, program.slot_rows),
        **dict.fromkeys(("queue_time", "queue_amount"), (queue,)),
    }
    indices = {
        **dict.fromkeys(("status", "position", "unsettled"), ()),
        "cursors": (2 * CURSOR_WORDS,),
        "origins": (2,),
        "tape_ends": (slots // LANES + 1,),
        **dict.fromkeys(("node_row", "node_role"), (moving_slots,)),
        **dict.fromkeys(("queue_row", "queue_role"), (queue,)),
    }
    return Workspace(
        program=program,
        plan=planned.plan,
        schedule=new_schedule(program, blocks, slots, observations),
        width=width,
        tolerance=tolerance,
        queue_size=nodes,
        recording=0,
        tape_used=0,
        tape_size=steps,
        tape_rows=tape_rows,
        tape=lane_buffer(steps * tape_rows, zeroed=False),
        **_carve(numbers, np.float64),
        **_carve(indices, np.int64),
    )
