"""Forecasts for 10,000 patients: time in proportion to their number, and under 1 GB.

python -m benchmarks.cohort [--quick]

Each run is a whole `bayesdose forecast --json` process, from a CSV of patients with 10 doses
and 3 levels. The time for a single patient is taken off as the cost of starting.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import BAYESDOSE, CORES, Process, at_most, run, show, start
from benchmarks.inputs import VANCOMYCIN, study


def main() -> None:
    options = start(__doc__)
    large = 200 if options.quick else 10_000
    table = study(large, np.random.default_rng(options.seed), doses=10)

    def forecast(patients: int, workers: int) -> Process:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "cohort.csv")
            table[table.ID.le(patients)].to_csv(path, index=False)
            done = run(*BAYESDOSE, "forecast", VANCOMYCIN, path, "--json", "--workers", workers)
        subjects = json.loads(done.output)["subjects"]
        assert len(subjects) == patients
        assert min(each["diagnostics"]["effective_draws"] for each in subjects) >= 2000
        print(f"{patients:>6,} on {workers}: {show(done.seconds)}, {done.peak_mb:.0f} MB")
        return done

    # The first run may have to compile.
    _, single = forecast(1, 1), forecast(1, 1)
    part, whole, shared = forecast(large // 4, 1), forecast(large, 1), forecast(large, CORES)
    assert shared.output == whole.output, "the number of processes changed the results"
    part_s, whole_s = part.seconds - single.seconds, whole.seconds - single.seconds
    growth = whole_s / (4 * part_s)
    print(f"Each patient, with all summaries, on one core: {show(whole_s / large)}")
    print(f"Time per patient, {large:,} over {large // 4:,}: {growth:.2f} {at_most(growth, 1.2)}")
    print(f"Peak memory in one process: {whole.peak_mb:.0f} MB {at_most(whole.peak_mb, 1000)}")
    print(f"Speed-up on {CORES} cores: {whole.seconds / shared.seconds:.1f}")


if __name__ == "__main__":
    main()
