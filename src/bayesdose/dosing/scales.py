"""From mg, hours and the caller's unit of concentration to a model's own units."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Reading(NamedTuple):
    """Which output of the model to read, and the factor from its unit to the caller's."""

    output: int = 0
    factor: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Scales:
    """The default suits a model in mg and hours, with its first route and output."""

    hours_per_unit: float = 1.0
    amount_per_mg: float = 1.0
    route: int = 0
    concentration: Reading = field(default_factory=Reading)
    # The other outputs that a target names.
    outputs: Mapping[str, Reading] = field(default_factory=dict)

    def reading(self, output: str | None) -> Reading:
        return self.concentration if output is None else self.outputs[output]
