"""CmdStan, through CmdStanPy, which finds it by the variable CMDSTAN."""

import json
import logging
import shutil
import tempfile
import time
from pathlib import Path

import cmdstanpy
import numpy as np
import pandas as pd
from platformdirs import user_cache_path

from benchmarks.harness import CORES, run
from benchmarks.peers.hierarchy import Workload

logging.getLogger("cmdstanpy").disabled = True
# Warm-up and kept draws of each chain. There is one chain on each of up to four cores, since
# chains that wait their turn add as much time as they add effective draws.
_LENGTHS = {"sparse-vancomycin": (1000, 1000), "warfarin": (400, 600)}


def title() -> str:
    return "CmdStan {}.{}".format(*cmdstanpy.cmdstan_version())


def compiled(name: str) -> cmdstanpy.CmdStanModel:
    """Build outside the checkout, and again only when the source changes."""
    source = Path(__file__).with_name(f"{name}.stan")
    copy = user_cache_path("bayesdose-benchmarks", ensure_exists=True) / source.name
    if not copy.exists() or copy.read_bytes() != source.read_bytes():
        shutil.copyfile(source, copy)
    fastest = {"STAN_CPP_OPTIMS": True, "STAN_NO_RANGE_CHECKS": True}
    return cmdstanpy.CmdStanModel(stan_file=copy, stanc_options={"O1": True}, cpp_options=fastest)


def evaluate(workload: Workload, points) -> tuple[pd.DataFrame, float | None]:
    """Return the densities and gradients, and the time for one by Stan's profiler, if it is on."""
    with tempfile.TemporaryDirectory() as folder:
        data, given, result, profile = (
            Path(folder, name) for name in ("data.json", "x.json", "result.csv", "profile.csv")
        )
        cmdstanpy.write_stan_json(data, workload.stan_data())
        given.write_text(json.dumps({"params_r": np.asarray(points).tolist()}))
        run(
            compiled(workload.name).exe_file,
            *("log_prob", f"unconstrained_params={given}", "data", f"file={data}"),
            *("output", f"file={result}", f"profile_file={profile}", "sig_figs=17"),
        )
        timed = pd.read_csv(profile).iloc[0] if profile.exists() else None
        each_s = None if timed is None else timed.total_time / timed.autodiff_calls
        return pd.read_csv(result, comment="#"), each_s


def check(workload: Workload, rng) -> None:
    workload.check(title(), lambda points: evaluate(workload, points)[0].lp__, rng)


def sample(workload: Workload, rng, quick: bool):
    """Return the named draws, the seconds of warm-up and sampling, and the divergences."""
    check(workload, rng)
    model, chains = compiled(workload.name), min(max(CORES, 2), 4)
    warmup, draws = (20, 20) if quick else _LENGTHS[workload.name]
    errors = ["sp", "sa", "spca"][: len(workload.error)]

    def start():
        mu, log_sd, _, own, log_error = np.split(workload.start(rng), workload.ends)
        values = {"mu": mu} if workload.model.odes else {"mu": mu[:4], "b": mu[4]}
        values |= {"sd": np.exp(log_sd), "L": np.eye(3), "z": own.reshape(workload.subjects, -1).T}
        return values | dict(zip(errors, np.exp(log_error), strict=True))

    data, starts = workload.stan_data(), [start() for _ in range(chains)]
    begun = time.perf_counter()
    fit = model.sample(
        data,
        chains=chains,
        parallel_chains=CORES,
        iter_warmup=warmup,
        iter_sampling=draws,
        inits=starts,
        seed=int(rng.integers(2**31)),
        show_progress=False,
        # Or else it is written to the working folder.
        save_profile=True,
        **({"max_treedepth": 5} if quick else {}),
    )
    took = time.perf_counter() - begun
    got = {k: v.reshape(chains, draws, *v.shape[1:]) for k, v in fit.stan_variables().items()}
    mu = np.dstack([got[name] for name in ("mu", "b") if name in got])
    error = np.dstack([got[name] for name in errors])
    lower = got["L"]
    last = lower[..., 2, 1] / np.hypot(lower[..., 2, 1], lower[..., 2, 2])
    named = workload.named(mu, got["sd"], np.dstack([lower[..., 1:, 0], last]), error)
    return named, took, int(fit.divergences.sum())
