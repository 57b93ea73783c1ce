import contextlib
from datetime import UTC, date, datetime, time, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesdose.errors import InputError
from bayesdose.tables import clock

SPELLINGS = [
    *["%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.%f", "%Y/%m/%d %H%M", "%Y%m%dT%H%M%S", "%H:%M %Y-%m-%d"],
    *["%d %b %Y %H:%M", "%d-%b-%y %I:%M %p", "%B %d, %Y at %I:%M%p", "%d%b%Y:%H:%M:%S"],
    *["%a, %d %B %Y, %Hh%M", "%d.%m.%Y %H.%M", "%d/%m/%y %H:%M hrs", "%b %d %Y %H:%M"],
]


@pytest.mark.parametrize("spelling", SPELLINGS)
@given(st.datetimes(datetime(1990, 1, 1), datetime(2025, 12, 31)))
def test_what_strftime_writes_is_read_back(spelling, moment):
    moment = moment.replace(second=0, microsecond=0)
    assert clock.parse_moment(moment.strftime(spelling), "x", day_first=True) == moment


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("08:00:00", (8, 0)),
        ("8:00 PM", (20, 0)),
        ("12:15 AM", (0, 15)),
        ("12 p.m.", (12, 0)),
        ("0830", (8, 30)),
        ("noon", (12, 0)),
    ],
)
def test_times_of_day(text, expected):
    assert clock.parse_time(text, "x") == time(*expected)


def test_24_00_is_the_next_day():
    assert clock.parse_moment("2026-02-28 24:00", "x") == datetime(2026, 3, 1)


@pytest.mark.parametrize(
    "text",
    [
        *["9 Feb 08:00", "Feb 9 08:00", "Feb 9 10 pm", "2026-02-09", "08:00", "2026-02-09 8"],
        *["2026-13-02 08:00", "2026-02-09 25:00", "2026-02-09 13:00 PM", "2026-02-09 08:60"],
        *["2026-02-09 08:00 EST", "Tue 9 Feb 2026 08:00", "03/04/2026 08:00", "0026-02-09 08:00"],
        *["9 Marzipan 2026 08:00", "2026-02-09 08:00-09:00", "2026-02-09 0800-0900"],
    ],
)
def test_nothing_is_filled_in_or_swapped(text):
    with pytest.raises(InputError):
        clock.parse_moment(text, "x")


def test_one_date_settles_the_order_of_the_others():
    assert clock.day_first(["03/04/2026", "13/04/2026 08:00"]) is True
    assert clock.day_first(["03/04/2026", "04/13/2026"]) is False
    assert clock.day_first(["03/04/2026", "2026-04-13"]) is None
    assert clock.parse_date("03/04/2026", "x", False) == date(2026, 3, 4)
    assert clock.parse_date("04/04/2026", "x") == date(2026, 4, 4)


@pytest.mark.parametrize(
    ("day", "hours"), [(datetime(2026, 3, 7, 20), 11), (datetime(2026, 10, 31, 20), 13)]
)
def test_a_night_on_which_the_clocks_change(day, hours):
    zone = clock.parse_zone("America/New York", "x")
    start, end = (clock.to_utc(each, zone, "x") for each in (day, day + timedelta(hours=12)))
    assert end - start == timedelta(hours=hours)


@pytest.mark.parametrize("offset", ["-05:00", "-0500", "-05", " UTC-05:00"])
def test_an_offset_settles_a_repeated_hour(offset):
    moment = clock.parse_moment(f"2026-11-01T01:30:00{offset}", "x")
    zone = clock.parse_zone("America/New_York", "x")
    assert clock.to_utc(moment, zone, "x") == datetime(2026, 11, 1, 6, 30, tzinfo=UTC)


def test_an_offset_after_a_t_needs_no_seconds():
    moment = clock.parse_moment("2026-11-01T01:30-05:00", "x")
    assert moment == datetime(2026, 11, 1, 6, 30, tzinfo=UTC)


def test_a_line_is_split_after_its_date_and_time():
    assert clock.split_moment("9 Feb 2026 8:00 PM  1000 mg") == ("9 Feb 2026 8:00 PM", "1000 mg")
    assert clock.split_moment("2026-02-09 0800 1000 mg") == ("2026-02-09 0800", "1000 mg")
    assert clock.split_moment("2026-02-09 1000 mg") == ("2026-02-09", "1000 mg")
    assert clock.split_moment("1000 mg") == ("", "1000 mg")


@given(st.text("0123456789-/.: TZ+apmFeb", max_size=24))
def test_any_text_is_a_moment_or_an_input_error(text):
    with contextlib.suppress(InputError):
        assert 1800 < clock.parse_moment(text, "x").year <= 2300
