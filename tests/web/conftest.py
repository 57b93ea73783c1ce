import os
import uuid

import pytest
from argon2 import PasswordHasher
from sqlalchemy import create_engine, make_url

from bayesdose.web.app import create_app
from bayesdose.web.settings import Settings
from bayesdose.web.store import accounts
from bayesdose.web.store.database import Database
from tests.web.helpers import Person


@pytest.fixture(autouse=True)
def quick_hashes(monkeypatch):
    monkeypatch.setattr(
        accounts, "HASHER", PasswordHasher(time_cost=1, memory_cost=8, parallelism=1)
    )


@pytest.fixture
def new_postgres():
    """Return a function that makes an empty PostgreSQL database, and gives its URL."""
    if not (given := os.environ.get("BAYESDOSE_TEST_POSTGRES")):
        pytest.skip("needs PostgreSQL: source .ci/services, or set BAYESDOSE_TEST_POSTGRES")
    url = make_url(given).set(drivername="postgresql+psycopg")
    engine, names = create_engine(url, isolation_level="AUTOCOMMIT"), []
    with engine.connect() as connection:

        def make():
            names.append(f"test_{uuid.uuid4().hex}")
            connection.exec_driver_sql(f"CREATE DATABASE {names[-1]}")
            return url.set(database=names[-1]).render_as_string(hide_password=False)

        yield make
        for name in names:
            connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")
    engine.dispose()


@pytest.fixture
def location(request, tmp_path):
    """An SQLite file, unless the test is parametrised with `on_both`."""
    if getattr(request, "param", "sqlite") == "sqlite":
        return str(tmp_path / "site.sqlite")
    return request.getfixturevalue("new_postgres")()


@pytest.fixture
def database(location):
    with Database(location) as opened:
        yield opened


@pytest.fixture(scope="session")
def _routes(tmp_path_factory):
    with Database(tmp_path_factory.mktemp("web") / "unused.sqlite") as unused:
        return create_app(unused, Settings())


@pytest.fixture
def app(_routes, database):
    """Building the routes is slow, so one app serves each test's own database in turn."""
    _routes.state.database, _routes.state.setup_key = database, None
    return _routes


@pytest.fixture
def pharmacist(app):
    return Person(app, "pharmacist", "pharmacist")


@pytest.fixture
def colleague(app):
    return Person(app, "colleague", "pharmacist")


@pytest.fixture
def administrator(app):
    return Person(app, "administrator", "administrator")


@pytest.fixture
def patient(pharmacist):
    """The address of a patient with four doses and a level."""
    return f"/patients/{pharmacist.admit()['id']}"
