"""Writing a page to a file, whole or not at all, and never over something else."""

import os
import uuid
from collections.abc import Callable
from os import PathLike
from pathlib import Path

from bayesdose.errors import InputError


def save_page(path: str | PathLike[str], page: Callable[[], str]) -> Path:
    """The page is made only once the place is known to be writable."""
    where, target = os.fspath(path), Path(path).expanduser()
    if target.suffix.lower() not in (".html", ".htm"):
        raise InputError(where, "a report is a web page", "Give a file name that ends in .html")
    partial = target.with_name(f".report-{uuid.uuid4().hex[:12]}")
    try:
        with partial.open("w", encoding="utf-8") as stream:
            stream.write(page())
        partial.replace(target)
    except OSError as error:
        problem = f"the report cannot be written here ({error.strerror})"
        raise InputError(where, problem, "Name another file") from None
    finally:
        if os.path.exists(partial):  # noqa: PTH110
            partial.unlink()
    return target
