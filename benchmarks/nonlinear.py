"""A Michaelis-Menten population against rxode2, at equal measured accuracy, each on one thread.

python -m benchmarks.nonlinear [--quick]

1,000 subjects take an oral dose every 12 h for a week, and are predicted at 24 times. Each side
runs a ladder of tolerances, rxode2 with both of its solvers. For each accuracy (the largest
relative error of any prediction), the fastest run that reaches it counts.
"""

from functools import partial

import numpy as np
import pandas as pd

from bayesdose import parse_model, read_events
from bayesdose.engine.simulator import Simulator
from benchmarks.harness import compare, seconds, start
from benchmarks.peers import r

MODEL = """
format = 1
name = "saturable"
units = { amount = "mg", volume = "L", time = "h" }
population = { vmax = { value = 20 }, km = { value = 5 }, v = { value = 45 }, ka = { value = 0.8 } }
effects = { eta_vmax = { sd = 0.3 }, eta_km = { sd = 0.4 }, eta_v = { sd = 0.25 } }
individual = { VMAX = "vmax * exp(eta_vmax)", KM = "km * exp(eta_km)", V = "v * exp(eta_v)" }
odes = { gut = "-ka * gut", body = "ka * gut - VMAX * body / (KM * V + body)" }
routes = { oral = { into = "gut" } }
outputs.concentration = { unit = "mg/L", value = "body / V" }
"""
PEER = """
d/dt(gut) <- -ka * gut
d/dt(body) <- ka * gut - vmax * body / (km * v + body)
value <- body / v
"""
ACCURACIES = (1e-4, 1e-6, 1e-8)


def main() -> None:
    options = start(__doc__)
    rng, model = np.random.default_rng(options.seed), parse_model(MODEL)
    subjects = 40 if options.quick else 1000
    doses = pd.DataFrame({"TIME": 12.0 * np.arange(14), "EVID": 1, "AMT": 150.0})
    times = np.r_[0.5, 1, 2, 4, 8, 12 * np.arange(1, 14) - 0.5, 156.5, 157, 158, 160, 164, 168]
    table = pd.concat([doses, pd.DataFrame({"TIME": times, "EVID": 0, "AMT": 0.0})])
    table = table.sort_values("TIME")
    events = read_events(table.assign(ID=1), model)
    effects = rng.multivariate_normal(np.zeros(3), model.covariance, subjects)

    def ours(tolerance: float):
        return Simulator(model, events, tolerance).predict(0, model.values, effects).value

    ladder = (10 ** -np.arange(2, 11.5, 0.5)).tolist()
    settings = [
        {"method": method, "tolerance": tolerance}
        for method, tolerances in (("liblsoda", ladder), ("dop853", [*ladder, 1e-13]))
        for tolerance in tolerances
    ]
    individual = Simulator(model, events).parameters(0, model.values, effects)
    theirs = r.call(
        "rxode2.R",
        model=PEER,
        events=table,
        parameters=pd.DataFrame(individual, columns=["vmax", "km", "v"]).assign(ka=0.8),
        settings=settings,
        repeats=1 if options.quick else 3,
    )
    truth = np.array(theirs["runs"].pop()["values"])
    np.testing.assert_allclose(ours(1e-13), truth, rtol=1e-10)
    print("At the tightest tolerances, both predict the same to 1e-10")

    def error(values) -> float:
        return float(np.abs(np.array(values, float) / truth - 1).max())

    budget_s = 0 if options.quick else 0.1
    own = [(seconds(partial(ours, t), budget_s), error(ours(t))) for t in ladder]
    peer = [
        (each["seconds"], error(each["values"]), setting["method"])
        for each, setting in zip(theirs["runs"], settings, strict=False)
    ]
    for accuracy in ACCURACIES:
        (ours_s, ours_error), (theirs_s, theirs_error, method) = (
            min(each for each in runs if each[1] <= accuracy) for runs in (own, peer)
        )
        what = f"Within {accuracy:.0e} (errors {ours_error:.0e} and {theirs_error:.0e})"
        compare(what, ours_s, f"rxode2 {theirs['version']} {method}", theirs_s, target=5)


if __name__ == "__main__":
    main()
