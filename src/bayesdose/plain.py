"""Results as the values that JSON can hold."""

import dataclasses
import math
from collections.abc import Mapping
from datetime import date
from functools import lru_cache
from os import PathLike
from typing import Any

_PLAIN = frozenset({str, int, bool, type(None)})


def plain(value: Any) -> Any:
    """Convert mappings, dataclasses, dates and NumPy values. NaN and infinity become None."""
    kind: type = type(value)
    if kind in _PLAIN:
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if (names := _field_names(kind)) is not None:
        return {name: plain(getattr(value, name)) for name in names}
    if isinstance(value, (list, tuple)):
        return [plain(each) for each in value]
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, PathLike):
        return str(value)
    return plain(value.tolist()) if hasattr(value, "tolist") else value


@lru_cache(maxsize=256)
def _field_names(kind: type) -> tuple[str, ...] | None:
    """None unless it is a dataclass, and no mapping besides."""
    if not dataclasses.is_dataclass(kind) or issubclass(kind, Mapping):
        return None
    return tuple(field.name for field in dataclasses.fields(kind))
