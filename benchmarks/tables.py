"""Reading an event table, against pandas reading the same file with no checks.

python -m benchmarks.tables [--quick]
"""

import argparse
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bayesdose.events.reading import read_events
from bayesdose.model.loading import load_model

MODEL = Path(__file__).parent.parent / "examples" / "data" / "sparse-vancomycin.toml"
ROWS_PER_SUBJECT = 20


def study(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    subjects = rows // ROWS_PER_SUBJECT
    dose = rng.random(rows) < 0.7
    return pd.DataFrame(
        {
            "ID": np.repeat(np.arange(subjects) + 1, ROWS_PER_SUBJECT),
            "TIME": rng.uniform(1, 12, (subjects, ROWS_PER_SUBJECT)).cumsum(1).ravel().round(2),
            "EVID": dose.astype(int),
            "AMT": dose * 250 * rng.integers(2, 8, rows),
            "RATE": dose * 1000,
            "DV": np.where(dose, np.nan, rng.lognormal(2.7, 0.4, rows).round(2)),
            "WT": np.repeat(rng.uniform(45, 120, subjects).round(1), ROWS_PER_SUBJECT),
            "CRCL": rng.uniform(20, 150, rows).round(1),
        }
    )


def files(frame: pd.DataFrame, folder: Path) -> Iterator[tuple[str, Path, Callable[[], object]]]:
    """Yield each form's name, its file, and pandas' way to read it."""
    path = folder / "events"
    frame.to_csv(path, index=False)
    yield "CSV", path, partial(pd.read_csv, path)
    frame.to_csv(path, index=False, sep=";", decimal=",")
    yield "decimal commas", path, partial(pd.read_csv, path, sep=";", decimal=",")
    frame.sample(frac=1).to_csv(path, index=False)
    yield "shuffled", path, partial(pd.read_csv, path)
    minutes = pd.to_timedelta((60 * frame.TIME).round() + frame.ID, unit="min")
    frame.assign(TIME=pd.Timestamp("2026-01-01") + minutes).to_csv(path, index=False)
    yield "dates", path, partial(pd.read_csv, path, parse_dates=["TIME"])
    frame.to_parquet(path)
    yield "Parquet", path, partial(pd.read_parquet, path)


def best_seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="smaller tables, read once")
    quick = parser.parse_args().quick
    seed, model = secrets.randbits(32), load_model(MODEL)
    print(f"seed {seed}\n{'form':16}{'rows':>10}{'bayesdose s':>13}{'pandas s':>10}{'ratio':>7}")
    for rows in (4000, 40_000) if quick else (10_000, 100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            for form, path, peer in files(study(rows, np.random.default_rng(seed)), Path(folder)):
                ours = best_seconds(partial(read_events, path, model), 1 if quick else 3)
                theirs = best_seconds(peer, 1 if quick else 3)
                print(f"{form:16}{rows:>10,}{ours:>13.3f}{theirs:>10.3f}{ours / theirs:>7.1f}")


if __name__ == "__main__":
    main()
