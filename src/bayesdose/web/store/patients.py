"""A patient's chart: a list of entries that only grows, so a correction keeps the old value."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

from sqlalchemy import Connection, bindparam, func, insert, select, update

from bayesdose.web.errors import ConflictError, MissingError, missing
from bayesdose.web.store.database import take_turns
from bayesdose.web.store.logins import Caller
from bayesdose.web.store.tables import Query, accounts, audit, entries, now, orders, patients

# Named as in a patient file. A chart also has one entry of "details" and at most one of "prior".
ListKind = Literal["doses", "levels", "labs"]
Kind = Literal["details", "prior"] | ListKind
Data = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Change:
    """Adds an entry, corrects one (`replaces_id`), or withdraws one (and `data` is None)."""

    kind: Kind
    data: Data | None
    replaces_id: int | None = None
    reason: str = ""


@dataclass(frozen=True, slots=True)
class Entry:
    id: int
    version: int
    kind: Kind
    data: Any
    replaces_id: int | None
    reason: str
    at: datetime
    author: str


@dataclass(frozen=True, slots=True)
class Signature:
    """A signed order, without its bulky inputs and result."""

    id: int
    version: int
    at: datetime
    plan: Data
    author: str


@dataclass(frozen=True)
class Chart:
    id: int
    version: int
    discharged: bool
    history: tuple[Entry, ...]
    signatures: tuple[Signature, ...]

    @cached_property
    def entries(self) -> dict[int, Entry]:
        """Those that stand, by id."""
        replaced = {entry.replaces_id for entry in self.history}
        return {e.id: e for e in self.history if e.id not in replaced and e.data is not None}

    def of_kind(self, kind: Kind) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.kind == kind]

    def entry(self, entry_id: int) -> Entry:
        """Return an entry as it stands now, through any corrections."""
        for later in self.history:
            if later.replaces_id == entry_id:
                entry_id = later.id
        if entry_id not in self.entries:
            raise MissingError(
                "Entry", "it has been withdrawn, or never existed", "Open the record"
            )
        return self.entries[entry_id]

    def at(self, version: int) -> "Chart":
        """Return the chart's entries as they stood at an earlier version."""
        return replace(self, history=tuple(e for e in self.history if e.version <= version))

    @property
    def signed(self) -> Signature | None:
        return self.signatures[-1] if self.signatures else None


_HEAD = select(patients.c.version, patients.c.discharged).where(patients.c.id == bindparam("id"))
_HISTORY = (
    select(*entries.c["id", "version", "kind", "data", "replaces_id", "reason", "at"])
    .add_columns(accounts.c.full_name)
    .join_from(entries, accounts)
    .where(entries.c.patient_id == bindparam("id"))
    .order_by(entries.c.id)
)
_SIGNATURES: Query = (
    select(*orders.c["id", "version", "at", "plan"], accounts.c.full_name)
    .join_from(orders, accounts)
    .where(orders.c.patient_id == bindparam("id"))
    .order_by(orders.c.id)
)


def chart(connection: Connection, patient_id: int) -> Chart:
    key = {"id": patient_id}
    head = connection.execute(_HEAD, key).first()
    if head is None:
        raise missing(f"Patient {patient_id}")
    return Chart(
        patient_id,
        head.version,
        head.discharged,
        tuple(Entry(*row) for row in connection.execute(_HISTORY, key)),
        tuple(Signature(*row) for row in connection.execute(_SIGNATURES, key)),
    )


def on_drug(connection: Connection, drug: str) -> list[int]:
    return list(connection.execute(select(patients.c.id).filter_by(drug=drug)).scalars())


def resting_on_an_order(connection: Connection) -> list[int]:
    """Return the open charts that have no entry later than their last order."""
    signed, entered = (
        select(func.max(table.c.version)).filter_by(patient_id=patients.c.id).scalar_subquery()
        for table in (orders, entries)
    )
    query = select(patients.c.id).where(~patients.c.discharged, signed > entered)
    return list(connection.execute(query).scalars())


def create(connection: Connection) -> int:
    """Start an empty chart. The same transaction gives it entries and its worklist row."""
    blank = dict.fromkeys(("identifier", "name", "drug", "search_text"), "")
    start = {
        "version": 1,
        "discharged": False,
        "urgency": 0,
        "waiting_since": now(),
        "overview": {},
    }
    statement = insert(patients).returning(patients.c.id)
    return int(connection.execute(statement, blank | start).scalar_one())


def claim(connection: Connection, patient_id: int, seen_version: int) -> int:
    """Take the chart's next version, if the caller has seen the present one."""
    # Before the row is locked: saving a protocol takes its turn and then updates charts' rows.
    take_turns(connection)
    statement = update(patients).filter_by(id=patient_id, version=seen_version)
    if connection.execute(statement.values(version=seen_version + 1)).rowcount:
        return seen_version + 1
    raise conflict(connection, patient_id)


def conflict(connection: Connection, patient_id: int) -> Exception:
    last = connection.execute(
        select(accounts.c.full_name, audit.c.action)
        .join_from(audit, accounts, audit.c.username == accounts.c.username)
        .where(audit.c.patient_id == patient_id, audit.c.action.not_like("view %"))
        .order_by(audit.c.id.desc())
        .limit(1)
    ).first()
    if last is None:
        return missing(f"Patient {patient_id}")
    return ConflictError(
        "Not saved yet",
        f"the record changed after you opened it (last by {last.full_name}: {last.action})",
        "Check it as it now stands, and send your entry again if it is still needed",
    )


def append(
    connection: Connection, caller: Caller, patient_id: int, version: int, changes: Iterable[Change]
) -> None:
    common = {
        "patient_id": patient_id,
        "version": version,
        "account_id": caller.account.id,
        "at": now(),
    }
    rows = [
        common | {"kind": c.kind, "data": c.data, "replaces_id": c.replaces_id, "reason": c.reason}
        for c in changes
    ]
    connection.execute(insert(entries), rows)


def set_discharged(connection: Connection, patient_id: int, discharged: bool) -> None:
    connection.execute(update(patients).filter_by(id=patient_id).values(discharged=discharged))


def twin(connection: Connection, patient_id: int, identifier: str, drug: str) -> int | None:
    """Return another open chart of this patient on this drug, which would split the doses."""
    query = select(patients.c.id).filter_by(identifier=identifier.casefold(), drug=drug)
    others = query.where(patients.c.id != patient_id, ~patients.c.discharged)
    return connection.execute(others).scalar()
