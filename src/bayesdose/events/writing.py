"""Events as a table that `read_events` reads back."""

import numpy as np

from bayesdose.events.table import Events, Evid, is_dose
from bayesdose.model.definition import Model


def to_table(events: Events, model: Model) -> tuple[list[str], list[tuple[object, ...]]]:
    """Return a header and rows, for `write_csv`. A column that would say nothing is left out."""
    dose, level = is_dose(events.evid), events.evid == Evid.OBSERVATION
    columns = {
        "ID": np.array(events.ids, dtype=object)[events.subject],
        "TIME": events.time,
        "EVID": events.evid,
        "AMT": events.amount,
        "DV": events.value,
    }
    optional = {
        "RATE": events.rate,
        "DUR": events.duration,
        "II": events.interval,
        "ADDL": events.additional,
        "SS": events.steady_state,
        "CENS": events.censor,
    }
    columns |= {name: values for name, values in optional.items() if values.any()}
    if len(model.routes) > 1:
        routes = [each.name if each.cmt is None else each.cmt for each in model.routes]
        columns["CMT"] = np.where(dose, np.array(routes, dtype=object)[events.route], "")
    if len(model.outputs) > 1:
        outputs = [each.name if each.dvid is None else each.dvid for each in model.outputs]
        columns["DVID"] = np.where(level, np.array(outputs, dtype=object)[events.output], "")
    for covariate, values in zip(model.covariates, events.covariates.T, strict=True):
        names = np.array(covariate.categories, dtype=object)
        columns[covariate.name] = names[values.astype(int)] if len(names) else values
    return list(columns), list(zip(*(each.tolist() for each in columns.values()), strict=True))
