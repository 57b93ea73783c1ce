"""Text with commas, semicolons, tabs, bars or spaces between its cells. The header shows which."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, zip_longest

import numpy as np

from bayesdose.arrays import Ints
from bayesdose.errors import InputError
from bayesdose.tables.numbers import decimal_mark
from bayesdose.tables.table import (
    HEADER_ROWS,
    Column,
    Knows,
    Table,
    TextColumn,
    check_size,
    find_header,
    heading,
    titles,
)

# Below this many characters, Arrow takes longer to import than it saves.
LARGE = 1_000_000
MAX_LINE = 1_000_000
_HEAD = 200_000
_CHUNK_ROWS = 2000
_ROWS_THAT_SHOW_THE_DECIMAL_MARK = 1000
_ROWS_THAT_SHOW_A_HABIT = 20
_QUOTE_REMEDY = 'Close the quotation mark ("), or remove it'


def read_delimited(text: str, knows: Knows, where: str) -> Table:
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").rstrip("\n\x1a")
    lines = text.count("\n") + 1
    check_size(where, lines - 1, 1)
    for start in range(0, len(text) - MAX_LINE, MAX_LINE):
        if text.find("\n", start, start + MAX_LINE) < 0:
            problem = f"a line is over the limit of {MAX_LINE:,} characters"
            raise InputError(where, problem, "Check that the file is a table")
    delimiter, top = _layout(text[:_HEAD].split("\n")[:HEADER_ROWS], knows)
    *above, text = text.split("\n", top)
    aligned = delimiter == " "
    if aligned:
        text, delimiter = _without_alignment(text)
    rows = _rows(text, delimiter, where, top)
    header = tuple(map(heading, next(rows, [])))
    check_size(where, lines - top - 1, len(header))
    check_size(where, lines - top - 1, text.count(delimiter) // (lines - top) + 1)
    columns: Sequence[Column] | None = None
    if len(text) > LARGE:
        from bayesdose.tables.arrow import read_regular_text

        columns = read_regular_text(text, delimiter, len(header), lines - top - 1)
    if columns is None:
        columns = _columns(rows, _Shape(where, delimiter, len(header), top + 2, aligned))
    count = len(columns[0].distinct()[1]) if columns else 0
    sample = np.arange(min(count, _ROWS_THAT_SHOW_THE_DECIMAL_MARK))
    shown = (cell for column in columns for cell in column.take(sample).distinct()[0])
    return Table(
        where=where,
        header=header,
        columns=tuple(columns),
        rows=np.arange(count) + top + 2,
        # A spreadsheet saves with semicolons where its decimal mark is a comma.
        decimal="." if delimiter == "," else decimal_mark(shown, None if delimiter == ";" else "."),
        titles=titles(line.split(delimiter) for line in above),
    )


def _layout(lines: list[str], knows: Knows) -> tuple[str, int]:
    """Return the delimiter and the header's line."""
    found = {}
    for delimiter in "\t;,| ":
        spaced = (" ".join(line.split()) for line in lines) if delimiter == " " else lines
        rows = [[cell.strip('"') for cell in map(str.strip, ln.split(delimiter))] for ln in spaced]
        known, top = find_header(rows, knows)
        # Any title splits into words, so spaces count only where no other delimiter serves.
        found[delimiter] = (min(known, 2) if delimiter == " " else known, len(rows[top]) > 1, top)
    delimiter = max(found, key=lambda each: found[each][:2])
    return delimiter, found[delimiter][2]


def _without_alignment(text: str) -> tuple[str, str]:
    """Leave one delimiter between cells. If wide gaps alone part the columns, cells keep spaces."""
    lines = [line.strip() for line in text.lstrip("#@ \t").split("\n")]
    gap = re.compile(r"\s{2,}|\t")
    widths = {len(gap.split(line)) for line in lines[:HEADER_ROWS] if line}
    if len(widths) == 1 and widths != {1}:
        return "\n".join(gap.sub("\t", line) for line in lines), "\t"
    lines = [" ".join(line.split()) for line in lines]
    lines[0] = re.sub(r" (?=[(\[])", "", lines[0])
    return "\n".join(lines), " "


def _rows(text: str, delimiter: str, where: str, top: int) -> Iterator[list[str]]:
    lines = (line[0] for line in re.finditer(".*\n?", text) if line[0])
    source = lines if len(text) > LARGE else io.StringIO(text)
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True)
    done = 0
    try:
        for row in reader:
            done += 1
            yield row
    except csv.Error:
        problem = f"a cell runs on for more than {csv.field_size_limit():,} characters"
        raise InputError(f"{where}, row {top + done + 1}", problem, _QUOTE_REMEDY) from None


class _Shape:
    """Refuses rows whose cells may have slipped under the wrong headings."""

    def __init__(self, where: str, delimiter: str, width: int, first: int, aligned: bool) -> None:
        self.where, self.delimiter, self.width = where, delimiter, width
        self.first, self.aligned = first, aligned

    def check_rows(self, rows: list[list[str]], done: int) -> None:
        lengths = Counter(len(row) for row in rows if any(row))
        if lengths.keys() <= {self.width}:
            return
        usual = max(lengths, key=lambda length: (lengths[length], -length))
        # Some people leave off the empty cells that end a row. In a file that does not, a short
        # row has lost a cell, and nothing shows which.
        full = [row for row in rows if len(row) == self.width and any(row)]
        marks_empty = any(row[-1].strip() in ("", ".") for row in full)
        complete = marks_empty or len(full) >= max(lengths.total() - 1, _ROWS_THAT_SHOW_A_HABIT)
        for index, row in enumerate(rows, self.first + done):
            if len(row) < 2 or row[0].startswith(("#", "TABLE")) or not "".join(row).strip():
                continue
            # An unquoted 12,5 pushes the row's last cell out, and that cell may be an empty one.
            pushed = self.delimiter == "," and len(row) > max(usual, self.width)
            if pushed or "".join(row[self.width :]).strip():
                remedy = "Put quotes around a cell that holds the separator, and write 12,5 as 12.5"
            elif self.aligned and len(row) < self.width:
                remedy = "Write . in each empty cell"
            elif complete and max(self.width - 2, 3) <= len(row) < self.width:
                remedy = "Add the missing cell or its separator, as in the other rows"
            else:
                continue
            problem = f"it has {len(row)} cells, and the header has {self.width}"
            raise InputError(f"{self.where}, row {index}", problem, remedy)

    def check_quotes(self, texts: Iterable[str], codes: Ints) -> None:
        for code, text in enumerate(texts):
            if "\n" in text and any(
                line.count(self.delimiter) >= max(self.width - 2, 1)
                for line in text.split("\n")[1:]
            ):
                raise InputError(
                    f"{self.where}, row {self.first + int(np.argmax(codes == code))}",
                    "a quotation mark takes the rows below it into one cell",
                    _QUOTE_REMEDY,
                )


def _columns(rows: Iterator[list[str]], shape: _Shape) -> list[TextColumn]:
    """Work in chunks, so that memory holds each distinct text once."""
    indices: list[dict[str, int]] = [{} for _ in range(shape.width)]
    parts = [[np.zeros(0, dtype=np.int64)] for _ in indices]
    done = 0
    while chunk := list(islice(rows, _CHUNK_ROWS)):
        shape.check_rows(chunk, done)
        done += len(chunk)
        cells = zip_longest(*chunk, [""] * shape.width, fillvalue="")
        for index, part, column in zip(indices, parts, cells, strict=False):
            part.append(np.array([index.setdefault(cell, len(index)) for cell in column[:-1]]))
    columns = [
        TextColumn([text.strip() for text in index], np.concatenate(part))
        for index, part in zip(indices, parts, strict=True)
    ]
    for unstripped, encoded in zip(indices, columns, strict=True):
        shape.check_quotes(unstripped, encoded.codes)
    return columns
