"""Opening a database, bringing its schema up to date, and its two kinds of transaction."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Self

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from platformdirs import user_data_path
from sqlalchemy import (
    URL,
    Connection,
    Engine,
    create_engine,
    event,
    func,
    inspect,
    make_url,
    select,
)
from sqlalchemy.exc import ArgumentError, DBAPIError

from bayesdose.errors import InputError

MIGRATIONS = Path(__file__).parent / "migrations"
# As many as the server has threads, so that no request waits for a connection.
POOL = {"pool_size": 10, "max_overflow": 30}


class Database:
    """Takes an SQLite file's path or a PostgreSQL URL; by default, the user's own database."""

    def __init__(self, location: str | Path | None = None, *, create: bool = True) -> None:
        url = _url(location)
        # For messages, so without the password, which may also be in the URL's query.
        self.name = f"{url.database} on {url.host}" if url.host else str(url.database)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        # SQLite has one writer, and its own wait for the lock polls. A queue here is quicker.
        self._one_writer: AbstractContextManager[Any] = (
            threading.Lock() if self.is_sqlite else nullcontext()
        )
        try:
            self.engine = _sqlite(url, create) if self.is_sqlite else _postgresql(url)
            self._migrate()
        except (DBAPIError, OSError) as error:
            cause = str(getattr(error, "orig", error)).strip().splitlines()[0]
            raise InputError(
                f"Database {self.name}", f"it cannot be opened ({cause})", "Check --database"
            ) from None
        except CommandError:
            raise InputError(
                f"Database {self.name}",
                "a newer release of bayesdose, or another program, wrote it",
                "Upgrade bayesdose, or name another database",
            ) from None

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """See one moment of the database, whatever others write meanwhile."""
        with self.engine.connect() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """All of it is on the disk when the block ends, or none of it is."""
        with self._one_writer, self.engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def close(self) -> None:
        self.engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        with self.write() as connection:
            take_turns(connection)
            names = inspect(connection).get_table_names()
            if self.is_sqlite and names and "alembic_version" not in names:
                raise CommandError("another program's file")
            config.attributes["connection"] = connection
            command.upgrade(config, "head")


def take_turns(connection: Connection) -> None:
    """Let one writer at a time check a rule that spans rows. In SQLite they always take turns."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(0xD05E)))


def _url(location: str | Path | None) -> URL:
    if location is None:
        location = user_data_path("bayesdose", appauthor=False) / "bayesdose.sqlite"
    if "://" not in str(location):
        return URL.create("sqlite", database=str(Path(location).expanduser().resolve()))
    try:
        url = make_url(str(location))
        if url.get_backend_name() in ("postgres", "postgresql"):
            return url.set(drivername="postgresql+psycopg")
        if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
            return _url(url.database)
    except (ArgumentError, ValueError):
        pass
    raise InputError(
        "--database",
        "it names neither an SQLite file nor a PostgreSQL database",
        "Give a file's path, or a URL such as postgresql://user@host/name",
    )


def _sqlite(url: URL, create: bool) -> Engine:
    path = Path(str(url.database))
    if not path.exists():
        if not create:
            raise InputError(str(path), "there is no such database", "Check the path")
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
    # Parameters are patients' data, which must stay out of error messages and so out of logs.
    engine = create_engine(
        url, hide_parameters=True, connect_args={"timeout": 30, "isolation_level": None}, **POOL
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgresql(url: URL) -> Engine:
    try:
        return create_engine(url, hide_parameters=True, pool_pre_ping=True, **POOL)
    except ImportError:
        raise InputError(
            "--database",
            "the PostgreSQL driver is not installed",
            'In the checkout, run: pip install ".[postgres]"',
        ) from None
