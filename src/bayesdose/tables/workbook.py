"""Excel workbooks, and typed values as the text that the other readers take."""

import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from typing import Any

import numpy as np

from bayesdose.errors import InputError
from bayesdose.tables.table import (
    HEADER_ROWS,
    Knows,
    Table,
    TextColumn,
    check_size,
    find_header,
    heading,
    titles,
)
from bayesdose.tables.text import MAX_BYTES

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
MAX_WORKBOOK_CELLS = 20_000_000

_COLUMN = re.compile(rb"""\sr=["']([A-Za-z]+)""")
_ROW = re.compile(rb"""\sr=["'][A-Za-z]*(\d{1,18})""")
_EMPTY_CELL = re.compile(rb"<c [^<>]*/>")
_EMPTY_ROW = re.compile(rb"<row [^<>]*(?:/>|></row>)")
_UNPLACED_CELL = re.compile(rb"<c(?:/?>| (?![^<>]*\br=))")
_SHARED_TEXT = re.compile(rb"<(?:\w+:)?si\b")
_SHARED_USE = re.compile(rb""" t=["']s["'][^<>]{0,99}>\s*<(?:\w+:)?v>(\d{1,9})""")
_UNCOMPUTED = re.compile(rb'<c (r="\w+")(?: s="\d+")?><f>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')


def cell_text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]").item()
    if value is None or str(value) in ("nan", "NaT", "<NA>"):
        return ""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e16 else repr(float(value))
    if isinstance(value, timedelta):
        minutes, seconds = divmod(abs(value.total_seconds()), 60)
        sign = "-" if value < timedelta() else ""
        return f"{sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return str(value)


def read_workbook(data: bytes, knows: Knows, where: str) -> Table:
    """Read the visible sheet that has the headings."""
    sheets = _sheets(data, where)
    known = {name: find_header(_top(rows), knows)[0] for name, rows in sheets.items()}
    name = max(known, key=known.__getitem__)
    # A sheet of doses and a sheet of levels would otherwise be read as one of the two.
    if len(rivals := [each for each in known if known[each] >= max(2, known[name] / 2)]) > 1:
        raise InputError(
            where,
            f"more than one sheet looks like the table ({', '.join(rivals[:5])})",
            "Put all the rows on one sheet, and hide or delete the others",
        )
    return _table(sheets, name, knows, where)


def read_every_sheet(data: bytes, knows: Knows, where: str) -> list[Table]:
    sheets = _sheets(data, where)
    return [_table(sheets, name, knows, where) for name in sheets]


def _top(rows: list[list[Any]]) -> list[list[str]]:
    return [list(map(cell_text, row)) for row in rows[:HEADER_ROWS]]


def _table(sheets: dict[str, list[list[Any]]], name: str, knows: Knows, where: str) -> Table:
    top = _top(sheets[name])
    index = find_header(top, knows)[1]
    body = sheets[name][index + 1 :]
    check_size(where, len(body), len(top[index]))
    return Table(
        where=f"{where}, sheet {name}" if len(sheets) > 1 else where,
        header=tuple(map(heading, top[index])),
        columns=tuple(_column([row[at] for row in body]) for at in range(len(top[index]))),
        rows=np.arange(len(body)) + index + 2,
        titles=titles(top[:index]),
    )


def _column(values: Sequence[Any]) -> TextColumn:
    if any(type(value) is datetime for value in values):
        # The library gives a date and time at midnight as a date alone.
        values = [datetime.combine(v, time()) if type(v) is date else v for v in values]
    return TextColumn.of(map(cell_text, values))


def _sheets(data: bytes, where: str) -> dict[str, list[list[Any]]]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    if data.startswith(SIGNATURES[0]):
        data = _vetted(data, where)
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = {
            sheet.name: book.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            for sheet in book.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
        }
    except (KeyboardInterrupt, SystemExit):
        raise
    # A panic in the library's Rust code is not an Exception.
    except BaseException:
        raise _unreadable(where) from None
    if not any(sheets.values()):
        raise InputError(where, "the workbook is empty", "Give a header row, and then the data")
    return {name: rows for name, rows in sheets.items() if rows}


def _vetted(data: bytes, where: str) -> bytes:
    """Return the workbook with #DIV/0! and the like as text: the library would leave them blank.

    A small file can describe a huge table, so its size is measured before the library builds it.
    """
    vetted = io.BytesIO()
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(vetted, "w") as new:
            old.getinfo("xl/workbook.xml")
            most_bytes = min(MAX_BYTES, max(20_000_000, 100 * len(data)))
            _within(sum(part.file_size for part in old.infolist()), most_bytes, "bytes", where)
            parts = {name: old.read(name) for name in dict.fromkeys(old.namelist())}
            sheets = {name: xml for name, xml in parts.items() if b"sheetData" in xml}
            most_cells = min(MAX_WORKBOOK_CELLS, most_bytes // 10)
            _within(sum(map(_span, sheets.values())), most_cells, "cells", where)
            shared = b"".join(xml for name, xml in parts.items() if "sharedstr" in name.lower())
            lengths = dict(enumerate(map(len, _SHARED_TEXT.split(shared)[1:])))
            uses = (int(use[1]) for xml in sheets.values() for use in _SHARED_USE.finditer(xml))
            _within(sum(lengths.get(use, 0) for use in uses), most_bytes, "bytes", where)
            for name, xml in sheets.items():
                parts[name] = _UNCOMPUTED.sub(
                    rb'<c \1 t="str"><v>(a formula with no saved result)</v></c>',
                    xml.replace(b' t="e"', b' t="str"'),
                )
            for name, xml in parts.items():
                new.writestr(name, xml)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, RuntimeError, OSError, ValueError):
        raise _unreadable(where) from None
    return vetted.getvalue()


def _within(size: int, limit: int, unit: str, where: str) -> None:
    if size > limit:
        raise InputError(
            where,
            f"the workbook unpacks to {size:,} {unit}, and the limit for its size is {limit:,}",
            "Delete any stray cell far from the table, or save the table as CSV",
        )


def _span(xml: bytes) -> int:
    """Return the size of the rectangle up to a sheet's last filled cell."""
    filled = _EMPTY_ROW.sub(b"", _EMPTY_CELL.sub(b"", xml))
    rows = max((int(found[1]) for found in _ROW.finditer(filled)), default=0)
    letters = {found[1].upper() for found in _COLUMN.finditer(filled)}
    columns = max(map(_column_number, letters), default=0)
    if _UNPLACED_CELL.search(xml):
        # Such a cell follows the one before it.
        lines = xml.split(b"<row")
        rows, columns = rows + len(lines), columns + max(line.count(b"<c") for line in lines)
    return rows * columns


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters[:8])))


def _unreadable(where: str) -> InputError:
    return InputError(
        where,
        "it is not an Excel workbook that can be read: it may be damaged, or have a password",
        "Save it as .xlsx or CSV, without a password",
    )
