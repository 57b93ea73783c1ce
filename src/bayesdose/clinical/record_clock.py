"""The ward's clock: its zone, and the order in which it writes day and month."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from difflib import get_close_matches
from zoneinfo import ZoneInfo, available_timezones

from bayesdose.errors import InputError
from bayesdose.tables.clock import parse_moment, to_utc

_OFFSET = re.compile(r"(?:utc|gmt)? ?([-+])(1[0-4]|0?\d)(?::?([0-5]\d))?", re.IGNORECASE)


@dataclass(frozen=True)
class WardClock:
    zone: tzinfo
    day_first: bool | None

    def read(self, text: str, where: str) -> datetime:
        return to_utc(parse_moment(text, where, self.day_first), self.zone, where)


def read_zone(name: str, where: str) -> tzinfo:
    """Read a place such as Europe/London, or UTC with or without an offset."""
    name = name.strip()
    if name.lower() in ("utc", "z"):
        return UTC
    if offset := _OFFSET.fullmatch(name):
        span = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(-span if offset[1] == "-" else span)
    # EST and GMT are zones too, but ones without the daylight saving that their writers have.
    if "/" not in name:
        problem = f"{name!r} does not say which place's clock changes apply"
        raise InputError(where, problem, "Name the place, such as America/New_York, or write UTC")
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        zones = {zone.lower(): zone for zone in available_timezones()}
    if (key := name.lower().replace(" ", "_")) in zones:
        return ZoneInfo(zones[key])
    nearest = get_close_matches(key, zones, n=1)
    example = zones[nearest[0]] if nearest else "Europe/London"
    raise InputError(where, f"the time zone {name!r} is unknown", f"Write one such as {example}")
