"""What a result wants its reader to know."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["note", "warning", "stop"]


@dataclass(frozen=True, slots=True)
class Finding:
    """The code is stable, for programs. A `stop` means that the result must not be used."""

    code: str
    severity: Severity
    message: str
