"""Which effect is which, across different event tables of one patient."""

from bayesdose.arrays import Floats
from bayesdose.engine.simulator import Simulator


def effect_keys(simulator: Simulator, subject: int) -> list[tuple[int, float | None]]:
    """Identify each of a subject's effects by its index and the value of its occasion column."""
    layout, effects = simulator.layout(subject), simulator.model.effects
    values: dict[str | None, list[float | None]] = {
        per: list(dict.fromkeys(column.tolist()))
        for per, column in _occasion_columns(simulator, subject).items()
    }
    values[None] = [None]
    return [
        (effect, values[effects[effect].per][occasion])
        for effect, occasion in zip(layout.effect.tolist(), layout.occasion.tolist(), strict=True)
    ]


def unused_occasions(simulator: Simulator, subject: int) -> dict[str, float]:
    columns = _occasion_columns(simulator, subject)
    return {per: float(column.max()) + 1 for per, column in columns.items()}


def _occasion_columns(simulator: Simulator, subject: int) -> dict[str, Floats]:
    model, events = simulator.model, simulator.events
    rows = slice(events.starts[subject], events.starts[subject + 1])
    used = {effect.per for effect in model.effects}
    return {
        covariate.name: events.covariates[rows, index]
        for index, covariate in enumerate(model.covariates)
        if covariate.name in used
    }
