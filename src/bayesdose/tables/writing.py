"""CSV that a spreadsheet can open without running any of it."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

_FORMULA = re.compile(r"\s*[-+=@＋－＝＠]|[\t\r\n]")
_SIGNED_NUMBER = re.compile(r"[-+](\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
# Where the list separator is a semicolon, a spreadsheet starts a new cell here, quoted or not.
_INNER_FORMULA = re.compile(r'(?<=[;\t\r\n])(?=[ "]*[-+=@])')


def write_csv(stream: TextIO, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write floats in full, NaN and None as empty cells, and an apostrophe before a formula."""
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_inert, header))
    writer.writerows(
        [_inert(cell) if isinstance(cell, str) else cell if cell == cell else "" for cell in row]
        for row in rows
    )


def csv_text(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    stream = io.StringIO()
    write_csv(stream, header, rows)
    return stream.getvalue()


def _inert(text: str) -> str:
    if text.isalnum() or _SIGNED_NUMBER.fullmatch(text):
        return text
    text = _INNER_FORMULA.sub("'", text.replace("\r\n", "\n").replace("\r", "\n"))
    return f"'{text}" if _FORMULA.match(text) else text
