"""A spreadsheet of doses and levels: a column for each measure, or a kind and a value to a row."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta

from bayesdose.clinical.drugs import drug_name, drugs_named
from bayesdose.clinical.record_draft import Entry, Imported, choose_one, some
from bayesdose.clinical.record_file import MAX_ENTRIES
from bayesdose.clinical.record_text import frequency, iso_time
from bayesdose.clinical.record_words import FACTS, MEASURES, NOT_GIVEN, role_of, split_facts
from bayesdose.errors import InputError
from bayesdose.tables.clock import day_first, moment_parts, parse_date, parse_moment, split_moment
from bayesdose.tables.numbers import is_missing, parse_number, quoted, split_number
from bayesdose.tables.table import HEADER_ROWS, Table
from bayesdose.units import convertible

MAX_ROWS = 4 * MAX_ENTRIES
TIME_ROLES = {"date", "time", "dose_time", "sample_time"}

_YES = ("yes", "y", "true", "1", "x", "✓")
_NO = ("no", "n", "false", "0")
_DONE = ("given", "administered", "completed", "complete", "done", "new bag", "final", "resulted")
_DOSE_ONLY = {"over", "every", "count", "additional"}
_LABS: tuple[str, ...] = ("creatinine", "weight", "height")
_TOTAL = re.compile(r"(grand |sub)?totals?:?", re.I)
_CLINICAL = re.compile(r"\d ?(mg|g|mcg)\b|dialysis|\b(crrt|cvvh)", re.I)
_ORDERED = re.compile(rf"order|plan|due|schedul|prescri|{NOT_GIVEN.pattern}", re.I)
_DOUBTFUL = re.compile(r"\b(part|partial|partly|stopped|interrupted|extravasat\w*|error)\b", re.I)


def knows(heading: str) -> bool:
    return role_of(heading)[0] is not None


def has_header(text: str) -> bool:
    """Say whether a line near the top heads columns. Typed lines start with a date instead."""
    for line in text[:100_000].splitlines()[:HEADER_ROWS]:
        if split_moment(line[:200])[0] or (split_facts(line) and ":" in line):
            continue
        roles = {role_of(cell.strip('"'))[0] for cell in re.split(r"[\s,;|]+", line[:2000])}
        cells = {role_of(cell.strip('" '))[0] for cell in re.split(r"[\t,;|]", line[:2000])}
        if (roles | cells) & TIME_ROLES and len((roles | cells) - {None}) > 1:
            return True
    return False


@dataclass(frozen=True, slots=True)
class _Cell:
    text: str
    unit: str | None
    place: str


_Row = dict[str, _Cell]


def read_sheet(table: Table, drug: str | None = None, patient_id: str | None = None) -> Imported:
    return _Sheet(table).read(drug, patient_id)


class _Sheet:
    def __init__(self, table: Table) -> None:
        self.table, self.imported = table, Imported()
        self.columns = [role_of(heading) for heading in table.header]
        roles = {role for role, _ in self.columns}
        if not roles & TIME_ROLES or not roles & {*MEASURES.values(), "rate", "value"}:
            raise InputError(
                table.where,
                f"it has no header with a time and a dose or level (found: {some(table.header)})",
                "Head the columns, for example, Date, Time, Dose (mg), Over (h), Level (mg/L)",
            )
        if len(table.rows) > MAX_ROWS:
            raise InputError(table.where, f"it has over {MAX_ROWS:,} rows", "Keep only one course")
        records = [(n, cells) for n, cells in table.records() if not _TOTAL.fullmatch(cells[0])]
        if records and self._take_units(records[0][1]):
            del records[0]
        self.rows = {number: self._row(number, cells) for number, cells in records}
        # Dates that were saved with a time of 00:00 say nothing of the time of day.
        self.dates_have_times = not roles & TIME_ROLES - {"date"} and any(
            moment_parts(row["date"].text)[1].strip("0:.")
            for row in self.rows.values()
            if "date" in row
        )
        dated = {*TIME_ROLES, "end", "until", "patient.birth_date"}
        self.day_first = day_first(
            row[role].text for row in self.rows.values() for role in dated & row.keys()
        )
        self.previous: datetime | None = None
        self.labs: list[tuple[datetime, dict[str, str], str, bool]] = []

    def read(self, drug: str | None, patient_id: str | None) -> Imported:
        table, imported = self.table, self.imported
        for title in table.titles:
            for fact in (facts := split_facts(title)):
                imported.state(*fact, f"{table.where}, above the header")
            if not facts and _CLINICAL.search(title):
                imported.tell("title_not_read", f"This line is not read: {quoted(title)}.")
        for heading in table.header:
            for named in drugs_named(heading):
                imported.state("drug", named, f"{table.where}, column {heading}")
        self._keep("patient.id", patient_id, "patient")
        self._keep("drug", drug, "drug")
        for number, row in self.rows.items():
            self._read_row(row, table.place(number))
        self._add_labs()
        unknown = [
            name for name, (role, _) in zip(table.header, self.columns, strict=True) if not role
        ]
        if unread := set(filter(None, unknown)):
            imported.tell("columns_not_read", f"These columns are not read: {some(unread)}.")
        return imported

    def _take_units(self, cells: list[str]) -> bool:
        """Read a row of units under the header, if that is what the row is."""
        units = [cell.strip("()[] ") for cell in cells]
        measured = [
            unit
            for unit, (role, _) in zip(units, self.columns, strict=True)
            if unit and role in MEASURES.values()
        ]
        if (
            not measured
            or any(unit[:1].isdigit() for unit in units)
            or not all(
                any(convertible(unit, like, 1.0) for like in ("mg", "mg/L", "cm"))
                for unit in measured
            )
        ):
            return False
        self.columns = [
            (role, own or unit or None)
            for (role, own), unit in zip(self.columns, units, strict=True)
        ]
        return True

    def _row(self, number: int, cells: list[str]) -> _Row:
        row: _Row = {}
        for heading, (role, unit), text in zip(self.table.header, self.columns, cells, strict=True):
            stated_none = role == "patient.dialysis" and text.lower() == "none"
            if role is None and NOT_GIVEN.search(text):
                role = "note"
            if role and (stated_none or not is_missing(text)):
                place = self.table.place(number, heading)
                if role in row and role != "note":
                    problem = f"it gives what {row[role].place.rpartition(', ')[2]} gives too"
                    raise InputError(place, problem, "Keep one, or put each on a row of its own")
                row[role] = _Cell(f"{row[role].text} {text}" if role in row else text, unit, place)
        return row

    def _keep(self, role: str, wanted: str | None, kind: str) -> None:
        """Drop the rows of other patients or drugs. A patient's id holds until the next one."""
        owners: dict[int, str | None] = {}
        owner = None
        for number, row in self.rows.items():
            if role in row:
                owner = row[role].text if kind == "patient" else _drug(row[role].text)
            elif kind == "drug":
                named = drugs_named(row["kind"].text) if "kind" in row else set()
                owner = min(named, default=None)
            owners[number] = owner
        found = set(filter(None, owners.values()))
        chosen = choose_one(found, wanted, kind, self.table.where)
        for number, owner in owners.items():
            row = self.rows[number]
            if (
                owner is None
                and len(found) > 1
                and (kind == "patient" or row.keys() & {"amount", "level", "rate"})
            ):
                raise InputError(self.table.place(number), f"it names no {kind}", "Fill it in")
            if owner not in (None, chosen):
                del self.rows[number]
            row.pop(role, None)
        if found:
            self.imported.state(role, chosen, self.table.where)

    def _read_row(self, row: _Row, place: str) -> None:
        for role in row.keys() & set(FACTS.values()):
            self.imported.state(role, self._fact(role, row[role]), row[role].place)
        self._widen(row)
        if "amount" in row and row["amount"].text == "0" and "rate" not in row:
            del row["amount"]
        is_dose = "amount" in row or "rate" in row
        alone = not is_dose and "level" not in row
        stray = any(row[role].text != "0" for role in row.keys() & _DOSE_ONLY)
        if alone and stray and not self._missed(row):
            raise InputError(place, "the dose has no amount", "Fill it in, or remove the row")
        if is_dose:
            self.imported.add("doses", self._dose(row, place), place)
        if "level" in row:
            self.imported.add("levels", self._level(row, place, is_dose), place)
        labs = {key: self._quantity(row[key]) for key in _LABS if key in row}
        if not row.keys() & TIME_ROLES:
            for key, text in labs.items():
                self.imported.state(f"patient.{key}", text, row[key].place)
        elif labs:
            role = "dose_time" if "dose_time" in row and "sample_time" not in row else "sample_time"
            self.labs.append((self._time(row, role, place), labs, place, alone))

    def _add_labs(self) -> None:
        """A value that is copied down beside each dose or level was not measured again."""
        last: dict[str, str] = {}
        for time, labs, place, alone in sorted(self.labs, key=lambda x: x[0].replace(tzinfo=None)):
            if fresh := {key: text for key, text in labs.items() if alone or last.get(key) != text}:
                self.imported.add("labs", {"time": iso_time(time), **fresh}, place)
            last |= labs

    def _widen(self, row: _Row) -> None:
        """Turn a kind, a value and a unit into the cell that a column of that kind would hold."""
        unit, value = row.pop("unit", None), row.pop("value", None)
        if value is not None:
            role, named_unit = role_of(row["kind"].text) if "kind" in row else (None, None)
            if role is None or role not in MEASURES.values():
                raise InputError(
                    (row.get("kind") or value).place,
                    f"it is unclear what {quoted(value.text)} is",
                    "In a column headed Type, write dose, level, creatinine, weight or height",
                )
            if role in row:
                raise InputError(value.place, "the row has two values of one kind", "Keep one")
            row[role] = _Cell(value.text, named_unit or value.unit, value.place)
        bare = [
            role
            for role in row.keys() & set(MEASURES.values())
            if not row[role].unit and not split_number(row[role].text)[1]
        ]
        if unit and len(bare) == 1:
            row[bare[0]] = _Cell(row[bare[0]].text, unit.text, row[bare[0]].place)
        elif unit and value is not None and role and row[role].unit not in (None, unit.text):
            raise InputError(unit.place, "the value already has another unit", "Keep one")

    def _dose(self, row: _Row, place: str) -> Entry:
        start = self._time(row, "dose_time", place)
        entry: Entry = {"time": iso_time(start)}
        for key in ("amount", "over", "rate"):
            # A zero in these columns is how a table says that they do not apply.
            if key in row and (row[key].text != "0" or (key == "rate" and "amount" not in row)):
                entry[key] = self._quantity(row[key])
        if "every" in row and (cell := row["every"]).text.lower() not in ("0", "once", "stat"):
            every = self._quantity(_Cell(frequency(cell.text), cell.unit, cell.place))
            if row.keys() & {"count", "additional", "until"}:
                entry["every"] = every
            else:
                message = "A row with an interval but no count is taken as a single dose."
                self.imported.tell("single_dose_assumed", message)
        for key, extra in (("count", 0), ("additional", 1)):
            if key in row:
                count = parse_number(row[key].text, row[key].place, self.table.decimal)
                if not count.is_integer():
                    raise InputError(row[key].place, "it is not a whole number", "Correct it")
                entry["count"] = int(count) + extra
        for key in row.keys() & {"end", "until"}:
            entry[key] = iso_time(self._later(row[key], start))
        if "given" in row and row["given"].text.lower() not in _YES + _NO:
            entry["given"] = self._quantity(row["given"])
        note = row["note"].text if "note" in row else ""
        if self._missed(row):
            entry["missed"] = True
        elif NOT_GIVEN.search(note) or _DOUBTFUL.search(note):
            entry["doubt"] = f"its note says {quoted(note)}"
        elif "kind" in row and _ORDERED.search(row["kind"].text):
            entry["doubt"] = f"its type is {quoted(row['kind'].text)}"
        elif "status" in row and row["status"].text.lower() not in _DONE + _YES:
            entry["doubt"] = f"its status is {quoted(row['status'].text)}"
        elif "level" not in row and self._exclusion(row):
            entry["doubt"] = "its row is marked as excluded"
        return entry | {
            "route": row["route"].text if "route" in row else None,
            "confirmed": self._flag(row, "confirmed") or None,
            "note": note,
        }

    def _missed(self, row: _Row) -> bool:
        status = row["status"].text.lower() if "status" in row else ""
        denied = "given" in row and row["given"].text.lower() in _NO
        return (
            denied
            or status in _NO
            or bool(NOT_GIVEN.fullmatch(status) or self._flag(row, "missed"))
        )

    def _level(self, row: _Row, place: str, beside_dose: bool) -> Entry:
        reason = self._exclusion(row)
        status = row["status"].text if "status" in row and not beside_dose else "final"
        if status.lower() not in (*_DONE, *_YES, "corrected", "amended", "preliminary"):
            reason = reason or f"its status is {quoted(status)}"
            self.imported.tell("level_left_out", f"{place}: the level is excluded: {reason}.")
        if self._flag(row, "include") is False:
            reason = reason or "marked as not included"
        return {
            "time": iso_time(self._time(row, "sample_time", place)),
            "value": self._quantity(row["level"]),
            "exclude": reason,
            "include": self._flag(row, "include") or None,
            "note": row["note"].text if "note" in row else None,
        }

    def _exclusion(self, row: _Row) -> str | None:
        if "exclude" not in row or (text := row["exclude"].text).lower() in _NO:
            return None
        if text.lower() not in _YES:
            return text
        return row["note"].text if "note" in row else "marked as excluded"

    def _flag(self, row: _Row, role: str) -> bool | None:
        if role not in row:
            return None
        if (text := row[role].text.lower()) not in (*_YES, *_NO, role):
            raise InputError(row[role].place, f"{quoted(text)} is unclear", "Write yes or no")
        return text not in _NO

    def _fact(self, role: str, cell: _Cell) -> str:
        if role == "patient.birth_date" and not moment_parts(cell.text)[1].strip("0:"):
            return parse_date(cell.text, cell.place, self.day_first).isoformat()
        numeric = role.endswith(("age", "weight", "mic")) and "+" not in cell.text
        return self._quantity(cell) if numeric else cell.text

    def _quantity(self, cell: _Cell) -> str:
        """Return the text with its unit, and with the number in a form that has one reading."""
        number, unit = split_number(cell.text)
        if not number:
            remedy = "Write a number or, for a level beyond the assay, its limit, as in <4"
            raise InputError(cell.place, f"{quoted(cell.text)} is not a number", remedy)
        if not unit and not cell.unit:
            remedy = "Put the unit in the cell or in the heading, as in Dose (mg)"
            raise InputError(cell.place, f"{number} has no unit", remedy)
        clock = re.fullmatch(r"(\d{1,3}):([0-5]\d)(:00(\.0+)?)?", cell.text)
        if clock and (cell.unit or "").lower().startswith("h"):
            return f"{int(clock[1]) * 60 + int(clock[2])} min"
        digits = number.lstrip("<>=≤≥ ")
        value = parse_number(digits, cell.place, self.table.decimal)
        return f"{number.removesuffix(digits).strip()}{value:.12g} {unit or cell.unit}"

    def _time(self, row: _Row, own: str, place: str) -> datetime:
        cell = row.get(own) or row.get("time") or row.get("date")
        if cell is None:
            raise InputError(place, "it has no time", "Give the date and the time of day")
        day, clock = moment_parts(cell.text)
        if day and cell is row.get("date") and not clock.strip("0:.") and not self.dates_have_times:
            raise InputError(place, "it has no time of day", "Give it, as in 20:00")
        if "date" in row and cell is not row["date"] and not day:
            date = parse_date(row["date"].text, row["date"].place, self.day_first)
            moment = parse_moment(f"{date} {cell.text}", cell.place)
        elif clock and not day and self.previous is not None:
            # A chart writes each date once. An earlier clock time would need a new date.
            moment = parse_moment(f"{self.previous.date()} {clock}", cell.place)
            if moment.time() < self.previous.time():
                raise InputError(
                    cell.place, f"it is unclear on which day {clock} is", "Add the date"
                )
        else:
            moment = parse_moment(cell.text, cell.place, self.day_first)
        self.previous = moment
        return moment

    def _later(self, cell: _Cell, start: datetime) -> datetime:
        """A bare clock time is the first such time from the start."""
        if moment_parts(cell.text)[0]:
            return parse_moment(cell.text, cell.place, self.day_first)
        moment = parse_moment(f"{start.date()} {cell.text}", cell.place)
        return moment + timedelta(days=moment.time() < start.time())


def _drug(text: str) -> str | None:
    if role_of(text)[0] in _LABS:
        return None
    return named.pop() if len(named := drugs_named(text)) == 1 else drug_name(text)
