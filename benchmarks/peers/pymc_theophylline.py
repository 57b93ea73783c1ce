"""theophylline.toml as a PyMC user's script, which imports nothing of bayesdose.

python pymc_theophylline.py TABLE POWER

The edit is (WT / 70) ** POWER on clearance, and 2 * POWER as the prior median of ka_excess. It
prints JSON: the seconds spent compiling, and a summary of each parameter.
"""

import json
import sys
import time

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import pymc as pm

table, power = pd.read_csv(sys.argv[1]), float(sys.argv[2])
subjects, levels = table[table.EVID == 1], table[table.EVID == 0]
who, hours = pd.Index(subjects.ID).get_indexer(levels.ID), levels.TIME.to_numpy()
weight, dose, before = (subjects[name].to_numpy() for name in ("WT", "AMT", "CPRE"))

begun = time.perf_counter()
with pm.Model() as model:
    cl = pm.LogNormal("cl", np.log(0.04), 0.5)
    v = pm.LogNormal("v", np.log(0.5), 0.3)
    ka_excess = pm.LogNormal("ka_excess", np.log(2 * power), 1)
    prop, add = pm.HalfNormal("prop", 0.2), pm.HalfNormal("add", 0.5)
    root, _, _ = pm.LKJCholeskyCov("omega", n=3, eta=2, sd_dist=pm.HalfNormal.dist(0.5))
    factors = pm.math.exp(root @ pm.Normal("z", shape=(3, len(subjects))))
    volume = v * weight * factors[1]
    ke = cl * 70 * (pm.Data("weight", weight) / 70) ** power * factors[0] / volume
    excess = ka_excess * factors[2]
    height = dose * (ke + excess) / (volume * excess)
    absorbed = height[who] * (1 - pm.math.exp(-excess[who] * hours))
    value = (before[who] + absorbed) * pm.math.exp(-ke[who] * hours)
    pm.Normal("level", value, pm.math.sqrt(add**2 + (prop * value) ** 2), observed=levels.DV)
compiled = nutpie.compile_pymc_model(model)
result = {"compile_s": time.perf_counter() - begun, "parameters": {}}

posterior = nutpie.sample(compiled, chains=4, progress_bar=False).posterior
draws = {name: posterior[name].values for name in ("cl", "v", "ka_excess", "prop", "add")}
for index, name in enumerate(("eta_cl", "eta_v", "eta_ka")):
    draws[f"sd({name})"] = posterior.omega_stds.values[..., index]
draws["corr(eta_cl,eta_v)"] = posterior.omega_corr.values[..., 0, 1]
for name, each in draws.items():
    figures = {"q50": np.median(each), "sd": each.std(), "ess_bulk": az.ess(each)}
    result["parameters"][name] = figures | {"r_hat": az.rhat(each)}
print(json.dumps(result))
