"""The 293-patient vancomycin study of Gui et al.: does adjusting the prior's strength help?

    python examples/prior_strength_study.py [--patients N] [--seed N] [--plot FILE] [--no-fit]

Each simulated patient gives one to three levels in the first 48 h. Every method is scored on
those, as in the paper, and on a later level that it has not seen.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import bayesdose
from bayesdose.model.loading import load_model
from bayesdose.reports import style

MODEL = load_model(Path(__file__).parent / "data" / "four-level-vancomycin.toml")
STRENGTHS = ("standard", "dynamic-prior", "dynamic-potential", "inferred", "0.25")
# The clearance (L/h) and volume (L) that the paper reports for its simulated patients.
PAPER_CL, PAPER_V = 3.39, 66.9
INTERVAL_H, INFUSION_H, DOSES = 12.0, 1.0, 6


def draw_patients(count, rng):
    """Age, sex and creatinine follow the cohort of Chicco and Jurman (2020). Weight is assumed."""
    age_z, creatinine_z = rng.multivariate_normal([0, 0], [[1, 0.23], [0.23, 1]], count).T
    age = np.clip(60.8 + 11.9 * age_z, 40, 95)
    creatinine_mg_dl = np.exp(0.20 + 0.45 * creatinine_z)
    male = rng.random(count) < 0.65
    weight_kg = np.where(male, 72, 62) * rng.lognormal(0, 0.17, count)
    crcl = (140 - age) * weight_kg / (72 * creatinine_mg_dl) * np.where(male, 1, 0.85)
    effects = rng.multivariate_normal(np.zeros(len(MODEL.effects)), MODEL.covariance, count)
    inputs = {effect.name: column for effect, column in zip(MODEL.effects, effects.T, strict=True)}
    true = MODEL.individual_values(inputs | {"AGE": age, "CRCL": crcl})
    patients = pd.DataFrame({"AGE": age, "CRCL": crcl, "CL": true["CL"], "V": true["V"]})
    return patients[(patients.CL > 0) & (patients.V > 0)]


def concentration(times, amount, clearance, volume):
    """The paper's Eq. 27, with the plateau D/(T·CL) where it prints D/(T·V)."""
    since = np.maximum(times[:, None] - INTERVAL_H * np.arange(DOSES), 0)
    infused, rate = np.minimum(since, INFUSION_H), clearance / volume
    shares = -np.expm1(-rate * infused) * np.exp(-rate * (since - infused))
    return amount / (INFUSION_H * clearance) * shares.sum(axis=1)


def draw_events(patients, rng):
    """Return the event table. Each patient's last level is the later one, marked by MDV 1."""
    rows = []
    for id, patient in enumerate(patients.itertuples(), start=1):
        amount = 250 * rng.integers(1, 5)
        times = np.append(np.sort(rng.uniform(0.5, 48, rng.integers(1, 4))), rng.uniform(49, 72))
        error = rng.lognormal(0, np.sqrt(MODEL.values[0]), len(times))
        levels = error * concentration(times, amount, patient.CL, patient.V)
        own = {"ID": id, "AGE": patient.AGE, "CRCL": patient.CRCL}
        course = {"AMT": amount, "DUR": INFUSION_H, "II": INTERVAL_H, "ADDL": DOSES - 1}
        rows.append(own | course | {"TIME": 0.0, "EVID": 1, "MDV": 1})
        for time, level in zip(times, levels, strict=True):
            rows.append(own | {"TIME": time, "EVID": 0, "MDV": int(time > 48), "DV": level})
    return pd.DataFrame(rows)


def predict(model, events, strength, seed):
    """Return a row for each level: its posterior mean, and the 90% interval of a new level."""
    result = bayesdose.forecast(model, events, prior_strength=strength, seed=seed)
    if not result.answered:
        print(f"  {strength}: unreliable for {sum(not each.answered for each in result)} patients")
    return pd.DataFrame(
        [
            (row.curve.mean, row.level.q05, row.level.q95, subject.prior_power)
            for subject in result
            for row in subject.predictions
        ],
        columns=["predicted", "low", "high", "power"],
    )


def score(found, levels):
    error, later = found.predicted - levels.DV, levels.MDV == 1
    return {
        "fitted MPE": error[~later].mean(),
        "fitted RMSE": np.sqrt((error[~later] ** 2).mean()),
        "later MPE": error[later].mean(),
        "later RMSE": np.sqrt((error[later] ** 2).mean()),
        "later 90% coverage": levels.DV.between(found.low, found.high)[later].mean(),
        "median λ": found.power[later].median(),
    }


def study(events, seed, with_fit):
    levels = events[events.EVID == 0].reset_index(drop=True)
    found = {"no levels": predict(MODEL, events.assign(MDV=1), "standard", seed)}
    found |= {strength: predict(MODEL, events, strength, seed) for strength in STRENGTHS}
    if with_fit:
        fit = bayesdose.fit(MODEL, events, seed=seed)
        medians = ", ".join(f"{name} {each.q50:.3g}" for name, each in fit.parameters.items())
        print(f"Fit ({'converged' if fit.converged else 'NOT converged'}): {medians}")
    table = pd.DataFrame({name: score(each, levels) for name, each in found.items()}).T
    print(table.to_string(float_format="{:.2f}".format), end="\n\n")
    return levels, found, table


def plot(results, path):
    figure, panels = style.new_figure(len(results), 2, size=(12, 7), width_ratios=(2, 1))
    for (title, (levels, found, table)), left, right in zip(
        results.items(), panels[::2], panels[1::2], strict=True
    ):
        first = levels.index[levels.MDV == 0][:100]
        left.plot(
            levels.DV[first].to_numpy(), color=style.OBSERVED, linewidth=0.8, label="Measured"
        )
        for name, marker, colour, label in (
            ("standard", "x", style.DANGER, "Before adjustment (standard)"),
            ("dynamic-prior", "+", style.INDIVIDUAL, "After (dynamic-prior)"),
        ):
            left.plot(found[name].predicted[first].to_numpy(), marker, color=colour, label=label)
        style.label(left, title=title, x="The first 100 fitted levels", y="mg/L")
        errors, places = table.drop("no levels"), np.arange(len(STRENGTHS))
        right.barh(places - 0.2, errors["fitted RMSE"], 0.4, color=style.POPULATION, label="Fitted")
        right.barh(places + 0.2, errors["later RMSE"], 0.4, color=style.INDIVIDUAL, label="Later")
        right.set_yticks(places, errors.index)
        right.invert_yaxis()
        style.label(right, x="RMSE (mg/L)")
    handles = [handle for panel in panels[:2] for handle in panel.get_legend_handles_labels()[0]]
    figure.legend(handles=handles, loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--patients", type=int, default=293)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--plot", type=Path, default=Path("prior-strength-study.png"))
    parser.add_argument("--no-fit", action="store_true", help="skip the population fit")
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    right = draw_patients(2 * options.patients, rng).head(options.patients)
    shifted = right.assign(
        CL=right.CL * PAPER_CL / right.CL.mean(), V=right.V * PAPER_V / right.V.mean()
    )
    results = {}
    for title, patients in (("The prior is right", right), ("The paper's CL and V", shifted)):
        print(f"{title}: mean CL {patients.CL.mean():.2f} L/h, mean V {patients.V.mean():.1f} L")
        # The means are fixed, so a fit has no way to reach the shifted patients.
        with_fit = patients is right and not options.no_fit
        results[title] = study(draw_events(patients, rng), options.seed, with_fit)
    plot(results, options.plot)
    print(f"Errors are predicted less measured, in mg/L. The plot is in {options.plot}.")


if __name__ == "__main__":
    main()
