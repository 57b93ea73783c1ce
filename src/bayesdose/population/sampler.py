"""NUTS, by nutpie. This is the one module that knows its private pointer interface."""

import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import cache
from importlib import machinery, util
from typing import Any

import numpy as np

from bayesdose.arrays import Bools, Floats, Ints
from bayesdose.errors import NoAnswerError
from bayesdose.population import drivers
from bayesdose.population.density import Density, Probe, new_scratch

# Larger fits keep the effects of only some draws: 256 MB of them.
MOST_EFFECT_VALUES = 2**25
MOST_DOUBLINGS = 10

# ArviZ's name -> nutpie's.
_STATISTICS = {
    "diverging": "diverging",
    "n_steps": "n_steps",
    "tree_depth": "depth",
    "step_size": "step_size",
    "energy": "energy",
    "lp": "logp",
}
_STRAYED = 5.0
_POLL_S = 0.1
_NAP_S = 0.0002


@dataclass(frozen=True, kw_only=True)
class Settings:
    chains: int
    warmup: int
    draws: int
    target_accept: float
    cores: int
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


@cache
def library() -> Any:
    """Load nutpie's extension alone. Its package imports ArviZ, which takes longer than a fit."""
    if "nutpie._lib" not in sys.modules:
        package: Any = util.find_spec("nutpie")
        spec: Any = machinery.PathFinder.find_spec(
            "nutpie._lib", package.submodule_search_locations
        )
        module = util.module_from_spec(spec)
        spec.loader.exec_module(module)
        # It can be initialised only once, so a later `import nutpie` must find this one.
        sys.modules["nutpie._lib"] = module
    return sys.modules["nutpie._lib"]


def sample(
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
    seeds = rng.integers(2**63, size=count).tolist()
    helpers = min(settings.cores // count, density.target.chunks // 2) - 1
    stop = threading.Event()
    library()

    with ThreadPoolExecutor(min(settings.cores, count)) as pool:
        try:
            running = [
                pool.submit(_run_chain, density, chain, start, seed, settings, helpers, stop)
                for chain, start, seed in zip(chains, starts, seeds, strict=True)
            ]
            while True:
                done, pending = wait(running, _POLL_S, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                if progress:
                    drawn = sum(int(chain.counters[drivers.DRAWN]) for chain in chains)
                    progress(drawn, count * (settings.warmup + settings.draws))
                if not pending:
                    break
        finally:
            # After Ctrl-C, each chain ends with its present draw.
            stop.set()
    statistics = {name: np.array([each.result()[name] for each in running]) for name in _STATISTICS}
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
    """Draw a start, and move it towards the centre while it is far below the typical density."""
    probe.position[:] = 0.0
    least = probe() - 2 * len(probe.position) - 50
    offset = rng.standard_normal(len(probe.position))
    # A normal's tail would now and then put a chain in a mode that the search has left behind.
    offset[: probe.size] = rng.uniform(-2, 2, probe.size)
    for shrink in 0.7 ** np.arange(40):
        probe.position[:] = shrink * offset
        if probe() > least:
            break
    return probe.position.copy()


def _run_chain(
    density: Density,
    chain: drivers.Chain,
    start: Floats,
    seed: int,
    settings: Settings,
    helpers: int,
    stop: threading.Event,
) -> dict[str, Floats]:
    """One sampler to a chain gives each its own memory, which nutpie's chains would share."""
    if stop.is_set():
        return {}
    lib, finished = library(), threading.Event()
    options = lib.PyNutsSettings.Diag(seed)
    options.num_chains, options.num_tune, options.num_draws = 1, settings.warmup, settings.draws
    options.target_accept, options.maxdepth = settings.target_accept, settings.doublings
    log_density, store = drivers.callbacks()
    sizes: dict[str, int] = {}
    model = lib.PyMcModel(
        lib.LogpFunc(log_density.address, chain.address, chain),
        lib.ExpandFunc(len(start), 1, store.address, chain.address, chain),
        lib.PyVariable.new_variables(["unused"], ["float64"], [(1,)], sizes, {}),
        len(start),
        sizes,
        {},
        lambda seed: start,
        None,
    )
    # Later versions also take a callback and its period.
    callback = () if lib.__version__ == "0.16.8" else (None, 100)

    def assist() -> None:
        scratch = new_scratch(density.problem)
        while not finished.is_set():
            drivers.assist(chain, scratch)
            time.sleep(_NAP_S)

    threads = [threading.Thread(target=assist) for _ in range(helpers)]
    for thread in threads:
        thread.start()
    try:
        sampler = lib.PySampler.from_pymc(
            options, 1, model, lib.ProgressType.none(), *callback, lib.PyStorage.arrow()
        )
        while not _has_ended(sampler):
            if stop.is_set():
                sampler.abort()
                return {}
    except RuntimeError as error:
        raise NoAnswerError(
            f"Model {density.problem.model.name}",
            f"the sampler stopped ({str(error).splitlines()[0]})",
            "Try another seed, or give narrower priors",
        ) from error
    finally:
        finished.set()
        for thread in threads:
            thread.join()
    _, (table,) = sampler.take_results().get_arrow_trace()
    return {ours: np.array(table[theirs].to_pylist()) for ours, theirs in _STATISTICS.items()}


def _has_ended(sampler: Any) -> bool:
    try:
        sampler.wait(_POLL_S)
    except TimeoutError:
        return False
    return True
