"""How time grows with records and subjects, and the memory of a large fit.

python -m benchmarks.scaling [--quick] [--part records gradient fit]

Growth is the exponent between the two largest sizes: 1 is linear and 2 quadratic. Up to 1.2
counts as linear, since larger inputs also leave the processor's caches.
"""

import json
import math
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from bayesdose import load_model, read_events, simulate
from bayesdose.engine.simulator import Simulator
from benchmarks.gradient import probe_at_values
from benchmarks.harness import BAYESDOSE, at_most, run, seconds, show, start
from benchmarks.inputs import VANCOMYCIN, study

Work = Callable[[], object]


def growth(what: str, sizes: Sequence[int], prepare: Callable[[int], Work], quick: bool) -> None:
    times = [seconds(prepare(size), 0 if quick else 0.5, least=5) for size in sizes]
    exponent = math.log(times[-1] / times[-2], sizes[-1] / sizes[-2])
    each = ", ".join(f"{size:,} in {show(took)}" for size, took in zip(sizes, times, strict=True))
    print(f"{what}: {each}; growth {exponent:.2f} {at_most(exponent, 1.2)}")


def records(rng: np.random.Generator, quick: bool) -> None:
    model, sizes = load_model(VANCOMYCIN), (1000, 10_000) if quick else (10**4, 10**5, 10**6)
    shapes = {
        "10 to a subject": lambda size: study(size // 10, rng),
        "all in one subject": lambda size: study(1, rng, size * 7 // 10, size * 3 // 10),
    }
    for shape, make in shapes.items():
        # Each table begins the next, so that all have the same kind of history.
        largest = make(sizes[-1])
        tables = {size: largest[:size] for size in sizes}

        def from_table(size: int, tables=tables) -> Work:
            return partial(simulate, model, tables[size])

        def gradient(size: int, tables=tables) -> Work:
            simulator = Simulator(model, read_events(tables[size], model))
            subjects = np.arange(len(simulator.events.ids))
            work = partial(simulator.gradient, subjects, model.values, np.zeros(3))
            assert np.isfinite(work().effects).all()
            return work

        growth(f"simulate, records ({shape})", sizes, from_table, quick)
        growth(f"The likelihood's gradient, records ({shape})", sizes, gradient, quick)


def gradient(rng: np.random.Generator, quick: bool) -> None:
    model, sizes = load_model(VANCOMYCIN), (30, 300) if quick else (300, 3000, 30_000)

    def prepare(subjects: int) -> Work:
        return probe_at_values(model, read_events(study(subjects, rng), model), rng)

    growth("The sampler's gradient, subjects", sizes, prepare, quick)


def fit(rng: np.random.Generator, quick: bool) -> None:
    subjects = 60 if quick else 3000
    with tempfile.TemporaryDirectory() as folder:
        table, out = Path(folder, "study.csv"), Path(folder, "fit")
        study(subjects, rng).to_csv(table, index=False)
        done = run(*BAYESDOSE, "fit", VANCOMYCIN, table, "--out", out, "--json", allowed=(0, 3))
    result, peak_gb = json.loads(done.output), done.peak_mb / 1000
    least = min(each["ess_bulk"] for each in result["parameters"].values())
    print(
        f"A fit of {subjects:,} subjects: {'' if result['converged'] else 'NOT '}converged in "
        f"{show(done.seconds)}, smallest ESS {least:.0f}, {peak_gb:.2f} GB {at_most(peak_gb, 2)}"
    )


def main() -> None:
    parts = {part.__name__: part for part in (records, gradient, fit)}
    options = start(__doc__, part=list(parts))
    for name in options.part:
        parts[name](np.random.default_rng(options.seed), options.quick)


if __name__ == "__main__":
    main()
