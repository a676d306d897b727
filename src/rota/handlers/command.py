"""The `command` handler: run a program or a line of shell."""

import os
import signal
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from rota.core.limits import KB, MOST_ESCAPED
from rota.core.payloads import JsonObject, to_json
from rota.core.secrets import hide
from rota.core.values import Model
from rota.durable.endings import Fail
from rota.ports.host import Command
from rota.sdk.context import Context, events_of
from rota.sdk.environment import as_word, check_name
from rota.sdk.registry import handler
from rota.sdk.runtime import Runtime
from rota.timing import format_time

# Even if JSON has to escape every character, this fits in a result.
MAX_OUTPUT_CHARACTERS = 32 * KB
_CHARACTERS_IN_ERROR = 400


Word = Annotated[str, BeforeValidator(as_word)]


class CommandConfig(Model):
    run: str | list[str]
    env: dict[Annotated[str, AfterValidator(check_name)], Word] = Field(default_factory=dict)
    cwd: Word = "."
    stdin: str | None = None
    user: Word | None = None
    aws_credentials: bool = False

    @field_validator("run", mode="before")
    @classmethod
    def _line_or_list(cls, run: object) -> object:
        words = [as_word(each) for each in (run if isinstance(run, list) else [run])]
        if not (words and all(isinstance(each, str) for each in words) and str(words[0]).strip()):
            raise ValueError("should be a line of shell, or a list of a program and its arguments")
        return words if isinstance(run, list) else words[0]

    @property
    def arguments(self) -> list[str]:
        if isinstance(self.run, list):
            return self.run
        return [self.env.get("SHELL") or "/bin/sh", "-c", self.run]


@handler("command")
def command(ctx: Context, runtime: Runtime, config: CommandConfig) -> JsonObject:
    commands, output = runtime.host.targets.commands(), _OutputTail(runtime.host.revealed.values())
    try:
        exit_code = commands.run(_command(ctx, runtime, config), output.add, lambda: ctx.cancelled)
    except OSError as error:
        name = error.filename or config.arguments[0]
        raise Fail(f"the command could not be started: {name}: {error.strerror}") from None
    text = output.text()
    if exit_code != 0:
        last_words = text.rstrip()[-_CHARACTERS_IN_ERROR:].rpartition("\n")[2]
        raise Fail(f"the command {_ending(exit_code)}: {last_words}".removesuffix(": "))
    return {"exitCode": exit_code, "output": text}


def _command(ctx: Context, runtime: Runtime, config: CommandConfig) -> Command:
    # Events are too large for a variable.
    events = events_of(ctx)
    if config.stdin is None:
        stdin = to_json(ctx.input | events if events else ctx.input)
    else:
        stdin = f"{config.stdin}\n{to_json(events)}" if events else config.stdin
    of_run = {
        "ROTA_INPUT": to_json(ctx.input),
        "ROTA_ACTION_ID": ctx.action_id,
        "ROTA_RUN_ID": ctx.run_id,
        "ROTA_SLOT": format_time(ctx.slot),
        "ROTA_ATTEMPT": str(ctx.attempt),
        "ROTA_IDEMPOTENCY_KEY": ctx.idempotency_key,
    }
    return Command(
        arguments=config.arguments,
        env=runtime.environment(config.env) | of_run,
        cwd=Path(runtime.job.folder or ".", os.path.expanduser(config.cwd)),  # noqa: PTH111 (never raises)
        stdin=stdin.encode(),
        user=config.user,
        aws_credentials=config.aws_credentials,
    )


def _ending(exit_code: int) -> str:
    if exit_code > 0:
        return f"exited with code {exit_code}"
    return f"was ended by signal {-exit_code} ({signal.strsignal(-exit_code)})"


class _OutputTail:
    """Passes a command's output on to the run's log as it comes, and keeps its end."""

    def __init__(self, secrets: Collection[str]) -> None:
        self._secrets = secrets
        # A cut may leave the end of a secret, which would not be recognised. This much more is
        # kept, and dropped once the whole ones are struck out.
        self._margin = MOST_ESCAPED * max((len(each.encode()) for each in secrets), default=0)
        self._room = MAX_OUTPUT_CHARACTERS + self._margin
        self._kept = ""

    def add(self, text: str) -> None:
        print(text, end="", file=sys.stderr, flush=True)
        self._kept = (self._kept + text)[-self._room :]

    def text(self) -> str:
        hidden: str = hide(self._kept, self._secrets)
        is_cut = len(self._kept) == self._room
        return hidden[self._margin * is_cut :][-MAX_OUTPUT_CHARACTERS:]
