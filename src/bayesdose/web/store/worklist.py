"""Patients in order of urgency. A page is read off indexes, so its cost hardly grows with the site."""

import unicodedata
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, false, func, or_, select, true, update

from bayesdose.web.store.tables import now, patients

Urgency = Literal["new level", "rising creatinine", "no advice", "stale advice", "up to date"]
# Being due depends on the clock, so it is not stored. It ranks after the first two.
Group = Urgency | Literal["due", "discharged"]

# A row stores its position in this tuple, so reordering it needs a migration.
URGENCIES: tuple[Urgency, ...] = (
    "new level",
    "rising creatinine",
    "no advice",
    "stale advice",
    "up to date",
)
GROUPS: tuple[Group, ...] = (*URGENCIES[:2], "due", *URGENCIES[2:])
DUE_WITHIN = timedelta(hours=2)
PAGE_SIZE = 50


@dataclass(frozen=True, slots=True)
class WorklistRow:
    id: int
    version: int
    name: str
    drug: str
    due_at: datetime | None
    overview: dict[str, Any]
    group: Group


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
    words = _searchable(search).replace(",", " ").split()[:8]
    found = [patients.c.search_text.contains(word[:100], autoescape=True) for word in words]
    soon = now() + DUE_WITHIN
    counts = _counts(connection, found, soon)
    groups: tuple[Group, ...] = (group,) if group else (*GROUPS, "discharged") if words else GROUPS
    skip = (page - 1) * PAGE_SIZE
    rows: list[WorklistRow] = []
    for name in groups:
        if name != "discharged" and counts[name] <= skip:
            skip -= counts[name]
        elif len(rows) <= PAGE_SIZE:
            query = _members(name, soon).where(*found).offset(skip).limit(PAGE_SIZE + 1 - len(rows))
            rows += [WorklistRow(*row, group=name) for row in connection.execute(query)]  # type: ignore[misc]
            skip = 0
    return Worklist(rows[:PAGE_SIZE], counts, page, len(rows) > PAGE_SIZE)


def _counts(
    connection: Connection, found: list[ColumnElement[bool]], soon: datetime
) -> dict[Group, int]:
    counts = dict.fromkeys(GROUPS, 0)
    query = (
        select(patients.c.urgency, func.count(), func.count().filter(patients.c.due_at <= soon))
        .where(patients.c.discharged == false(), *found)
        .group_by(patients.c.urgency)
    )
    for urgency, total, due in connection.execute(query):
        moved = due if urgency >= GROUPS.index("due") else 0
        counts[URGENCIES[urgency]] = total - moved
        counts["due"] += moved
    return counts


def _members(group: Group, soon: datetime) -> Any:
    c = patients.c
    query = select(c["id", "version", "name", "drug", "due_at", "overview"])
    if group == "discharged":
        query = query.where(c.discharged == true())
        return query.order_by(c.id.desc())
    query = query.where(c.discharged == false())
    if group == "due":
        # The sum keeps the planner on the index that is already in order of time.
        return query.where(c.due_at <= soon, c.urgency + 0 >= GROUPS.index("due")).order_by(
            c.due_at, c.urgency, c.id
        )
    if GROUPS.index(group) > GROUPS.index("due"):
        query = query.where(or_(c.due_at.is_(None), c.due_at > soon))
    return query.where(c.urgency == URGENCIES.index(group)).order_by(c.waiting_since, c.id)


def _searchable(text: str) -> str:
    """Without case or accents, so that "muller" finds Müller."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))
