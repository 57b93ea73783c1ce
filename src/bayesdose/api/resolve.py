"""From whatever a user gives as MODEL to the model, or to several."""

import os.path
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from bayesdose.errors import InputError, suggest
from bayesdose.findings import Finding
from bayesdose.model.definition import Model
from bayesdose.model.fitted import load_fitted
from bayesdose.model.library import library_model, library_names
from bayesdose.model.loading import build_model, load_model

if TYPE_CHECKING:
    from bayesdose.events.table import Events


class HasModel(Protocol):
    @property
    def model(self) -> Model: ...


ModelSource = Model | HasModel | Mapping[str, Any] | str | PathLike[str]


def resolve_model(source: ModelSource) -> Model:
    """Take a model, a fit, a dictionary, a library name, a model file or a fit's folder.

    A library name always means the library's model, whatever lies in the working folder.
    """
    if isinstance(source, Model):
        return source
    if isinstance(source, Mapping):
        return build_model(source)
    if isinstance(source, str) and source.strip().lower() in library_names():
        return library_model(source)
    if isinstance(source, str | PathLike) and source:
        return _from_path(Path(source))
    if isinstance(model := getattr(source, "model", None), Model):
        return model
    raise InputError(
        "Model",
        f"{source!r:.60} is not a model",
        "Give a model file, a library name, a fit or its folder",
    )


def listed(given: Any, where: str) -> list[Any]:
    """Take one or several."""
    given = given.tolist() if hasattr(given, "tolist") else given
    every = list(given) if isinstance(given, list | tuple) else [given]
    if not every:
        raise InputError(where, "the list is empty", "Give at least one")
    return every


def input_findings(models: Sequence[Model], tables: "Sequence[Events]") -> Iterator[Finding]:
    """Yield what was found in each model, and in the table as that model reads it."""
    for model, table in zip(models, tables, strict=True):
        yield from model.findings
        # With several models, a column that one leaves unread may be another's.
        yield from (f for f in table.findings if len(models) == 1 or f.code != "columns-unused")


def _from_path(path: Path) -> Model:
    # Unlike Path's methods, these answer False for a name that the system cannot hold.
    if os.path.isdir(path):  # noqa: PTH112
        return load_fitted(path)
    if os.path.exists(path) or path.suffix or len(path.parts) > 1:  # noqa: PTH110
        return load_model(path)
    name = str(path)[:80]
    of_drug = [each for each in library_names() if each.startswith(f"{name.lower()}-")]
    remedy = f"Name one of: {', '.join(of_drug)}" if of_drug else suggest(name, library_names())
    raise InputError(f"Model {name!r}", "no file, folder or library model has this name", remedy)
