"""What the levels say about the effects near one point: their residuals and information."""

import math
from dataclasses import dataclass

import numpy as np

from bayesdose.arrays import Floats
from bayesdose.individual.patient import Patient
from bayesdose.model.definition import ErrorFamily

# Central differences, in SDs. They give the slope of the error's scale along with that of the
# prediction, in one call. An ODE's step is longer, to stay clear of the solver's error.
_STEP, _ODE_STEP = 1e-4, 1e-3


@dataclass(frozen=True, kw_only=True, eq=False)
class Linearised:
    # Each level's prediction, and its distance from it as a standard normal score. A censored
    # level scores zero if the prediction is on its side of the limit.
    predictions: Floats
    residuals: Floats
    # The expected information about the effects, then about the population values of a fit.
    information: Floats


def linearise(patient: Patient, effects: Floats) -> Linearised:
    simulator, model, events = patient.simulator, patient.simulator.model, patient.simulator.events
    count, size = len(effects), len(effects)
    spread = np.sqrt(np.square(patient.factor).sum(axis=1))
    if model.draws is not None:
        spread = np.concatenate([spread, np.ptp(model.draws.values[:64], axis=0) / 4])
        size = len(spread)
    if not len(patient.rows):
        empty = np.empty(0)
        return Linearised(predictions=empty, residuals=empty, information=np.zeros((size, size)))
    steps = np.where(spread > 0, spread, 1.0) * (_ODE_STEP if model.odes else _STEP)
    diagonal = np.diag(steps)
    moves = np.concatenate([np.zeros((1, size)), diagonal, -diagonal])
    population = model.values if model.draws is None else model.values + moves[:, count:]
    cases = patient.padded((effects + moves[:, :count]).T)
    predicted = simulator.predict(patient.subject, population, cases)
    columns = np.searchsorted(predicted.row[: predicted.starts[1]], patient.rows)
    table = np.array([predicted.value, predicted.scale, predicted.df]).reshape(3, len(moves), -1)
    table = table[:, :, columns]
    value, scale, df = table[:, 0]
    slopes = (table[:2, 1 : size + 1] - table[:2, size + 1 :]) / (2 * steps[:, None])

    level, outputs = events.value[patient.rows], events.output[patient.rows]
    # Each level's score, and the information in a change of its prediction and of its scale.
    terms = np.zeros((3, len(level)))
    with np.errstate(all="ignore"):
        for index, output in enumerate(model.outputs):
            if output.error is not None:
                own = _terms(output.error.family, level, value, scale, df)
                terms = np.where(outputs == index, own, terms)
        terms[np.isnan(terms)] = 0.0
        censor = events.censor[patient.rows]
        for j in np.flatnonzero(censor):
            beyond = -censor[j] * terms[0, j]
            terms[:, j] *= beyond > 0, _censored_share(beyond), 0.0
        roots = slopes * np.sqrt(terms[1:, None])
    # Beside a wall, or with no error at all, there is no slope to use.
    roots[~np.isfinite(roots)] = 0.0
    information = roots[0] @ roots[0].T + roots[1] @ roots[1].T
    return Linearised(predictions=value, residuals=terms[0], information=information)


def _terms(
    family: ErrorFamily, level: Floats, value: Floats, scale: Floats, df: Floats
) -> tuple[Floats, Floats, Floats]:
    precision = scale**-2.0
    if family == "normal":
        return (level - value) / scale, precision, 2 * precision
    if family == "student_t":
        # Wallace's approximation to the normal score.
        squares = np.maximum(df - 0.5, df / 2) * np.log1p((level - value) ** 2 * precision / df)
        score = np.sign(level - value) * np.sqrt(squares)
        return score, precision * (df + 1) / (df + 3), 2 * precision * df / (df + 3)
    log_ratio = np.log(level / value)
    if family == "gamma":
        # The deviance residual. The information about the CV is that of a small CV.
        log_ratio = np.sign(log_ratio) * np.sqrt(2 * (np.expm1(log_ratio) - log_ratio))
    return log_ratio / scale, precision / value**2, 2 * precision


def _censored_share(beyond: float) -> float:
    """The curvature of a censored level's log likelihood, as a share of a measured one's."""
    beyond = min(max(beyond, -20.0), 20.0)
    tail = math.erfc(beyond / math.sqrt(2)) / 2
    hazard = math.exp(-(beyond**2) / 2) / math.sqrt(2 * math.pi) / tail
    return hazard * (hazard - beyond)
