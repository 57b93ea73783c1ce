"""The site's models and protocols, and its export."""

from enum import StrEnum
from typing import Annotated

from fastapi import Query, Response
from pydantic import Field

from bayesdose.web.access import Db, Who
from bayesdose.web.responses import download
from bayesdose.web.rest.common import Body, api_router
from bayesdose.web.store.documents import Kind
from bayesdose.web.store.tables import LARGEST_ID
from bayesdose.web.work import export, library, revising
from bayesdose.web.work.library import Source

viewer, administrator = api_router("viewer", "Site"), api_router("administrator", "Site")
ROUTERS = (viewer, administrator)


class Shelf(StrEnum):
    MODELS = "models"
    PROTOCOLS = "protocols"

    @property
    def kind(self) -> Kind:
        return "model" if self is Shelf.MODELS else "protocol"


class NewFile(Body):
    text: str = Field(description="A model or protocol file. It is stored under the name it states")
    revision: int = Field(0, ge=0, le=LARGEST_ID, description="The one it replaces, or 0")


@viewer.get("/library/{shelf}")
def list_names(database: Db, shelf: Shelf) -> list[str]:
    """The names of the models or protocols, shipped and the site's own."""
    with database.read() as connection:
        return library.names(connection, shelf.kind)


@viewer.get("/library/{shelf}/{name}")
def show_file(database: Db, shelf: Shelf, name: str) -> Source:
    """A model's or protocol's file. Revision 0 is as shipped."""
    with database.read() as connection:
        return library.source(connection, shelf.kind, name)


@administrator.post("/library/{shelf}", status_code=201)
def save_file(database: Db, caller: Who, shelf: Shelf, body: NewFile) -> Source:
    """Add or revise a model (from a fit, its model-with-draws.toml) or a protocol."""
    return revising.save(database, caller, shelf.kind, body.text, body.revision)


@administrator.delete("/library/{shelf}/{name}", status_code=204)
def retire_file(
    database: Db,
    caller: Who,
    shelf: Shelf,
    name: str,
    revision: Annotated[int, Query(ge=0, le=LARGEST_ID)],
) -> None:
    """Stop using one of the site's files. Signed orders keep their own copies."""
    revising.retire(database, caller, shelf.kind, name, revision)


@administrator.get(
    "/export", response_class=Response, responses={200: {"content": {"text/csv": {}}}}
)
def export_events(database: Db, caller: Who, model: str) -> Response:
    """The patients on a model's drug as a de-identified event table, for `validate` and `fit`."""
    made = export.event_table(database, caller, model)
    response = download(made.csv, "events.csv", "text/csv")
    response.headers["X-Patients-Left-Out"] = str(sum(made.left_out.values()))
    return response
