import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import features
from benchmarks.features import calls, commands, http, startup
from benchmarks.features.scene import QUICK, SIZES, Scene, Table
from benchmarks.harness import start

PARTS = {"python": calls.measure, "commands": commands.measure, "http": http.measure}


def main() -> None:
    options = start(features.__doc__, part=["startup", *PARTS], size=list(SIZES))
    rng, table = np.random.default_rng(options.seed), Table()
    if "startup" in options.part:
        startup.measure(table, options.quick)
    sizes = {"quick": QUICK} if options.quick else {name: SIZES[name] for name in options.size}
    for name, size in sizes.items() if options.part != ["startup"] else ():
        print(f"\n{name}: {size}")
        with tempfile.TemporaryDirectory() as folder:
            scene = Scene(Path(folder), size, int(rng.integers(2**31)))
            scene.write()
            for part in (part for part in options.part if part in PARTS):
                table.heading(f"{part}, {name}")
                PARTS[part](table, scene)
    sys.exit(1 if table.failures else 0)


if __name__ == "__main__":
    main()
