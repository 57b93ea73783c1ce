"""Does theophylline need a proportional error as well as an additive one?

    python examples/compare_error_models.py [--seed N]

Fits both models, and compares them by leave-one-out. The question, and the published figures,
are Reda's.
"""

import argparse
import tomllib
from pathlib import Path

import bayesdose
from bayesdose.defaults import SEED

DATA = Path(__file__).parent / "data"


def fit_both(seed):
    text = (DATA / "theophylline.toml").read_text(encoding="utf-8")
    combined, additive = tomllib.loads(text), tomllib.loads(text)
    del additive["population"]["prop"]
    additive["outputs"]["concentration"]["error"] = "normal(sd=add)"
    return {
        name: bayesdose.fit(model, DATA / "theophylline.csv", seed=seed)
        for name, model in (("combined", combined), ("additive", additive))
    }


def figures(fits, comparison):
    """Return each figure's name, our value and the published one."""
    ranked = {each.name: each for each in comparison.rankings["level"]}
    second = comparison.rankings["level"][1]
    levels = fits["combined"].report().to_frame()
    early = levels.TIME <= 2
    return [
        ("Difference in elpd, by level", abs(second.difference), "0.4"),
        ("Its standard error", second.difference_se, "3.1"),
        ("Levels with Pareto k above 0.7, combined", ranked["combined"].loo.unreliable, "6 or 7"),
        ("Levels with Pareto k above 0.7, additive", ranked["additive"].loo.unreliable, "6 or 7"),
        ("SD of in-sample normalised prediction errors", levels.NPE.std(), "0.77"),
        ("  in the first two hours", levels.NPE[early].std(), "wide"),
        ("  later", levels.NPE[~early].std(), "narrow"),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=SEED)
    seed = parser.parse_args().seed
    fits = fit_both(seed)
    comparison = bayesdose.compare(fits, seed=seed)
    print(comparison, end="\n\n")
    print(f"{'':46}{'Here':>6}  Published")
    for name, value, published in figures(fits, comparison):
        print(f"{name:46}{value:6.2g}  {published}")


if __name__ == "__main__":
    main()
