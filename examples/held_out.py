"""How much two levels add, for each real subject of the theophylline study in turn.

    python examples/held_out.py [--subjects N] [--seed N]

The other 11 subjects are the population. This subject's levels nearest 7 h and 24 h update it,
and the other eight are predicted. The design, and the published figures, are Reda's.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import bayesdose
from bayesdose.model.definition import PopulationDraws

DATA = Path(__file__).parent / "data"
PUBLISHED = {"Population only": (1.34, 0.85, 0.041, 0.94), "Two levels": (1.11, 0.42, 0.021, 0.94)}
MEASURES = (
    "Absolute error, all times (mg/L)",
    "Absolute error after 4 h (mg/L)",
    "Width of the 90% interval of clearance (L/h/kg)",
    "Coverage of 90% prediction intervals",
)


def new_subject_model(posterior):
    """The population once it has seen this subject's levels, as a joint refit would leave it."""
    chosen, draws = posterior.thinned(1024).population_draw, posterior.model.draws
    seen = PopulationDraws(values=draws.values[chosen], covariance=draws.covariance[chosen])
    return replace(posterior.model, draws=seen)


def score(subject, levels, held_out):
    rows = pd.DataFrame(
        [(row.curve.q50, row.level.q05, row.level.q95) for row in subject.predictions],
        columns=["predicted", "low", "high"],
        index=levels.index,
    )
    error, clearance = (rows.predicted - levels.DV).abs()[held_out], subject.parameters["CL"]
    return (
        error.mean(),
        error[levels.TIME[held_out] > 4].mean(),
        (clearance.q95 - clearance.q05) / levels.WT.iloc[0],
        levels.DV.between(rows.low, rows.high)[held_out].mean(),
    )


def hold_out(study, id, seed):
    fit = bayesdose.fit(DATA / "theophylline.toml", study[id != study.ID], seed=seed)
    if not fit.converged:
        print(f"The fit without subject {id} did not converge.")
    own = study[id == study.ID]
    levels = own[own.EVID == 0]
    kept = [(levels.TIME - time).abs().idxmin() for time in (7, 24)]
    informed = bayesdose.forecast(fit, own.assign(MDV=1 * ~own.index.isin(kept)), seed=seed)
    stranger = bayesdose.forecast(
        new_subject_model(informed.posterior()), own.assign(MDV=1), seed=seed
    )
    return [score(each[id], levels, ~levels.index.isin(kept)) for each in (stranger, informed)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--subjects", type=int, default=12, help="hold out only the first few")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    study = pd.read_csv(DATA / "theophylline.csv", na_values=".")
    ids = study.ID.unique()[: options.subjects]
    means = np.mean([hold_out(study, id, options.seed) for id in ids], axis=0)
    columns = {}
    for (name, published), found in zip(PUBLISHED.items(), means, strict=True):
        columns |= {(name, "here"): found, (name, "published"): published}
    print(f"Mean over {len(ids)} subjects")
    print(pd.DataFrame(columns, index=MEASURES).to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
