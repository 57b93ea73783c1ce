"""Results as the values that JSON can hold."""

import dataclasses
import math
from collections.abc import Mapping
from datetime import date
from os import PathLike
from typing import Any


def plain(value: Any) -> Any:
    """Convert mappings, dataclasses, dates and NumPy values. NaN and infinity become None."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if dataclasses.is_dataclass(value):
        return {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, PathLike):
        return str(value)
    return plain(value.tolist()) if hasattr(value, "tolist") else value
