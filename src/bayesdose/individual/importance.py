"""Adaptive importance sampling, which judges its own weights."""

import math
from dataclasses import dataclass

import numpy as np

from bayesdose.arrays import Floats
from bayesdose.individual import sobol
from bayesdose.individual.proposal import Proposal
from bayesdose.individual.target import Points, Target
from bayesdose.individual.weights import effective_size, normalise, pareto_k, tempering

HIGHEST_PARETO_K = 0.7
_REFITS = 3
_MOST_GROWTH = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class Round:
    points: Points
    log_proposal: Floats
    weights: Floats
    log_evidence: float
    effective: float
    pareto_k: float

    def suffices(self, draws: int) -> bool:
        # Among weights that are all alike, k describes a tail that carries nothing.
        harmless = self.pareto_k <= HIGHEST_PARETO_K or self.weights.max() * draws < 4
        return self.effective >= draws and bool(harmless)


def round_size(draws: int) -> int:
    """The power of two that gives this many effective draws if half of its points count."""
    return max(256, 1 << (2 * draws - 1).bit_length())


def sample_prior(target: Target, count: int, rng: np.random.Generator) -> Round:
    """With no levels x is exactly standard normal, so the weights are equal."""
    strata = sobol.strata(target.dimensions + 1, count, rng)
    x = sobol.normal_quantiles(count)[strata[:-1]]
    points = target.evaluate(target.components((strata[-1] + 0.5) / count), x)
    return _judge(points, points.log_prior)


def sample_round(target: Target, proposal: Proposal, count: int, rng: np.random.Generator) -> Round:
    strata = sobol.strata(target.dimensions + 2, count, rng)
    x = proposal.draw(strata[:-1])
    points = target.evaluate(target.components((strata[-1] + rng.random()) / count), x)
    return _judge(points, proposal.log_density(x))


def adapt(
    target: Target, proposal: Proposal, draws: int, rng: np.random.Generator
) -> tuple[Round, Proposal, int]:
    """Draw and refit until the weights suffice, or it is time for a stronger method.

    Return the last round, its proposal, and the number of evaluations in all.
    """
    first = count = evaluations = round_size(draws)
    latest = sample_round(target, proposal, count, rng)
    for refit in range(_REFITS):
        if latest.suffices(draws) or not latest.effective:
            break
        # Flattening hopeless weights moves the proposal part of the way, without collapsing it.
        log_weights = latest.points.log_posterior - latest.log_proposal
        power = tempering(log_weights, min(count / 4, 50 + 15 * target.dimensions))
        proposal = improve(proposal, latest.points.x, normalise(power * log_weights)[0], refit)
        if refit:
            wanted = math.ceil(0.6 * draws * count / latest.effective)
            count = min(max(round_size(wanted), count), _MOST_GROWTH * first)
        latest = sample_round(target, proposal, count, rng)
        evaluations += count
    return latest, proposal, evaluations


def improve(proposal: Proposal, x: Floats, weights: Floats, splits: int) -> Proposal:
    proposal = proposal.refitted(x, weights)
    for _ in range(splits):
        proposal = proposal.split().refitted(x, weights).refitted(x, weights)
    return proposal


def _judge(points: Points, log_proposal: Floats) -> Round:
    weights, log_total = normalise(points.log_posterior - log_proposal)
    return Round(
        points=points,
        log_proposal=log_proposal,
        weights=weights,
        log_evidence=log_total - math.log(len(weights)),
        effective=effective_size(weights),
        pareto_k=pareto_k(weights),
    )
