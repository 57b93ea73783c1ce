"""Residual errors on arrays: new levels, and where a level falls in its distribution."""

import numpy as np

from bayesdose.arrays import Floats
from bayesdose.model.definition import ErrorFamily


def draw(
    family: ErrorFamily, value: Floats, scale: Floats, df: Floats, rng: np.random.Generator
) -> Floats:
    """Draw one level around each prediction. A failed prediction stays NaN."""
    value, scale = np.broadcast_arrays(value, scale)
    if family == "gamma":
        shape = np.maximum(scale, 1e-12) ** -2.0
        return np.asarray(value * rng.standard_gamma(shape) / shape)
    if family == "student_t":
        return np.asarray(value + scale * rng.standard_t(df, value.shape))
    noise = scale * rng.standard_normal(value.shape)
    return np.asarray(value * np.exp(noise) if family == "lognormal" else value + noise)


def cdf(family: ErrorFamily, level: Floats, value: Floats, scale: Floats, df: Floats) -> Floats:
    """Return the probability of a level at or below the given one."""
    from scipy import special

    with np.errstate(divide="ignore", invalid="ignore"):
        if family == "gamma":
            result = special.gammainc(scale**-2.0, np.maximum(level, 0) / (value * scale**2))
        elif family == "lognormal":
            result = special.ndtr(np.log(np.maximum(level, 0) / value) / scale)
        elif family == "student_t":
            result = special.stdtr(df, (level - value) / scale)
        else:
            result = special.ndtr((level - value) / scale)
    # With no spread at all, a level equals its prediction.
    return np.where(np.isnan(result) & (level == value), 1.0, result)
