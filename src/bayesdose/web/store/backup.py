"""A backup is an SQLite database, whichever kind it came from, and restores into either kind."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import Connection, func, insert, select
from sqlalchemy.exc import DBAPIError

from bayesdose.errors import InputError
from bayesdose.web.store import audit
from bayesdose.web.store.database import Database, take_turns
from bayesdose.web.store.tables import accounts, metadata


def back_up(database: Database, path: Path) -> dict[str, int]:
    """Copy one moment of a database that may be in use. Return the rows in each table."""
    if path.exists():
        raise InputError(str(path), "it exists, and a backup never overwrites", "Name a new file")
    if not path.parent.is_dir():
        raise InputError(str(path.parent), "there is no such folder", "Create it first")
    # Made aside and then renamed, so that a file with the backup's name is always whole.
    with TemporaryDirectory(dir=path.parent) as folder:
        partial = Path(folder) / "backup"
        with Database(partial) as copy, database.read() as source, copy.write() as target:
            counts = _copy(source, target)
        partial.rename(path)
    with database.write() as connection:
        audit.log(connection, audit.TERMINAL, "back up")
    return counts


def restore(path: Path, database: Database) -> dict[str, int]:
    """Fill an empty database, wholly or not at all. Return the rows in each table."""
    if not path.is_file():
        raise InputError(str(path), "there is no such file", "Check the path")
    if Path(f"{path}-wal").exists():
        raise InputError(
            str(path),
            "it is a database in use, whose latest entries are in another file",
            "Run `bayesdose backup` on it, and restore the file that this writes",
        )
    not_a_backup = InputError(
        str(path),
        "it is damaged, from a newer release, or not a backup",
        "Use a file that `bayesdose backup` wrote",
    )
    # An older backup is migrated as it opens, which must not change the user's file.
    with TemporaryDirectory() as folder:
        try:
            backup = Database(shutil.copyfile(path, Path(folder) / "backup"))
        except InputError:
            raise not_a_backup from None
        with backup, backup.read() as source, database.write() as target:
            if not _is_sound(source):
                raise not_a_backup
            take_turns(target)
            if any(target.execute(select(t).limit(1)).first() for t in metadata.sorted_tables):
                raise InputError(
                    f"Database {database.name}",
                    "it is not empty, and a restore never overwrites",
                    "Give --database a new file or an empty database",
                )
            counts = _copy(source, target)
            audit.log(target, audit.TERMINAL, "restore")
    return counts


def _is_sound(backup: Connection) -> bool:
    try:
        intact = backup.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"
        return intact and backup.execute(select(accounts.c.id).limit(1)).first() is not None
    except DBAPIError:
        return False


def _copy(source: Connection, target: Connection) -> dict[str, int]:
    counts = {}
    for table in metadata.sorted_tables:
        counts[table.name] = 0
        rows = source.execute(select(table).order_by(table.c.id).execution_options(yield_per=500))
        for batch in rows.mappings().partitions():
            target.execute(insert(table), [dict(row) for row in batch])
            counts[table.name] += len(batch)
        if target.dialect.name == "postgresql":
            sequence = func.pg_get_serial_sequence(table.name, "id")
            target.execute(select(func.setval(sequence, func.max(table.c.id))))
    return counts
