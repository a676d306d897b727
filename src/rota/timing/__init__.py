"""When things happen: rules, zones, durations and the slots that they name. No clock, no I/O."""

from rota.timing.cron import Cron
from rota.timing.durations import format_duration, parse_duration
from rota.timing.errors import TimingError
from rota.timing.instants import format_time, parse_time
from rota.timing.rules import Interval, Once, Rule
from rota.timing.spellings import parse_rule
from rota.timing.timetable import Timetable
from rota.timing.zones import load_zone, zone_name

__all__ = [
    "Cron",
    "Interval",
    "Once",
    "Rule",
    "Timetable",
    "TimingError",
    "format_duration",
    "format_time",
    "load_zone",
    "parse_duration",
    "parse_rule",
    "parse_time",
    "zone_name",
]
