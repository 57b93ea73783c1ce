"""A user's file as bytes, and bytes as text."""

from os import PathLike
from pathlib import Path

from charset_normalizer import from_bytes

from bayesdose.errors import InputError

MAX_BYTES = 500_000_000


def read_bytes(path: str | PathLike[str], limit: int = MAX_BYTES) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            # A pipe reports no size, so the read is bounded too.
            size = Path(file.name).stat().st_size
            data = b"" if size > limit else file.read(size + 1 if size else limit + 1)
    except (OSError, ValueError, RuntimeError) as error:
        problem = getattr(error, "strerror", None) or "this is not a valid path"
        raise InputError(str(path), problem.lower(), "Check the path") from None
    if max(size, len(data)) > limit:
        raise InputError(
            str(path),
            f"the file is over the limit of {limit / 1e6:g} MB",
            "Check that it is the right file, or split it",
        )
    return data


def decode(data: bytes, where: str) -> str:
    """Read UTF-8, UTF-16 or Western Windows text, without its byte-order mark."""
    matches = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100)
    # The library's own ranking can put Windows text above valid UTF-8, which garbles ≤ and °.
    match = min(matches, key=lambda each: each.encoding == "cp1252", default=None)
    if match is None or "\0" in (text := str(match)):
        raise InputError(where, "the file is not text", "Save it as UTF-8 text")
    return text.lstrip("\ufeff")
