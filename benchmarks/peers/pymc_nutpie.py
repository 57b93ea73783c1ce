"""The workloads in PyMC, compiled through Numba and sampled by nutpie."""

import time
from types import SimpleNamespace

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import normal_lcdf

from benchmarks.harness import CORES, versions
from benchmarks.peers.hierarchy import Workload, root

_XP = SimpleNamespace(
    **{name: getattr(pt, name) for name in dir(pt)},
    log_ndtr=lambda z: normal_lcdf(0, 1, z),
    sum_by=lambda values, index, size: pt.zeros(size)[index].inc(values),
)


def title() -> str:
    return versions("pymc", "nutpie")


def build(workload: Workload) -> pm.Model:
    with pm.Model() as model:
        mu = pm.Normal("mu", workload.mu_mean, workload.mu_sd)
        sd = pm.HalfNormal("sd", workload.sd_scale)
        # LKJ through its partial correlations, which are independent betas. PyMC's own
        # LKJCholeskyCov is the same prior, with a larger graph.
        shape = workload.lkj + np.array([0.5, 0.5, 0])
        partial = pm.Deterministic("partial", 2 * pm.Beta("share", shape, shape) - 1)
        theta, scores = [], []
        for k, row in enumerate(root(pt, [sd[k] for k in range(len(workload.centred))], partial)):
            mean = workload.locations(mu)[k] + sum(map(pt.mul, row[:-1], scores))
            if workload.centred[k]:
                theta.append(pm.Normal(f"own_{k}", mean, row[-1], shape=workload.subjects))
                scores.append((theta[k] - mean) / row[-1])
            else:
                scores.append(pm.Normal(f"own_{k}", shape=workload.subjects))
                theta.append(mean + row[-1] * scores[k])
        error = pm.HalfNormal("error", workload.error_scale)
        pm.Potential("levels", workload.log_likelihood(_XP, mu, theta, error))
    return model


def _in_order(workload: Workload, x):
    """The same point in PyMC's coordinates, where logit((r + 1) / 2) is twice atanh(r)."""
    mu, log_sd, angles, own, log_error = np.split(x, workload.ends)
    by_effect = own.reshape(workload.subjects, -1).T.ravel()
    return np.concatenate([mu, log_sd, 2 * angles, by_effect, log_error])


def sample(workload: Workload, rng, quick: bool):
    """Return the named draws, the seconds of warm-up and sampling, and the divergences."""
    model = nutpie.compile_pymc_model(build(workload), var_names=["mu", "sd", "partial", "error"])
    object.__setattr__(
        model,
        "initial_point_func",
        lambda seed: _in_order(workload, workload.start(np.random.default_rng(seed))),
    )

    def log_densities(points):
        return [model.logp_func(_in_order(workload, x))[0] for x in points]

    workload.check("PyMC", log_densities, rng)
    settings = {"tune": 30, "draws": 30, "maxdepth": 5} if quick else {}
    seed, begun = int(rng.integers(2**31)), time.perf_counter()
    trace = nutpie.sample(model, chains=4, cores=CORES, seed=seed, progress_bar=False, **settings)
    took = time.perf_counter() - begun
    got = (trace.posterior[name].values for name in ("mu", "sd", "partial", "error"))
    return workload.named(*got), took, int(trace.sample_stats.diverging.sum())
