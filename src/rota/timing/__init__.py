"""When things happen: rules, zones, durations and the slots that they name. No clock, no I/O."""

from rota.timing.cron import Cron, from_seconds_first
from rota.timing.durations import Rate, TimingError, format_duration, parse_duration, parse_rate
from rota.timing.instants import as_iso, fix_time, format_time, is_relative, parse_time, read_time
from rota.timing.recurrence import Recurrence
from rota.timing.spellings import parse_rule, spelt_out
from rota.timing.timetable import Interval, Manual, Once, Rule, Timetable
from rota.timing.zones import load_zone, zone_name

__all__ = [
    "Cron",
    "Interval",
    "Manual",
    "Once",
    "Rate",
    "Recurrence",
    "Rule",
    "Timetable",
    "TimingError",
    "as_iso",
    "fix_time",
    "format_duration",
    "format_time",
    "from_seconds_first",
    "is_relative",
    "load_zone",
    "parse_duration",
    "parse_rate",
    "parse_rule",
    "parse_time",
    "read_time",
    "spelt_out",
    "zone_name",
]
