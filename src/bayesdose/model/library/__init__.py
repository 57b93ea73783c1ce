"""The models that come with bayesdose. Each is a file here, named DRUG-SOURCE.toml."""

from functools import cache
from importlib.resources import files

from bayesdose.errors import InputError, suggest
from bayesdose.model.definition import Model
from bayesdose.model.loading import parse_model


@cache
def library_names() -> tuple[str, ...]:
    names = (file.name for file in files(__name__).iterdir())
    return tuple(sorted(name.removesuffix(".toml") for name in names if name.endswith(".toml")))


def library_drugs() -> list[str]:
    return sorted({name.partition("-")[0] for name in library_names()})


def library_text(name: str) -> str:
    """Return a model's file, to copy and adapt."""
    if (key := name.strip().lower()) not in library_names():
        remedy = suggest(name, library_names())
        raise InputError(f"Model {name!r}", "the library has none of this name", remedy)
    return files(__name__).joinpath(f"{key}.toml").read_text(encoding="utf-8")


@cache
def library_model(name: str) -> Model:
    return parse_model(library_text(name), name)


def library_models(drug: str | None = None) -> tuple[Model, ...]:
    """Return every model, or those of one drug. Only these are read."""
    prefix = "" if drug is None else f"{drug.strip().lower()}-"
    return tuple(library_model(name) for name in library_names() if name.startswith(prefix))
