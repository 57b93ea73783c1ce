"""The time and memory of `bayesdose validate`, on 10,000 and on 100,000 patients.

Each has seven doses and three levels. One has an impossible weight, and must be named.
"""

import json
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks import harness, inputs

BAD_ID = 7


def measured(*command: object) -> tuple[harness.Process, float]:
    """Also return the most memory, in MB, that the command and its workers held together."""
    peak, done = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.2):
            with suppress(psutil.Error):
                children = psutil.Process().children(recursive=True)
                peak = max(peak, sum(child.memory_info().rss for child in children))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        process = harness.run(*command)
    finally:
        done.set()
        watcher.join()
    return process, max(peak / 1e6, process.peak_mb)


def main() -> None:
    options = harness.start(__doc__)
    rng, each_s = np.random.default_rng(options.seed), []
    for patients in (20, 200) if options.quick else (10_000, 100_000):
        table = inputs.study(patients, rng)
        table.loc[table.ID == BAD_ID, "WT"] = -70
        with tempfile.TemporaryDirectory() as folder:
            table.to_csv(path := Path(folder, "events.csv"), index=False)
            process, peak_mb = measured(
                *harness.BAYESDOSE, "validate", inputs.VANCOMYCIN, path, "--json"
            )
        result = json.loads(process.output)
        left_out = sorted({each["id"] for each in result["problems"] if not each["scored"]})
        if str(BAD_ID) not in left_out:
            raise RuntimeError("the bad patient was not reported")
        each_s.append(process.seconds / patients)
        print(
            f"{patients:,} patients: {harness.show(process.seconds)}, {harness.show(each_s[-1])} "
            f"each, {peak_mb:.0f} MB in all processes {harness.at_most(peak_mb, 2000)}. "
            f"{result['a_priori']['n']:,} levels scored; left out: {', '.join(left_out[:10])}"
        )
    ratio = each_s[1] / each_s[0]
    print(f"Time for each patient, large over small: {ratio:.2f} {harness.at_most(ratio, 1.2)}")


if __name__ == "__main__":
    main()
