"""What a further level is worth: the chance of being on target after choosing with it in hand."""

from collections.abc import Sequence

import numpy as np

from bayesdose.arrays import Floats
from bayesdose.dosing.outlook import Exposures, Outlook
from bayesdose.dosing.regimens import Administration, Regimen
from bayesdose.dosing.targets import Target
from bayesdose.engine.residuals import cdf

# The results that a level might have, as ranges of about equal probability.
OUTCOMES = 20


def expected_chances(
    outlook: Outlook,
    plan: Sequence[Administration],
    times_h: Floats,
    regimens: Sequence[Regimen],
    target: Target,
    exposures: Exposures | None = None,
) -> tuple[float, Floats]:
    """Return the best chance now, and its expected value after a level at each time.

    For each outcome of the level, the draws are reweighted by how likely they make it, and the
    best regimen is chosen anew. Summing over outcomes, not simulating them, adds no noise.
    `exposures` are those of the regimens in these draws, where they are already known.
    """
    below, above = target.misses(exposures or outlook.exposures(regimens, target.measures))
    within = (~(below | above)).astype(np.float64)
    predicted = [member.levels(plan, times_h) for member in outlook.members]
    pooled = np.sort(np.concatenate([each.value * each.factor for each in predicted]), axis=0)
    edges = pooled[len(pooled) * np.arange(1, OUTCOMES) // OUTCOMES]

    # (regimen, edge, time): the chance of being on target and having a level under that edge.
    joint = np.zeros((len(regimens), *edges.shape))
    for member, draws, levels in zip(outlook.members, outlook.slices, predicted, strict=True):
        error = member.posterior.model.outputs[member.scales.concentration.output].error
        value, scale, df = (array[:, None] for array in levels[:3])
        limits = edges / levels.factor
        under = cdf(error.family, limits, value, scale, df) if error else value <= limits
        joint += np.einsum("rd,det->ret", within[:, draws], np.nan_to_num(under * 1.0))
    joint /= len(pooled)
    chances = within.mean(axis=1)
    whole = np.broadcast_to(chances[:, None, None], (len(regimens), 1, len(times_h)))
    by_outcome = np.diff(joint, axis=1, prepend=0.0, append=whole)
    return float(chances.max()), by_outcome.max(axis=0).sum(axis=0)
