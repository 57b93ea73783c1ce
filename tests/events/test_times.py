from datetime import UTC, datetime

import pandas as pd
import pytest

from bayesdose.errors import InputError
from bayesdose.events.reading import read_events
from tests.events.models import BASE, codes, model, read


@pytest.mark.parametrize(
    "table",
    [
        "ID,TIME|1,2026-02-12 20:00|1,2026-02-13 08:30",
        "ID,TIME|1,2026-02-12T20:00:00Z|1,2026-02-13T09:30:00+01:00",
        "ID,TIME|1,12/02/2026 20:00|1,13/02/2026 08:30",
        "ID,TIME|1,2/12/26 8:00 PM|1,2/13/26 8:30 AM",
        "ID,Date/Time|1,12 Feb 2026 2000|1,13FEB2026:08:30:00",
        "ID,DATE,TIME|1,2026-02-12,20:00|1,2026-02-13,08:30",
        "ID,DATE,TIME|1,12.02.2026,2000|1,13.02.2026,0830",
        "ID,DAT1,TIME|1,01/02/2026,20:00|1,02/02/2026,8:30",
        "ID,DATE,TIME|1,1,20:00|1,2,8:30",
        "ID,TIME|1,8:00|1,8:30 PM",
        "ID,TIME|1,20:00|1,32:30",
        "ID,TIME|1,0800 hrs|1,2030 hrs",
        "ID,TIME|1,8 am|1,8.30 pm",
        "ID,TIME|1,0.00 H|1,12.50 H",
        "ID,TIME (min)|1,0|1,750",
        "ID,TIME|1,0 h|1,750 min",
    ],
)
def test_ways_to_write_twelve_and_a_half_hours(table):
    assert read(table).time.tolist() == pytest.approx([0, 12.5], abs=1e-12)


def test_times_of_day_around_midnight_and_noon():
    events = read("ID,TIME|1,12:15 AM|1,08:00:00|1,12:15 PM|1,8:00 PM")
    assert events.time.tolist() == [0, 7.75, 12, 19.75]


def test_each_subject_has_its_own_time_zero_in_the_models_unit():
    table = "ID,TIME|a,2026-01-03 12:00|a,2026-01-01 00:00|b,2026-01-05 06:00"
    events = read(table, model(time="days"))
    assert events.time.tolist() == [0, 2.5, 0]
    assert events.origins == {"a": datetime(2026, 1, 1), "b": datetime(2026, 1, 5, 6)}


@pytest.mark.parametrize(
    ("dose", "level", "hours"),
    [("2026-03-07 20:00", "2026-03-08 08:00", 11), ("2026-10-31 20:00", "2026-11-01 08:00", 13)],
)
def test_daylight_saving_counts_where_the_zone_is_known_and_is_flagged_where_not(
    dose, level, hours
):
    assert read(f"ID,TIME,TIMEZONE|1,{dose},america/new_york|1,{level},").time[1] == hours
    zoned = pd.to_datetime([dose, level]).tz_localize("America/New_York")
    events = read_events(pd.DataFrame({"ID": 1, "TIME": zoned}), BASE)
    assert (events.time[1], events.origins["1"]) == (hours, zoned[0].astimezone(UTC))
    assert "clock-change" in codes(read(f"ID,TIME|1,{dose}|1,{level}"))


def test_dates_place_a_row_on_its_side_of_a_reset():
    events = read("ID,TIME,EVID|1,2026-01-01 00:00,2|1,2026-01-02 00:00,3|1,2026-01-01 06:00,0")
    assert events.evid.tolist() == [2, 0, 3]


def test_dates_beside_elapsed_hours_are_only_a_remark():
    assert read("ID,DATE,TIME|1,2026-01-01,0|1,2026-01-03,48").time.tolist() == [0, 48]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("ID,TIME|1,03/04/2026 08:00", "ambiguous: it could be 3 April or 4 March"),
        ("ID,TIME|1,13/04/2026 08:00|1,04/14/2026 08:00|1,05/04/2026 08:00", "ambiguous"),
        ("ID,TIME|1,2026-02-30 08:00", "no such date"),
        ("ID,TIME|1,2026-02-09 08:00|1,2026-02-10", "row 3.*has no time of day"),
        ("ID,TIME|1,2026-02-09 08:00|1,12", "row 3.*not a date and time"),
        ("ID,TIME|1,08:00|1,12.30", "is a number, and other rows have a time of day"),
        ("ID,TIME|1,0|1,1:30", "row 3.*is a time of day, and other rows have a number"),
        ("ID,TIME|1,46062.33|1,46062.83", "a spreadsheet's number for a date"),
        ("ID,TIME|1,20:00|1,08:00", "could be on the next day"),
        ("ID,TIME|1,0800|1,2000", "could be a time of day, or a number of h"),
        ("ID,DATE,TIME|1,2026-02-09,8|1,2026-02-10,9", "ambiguous beside the column DATE"),
        ("ID,DATE,TIME|1,2026-02-09,800|1,2026-02-09,2000", "ambiguous beside the column DATE"),
        ("ID,DATE,TIME|1,2026-02-09,8:00|1,,9:00", "row 3, column DATE"),
        ("ID,TIME|1,2026-02-09 08:00Z|1,2026-02-09 09:00", "no UTC offset"),
        ("ID,TIME,TZ|1,2026-03-08 02:30,America/New_York", "02:30 never happened"),
        ("ID,TIME,TZ|1,2026-11-01 01:30,America/New_York", "happened twice"),
        ("ID,TIME,TZ|1,2026-07-01 01:30,EST", "not a time zone"),
    ],
)
def test_a_time_that_is_in_doubt_is_refused(table, message):
    with pytest.raises(InputError, match=message):
        read(table)
