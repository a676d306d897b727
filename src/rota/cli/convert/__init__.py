"""`rota convert`: print the YAML for another scheduler's file, and say what it leaves out."""

import os
import pwd
import re
import shutil
import sys
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from zoneinfo import ZoneInfo

import typer

from rota.cli.convert.conversion import Conversion
from rota.cli.convert.crontab import CRONS_PATH, CrontabOrigin, convert_crontab, first_words
from rota.cli.convert.eventbridge import convert_schedules
from rota.cli.session import Session
from rota.core.errors import Invalid
from rota.project.loading import read_stream, read_text
from rota.project.nodes import BadFile
from rota.timing import TimingError, zone_name
from rota.timing.zones import load_zone

# Also with something before it, or as YAML, so that the refusal is about JSON and not about cron.
_AS_SCHEDULER_WRITES = re.compile(r'\A\s*[{\[]|^[ \t]*"?ScheduleExpression"?:', re.MULTILINE)
# Where a file is named after the user whose crontab it is.
_SPOOLS = ("/var/spool/cron", "/var/spool/cron/crontabs", "/var/spool/cron/tabs", "/var/at/tabs")


def convert(session: Session, file: Path, timezone: str | None, *, has_users: bool) -> None:
    is_piped = str(file) == "-"
    name = "stdin" if is_piped else str(file)
    try:
        text = read_stream(sys.stdin.buffer) if is_piped else read_text(file)
        conversion = _converted(text, file if is_piped else file.absolute(), timezone, has_users)
    except BadFile as error:
        raise Invalid.at("", f"{name}:{error.line}: {error.message}", error.code) from None
    except TimingError as error:
        raise Invalid.at("--timezone", str(error), error.code) from None
    if session.as_json:
        notes = [asdict(each) for each in conversion.notes]
        session.out.json({"items": conversion.actions, "notes": notes})
    elif conversion.actions:
        session.out.text(conversion.yaml())
    for note in conversion.notes:
        session.err.line(f"{name}:{note.line}: {note.message}")
    if not conversion.actions:
        session.err.say(f"{name} has nothing that can become an action.", "bold red")
        raise typer.Exit(1)
    if conversion.left_out:
        session.err.say(f"Not all of {name} was converted. Keep what was left out.", "bold red")
        raise typer.Exit(1)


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


def _converted(text: str, file: Path, timezone: str | None, has_users: bool) -> Conversion:
    if _AS_SCHEDULER_WRITES.search(text):
        return convert_schedules(text, datetime.now(UTC))
    given = timezone and zone_name(timezone)
    owner = file.name if str(file.parent) in _SPOOLS else None
    origin = CrontabOrigin(
        timezone=cache(lambda: given or machines_zone()),
        home_of=_home_of,
        has_users=has_users or (not owner and _is_systems(file, text)),
        owner=owner,
    )
    return convert_crontab(text, origin)


def _is_systems(crontab: Path, text: str) -> bool:
    if crontab.parts[-2:] == ("etc", "crontab") or crontab.parent.name == "cron.d":
        return True
    # Elsewhere, only if no job could be read the other way.
    words = first_words(text)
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
