"""A crontab, read as Debian's cron and cronie read it."""

import os
import pwd
import re
import shutil
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path, PurePosixPath
from zoneinfo import ZoneInfo

from rota.cli.convert import Conversion
from rota.core.limits import LONGEST_TIMEOUT
from rota.core.payloads import JsonObject
from rota.project.nodes import BadFile
from rota.timing import TimingError, format_duration, load_zone, zone_name
from rota.timing.cron import MONTH_NAMES, WEEKDAY_NAMES, numbered

_VARIABLE = re.compile(r"""(["']?)([A-Za-z_][\w.-]*)\1\s*=\s*(.*)""", re.ASCII)
_JOB = re.compile(r"(@every\s+\S+|@\S+|[^@#\s]\S*(?:\s+\S+){4})\s+((\S+)\s*(.*))")
_LAUNCHERS = re.compile(r"(ba|da|z)?sh|python[\d.]*|env|exec|nice|ionice|node|perl|php|ruby|sudo")
_NAMED = numbered(MONTH_NAMES, 1) | numbered(WEEKDAY_NAMES, 0)
# Every cron's two folders, and then those that some add. The worker's own PATH would put the
# Python of Rota's environment first.
CRONS_PATH = "/usr/bin:/bin:/usr/sbin:/sbin:/usr/local/bin:/usr/local/sbin:/snap/bin"
# Cron's own ways: no limit on time, no retry, no regard for the last run, and no catching up.
_AS_CRON = {
    "timeout": format_duration(LONGEST_TIMEOUT),
    "max_attempts": 1,
    "overlap_policy": "allow",
    "catch_up": "none",
}
# Where a file is named after the user whose crontab it is.
_SPOOLS = ("/var/spool/cron", "/var/spool/cron/crontabs", "/var/spool/cron/tabs", "/var/at/tabs")


class _Refused(Exception):
    """A job would not do what it does under cron."""


class Crontab:
    """As this machine's cron would see it. `has_users`: a user's name comes before each command."""

    def __init__(self, file: Path, text: str, timezone: str | None, *, has_users: bool) -> None:
        # Spaces at a line's end stay, as they may be escaped or be input.
        self._lines = [line.lstrip().rstrip("\r") for line in text.split("\n")]
        given = timezone and zone_name(timezone)
        # Asked only for a job with no CRON_TZ, since it may refuse.
        self._timezone = cache(lambda: given or machines_zone())
        self._owner = file.name if str(file.parent) in _SPOOLS else None
        self._has_users = has_users or (not self._owner and _is_systems(file, self._lines))

    def convert(self) -> Conversion:
        conversion, variables = Conversion(), {"PATH": CRONS_PATH}
        conversion.comment("These run where ROTA_ALLOW_COMMANDS=1 is set.")
        for number, line in enumerate(self._lines, 1):
            if line.startswith("#"):
                conversion.comment(line[1:].removeprefix(" ").rstrip())
            elif found := _VARIABLE.fullmatch(line.rstrip()):
                name, value = found[2], _unquoted(found[3], number)
                if name != "LOGNAME":
                    variables[name] = value
                if caveat := _caveat(name, value):
                    conversion.note(number, f"{name}={value} {caveat}")
            elif line:
                what = f"`{' '.join(line.split())}`"
                try:
                    action = self._action(line, variables)
                except _Refused as refusal:
                    conversion.leave_out(number, what, str(refusal))
                else:
                    conversion.add(number, what, _name(action["config"]["run"]), action)
        return conversion

    def _action(self, line: str, variables: dict[str, str]) -> JsonObject:
        if not (job := _JOB.fullmatch(line)):
            raise _Refused("it is not five fields and a command, nor NAME=value")
        cron, command, first_word, rest = job.groups()
        _check_schedule(cron)
        user, command = (first_word, rest) if self._has_users else (self._owner, command)
        if not (home := _home_of(user) if user else "~"):
            where = "a system crontab names a user before each command, and " * self._has_users
            raise _Refused(f"{where}this machine has no user `{user}`")
        if first_word == "root" and rest and not self._has_users:
            raise _Refused("cron would take `root` for the program; if it is a user, give --system")
        _check_command(command)
        run, stdin = split_input(command)
        config = {"run": run, "stdin": stdin, "cwd": variables.get("HOME") or home}
        delay = variables.get("RANDOM_DELAY", "").lstrip("0")
        schedule = {
            "cron": " ".join(cron.split()),
            "timezone": variables.get("CRON_TZ") or self._timezone(),
            "jitter": delay and f"{delay}m",
        }
        return {
            "type": "command",
            "config": config | _given({"user": user, "env": dict(variables)}),
            "schedule": _given(schedule) | _AS_CRON,
        }


def split_input(command: str) -> tuple[str, str]:
    """The first bare % ends the command and starts its input, in which each % ends a line."""
    parts = [""]
    for piece in re.findall(r"\\.?|%|[^\\%]+", command):
        if piece == "%":
            parts.append("")
        else:
            parts[-1] += "%" if piece == r"\%" else piece
    line, *lines = parts
    stdin = "\n".join(lines)
    return line, stdin and stdin.removesuffix("\n") + "\n"


def _check_schedule(cron: str) -> None:
    if cron.lower() == "@reboot":
        raise _Refused("@reboot names no time; have your init system run it")
    for position, field in enumerate(cron.lower().split(), 1):
        for ends in re.findall(r"\b(\w{1,9})-(\w{1,9})\b", field):
            first, last = (int(end) if end.isdecimal() else _NAMED.get(end, 0) for end in ends)
            ends_on_sunday = position == 5 and last == 0
            if first > last and not ends_on_sunday:
                raise _Refused(
                    f"the range {'-'.join(ends)} runs backwards, so cron never runs it and Rota "
                    "would; write it as two ranges"
                )


def _check_command(command: str) -> None:
    if not command:
        raise _Refused("it has a user and no command")
    if command.startswith("*"):
        raise _Refused("it has more than cron's five fields")
    if command.startswith("-"):
        raise _Refused(f"its command starts with the option {command.split()[0]}, not a program")
    if "\\\\" in split_input(command)[0]:
        raise _Refused("Debian's cron reads \\\\ as one backslash and cronie as two; use a script")
    if command.endswith("\\"):
        raise _Refused("it ends in a backslash, and cron does not join lines")


def _caveat(name: str, value: str) -> str | None:
    if value and name in ("MAILTO", "MAILFROM"):
        return "sends no mail: output goes to each run's log, and `notify` reports failures"
    if value and name == "TZ":
        return "reaches the commands but, as in cron, moves no schedule; CRON_TZ and --timezone do"
    if name == "LOGNAME":
        return "is ignored, as it is by cron"
    return None


def _unquoted(value: str, line: int) -> str:
    if not value.startswith(("'", '"')):
        return value
    if value.find(value[0], 1) != len(value) - 1:
        # The jobs below would run with a value that their author did not mean.
        message = "a value that starts with a quote must end at the next one, with nothing after"
        raise BadFile(line, message, "invalid_crontab")
    return value[1:-1]


def _given(values: JsonObject) -> JsonObject:
    return {key: value for key, value in values.items() if value}


def _name(run: str) -> str:
    """The program that does the work, as `backup` in `cd /srv && nice ./backup.sh >log`."""
    last = re.split(r"&&|\|\||;", run.strip("; "))[-1]
    paths = (word for word in last.split() if re.fullmatch(r"[\w$~./][\w${}./-]*", word))
    names = (PurePosixPath(path).stem for path in paths)
    return next(
        (name for name in names if name[:1].isalpha() and not _LAUNCHERS.fullmatch(name)), ""
    )


def machines_zone(etc: Path = Path("/etc")) -> str:
    """The name of the zone that this machine's clock shows. It is never guessed."""
    setting = os.environ.get("TZ", str(etc / "localtime")).removeprefix(":") or "UTC"
    rules = Path(setting)
    with suppress(TimingError):
        if not rules.is_absolute():
            return zone_name(setting)
    if rules.is_absolute():
        if not rules.exists():
            return "UTC"
        names = [re.sub(r".*/zoneinfo[^/]*/(posix/)?", "", str(rules.resolve()))]
        with suppress(OSError, ValueError):
            names.append((etc / "timezone").read_text().strip())
        for name in names:
            with suppress(TimingError, OSError, ValueError):
                if _has_rules(name, rules):
                    return zone_name(name)
    message = f"this machine's zone, {setting}, has no name such as Europe/Berlin; give cron's zone"
    raise TimingError("invalid_timezone", message)


def _has_rules(name: str, rules: Path) -> bool:
    """A name may be stale, as in a container over whose file the host's is mounted."""
    with rules.open("rb") as file:
        actual, named = ZoneInfo.from_file(file), load_zone(name)
    times = (datetime.now(UTC) + timedelta(weeks=week) for week in range(53))
    return all(
        at.astimezone(actual).utcoffset() == at.astimezone(named).utcoffset() for at in times
    )


def _is_systems(crontab: Path, lines: list[str]) -> bool:
    if crontab.parts[-2:] == ("etc", "crontab") or crontab.parent.name == "cron.d":
        return True
    # Elsewhere, only if no word after a schedule could be a program.
    jobs = (_JOB.fullmatch(line) for line in lines if not _VARIABLE.fullmatch(line))
    words = {job[3] for job in jobs if job}
    return "root" in words and all(
        _home_of(word) and not shutil.which(word, path=CRONS_PATH) for word in words
    )


def _home_of(user: str) -> str | None:
    try:
        home = pwd.getpwnam(user).pw_dir
    except (KeyError, ValueError):
        return None
    # A service's account may name a home that was never made.
    return home if os.path.isdir(home) else "/"  # noqa: PTH112 (never raises)
