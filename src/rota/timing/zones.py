"""Time zones by name, from the tzdata package, so that every machine has the same rules."""

import re
from functools import cache, lru_cache
from zoneinfo import ZoneInfo

from rota.timing.errors import TimingError
from rota.timing.pasted import tidy

_ABBREVIATIONS = {
    abbreviation: zones
    for zones, abbreviations in {
        "America/New_York": "est edt et eastern",
        "America/Chicago or Asia/Shanghai": "cst",
        "America/Chicago": "cdt ct central",
        "America/Denver or America/Phoenix": "mst mdt mt mountain",
        "America/Los_Angeles": "pst pdt pt pacific",
        "America/Anchorage": "akst akdt",
        "America/Halifax": "ast adt",
        "America/Sao_Paulo": "brt",
        "Pacific/Honolulu": "hst",
        "Europe/London": "bst",
        "Europe/Lisbon": "wet west",
        "Europe/Berlin or Europe/Paris": "cet cest met mez mesz",
        "Europe/Athens": "eet eest",
        "Europe/Moscow": "msk",
        "Africa/Johannesburg": "sast",
        "Asia/Kolkata, Europe/Dublin or Asia/Jerusalem": "ist",
        "Asia/Singapore": "sgt",
        "Asia/Hong_Kong": "hkt",
        "Asia/Tokyo": "jst",
        "Asia/Seoul": "kst",
        "Australia/Perth": "awst",
        "Australia/Adelaide": "acst acdt",
        "Australia/Sydney or Australia/Brisbane": "aest aedt",
        "Pacific/Auckland": "nzst nzdt",
    }.items()
    for abbreviation in abbreviations.split()
}
_OFFSET = re.compile(r"(?:utc|gmt)?_?([+-])_?([0-9]{1,2})(?:[:.]?([0-9]{2}))?")
_PART_HOUR_ZONES = {
    "-3:30": "America/St_Johns",
    "+3:30": "Asia/Tehran",
    "+4:30": "Asia/Kabul",
    "+5:30": "Asia/Kolkata",
    "+5:45": "Asia/Kathmandu",
    "+6:30": "Asia/Yangon",
    "+9:30": "Australia/Darwin",
}


@lru_cache(maxsize=1024)
def zone_name(text: str) -> str:
    """The zone's name as the database spells it, from any case and with spaces for underscores."""
    text = tidy(text, "invalid_timezone")
    key = re.sub(" ?/ ?", "/", text.lower()).replace(" ", "_")
    if key in ("utc", "z"):
        return "UTC"
    if zones := _ABBREVIATIONS.get(re.sub("(_standard|_daylight)?_time$", "", key)):
        problem = f"is an abbreviation, which is ambiguous or ignores summer time. Use {zones}"
    elif offset := _OFFSET.fullmatch(key):
        problem = f"is an offset, which ignores summer time. Use {_instead_of(offset)}"
    elif key in _names():
        return _names()[key]
    else:
        problem = f"is not known. {_nearest(key)}"
    raise TimingError("invalid_timezone", f"The time zone {text!r} {problem}.")


@lru_cache(maxsize=1024)
def load_zone(name: str) -> ZoneInfo:
    """The zone's rules; the system's own database is never read."""
    from importlib.resources import files  # Slow to import, and often not needed.

    name = zone_name(name)
    with files("tzdata").joinpath(f"zoneinfo/{name}").open("rb") as file:
        return ZoneInfo.from_file(file, key=name)


@cache
def _names() -> dict[str, str]:
    from importlib.resources import files

    names = files("tzdata").joinpath("zones").read_text("ascii").split()
    return {
        name.lower(): name
        for name in names
        if name != "Factory" and name.lower() not in _ABBREVIATIONS
    }


def _instead_of(offset: re.Match[str]) -> str:
    sign, hours, minutes = offset[1], int(offset[2]), int(offset[3] or 0)
    if not hours and not minutes:
        return "UTC"
    # The database's fixed zones carry the opposite sign.
    fixed = f"Etc/GMT{'-' if sign == '+' else '+'}{hours}"
    if not minutes and fixed.lower() in _names():
        return f"your city's zone, such as Europe/Berlin, or {fixed} for that offset all year"
    city = _PART_HOUR_ZONES.get(f"{sign}{hours}:{minutes}", "Europe/Berlin")
    return f"your city's zone, such as {city}"


def _nearest(key: str) -> str:
    from difflib import get_close_matches

    cities = {lower.rpartition("/")[2]: name for lower, name in reversed(_names().items())}
    known = cities | _names()
    is_folder = any(name.startswith(f"{key}/") for name in _names())
    if not is_folder and (close := get_close_matches(key, known, n=1, cutoff=0.75)):
        return f"The nearest name is {known[close[0]]}"
    return "Use a name such as America/New_York, Europe/Berlin or UTC"
