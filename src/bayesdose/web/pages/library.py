"""The models and protocols, which everyone may read and an administrator may add to."""

from typing import Any

from fastapi import Request, Response

from bayesdose.errors import BayesdoseError, InputError
from bayesdose.tables.text import decode
from bayesdose.web.access import Db, Typed, Upload, Who, router
from bayesdose.web.errors import ConflictError
from bayesdose.web.pages import forms
from bayesdose.web.responses import page, redirect
from bayesdose.web.store import documents
from bayesdose.web.work import library, revising

viewer, administrator = router("viewer"), router("administrator")
ROUTERS = (viewer, administrator)


def _models_page(request: Request, **values: Any) -> Response:
    with request.app.state.database.read() as connection:
        models = [(s, library.model_of(s.text)) for s in library.sources(connection, "model")]
    models.sort(key=lambda pair: (not pair[0].revision, pair[1].drug != "vancomycin"))
    return page(request, "admin/models.html", models=models, **values)


@viewer.get("/models")
def list_models(request: Request) -> Response:
    return _models_page(request)


@viewer.get("/models/{name}")
def show_model(request: Request, database: Db, name: str) -> Response:
    with database.read() as connection:
        source = library.source(connection, "model", name)
    return page(request, "admin/model.html", source=source, model=library.model_of(source.text))


@administrator.post("/models")
def add_model(
    request: Request, database: Db, caller: Who, typed: Typed, upload: Upload
) -> Response:
    try:
        if not upload:
            raise InputError("Model file", "none is chosen", "Choose one")
        text = library.relabelled(
            decode(upload, "Model file"), **forms.filled(typed, ("name", "drug"))
        )
        saved = revising.save(database, caller, "model", text, seen_revision=0)
    except ConflictError as error:
        taken = ConflictError(
            error.where, "the name is in use", "Give another, or retire that model"
        )
        return _models_page(request, error=taken, typed=typed)
    except BayesdoseError as error:
        return _models_page(request, error=error, typed=typed)
    return redirect(f"/models/{saved.name}?done=add")


@administrator.post("/models/{name}/retire")
def retire_model(database: Db, caller: Who, name: str, typed: Typed) -> Response:
    revising.retire(database, caller, "model", name, forms.version(typed))
    return redirect("/models")


@viewer.get("/protocols")
def list_protocols(request: Request, database: Db) -> Response:
    with database.read() as connection:
        protocols = [
            (s, library.protocol_of(s.text)) for s in library.sources(connection, "protocol")
        ]
    protocols.sort(key=lambda pair: pair[1].drug != "vancomycin")
    return page(request, "admin/protocols.html", protocols=protocols)


def _protocol_page(request: Request, name: str, seen: int | None = None, **values: Any) -> Response:
    with request.app.state.database.read() as connection:
        source = library.source(connection, "protocol", name)
        revisions = documents.revisions(connection, "protocol", name)
    return page(
        request,
        "admin/protocol.html",
        source=source,
        seen=source.revision if seen is None else seen,
        protocol=library.protocol_of(source.text),
        revisions=revisions,
        shipped=name in library.shipped_names("protocol"),
        **values,
    )


@viewer.get("/protocols/{name}")
def show_protocol(request: Request, name: str) -> Response:
    return _protocol_page(request, name)


@administrator.post("/protocols/{name}")
def save_protocol(request: Request, database: Db, caller: Who, name: str, typed: Typed) -> Response:
    text = typed.get("text", "").replace("\r\n", "\n")
    try:
        # Under another name it is a new protocol, and must not replace one that has that name.
        renamed = library.protocol_of(text).name
        if renamed != name and renamed in library.shipped_names("protocol"):
            raise InputError(
                "Protocol", f"{renamed} is the name of another", "Edit that one instead"
            )
        saved = revising.save(
            database, caller, "protocol", text, forms.version(typed) * (renamed == name)
        )
    except BayesdoseError as error:
        # Only a conflict tells of a later revision, so only then may the form replace that one.
        seen = None if isinstance(error, ConflictError) else forms.version(typed)
        return _protocol_page(request, name, seen, error=error, typed=typed)
    return redirect(f"/protocols/{saved.name}?done=save")


@administrator.post("/protocols/{name}/retire")
def retire_protocol(database: Db, caller: Who, name: str, typed: Typed) -> Response:
    revising.retire(database, caller, "protocol", name, forms.version(typed))
    return redirect("/protocols")
