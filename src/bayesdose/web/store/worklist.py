"""Patients in order of urgency. Pages are read off indexes, so a large site is as quick."""

import math
import unicodedata
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

from sqlalchemy import Connection, Select, false, func, select, true, update

from bayesdose.web.store.tables import now, patients

Urgency = Literal["new level", "rising creatinine", "no advice", "stale advice", "up to date"]
# Being due depends on the clock, so it is not stored.
Group = Urgency | Literal["due", "discharged"]

# A row stores its position in this tuple, so reordering it needs a migration.
URGENCIES: tuple[Urgency, ...] = (
    "new level",
    "rising creatinine",
    "no advice",
    "stale advice",
    "up to date",
)
BEFORE_DUE = 2
DUE_WITHIN = timedelta(hours=2)
PAGE_SIZE = 50


@dataclass(frozen=True, slots=True)
class WorklistRow:
    id: int
    version: int
    discharged: bool
    name: str
    drug: str
    due_at: datetime | None
    overview: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Worklist:
    patients: list[WorklistRow]
    counts: dict[Group, int]
    page: int
    more: bool


def post(
    connection: Connection,
    patient_id: int,
    *,
    identifier: str,
    name: str,
    drug: str,
    urgency: Urgency,
    waiting_since: datetime,
    due_at: datetime | None,
    overview: dict[str, Any],
) -> None:
    """Set what the worklist shows of a patient."""
    connection.execute(
        update(patients).filter_by(id=patient_id),
        {
            "identifier": identifier.casefold(),
            "name": name,
            "drug": drug,
            "search_text": _searchable(f"{identifier} {name} {drug} {overview['location']}"),
            "urgency": URGENCIES.index(urgency),
            "waiting_since": waiting_since,
            "due_at": due_at,
            "overview": overview,
        },
    )


def read(
    connection: Connection, *, search: str = "", group: Group | None = None, page: int = 1
) -> Worklist:
    """A search also finds discharged patients, after the others."""
    c = patients.c
    words = _searchable(search).replace(",", " ").split()[:8]
    found = [c.search_text.contains(word[:100], autoescape=True) for word in words]
    everyone = select(c["id", "version", "discharged", "name", "drug", "due_at", "overview"])
    active = everyone.where(c.discharged == false(), *found)
    is_due = c.due_at <= now() + DUE_WITHIN

    tally = active.with_only_columns(c.urgency, func.count(), func.count().filter(is_due))
    total, due = [0] * len(URGENCIES), [0] * len(URGENCIES)
    for rank, *numbers in connection.execute(tally.group_by(c.urgency)):
        total[rank], due[rank] = numbers
    counts = dict[Group, int](zip(URGENCIES, total, strict=True))
    counts["due"] = sum(due)

    members: dict[Group, Select[Any]] = {
        name: active.where(c.urgency == rank).order_by(c.waiting_since, c.id)
        for rank, name in enumerate(URGENCIES)
    }
    members["due"] = active.where(is_due).order_by(c.due_at, c.urgency, c.id)
    members["discharged"] = everyone.where(c.discharged == true(), *found).order_by(c.id.desc())

    # Each part is a query with its length. In the whole list, a patient stands in one part only.
    parts: list[tuple[Select[Any], float]] = [(members[group], math.inf)] if group else []
    if group is None:
        parts += [(members[URGENCIES[rank]], total[rank]) for rank in range(BEFORE_DUE)]
        # The sum keeps the planner on the index that is already in order of time.
        parts += [(members["due"].where(c.urgency + 0 >= BEFORE_DUE), sum(due[BEFORE_DUE:]))]
        for rank in range(BEFORE_DUE, len(URGENCIES)):
            rest = members[URGENCIES[rank]].where(is_due.is_not(True))
            parts += [(rest, total[rank] - due[rank])]
        parts += [(members["discharged"], math.inf)] if words else []

    rows = _page(connection, parts, skip=(page - 1) * PAGE_SIZE)
    return Worklist(rows[:PAGE_SIZE], counts, page, more=len(rows) > PAGE_SIZE)


def _page(
    connection: Connection, parts: list[tuple[Select[Any], float]], skip: int
) -> list[WorklistRow]:
    """Return up to one row more than a page holds."""
    rows: list[WorklistRow] = []
    for query, length in parts:
        if length <= skip:
            skip -= int(length)
        elif room := PAGE_SIZE + 1 - len(rows):
            rows += [
                WorklistRow(*row) for row in connection.execute(query.offset(skip).limit(room))
            ]
            skip = 0
    return rows


def _searchable(text: str) -> str:
    """Without case or accents, so that "muller" finds Müller."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))
