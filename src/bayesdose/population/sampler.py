"""A run of several chains: their starts, their memory and their draws, whatever moves them."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from bayesdose.arrays import Bools, Floats, Ints
from bayesdose.population import drivers
from bayesdose.population.density import Density, Probe, new_scratch

# Larger fits keep the effects of only some draws: 256 MB of them.
MOST_EFFECT_VALUES = 2**25
MOST_DOUBLINGS = 10

_STRAYED = 5.0
_NAP_S = 0.0002


@dataclass(frozen=True, kw_only=True)
class Settings:
    chains: int
    warmup: int
    draws: int
    cores: int
    # These two are for NUTS.
    target_accept: float
    doublings: int = MOST_DOUBLINGS


@dataclass(frozen=True, kw_only=True, eq=False)
class Run:
    """`points` is (chain, draw, coordinate), and `effects` (chain, kept draw, subject, width)."""

    units: Floats
    points: Floats
    effects: Floats
    # Which of each chain's draws have effects.
    kept: Ints
    statistics: dict[str, Floats]
    gradients: int
    # Where each chain ended.
    ends: list[Floats]

    @property
    def strayed(self) -> Bools:
        """Which chains spent their time where the density is negligible beside the best one's."""
        height = self.statistics["lp"].mean(axis=1)
        return np.asarray(
            height < height.max() - _STRAYED - self.statistics["lp"].std(axis=1).min()
        )


# Moves the chains from their starts, and calls its last argument now and then. It returns the
# statistics of each (chain, draw), warm-up included.
Method = Callable[
    [Density, list[drivers.Chain], list[Floats], Settings, np.random.Generator, Callable[[], None]],
    dict[str, Floats],
]


def sample(
    method: Method,
    density: Density,
    settings: Settings,
    rng: np.random.Generator,
    progress: Callable[[int, int], None] | None = None,
    starts: list[Floats] | None = None,
) -> Run:
    """Run the chains on threads, by default from starts that are wider than the posterior."""
    problem, count = density.problem, settings.chains
    shape = (len(problem.subjects), problem.width)
    stride = max(1, -(-count * settings.draws * shape[0] * shape[1] // MOST_EFFECT_VALUES))
    kept = np.arange(0, settings.draws, stride)
    points = np.zeros((count, settings.draws, problem.space.size))
    effects = np.zeros((count, len(kept), *shape))
    chains = [density.chain(settings.warmup, points[i], effects[i], stride) for i in range(count)]
    probe = Probe(density)
    starts = starts or [_start(probe, rng) for _ in chains]

    def report() -> None:
        if progress:
            drawn = sum(int(chain.counters[drivers.DRAWN]) for chain in chains)
            progress(drawn, count * (settings.warmup + settings.draws))

    with _helped(density, chains, min(settings.cores // count, density.target.chunks // 2) - 1):
        statistics = method(density, chains, starts, settings, rng, report)
    return Run(
        units=density.units,
        points=points,
        effects=effects,
        kept=kept,
        statistics={name: each[:, settings.warmup :] for name, each in statistics.items()},
        gradients=int(statistics["n_steps"].sum()),
        ends=[chain.last for chain in chains],
    )


def joined(first: Run, second: Run) -> Run:
    """Return one run from another and its continuation."""
    step = -(-(first.effects.size + second.effects.size) // MOST_EFFECT_VALUES) or 1
    return replace(
        second,
        points=np.concatenate([first.points, second.points], axis=1),
        effects=np.concatenate([first.effects[:, ::step], second.effects[:, ::step]], axis=1),
        kept=np.concatenate([first.kept[::step], first.points.shape[1] + second.kept[::step]]),
        statistics={
            name: np.concatenate([each, second.statistics[name]], axis=1)
            for name, each in first.statistics.items()
        },
        gradients=first.gradients + second.gradients,
    )


def _start(probe: Probe, rng: np.random.Generator) -> Floats:
    """Draw starts, ever nearer the centre, until one is not far below the typical density."""
    probe.position[:] = 0.0
    # From far below, a chain's first fall could carry it into a mode that holds no mass.
    dimension = len(probe.position)
    least = probe() - dimension / 2 - 3 * dimension**0.5 - probe.size - 10
    for shrink in 0.9 ** np.arange(135):
        offset = rng.standard_normal(dimension)
        # A normal's tail would now and then put a chain in a mode that the search has left behind.
        offset[: probe.size] = rng.uniform(-2, 2, probe.size)
        probe.position[:] = shrink * offset
        if probe() > least:
            break
    return probe.position.copy()


@contextmanager
def _helped(density: Density, chains: list[drivers.Chain], helpers: int) -> Iterator[None]:
    """Give each chain this many more threads, which share its gradients."""
    finished = threading.Event()

    def assist(chain: drivers.Chain) -> None:
        scratch = new_scratch(density.problem)
        while not finished.is_set():
            drivers.assist(chain, scratch)
            time.sleep(_NAP_S)

    threads = [threading.Thread(target=assist, args=[chain]) for chain in chains * helpers]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        finished.set()
        for thread in threads:
            thread.join()
