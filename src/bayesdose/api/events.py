"""Read an event table on its own, to check it or to use it more than once."""

from typing import Any

from bayesdose.api.resolve import ModelSource, resolve_model
from bayesdose.events import reading
from bayesdose.events.table import Events


def read_events(source: Any, model: ModelSource) -> Events:
    """Read a path, a data frame or a dict of columns, and check it against the model."""
    return reading.read_events(source, resolve_model(model))
