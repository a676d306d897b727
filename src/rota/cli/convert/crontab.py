"""A crontab, read as Debian's cron and cronie read it."""

import re
from pathlib import PurePosixPath

from rota.cli.convert.conversion import Conversion
from rota.core.limits import LONGEST_TIMEOUT
from rota.core.payloads import JsonObject
from rota.timing import format_duration

_VARIABLE = re.compile(r"""(["']?)([A-Za-z_][\w.-]*)\1\s*=\s*(.*)""", re.ASCII)
_JOB = re.compile(r"(@every\s+\S+|@\S+|[^@\s]\S*(?:\s+\S+){4})\s+(\S.*)")
_LAUNCHERS = re.compile(r"(ba|da|z)?sh|python[\d.]*|env|exec|nice|ionice|node|perl|php|ruby|sudo")
# Cron's own ways: no limit on time, no retry, no regard for the last run, and no catching up.
_AS_CRON = {
    "timeout": format_duration(LONGEST_TIMEOUT),
    "max_attempts": 1,
    "overlap_policy": "allow",
    "catch_up": "none",
}


def convert_crontab(text: str, timezone: str | None, *, has_users: bool) -> Conversion:
    """`has_users`: a user's name comes before each command, as in /etc/crontab."""
    conversion, variables = Conversion(), dict[str, str]()
    conversion.comment(
        "These run where ROTA_ALLOW_COMMANDS=1 is set. With no timezone, times are UTC."
    )
    lines = [line.strip() for line in text.split("\n")]
    has_users = has_users or any(map(_is_roots, lines))
    for number, line in enumerate(lines, 1):
        if line.startswith("#"):
            conversion.comment(line[1:].removeprefix(" "))
        elif found := _VARIABLE.fullmatch(line):
            name, value = found[2], _unquoted(found[3])
            variables[name] = value
            if caveat := _caveat(name, value):
                conversion.note(number, f"{name}={value} {caveat}")
        elif line:
            _add_job(conversion, number, line, variables, timezone, has_users=has_users)
    return conversion


def split_input(command: str) -> tuple[str, str | None]:
    """The first bare % ends the command and starts its input, in which each % ends a line."""
    parts = [""]
    for piece in re.findall(r"\\.?|%|[^\\%]+", command):
        if piece == "%":
            parts.append("")
        else:
            parts[-1] += "%" if piece == r"\%" else piece
    line, *lines = parts
    stdin = "\n".join(lines)
    return line.rstrip(), stdin.removesuffix("\n") + "\n" if stdin else None


def _add_job(
    conversion: Conversion,
    number: int,
    line: str,
    variables: dict[str, str],
    timezone: str | None,
    *,
    has_users: bool,
) -> None:
    what = f"`{' '.join(line.split())}`"
    if not (job := _JOB.fullmatch(line)):
        conversion.leave_out(number, what, "it is not five fields and a command, nor NAME=value")
        return
    cron, command = " ".join(job[1].split()), job[2]
    if cron.lower() == "@reboot":
        conversion.leave_out(number, what, "@reboot names no time; have your init system run it")
        return
    user = None
    if has_users:
        user = command.split()[0]
        command = command.removeprefix(user).lstrip()
    run, stdin = split_input(command)
    env = {name: value for name, value in variables.items() if not _is_for_cron(name)}
    config = {"run": run, "stdin": stdin, "cwd": variables.get("HOME") or "~", "env": env}
    delay = variables.get("RANDOM_DELAY", "").lstrip("0")
    schedule = {
        "cron": cron,
        "timezone": variables.get("CRON_TZ") or timezone,
        "jitter": delay and f"{delay}m",
    }
    action = {"type": "command", "config": _given(config), "schedule": _given(schedule) | _AS_CRON}
    if conversion.add(number, what, _name(run), action) and user:
        conversion.note(number, f"the command will run as whoever runs Rota, not as {user}")


def _is_roots(line: str) -> bool:
    job = None if line.startswith("#") else _JOB.fullmatch(line)
    return bool(job and re.match(r"root\s", job[2]))


def _is_for_cron(name: str) -> bool:
    return name in ("CRON_TZ", "MAILTO", "MAILFROM", "RANDOM_DELAY")


def _caveat(name: str, value: str) -> str | None:
    if value and name in ("MAILTO", "MAILFROM"):
        return "does not carry over: output goes to each run's log, and `notify` reports failures"
    if value and name == "TZ":
        return "reaches the commands but, as in cron, moves no schedule; CRON_TZ and --timezone do"
    return None


def _unquoted(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'" else value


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
