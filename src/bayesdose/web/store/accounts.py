"""People, their roles and their passwords."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal, get_args

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import Connection, delete, insert, select, update

from bayesdose.errors import InputError
from bayesdose.web.errors import ConflictError, missing
from bayesdose.web.store import audit
from bayesdose.web.store.audit import Actor
from bayesdose.web.store.database import take_turns
from bayesdose.web.store.tables import accounts, credentials, now

Role = Literal["viewer", "pharmacist", "administrator"]
# Each role may do all that those before it may.
ROLES: tuple[Role, ...] = get_args(Role)
SHORTEST_PASSWORD = 12

HASHER = PasswordHasher()


@dataclass(frozen=True, slots=True)
class Account:
    id: int
    username: str
    full_name: str
    role: Role
    active: bool

    def is_at_least(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)


COLUMNS = accounts.c["id", "username", "full_name", "role", "active"]


def tidy_username(typed: str) -> str:
    return typed.strip().lower()


def hash_password(password: str) -> str:
    """Slow by design, so call it outside a transaction."""
    if len(password) < SHORTEST_PASSWORD:
        raise InputError(
            "Password",
            f"it has {len(password)} characters",
            f"Use at least {SHORTEST_PASSWORD}; a few unrelated words work well",
        )
    return HASHER.hash(unicodedata.normalize("NFKC", password))


def password_matches(password_hash: str | None, password: str) -> bool:
    """Takes as long for an unknown account, so that timing does not reveal who has one."""
    password = unicodedata.normalize("NFKC", password)
    if password_hash is None:
        HASHER.hash(password)
        return False
    try:
        return HASHER.verify(password_hash, password)
    except VerificationError:
        return False


def everyone(connection: Connection) -> list[Account]:
    return [Account(*row) for row in connection.execute(select(*COLUMNS).order_by("username"))]


def get(connection: Connection, username: str) -> Account:
    query = select(*COLUMNS).where(accounts.c.username == tidy_username(username))
    if row := connection.execute(query).first():
        return Account(*row)
    raise missing(f"Account {username!r}")


def create(
    connection: Connection,
    actor: Actor,
    username: str,
    full_name: str,
    role: Role,
    password_hash: str,
) -> Account:
    username = tidy_username(username)
    if not re.fullmatch(r"\w[\w.@-]{0,63}", username):
        raise InputError(
            "Username", f"{username!r} cannot be used", "Use up to 64 letters, digits and . _ @ -"
        )
    full_name = " ".join(full_name.split())
    if not 0 < len(full_name) <= 100:
        raise InputError("Full name", "it is empty or too long", "Give the name to sign notes with")
    take_turns(connection)
    if connection.execute(select(accounts.c.id).filter_by(username=username)).first():
        raise ConflictError("Username", f"{username!r} is taken", "Choose another")
    connection.execute(
        insert(accounts).values(
            username=username,
            full_name=full_name,
            role=role,
            password_hash=password_hash,
            active=True,
            created_at=now(),
        )
    )
    audit.log(connection, actor, "create account", detail=f"{username}, {role}")
    return get(connection, username)


def change(
    connection: Connection,
    actor: Actor,
    username: str,
    *,
    role: Role | None = None,
    active: bool | None = None,
    password_hash: str | None = None,
) -> Account:
    """A new password or a disabled account also ends every login and token of the account."""
    take_turns(connection)
    before = get(connection, username)
    role, active = role or before.role, before.active if active is None else active
    values: dict[str, object] = {"role": role, "active": active}
    if password_hash:
        values["password_hash"] = password_hash
    connection.execute(update(accounts).where(accounts.c.id == before.id).values(values))
    was_in_charge = before.active and before.role == "administrator"
    if was_in_charge and not any(
        other.active and other.role == "administrator" for other in everyone(connection)
    ):
        raise ConflictError(
            f"Account {before.username!r}",
            "it is the only administrator",
            "Make someone else an administrator first",
        )
    if password_hash or not active:
        connection.execute(delete(credentials).where(credentials.c.account_id == before.id))
    changes = {
        f"{before.role} to {role}": role != before.role,
        "enabled" if active else "disabled": active != before.active,
        "new password": password_hash is not None,
    }
    detail = ", ".join([before.username, *(what for what, done in changes.items() if done)])
    audit.log(connection, actor, "change account", detail=detail)
    return get(connection, username)
