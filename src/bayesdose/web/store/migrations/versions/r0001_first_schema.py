"""The first schema."""

from typing import Any

from alembic import op
from sqlalchemy import JSON, Boolean, Column, DateTime, ForeignKey, Integer, Text, UniqueConstraint

revision = "0001"
down_revision = None

APPEND_ONLY = ("entries", "orders", "documents", "audit")
INDEXES = {
    "ix_credentials_account_id": ("credentials", ["account_id"]),
    "ix_login_attempts_username_digest": ("login_attempts", ["username_digest"]),
    "ix_login_attempts_address": ("login_attempts", ["address"]),
    "ix_patients_identifier": ("patients", ["identifier"]),
    "ix_patients_waiting": ("patients", ["discharged", "urgency", "waiting_since", "id"]),
    "ix_patients_due": ("patients", ["discharged", "due_at", "urgency"]),
    "ix_patients_urgency_due": ("patients", ["discharged", "urgency", "due_at"]),
    "ix_entries_patient_id": ("entries", ["patient_id"]),
    "ix_orders_patient_id": ("orders", ["patient_id"]),
    "ix_audit_patient": ("audit", ["patient_id", "id"]),
    "ix_audit_username": ("audit", ["username", "id"]),
}


def _table(name: str, /, *others: Any, **required: Any) -> None:
    columns = [Column(column, kind, nullable=False) for column, kind in required.items()]
    op.create_table(name, Column("id", Integer, primary_key=True), *columns, *others)


def _link(column: str, table: str, *, nullable: bool = False) -> Column[int]:
    return Column(column, Integer, ForeignKey(f"{table}.id"), nullable=nullable)


def upgrade() -> None:
    _table(
        "accounts",
        UniqueConstraint("username"),
        username=Text,
        full_name=Text,
        role=Text,
        password_hash=Text,
        active=Boolean,
        created_at=DateTime,
    )
    _table(
        "credentials",
        _link("account_id", "accounts"),
        UniqueConstraint("digest"),
        kind=Text,
        label=Text,
        digest=Text,
        used_at=DateTime,
        expires_at=DateTime,
    )
    _table("login_attempts", username_digest=Text, address=Text, at=DateTime)
    _table(
        "patients",
        Column("due_at", DateTime),
        version=Integer,
        discharged=Boolean,
        identifier=Text,
        name=Text,
        drug=Text,
        search_text=Text,
        urgency=Integer,
        waiting_since=DateTime,
        overview=JSON,
    )
    _table(
        "entries",
        _link("patient_id", "patients"),
        _link("account_id", "accounts"),
        _link("replaces_id", "entries", nullable=True),
        Column("data", JSON),
        UniqueConstraint("replaces_id"),
        version=Integer,
        kind=Text,
        reason=Text,
        at=DateTime,
    )
    _table(
        "orders",
        _link("patient_id", "patients"),
        _link("account_id", "accounts"),
        version=Integer,
        at=DateTime,
        software=Text,
        inputs=JSON,
        plan=JSON,
        result=JSON,
        note=Text,
    )
    _table(
        "documents",
        _link("account_id", "accounts"),
        Column("text", Text),
        UniqueConstraint("kind", "name", "revision"),
        kind=Text,
        name=Text,
        revision=Integer,
        at=DateTime,
    )
    _table(
        "audit",
        _link("patient_id", "patients", nullable=True),
        at=DateTime,
        username=Text,
        address=Text,
        action=Text,
        detail=Text,
    )
    for name, (table, columns) in INDEXES.items():
        op.create_index(name, table, columns)
    _forbid_changes()


def _forbid_changes() -> None:
    if op.get_bind().dialect.name == "sqlite":
        for table in APPEND_ONLY:
            for verb in ("update", "delete"):
                op.execute(
                    f"CREATE TRIGGER {table}_no_{verb} BEFORE {verb} ON {table} "
                    "BEGIN SELECT RAISE(ABORT, 'this table is append-only'); END"
                )
        return
    op.execute(
        "CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN RAISE EXCEPTION 'this table is append-only'; END $$"
    )
    for table in APPEND_ONLY:
        op.execute(
            f"CREATE TRIGGER {table}_no_change BEFORE UPDATE OR DELETE OR TRUNCATE ON {table} "
            "FOR EACH STATEMENT EXECUTE FUNCTION refuse_change()"
        )
