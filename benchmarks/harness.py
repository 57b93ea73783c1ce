"""What the benchmarks share: options, clocks, child processes, and the verdict on a target."""

import argparse
import os
import platform
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).parent.parent
DATA = ROOT / "examples" / "data"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
BAYESDOSE = (sys.executable, "-m", "bayesdose")


def start(description: str | None, **choices: Sequence[str]) -> argparse.Namespace:
    """Read the options and print the machine. Each keyword is an option that picks from a list."""
    from llvmlite import binding

    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help="only check that it works")
    parser.add_argument("--seed", type=int, default=secrets.randbits(30), help="default: fresh")
    for name, names in choices.items():
        parser.add_argument(f"--{name}", nargs="+", choices=names, default=list(names))
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    print(
        f"{CORES} cores, {binding.get_host_cpu_name()}, {platform.system()}, "
        f"Python {platform.python_version()}, bayesdose {version('bayesdose')}, seed {options.seed}"
    )
    if hasattr(os, "getloadavg"):
        print(f"Load in the last minute: {os.getloadavg()[0]:.1f}")
    if options.quick:
        print("A quick run: its figures mean nothing.")
    return options


def versions(*packages: str) -> str:
    return ", ".join(f"{name} {version(name)}" for name in packages)


def seconds(
    work: Callable[[], object], budget_s: float, least: int = 3, warm: bool = True
) -> float:
    """Return the median time of a call, after one to warm up that is not timed."""
    if warm:
        work()
    times: list[float] = []
    end = time.perf_counter() + budget_s
    while len(times) < least or time.perf_counter() < end:
        begun = time.perf_counter()
        work()
        times.append(time.perf_counter() - begun)
    return statistics.median(times)


@dataclass(frozen=True)
class Process:
    seconds: float
    # Of the largest single process, its children included.
    peak_mb: float
    status: int
    output: str


# A child starts with its parent's peak memory, so a small process does the starting.
_WATCH = """
import resource, subprocess, sys, time
begun = time.perf_counter()
status = subprocess.call(sys.argv[2:])
took = time.perf_counter() - begun
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
with open(sys.argv[1], "w") as file:
    print(took, peak * (1 if sys.platform == "darwin" else 1024) / 1e6, file=file)
sys.exit(status)
"""


def run(*command: object, env: Mapping[str, str] = {}, allowed: Sequence[int] = (0,)) -> Process:
    """Run a whole process, and raise unless its exit status is allowed."""
    words = [str(word) for word in command]
    with tempfile.TemporaryDirectory() as folder:
        figures = Path(folder, "figures")
        done = subprocess.run(
            [sys.executable, "-S", "-c", _WATCH, figures, *words],
            env={**os.environ, **env},
            cwd=ROOT,
            capture_output=True,
            text=True,
        )
        if done.returncode not in allowed:
            said = done.stderr[-2000:] or done.stdout[-2000:]
            raise RuntimeError(f"{' '.join(words)} ended with status {done.returncode}:\n{said}")
        took, peak_mb = map(float, figures.read_text().split())
    return Process(took, peak_mb, done.returncode, done.stdout)


def show(time_s: float) -> str:
    scale, unit = (1, "s") if time_s >= 1 else (1e3, "ms") if time_s >= 1e-3 else (1e6, "µs")
    return (
        f"{time_s * scale:.3g} {unit}" if time_s * scale < 100 else f"{time_s * scale:.0f} {unit}"
    )


def at_least(figure: float, target: float) -> str:
    return f"(target: at least {target:g}, {'met' if figure >= target else 'MISSED'})"


def at_most(figure: float, target: float) -> str:
    return f"(target: at most {target:g}, {'met' if figure <= target else 'MISSED'})"


def compare(what: str, ours_s: float, peer: str, theirs_s: float, target: float | None) -> None:
    ratio = theirs_s / ours_s
    verdict = "" if target is None else at_least(ratio, target)
    print(f"{what}: bayesdose {show(ours_s)}, {peer} {show(theirs_s)}, ratio {ratio:.1f} {verdict}")
