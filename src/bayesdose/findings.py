"""What a result wants its reader to know."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Severity = Literal["note", "warning", "stop"]


@dataclass(frozen=True, slots=True)
class Finding:
    """The code is stable, for programs. A `stop` means that the result must not be used."""

    code: str
    severity: Severity
    message: str


def gravest_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Return each finding once: the stops, then the warnings, then the notes."""
    gravity = ("stop", "warning", "note").index
    return tuple(sorted(dict.fromkeys(findings), key=lambda each: gravity(each.severity)))
