"""The quick sampler: Hamiltonian Monte Carlo of about a fixed length, which is tried first.

NUTS spends half of its gradients on learning how far to go. A density that has been made nearly
standard normal needs no such search. Lengths and steps are in its SDs.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from bayesdose.arrays import Floats
from bayesdose.population import drivers, legs
from bayesdose.population.density import Density, Probe
from bayesdose.population.sampler import Settings

_LENGTH = 1.4
# A draw has as many legs as leave the slowest coordinate this much correlation with the last.
_LEG_LIMITS = (2, 8)
_CORRELATION = 0.35
# The share of the momentum that carries over from one leg to the next.
_KEPT = 0.8
_FIRST_STEP = 0.3
_STEP_LIMITS = (0.03, 0.8)
# The aim for the share of legs that are rejected or halved, in all chains but the worst.
_REJECTED = 0.1
# The chains meet after each round of draws, to report progress or heed Ctrl-C.
_MOST_LEGS_PER_ROUND = 500
_ROW_GRADIENTS_PER_ROUND = 2**23


def run(
    density: Density,
    chains: list[drivers.Chain],
    starts: list[Floats],
    settings: Settings,
    rng: np.random.Generator,
    report: Callable[[], None],
) -> dict[str, Floats]:
    """All chains have one step, so they tune it together and end together."""
    problem, probe = density.problem, Probe(density)
    scales, step, streams = np.ones(problem.dimension), _FIRST_STEP, rng.spawn(len(chains))
    walkers = [_walker(*each, probe, scales, rng) for each in zip(chains, starts, strict=True)]
    rounds: list[Any] = []
    states, per_draw = np.empty((settings.warmup, len(chains), 2, len(scales))), _LEG_LIMITS[0]
    with ThreadPoolExecutor(settings.cores) as pool:

        def advance(draws: int) -> None:
            each = partial(_advance, draws=draws, per_draw=per_draw, step=step)
            rounds.append(np.stack(list(pool.map(each, walkers, streams))))
            report()

        for turn, state in enumerate(states):
            advance(1)
            step = _tuned(step, np.hstack([each["acceptance_rate"] for each in rounds]))
            state[:] = [walker.here[: state[0].size].reshape(2, -1) for walker in walkers]
            if turn == len(states) // 2:
                scales[probe.size :] = _widths(states[turn // 4 : turn + 1, :, :, probe.size :])
        per_draw = _legs_needed(density, states[len(states) // 4 :, :, 0, : probe.size])
        affordable = _ROW_GRADIENTS_PER_ROUND / len(problem.events.time) * step / _LENGTH
        longest = max(int(min(affordable, _MOST_LEGS_PER_ROUND)) // per_draw, 1)
        for left in range(settings.draws, 0, -longest):
            advance(min(longest, left))
    records = np.concatenate(rounds, axis=1)
    return {name: records[name].astype(kind) for name, kind in legs.STATISTICS.items()}


def _walker(
    chain: drivers.Chain, start: Floats, probe: Probe, scales: Floats, rng: np.random.Generator
) -> legs.Walker:
    probe.position[:] = start
    height = probe()
    here = np.concatenate([start, probe.gradient, rng.standard_normal(len(start)), [height]])
    log_density, store = drivers.callbacks()
    return legs.Walker(
        chain=chain,
        log_density=log_density.address,
        store=store.address,
        dimension=len(start),
        scales=scales,
        here=here,
        there=here.copy(),
        back=here.copy(),
    )


def _advance(
    walker: legs.Walker, rng: np.random.Generator, draws: int, per_draw: int, step: float
) -> Any:
    """Return a record of statistics for each draw."""
    count, records = draws * per_draw, np.zeros((draws, len(legs.STATISTICS)))
    # Steps and lengths vary, so that no direction's period can match them.
    lengths = _LENGTH * rng.uniform(0.7, 1.3, count)
    plan = legs.Plan(
        draws=draws,
        legs=per_draw,
        kept=_KEPT,
        steps=step * rng.uniform(0.85, 1.15, count),
        counts=(lengths / step + rng.random(count)).astype(np.int64),
        thresholds=rng.random(count),
        noise=rng.standard_normal((count, walker.dimension)),
        records=records,
    )
    legs.advance(walker, plan)
    return records.view([(name, float) for name in legs.STATISTICS])[:, 0]


def _tuned(step: float, accepted: Floats) -> float:
    """`accepted` is (chain, draw so far). One chain in a poor place does not decide."""
    latest = np.delete(accepted[:, -1], accepted.sum(axis=1).argmin()).mean()
    excess = min((1 - latest) / _REJECTED - 1, 5)
    return float(np.clip(step * np.exp(-excess / (accepted.shape[1] + 6)), *_STEP_LIMITS))


def _widths(states: Floats) -> Floats:
    """From (draw, chain, position or gradient, dimension). For a normal, few draws are enough."""
    position, gradient = states.var(axis=(0, 1))
    return np.asarray(np.where(position * gradient > 0, position / gradient, 1.0) ** 0.25)


def _legs_needed(density: Density, positions: Floats) -> int:
    """From (draw, chain, coordinate). A scale that only changes its sign has not moved."""
    points = density.centre + positions @ density.axes.T
    points = np.where(density.problem.space.signed, np.abs(points), points)
    jumps = (np.diff(points, axis=0) ** 2).mean(axis=(0, 1)) / points.var(axis=(0, 1))
    slowest = np.clip(1 - np.nan_to_num(jumps).min() / 2, 0.01, 0.99)
    needed = _LEG_LIMITS[0] * np.log(_CORRELATION) / np.log(slowest)
    return int(np.clip(np.rint(needed), *_LEG_LIMITS))
