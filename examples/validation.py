"""Validate models on two real studies. It writes two reports to the working folder."""

from pathlib import Path

import pandas as pd

import bayesdose

DATA = Path(__file__).parent / "data"

# Phenobarbital in 59 neonates: the library's model, which needs the Apgar score as a yes or no.
neonates = pd.read_csv(DATA / "phenobarbital.csv")
neonates["ASPHYXIA"] = (neonates.APGR < 5).astype(int)
published = bayesdose.validate("phenobarbital-grasela-1985", neonates, target=(15, 30))
published.report("phenobarbital-validation.html")

# Theophylline in 12 adults: a fit to the other eleven, and two levels, predict the other eight.
held_out = bayesdose.validate(
    DATA / "theophylline.toml", DATA / "theophylline.csv", refit=True, design=[7, 24]
)
held_out.report("theophylline-validation.html")

for name, result in (("Phenobarbital", published), ("Theophylline", held_out)):
    for stage, scores in (("a priori", result.a_priori), ("a posteriori", result.a_posteriori)):
        print(
            f"{name}, {stage}: {scores.n} levels, MPE {scores.mpe:+.2f}, MAE {scores.mae:.2f}, "
            f"RMSE {scores.rmse:.2f} mg/L, {scores.coverage_90:.0%} in the 90% interval"
        )
