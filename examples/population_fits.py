"""Fit the example studies with default settings, and compare each with its published result.

    python examples/population_fits.py [STUDY ...] [--seeds N]

A figure agrees if it is within 0.3 posterior SD of the published one, or within its rounding.
With `--seeds`, each study is fitted again from that many seeds, and only the verdicts are shown.
"""

import argparse
import sys
import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np

import bayesdose

DATA = Path(__file__).parent / "data"
MEDIAN, LOW, HIGH = 0.5, 0.05, 0.95


def theophylline(fit):
    """Reda's worked example. The absorption rate is that of the typical subject."""
    d = fit.draws
    return compare(
        ("clearance (L/h/kg)", d["cl"], {MEDIAN: "0.040", LOW: "0.035", HIGH: "0.047"}),
        ("volume (L/kg)", d["v"], {MEDIAN: "0.464"}),
        ("absorption rate (/h)", d["cl"] / d["v"] + d["ka_excess"], {MEDIAN: "1.50"}),
        ("CV of clearance", np.sqrt(np.expm1(d["sd(eta_cl)"] ** 2)), {MEDIAN: "0.27"}),
        ("SD of log absorption", d["sd(eta_ka)"], {MEDIAN: "0.75"}),
        ("corr(CL, V)", d["corr(eta_cl,eta_v)"], {MEDIAN: "0.6", LOW: "0.04", HIGH: "0.90"}),
    )


def warfarin(fit):
    """Reda's second example, for a man of 70 kg."""
    d = fit.draws
    return compare(
        ("clearance (L/h)", d["cl"], {MEDIAN: "0.13"}),
        ("volume (L)", d["v"], {MEDIAN: "7.9"}),
        ("lag (h)", d["lag"], {MEDIAN: "0.87"}),
        ("weight exponent of CL", d["cl_power"], {LOW: "0.46", HIGH: "1.39"}),
        ("weight exponent of V", d["v_power"], {LOW: "0.60", HIGH: "1.11"}),
        ("log effect of sex", d["cl_female"], {MEDIAN: "0.25", LOW: "0.01", HIGH: "0.50"}),
        ("C50 (mg/L)", d["c50"], {MEDIAN: "1.2"}),
        ("turnover half-life (h)", np.log(2) / d["kout"], {MEDIAN: "13"}),
    )


def sparse_vancomycin(fit):
    """CmdStan 2.39 on the same model and priors."""
    logged = {"cl": "1.462", "v1": "3.806", "v2": "3.836", "q": "2.014"}
    plain = {
        "crcl_power": "0.792",
        "sd(eta_cl)": "0.393",
        "sd(eta_v1)": "0.309",
        "sd(eta_v2)": "0.201",
        "corr(eta_cl,eta_v1)": "0.501",
        "prop": "0.157",
        "add": "1.076",
    }
    return compare(
        *((f"log {name}", np.log(fit.draws[name]), {MEDIAN: x}) for name, x in logged.items()),
        *((name, fit.draws[name], {MEDIAN: x}) for name, x in plain.items()),
    )


def phenobarbital(fit):
    """NONMEM 7.5.1's FOCE estimates must be inside the 90% intervals."""
    nonmem = {
        "cl": 0.00469555,
        "v": 0.984258,
        "v_low_apgar": np.log(1.15892),
        "sd(eta_cl)": 0.0293508**0.5,
        "sd(eta_v)": 0.027906**0.5,
        "prop": 0.013241**0.5,
    }
    return [
        (f"{name:26}NONMEM {x:<10.4g}90% interval {e.q05:.4g} to {e.q95:.4g}", e.q05 < x < e.q95)
        for name, x in nonmem.items()
        for e in [fit.parameters[name]]
    ]


def theophylline_vague(fit):
    """Unordered rates and vague priors: the fit must report the mirror, at about 0.028 L/kg."""
    messages = [each.message for each in fit.findings if each.code == "rival-mode"]
    volume = min(mode.parameters["v"] for mode in fit.modes)
    return [
        (" ".join(messages) or "no rival mode", any("mirror" in each for each in messages)),
        (f"the mirror's volume is {volume:.4f} L/kg", abs(volume - 0.028) < 0.002),
    ]


def compare(*quantities):
    lines = []
    for name, draws, published in quantities:
        for share, text in published.items():
            ours, rounding = (
                np.quantile(draws, share),
                10.0 ** Decimal(text).as_tuple().exponent / 2,
            )
            agrees = abs(ours - float(text)) <= max(0.3 * draws.std(), rounding)
            lines.append((f"{name:26}{share:4.0%}  published {text:8}here {ours:<8.4g}", agrees))
    return lines


# Model -> its table, its check, and whether it should converge.
STUDIES = {
    "theophylline": ("theophylline", theophylline, True),
    "theophylline-vague": ("theophylline", theophylline_vague, False),
    "phenobarbital": ("phenobarbital", phenobarbital, True),
    "warfarin": ("warfarin", warfarin, True),
    "sparse-vancomycin": ("sparse-vancomycin", sparse_vancomycin, True),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(STUDIES))
    parser.add_argument("--seeds", type=int, default=0)
    parser.add_argument("--cores", type=int)
    options = parser.parse_args()
    if unknown := set(options.studies) - set(STUDIES):
        parser.error(f"there is no study {min(unknown)}")
    warnings.filterwarnings("ignore", "The fit did not converge")
    failures = 0
    for name in options.studies or STUDIES:
        table, check, converges = STUDIES[name]
        print(f"\n{name}")
        for seed in [{"seed": n + 1} for n in range(options.seeds)] or [{}]:
            files = DATA / f"{name}.toml", DATA / f"{table}.csv"
            fit = bayesdose.fit(*files, cores=options.cores, **seed)
            least = min(each.ess_bulk for each in fit.parameters.values())
            verdict = (
                f"seed {fit.seed}: converged {fit.converged}, {fit.divergences} divergences, "
                f"smallest bulk ESS {least:.0f} from {fit.gradients} gradients"
            )
            lines = [(verdict, fit.converged == converges), *check(fit)]
            for text, agrees in lines:
                if not agrees or not seed or text is verdict:
                    print(f"  {'ok     ' if agrees else 'DIFFERS'} {text}", flush=True)
            failures += not all(agrees for _, agrees in lines)
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
