"""A table as people save it gives the same events as the clean one, small or large."""

import contextlib
import io
import re
import zipfile
from datetime import datetime, time

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesdose.errors import InputError
from bayesdose.events.reading import read_events
from bayesdose.tables import delimited
from tests.events.models import BASE, assert_same, read, with_covariates

MODEL = with_covariates(WT={"unit": "kg"})
CLEAN = """ID,TIME,EVID,AMT,DUR,DV,WT
é1,0,1,1250,1.5,,84.2
é1,12.05,0,,,18.125,84.2
2,0,1,1000,2,,61.5
2,2.5,0,,,22.4,61.5
2,48,0,,,<2,62
"""
HEADER, BODY = CLEAN.split("\n", 1)
DOTS = re.sub(r"(?<=,)(?=,)", ".", CLEAN)
ROWS = [line.split(",") for line in CLEAN.splitlines()]
EXPECTED = read(CLEAN, MODEL)

FORMS = {
    "semicolons with decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "semicolons with decimal points": CLEAN.replace(",", ";"),
    "Excel's sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs with decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "spaces": DOTS.replace(",", " "),
    "aligned": "\n".join("".join(c.rjust(8) for c in line.split(",")) for line in DOTS.split()),
    "Markdown": "\n".join(f"| {' | '.join(row)} |" for row in [ROWS[0], ["---"] * 7, *ROWS[1:]]),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "Windows text": CLEAN.encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "lower case": CLEAN.lower(),
    "padded": CLEAN.replace(",", " , "),
    "quoted": "\n".join(", ".join(f'"{cell}"' for cell in row) for row in ROWS),
    "empty rows": "\n\n" + CLEAN.replace("\n", "\n\n,,,,,,\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "title rows": 'Dose, time and level of each "patient\nExported 2026-02-09,,\n\n' + CLEAN,
    "footer": CLEAN + "\nExported by the pharmacy\n",
    "repeated header": CLEAN.replace("2,0,1,1000", f"{HEADER}\n2,0,1,1000"),
    "# header": "#" + CLEAN,
    "# header with spaces": "# " + DOTS.replace(",", " "),
    "# comments": f"# {HEADER.lower()}\n{HEADER}\n#2,1,1,5,,,60\n{BODY}# a, b, c, d, e, f, g, h\n",
    "C column": f"C,{HEADER}\nC,2,1,1,5,,,60\n" + "".join(f".,{line}\n" for line in BODY.split()),
    "dots for missing": DOTS,
    "NA for missing": DOTS.replace(",.", ",NA"),
    "Monolix": "ID,TIME,EVENT ID,AMOUNT,INFUSION DURATION,OBSERVATION,WT\n" + BODY,
    "old Monolix": "ID,TIME,EVID,AMT,TINF,Y,WT\n" + BODY,
    "units in headings": "Subject,Time (h),EVID,Dose [mg],DUR_h,Conc (µg/mL),WT kg\n" + BODY,
    "a row of units": f"{HEADER}\n,h,,g,h,mg/L,kg\n"
    + BODY.replace("1250", "1.25").replace("1000", "1"),
    "units in cells": CLEAN.replace("1250", "1.25 g").replace("22.4", "22.4 mg/L"),
    "thousands": CLEAN.replace("1250", '"1,250.0"').replace("1000", "1\u00a0000"),
    "index column": "," + HEADER + "".join(f"\n{n},{line}" for n, line in enumerate(BODY.split())),
}


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(delimited, "LARGE", 0)


def workbook(rows, **others):
    book = openpyxl.Workbook()
    for name, cells in {**others, "Data": rows}.items():
        sheet = book.create_sheet(name)
        for row in cells:
            sheet.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def typed(cell):
    return float(cell) if re.fullmatch(r"[\d.]+", cell) else cell or None


@pytest.mark.parametrize("form", FORMS)
def test_text_forms(form, size):
    data = FORMS[form]
    assert_same(read_events(data if isinstance(data, bytes) else data.encode(), MODEL), EXPECTED)


def test_rows_are_counted_as_in_a_spreadsheet(size):
    assert read("Title||ID,TIME,NOTE|1,0,||1,1,x").source_row.tolist() == [4, 6]
    assert read('ID,TIME,NOTE|1,0,"two|lines"|1,1,').source_row.tolist() == [2, 3]


def test_a_workbook_with_a_cover_sheet_and_a_title(tmp_path):
    rows = [["Study 7"], [], *([None, *map(typed, row)] for row in ROWS)]
    (path := tmp_path / "misnamed.csv").write_bytes(workbook(rows, Cover=[["Time", "of export"]]))
    events = read_events(path, MODEL)
    assert_same(events, EXPECTED)
    assert events.source_row[0] == 4


def test_a_workbooks_own_dates_and_times():
    moments = [["ID", "TIME"], [1, datetime(2026, 2, 9, 20)], [1, datetime(2026, 2, 10)]]
    parts = [
        ["ID", "DATE", "TIME"],
        [1, datetime(2026, 2, 9), time(20)],
        [1, datetime(2026, 2, 10), time(0)],
    ]
    for rows in (moments, parts):
        assert read_events(workbook(rows), BASE).time.tolist() == [0, 4]


@pytest.mark.parametrize(("cell", "shown"), [("#DIV/0!", "#DIV/0!"), ("=2*500", "formula")])
def test_a_workbook_cell_with_no_value_is_not_read_as_empty(cell, shown):
    with pytest.raises(InputError, match=f"row 2, column AMT: .*{shown}"):
        read_events(workbook([["ID", "TIME", "AMT"], [1, 0, cell]]), BASE)


def test_two_sheets_of_events_are_not_read_as_one_of_them():
    data = workbook(
        [["ID", "TIME", "DV"], [1, 2, 5]], Doses=[["ID", "TIME", "AMT", "RATE"], [1, 0, 9]]
    )
    with pytest.raises(InputError, match=r"more than one sheet .*\(Doses, Data\)"):
        read_events(data, BASE)


def test_frames_parquet_and_columns():
    frame = pd.read_csv(io.StringIO(CLEAN))
    mixed = frame.assign(DV=[None, 18.125, np.nan, 22.4, "<2"], ID=["é1", "é1", 2.0, 2, 2])
    for source in (
        frame,
        mixed,
        frame.convert_dtypes(),
        frame.set_index(["ID", "TIME"]),
        frame.astype({"ID": "category", "DV": "category"}).assign(extra=[[1]] * 5),
        frame.assign(TIME=pd.to_timedelta(frame.TIME, unit="h")),
        frame.to_parquet(),
        pa.table(frame),
        {name: column.to_numpy() for name, column in frame.items()},
        io.StringIO(CLEAN),
    ):
        assert_same(read_events(source, MODEL), EXPECTED)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("ID,TIME,DV,WT|1,0,12,5,70", "row 2: it has 5 cells, and the header has 4"),
        ("ID,TIME,DV,NOTE|1,0,3,|1,1,12,5,", "row 3: it has 5 cells"),
        ("ID TIME AMT DV|1 0 100 .|1 2 5", "row 3: it has 3 cells.*Write . in each empty cell"),
        ('ID,TIME,NOTE|1,0,"late|1,1,|1,2,', "row 2: a quotation mark takes the rows below"),
        ('ID,TIME,NOTE|1,0,"|1,1,"|1,2,', "row 2: a quotation mark takes the rows below"),
        ("ID;TIME;AMT|1;0;1.250", "'1.250' is ambiguous"),
        ("ID;TIME;AMT|1;0;1,250", "'1,250' is ambiguous"),
        ("ID;TIME;AMT|1;0,5;1.250", "'1.250' is ambiguous"),
        ("ID\tTIME\tAMT|1\t0.5\t1,250", "'1,250' is ambiguous"),
        ("ID,TIME,AMT|1,0,1_000", "not a number"),
        ("ID,TIME,AMT|1,0,-nan", "not a number"),
        ("ID,TIME,AMT|1,0,0x10", "not a number"),
        ("ID,TIME,AMT|1,0,1e999", "too large"),
        ("ID,TIME" + ",x" * 1000 + "|1,0", "1,002 columns, and the limit is 1,000"),
    ],
)
def test_cells_that_could_be_misread_are_refused(table, message, size):
    with pytest.raises(InputError, match=message):
        read(table)


def test_sizes_past_the_limits_are_refused_before_they_are_built():
    with pytest.raises(InputError, match="rows, and the limit is 5,000,000"):
        read_events(b"ID,TIME\n" + b"\n" * 5_000_001 + b"1,0", BASE)
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "ID", 1
    book.save(stream := io.BytesIO())
    with pytest.raises(InputError, match="17,179,869,184 cells, and the limit"):
        read_events(stream.getvalue(), BASE)


def test_a_line_without_end_is_refused():
    with pytest.raises(InputError, match="a line is over the limit"):
        read_events(b"ID,TIME\n1,0" + b"," * 3_000_000, BASE)


def test_formatting_far_below_a_workbooks_table_is_harmless():
    book = openpyxl.Workbook()
    book.active.append(["ID", "TIME"])
    book.active.append([1, 5])
    book.active["Z1048576"].number_format = "0.00"
    book.save(stream := io.BytesIO())
    assert read_events(stream.getvalue(), BASE).time.tolist() == [5]


def test_files_that_are_not_tables(tmp_path):
    with zipfile.ZipFile(archive := tmp_path / "a.zip", "w") as zipped:
        zipped.writestr("a.csv", CLEAN)
    for source, message in [
        (tmp_path / "absent.csv", "no such file"),
        (tmp_path, "Check the path"),
        (archive, "not an Excel workbook"),
        (b"PAR1 and no more", "Parquet file is damaged"),
        (b"\x89PNG\0\0\0", "not text"),
        (pd.DataFrame(), "it is empty"),
        (pd.DataFrame(columns=["ID", "TIME"]), "no row under the header"),
        (pd.DataFrame({"ID": [1], "TIME": [np.inf]}), "not a number"),
        (pd.DataFrame({"ID": [1], "TIME": [pd.Period("2026")]}), "not a number"),
        (EXPECTED, "read for a model with other covariates"),
        (3, "not a table"),
        ({"ID": [1], "TIME": [0, 1]}, "differ in length"),
    ]:
        with pytest.raises(InputError, match=message):
            read_events(source, BASE)


NAMES = [
    "EVID",
    "AMT",
    "RATE",
    "DUR",
    "II",
    "ADDL",
    "SS",
    "DV",
    "MDV",
    "CENS",
    "CMT",
    "DVID",
    "DATE",
    "TZ",
    "OCC",
    "BLQ",
]
CELLS = st.one_of(
    st.sampled_from(
        ["", "", "0", "0", "1", "1", "2", "4", "-1", "12", "1e29", "<2", "8:00", "2026-03-08"]
    ),
    st.text(max_size=3),
)
TIMES = st.sampled_from(["0", "1", "2", "24", "8:00", "2026-03-08 02:30", "9 Feb 2026 24:00", ""])


@settings(max_examples=300)
@given(st.lists(st.sampled_from(NAMES), max_size=5, unique=True), st.data())
def test_any_cells_give_sound_events_or_an_input_error(names, data):
    row = st.tuples(st.sampled_from("ab"), TIMES, *[CELLS] * len(names))
    rows = [("ID", "TIME", *names), *data.draw(st.lists(row, min_size=1, max_size=4))]
    with contextlib.suppress(InputError):
        events = read_events("\n".join(map(",".join, rows)).encode(), BASE)
        steps = (np.diff(events.time) >= 0) | (np.diff(events.subject) > 0) | (events.evid[1:] > 2)
        assert steps.all()
        assert np.isfinite([events.time, events.amount, events.rate, events.interval]).all()
        assert not (events.rate * events.duration).any()
        assert (events.interval[events.additional > 0] > 0).all()
        assert np.isfinite(events.value[events.censor != 0]).all()


@pytest.mark.parametrize("kind", ["text", "workbook", "parquet"])
def test_damaged_files_never_crash(kind):
    data = {
        "text": CLEAN.encode(),
        "workbook": workbook(ROWS),
        "parquet": pd.read_csv(io.StringIO(CLEAN)).to_parquet(),
    }[kind]
    rng, refused = np.random.default_rng(0), 0
    for _ in range(100):
        damaged = np.frombuffer(data, dtype=np.uint8).copy()
        damaged[rng.integers(len(data), size=3)] = rng.integers(256, size=3)
        try:
            read_events(damaged.tobytes(), MODEL)
        except InputError:
            refused += 1
    assert refused > 10
