"""`rota convert`: print the YAML for another scheduler's file, and say what it leaves out."""

import re
import sys
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import typer

from rota.cli.convert.crontab import convert_crontab, origin_of
from rota.cli.convert.eventbridge import convert_schedules
from rota.cli.session import Session
from rota.core.errors import Invalid
from rota.project.loading import read_stream, read_text
from rota.project.nodes import BadFile
from rota.timing import TimingError

# Also with something before it, or as YAML, so that the refusal is about JSON and not about cron.
_AS_SCHEDULER_WRITES = re.compile(r'\A\s*[{\[]|^[ \t]*"?ScheduleExpression"?:', re.MULTILINE)


def convert(session: Session, file: Path, timezone: str | None, *, has_users: bool) -> None:
    is_piped = str(file) == "-"
    name = "stdin" if is_piped else str(file)
    try:
        text = read_stream(sys.stdin.buffer) if is_piped else read_text(file)
        if _AS_SCHEDULER_WRITES.search(text):
            conversion = convert_schedules(text, datetime.now(UTC))
        else:
            place = file if is_piped else file.absolute()
            conversion = convert_crontab(
                text, origin_of(place, text, timezone, has_users=has_users)
            )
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
