"""Importance weights: what they are worth, and equally weighted draws from them."""

import math

import numpy as np

from bayesdose.arrays import Floats, Ints


def normalise(log_weights: Floats) -> tuple[Floats, float]:
    """Return weights that sum to one, and the log of their sum before. All zero stays all zero."""
    top = float(log_weights.max())
    if top == -math.inf:
        return np.zeros(len(log_weights)), top
    weights = np.exp(log_weights - top)
    total = float(weights.sum())
    return weights / total, top + math.log(total)


def effective_size(weights: Floats) -> float:
    """Kish's effective number of draws, for weights that sum to one."""
    squares = float(np.square(weights).sum())
    return 1 / squares if squares else 0.0


def tempering(log_weights: Floats, size: float, most: float = 1.0) -> float:
    """Return the highest power of the weights, up to `most`, that keeps this effective size."""
    low, high = 1e-12 * most, most
    if effective_size(normalise(most * log_weights)[0]) >= size:
        return most
    for _ in range(12):
        middle = math.sqrt(low * high)
        if effective_size(normalise(middle * log_weights)[0]) >= size:
            low = middle
        else:
            high = middle
    return low


def resample(weights: Floats, count: int, offset: float = 0.5) -> Ints:
    """Return the indices that evenly spaced points fall on (systematic resampling)."""
    return choose(weights, (np.arange(count) + offset) / count)


def choose(weights: Floats, uniform: Floats) -> Ints:
    """Return the index that each point in [0, 1) falls on."""
    cumulative = np.cumsum(weights)
    return np.asarray(np.searchsorted(cumulative, uniform * cumulative[-1], side="right"))


def pareto_k(weights: Floats) -> float:
    """The shape of the weights' upper tail. Above 0.7, averages under them converge too slowly."""
    return pareto_tail(weights)[0]


def pareto_tail(weights: Floats) -> tuple[float, float, int]:
    """Return the shape and scale of a Pareto fit to the largest weights, and how many those are.

    This is the estimate of Zhang and Stephens (2009), as Pareto smoothed importance sampling
    uses it. ArviZ has it too, but takes longer to import than a posterior takes to draw.
    """
    count = int(min(len(weights) / 5, 3 * math.sqrt(len(weights))))
    largest = np.sort(np.partition(weights, -count - 1)[-count - 1 :])
    if largest[0] < 1e-200:
        return math.inf, math.nan, count
    tail = largest[1:] - largest[0]
    quartile = tail[int(count / 4 + 0.5) - 1]
    if quartile <= 1e-12 * largest[0]:
        return -math.inf if tail[-1] <= largest[0] else math.inf, math.nan, count
    points = 30 + int(math.sqrt(count))
    grid = 1 / tail[-1] + (1 - np.sqrt(points / np.arange(0.5, points))) / (3 * quartile)
    shapes = np.log1p(-grid[:, None] * tail).sum(axis=1) / count
    chances, _ = normalise(count * (np.log(-grid / shapes) - shapes - 1))
    rate = float(grid @ chances)
    shape = float(np.log1p(-rate * tail).sum()) / count
    return (count * shape + 5) / (count + 10), -shape / rate, count
