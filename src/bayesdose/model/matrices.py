"""Checks of correlation and covariance matrices. Nothing is ever repaired."""

from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from bayesdose.arrays import Floats
from bayesdose.errors import InputError
from bayesdose.findings import Finding

# Eigenvalues of a correlation matrix: what is zero to the arithmetic, and what is nearly so.
SINGULAR = 1e-12
NEARLY_SINGULAR = 0.01
_ARITHMETIC = 1e-10


def as_rows(matrix: Floats) -> tuple[tuple[float, ...], ...]:
    return tuple(tuple(row) for row in matrix.tolist())


def root(covariance: Floats) -> Floats:
    """Return R with R Rᵀ = covariance, for one matrix or a stack, singular or not."""
    sd = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))[..., None]
    divisor = np.where(sd > 0, sd, 1.0)
    values, vectors = np.linalg.eigh(covariance / divisor / divisor.mT)
    lengths = np.sqrt(np.where(values > SINGULAR, values, 0.0))
    return np.asarray(sd * (vectors * lengths[..., None, :]) @ vectors.mT)


def square(rows: Sequence[Sequence[float]], size: int, where: str) -> Floats:
    """Return the symmetric matrix that is given whole or as its lower triangle."""
    lengths = [len(row) for row in rows]
    if lengths == list(range(1, size + 1)):
        rows = [[rows[max(i, j)][min(i, j)] for j in range(size)] for i in range(size)]
    elif lengths != [size] * size:
        raise InputError(
            where,
            f"the matrix is not {size} by {size}",
            "Give one row for each effect, whole or up to the diagonal, with decimal points",
        )
    matrix = np.array(rows, dtype=np.float64)
    if not (np.abs(matrix) < 1e100).all():
        raise InputError(where, "the matrix holds a missing or huge number", "Correct it")
    sd = np.sqrt(np.abs(np.diag(matrix)))
    for i, j in np.argwhere(np.abs(matrix - matrix.T) > _ARITHMETIC * np.outer(sd, sd)):
        raise InputError(
            where,
            f"the matrix is not symmetric: row {i + 1}, column {j + 1} is {matrix[i, j]:g}, "
            f"and its mirror is {matrix[j, i]:g}",
            "Make them equal, or end each row at the diagonal",
        )
    return (matrix + matrix.T) / 2


def check_correlation(matrix: Floats, names: Sequence[str], where: str) -> list[Finding]:
    if np.abs(np.diag(matrix) - 1).max() > _ARITHMETIC:
        raise InputError(
            where,
            "a correlation matrix has ones on its diagonal, and this has not",
            "If these are variances and covariances, give them as `covariance`",
        )
    rounding = _rounding(matrix)
    np.fill_diagonal(rounding, 0.0)
    return _check_whole(matrix, rounding, names, where)


def split_covariance(
    matrix: Floats, names: Sequence[str], where: str
) -> tuple[Floats, Floats, list[Finding]]:
    """Return the SDs and correlations of a valid covariance, and what its checks found."""
    for name, variance, row in zip(names, np.diag(matrix), matrix, strict=True):
        if variance < 0:
            raise InputError(where, f"the variance of {name} is negative", "Check the diagonal")
        if variance == 0 and row.any():
            raise InputError(where, f"{name} has a covariance but no variance", "Check its row")
    sd = np.sqrt(np.diag(matrix))
    divisor = np.where(np.outer(sd, sd) > 0, np.outer(sd, sd), 1.0)
    with np.errstate(over="ignore"):
        correlation = matrix / divisor
        rounding = _rounding(matrix) / divisor
    np.fill_diagonal(correlation, 1.0)
    return sd, correlation, _check_whole(correlation, rounding, names, where)


def _rounding(matrix: Floats) -> Floats:
    """Half a unit in each entry's last printed place. A zero is taken to be exact.

    Trailing zeros are lost on reading, so each entry is credited with two significant digits.
    """

    def half_unit(value: float) -> float:
        digits = Decimal(repr(value))
        last_place = min(int(digits.as_tuple().exponent), digits.adjusted() - 1)
        return 0.5 * 10.0**last_place if value else 0.0

    return np.array([[half_unit(value) for value in row] for row in matrix.tolist()])


def _check_whole(
    correlation: Floats, rounding: Floats, names: Sequence[str], where: str
) -> list[Finding]:
    for i, j in np.argwhere(np.abs(correlation) > 1 + SINGULAR):
        raise InputError(
            where,
            f"the correlation of {names[i]} and {names[j]} is {correlation[i, j]:.5g}, "
            "outside -1 to 1",
            "Check the entry against its source, with every digit, and write 40% as 0.4",
        )
    values, vectors = np.linalg.eigh(correlation)
    smallest, direction = values[0], np.abs(vectors[:, 0])
    if smallest < -SINGULAR:
        problem = f"the matrix is not positive semidefinite (smallest eigenvalue {smallest:.2g})"
        # The most that undoing the rounding could add to the variance along this direction.
        if smallest + direction @ rounding @ direction >= 0:
            raise InputError(
                where,
                f"{problem}, which rounding of its entries could explain",
                "Enter them with more digits; the matrix is never repaired for you",
            )
        raise InputError(
            where,
            f"{problem}, by more than rounding can explain: no population has these correlations",
            "Check the signs and the order of the entries against their source",
        )
    if smallest >= NEARLY_SINGULAR:
        return []
    tied = ", ".join(name for name, weight in zip(names, direction, strict=True) if weight > 0.1)
    if smallest <= SINGULAR:
        message = f"The correlations of {tied} are singular: one is fixed by the others."
        return [Finding("singular_covariance", "warning", message)]
    message = (
        f"The correlations of {tied} are nearly singular (smallest eigenvalue {smallest:.2g}): "
        "one is almost fixed by the others, so results are sensitive to the digits entered."
    )
    return [Finding("nearly_singular_covariance", "warning", message)]
