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

_LEGS = 3
_LENGTH = 1.2
# The share of the momentum that carries over from one leg to the next.
_KEPT = 0.75
_FIRST_STEP = 0.3
_STEP_LIMITS = (0.03, 0.8)
# The aim for the share of legs that are rejected or halved, in all chains but the worst.
_REJECTED = 0.08
# The chains meet after each round of draws, to tune or to report progress.
_TUNING_ROUND = 2
_LONGEST_ROUND = 250
_ROWS_PER_ROUND = 2**20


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
    with ThreadPoolExecutor(settings.cores) as pool:

        def advance(draws: int) -> None:
            each = partial(_advance, draws=draws, step=step)
            rounds.append(np.stack(list(pool.map(each, walkers, streams))))
            report()

        states, turns = [], settings.warmup // _TUNING_ROUND
        for turn in range(turns):
            advance(_TUNING_ROUND)
            step = _tuned(step, rounds[-1]["acceptance_rate"], turn)
            states += [walker.here[: 2 * len(scales)].reshape(2, -1).copy() for walker in walkers]
            if turn == turns // 2:
                scales[probe.size :] = _widths(np.array(states[len(chains) :]))[probe.size :]
        longest = int(np.clip(_ROWS_PER_ROUND // len(problem.events.time), 1, _LONGEST_ROUND))
        for left in range(settings.warmup % _TUNING_ROUND + settings.draws, 0, -longest):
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


def _advance(walker: legs.Walker, rng: np.random.Generator, draws: int, step: float) -> Any:
    """Return a record of statistics for each draw."""
    count, records = draws * _LEGS, np.zeros((draws, len(legs.STATISTICS)))
    # Steps and lengths vary, so that no direction's period can match them.
    lengths = _LENGTH * rng.uniform(0.7, 1.3, count)
    plan = legs.Plan(
        draws=draws,
        legs=_LEGS,
        kept=_KEPT,
        steps=step * rng.uniform(0.85, 1.15, count),
        counts=(lengths / step + rng.random(count)).astype(np.int64),
        thresholds=rng.random(count),
        noise=rng.standard_normal((count, walker.dimension)),
        records=records,
    )
    legs.advance(walker, plan)
    return records.view([(name, float) for name in legs.STATISTICS])[:, 0]


def _tuned(step: float, accepted: Floats, turn: int) -> float:
    """Rejections grow about as the step's square. One chain in a poor place does not decide."""
    excess = (1 - np.sort(accepted.mean(axis=1))[1:].mean()) / _REJECTED - 1
    return float(np.clip(step * np.exp(-min(excess, 3) / (turn + 3)), *_STEP_LIMITS))


def _widths(states: Floats) -> Floats:
    """From (draw, position or gradient, dimension). For a normal, any two draws give its SD."""
    position, gradient = states.var(axis=0)
    return np.asarray(np.where(position * gradient > 0, position / gradient, 1.0) ** 0.25)
