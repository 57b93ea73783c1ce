import pytest

import bayesdose


@pytest.mark.parametrize("seed", [-1, 1.5, "7", None, 2**63])
def test_every_function_refuses_an_unusable_seed(workloads, seed):
    model, events = workloads / "theophylline.toml", workloads / "theophylline.csv"
    calls = {
        **dict.fromkeys(("simulate", "fit", "forecast", "validate"), (model, events)),
        "prior": (model,),
        "dose": (workloads / "vancomycin-patient.toml",),
        "trial": ("vancomycin-goti-2018",),
    }
    for name, arguments in calls.items():
        with pytest.raises(bayesdose.InputError, match=r"seed: it is .* whole number"):
            getattr(bayesdose, name)(*arguments, seed=seed)
