"""One run of a command: its common options, what it talks to, and where it writes."""

import inspect
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from typer.core import TyperCommand, TyperGroup

from rota.cli.terminal import Terminal, plain, show_error
from rota.client.errors import ApiError
from rota.core.errors import RotaError
from rota.core.payloads import JsonObject

if TYPE_CHECKING:
    from rota.client.client import Client
    from rota.client.listing import Listing
    from rota.client.local import Local
    from rota.core.values import Model
    from rota.ports.runtime import Clock
    from rota.settings import Settings

# A list for a person to read stops here, unless --limit says otherwise.
SHOWN_BY_DEFAULT = 20


@dataclass(frozen=True, kw_only=True)
class Options:
    as_json: bool
    db: str | None
    url: str | None
    token: str | None = field(repr=False)
    region: str | None
    user: str | None


def as_json(reply: "Model | JsonObject") -> JsonObject:
    return reply if isinstance(reply, dict) else reply.written()


class Session:
    def __init__(self, options: Options, env: Mapping[str, str]) -> None:
        if options.db and options.url:
            raise typer.BadParameter("give --db or --url, not both")
        for name in ("db", "url", "user"):
            # An unset variable in a script must not send the command somewhere else.
            if getattr(options, name) == "":
                raise typer.BadParameter(f"--{name} is empty")
        self.options, self.env, self.as_json = options, env, options.as_json
        self.url = None if options.db else options.url or self._variable("ROTA_URL")
        self.token = (options.token or "").strip() or self._variable("ROTA_TOKEN")
        self.user = options.user or self._variable("ROTA_USER")
        self.out, self.err = Terminal(sys.stdout, env), Terminal(sys.stderr, env)
        # For what is said beside the result, which must not spoil JSON.
        self.aside = self.err if self.as_json else self.out
        self.local: Local | None = None
        self._closing = ExitStack()

    @cached_property
    def settings(self) -> "Settings":
        from rota.settings import Settings

        settings = Settings.from_env(self.env)
        if self.options.db:
            return replace(settings, database=self.options.db, table=None)
        return settings

    @cached_property
    def api(self) -> "Client":
        return self.connect(creates=False)

    def connect(self, *, creates: bool, folder: Path | None = None) -> "Client":
        """`creates`: make the database if there is none. `folder` holds the file sources."""
        from rota.client.client import Client

        if self.url is None:
            return Client.over(self.open(creates=creates, folder=folder), self.user)
        from rota.client.remote import Remote

        remote = Remote(self.url, token=self.token, region=self.options.region)
        self._closing.callback(remote.close)
        return Client.over(remote, self.user)

    def open(
        self, *, creates: bool, folder: Path | None = None, clock: "Clock | None" = None
    ) -> "Local":
        import logging

        from rota.cli.spool import LogLines
        from rota.client.client import checked_user
        from rota.client.local import Local

        checked_user(self.user)
        if self.local is None:
            log, lines = logging.getLogger("rota"), LogLines(self.err)
            log.addHandler(lines)
            self._closing.callback(log.removeHandler, lines)
        self.local = Local(self.settings, creates=creates, folder=folder, clock=clock)
        self._closing.callback(self.local.close)
        return self.local

    def show(
        self, reply: "Model | JsonObject", for_people: Callable[[Terminal, JsonObject], None] | str
    ) -> None:
        """What people see is made from the same JSON that `--json` prints."""
        if self.as_json:
            self.out.json(as_json(reply))
        elif isinstance(for_people, str):
            self.out.say(for_people)
        else:
            for_people(self.out, as_json(reply))

    def show_list(
        self,
        found: "Listing[Any]",
        for_people: Callable[[Terminal, list[JsonObject]], None],
        if_empty: str,
    ) -> None:
        listing = found.page().written()
        if self.as_json:
            self.out.json(listing)
        elif listing["items"]:
            for_people(self.out, listing["items"])
            if listing["next"]:
                self.err.say("There are more; raise --limit to see them.", "dim")
        else:
            self.out.say(if_empty)
            self.note_missing_database()
        for unreadable in listing.get("unreadable", ()):
            show_error(self.err, unreadable, unreadable["id"])

    def limit(self, asked: int | None) -> int | None:
        return asked or (None if self.as_json else SHOWN_BY_DEFAULT)

    def note_missing_database(self, refusal: ApiError | None = None) -> None:
        if self.local and self.local.is_missing and (refusal is None or refusal.status == 404):
            self.err.say(f"There is no database at {self.local.target}; see --db and --url.", "dim")

    def close(self) -> None:
        self._closing.close()

    def _variable(self, name: str) -> str | None:
        return self.env.get(name, "").strip() or None


FunctionT = TypeVar("FunctionT", bound=Callable[..., None])

ActionId = Annotated[str, typer.Argument(metavar="ID", help="The action.")]
Agent = Annotated[
    str | None, typer.Option("--agent", metavar="ID", help="Only this agent's actions.")
]
Project = Annotated[
    str | None, typer.Option("--project", metavar="NAME", help="Only those of this project.")
]
Action = Annotated[str | None, typer.Option(metavar="ID", help="Only this action.")]
Trigger = Annotated[str | None, typer.Option(metavar="WORD", help="schedule, manual or backfill.")]
Wait = Annotated[bool, typer.Option("--wait", help="Wait for the end; exit 1 unless it succeeds.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would happen; write nothing.")]
Limit = Annotated[
    int | None,
    typer.Option(
        "--limit", "-n", min=1, metavar="N", help="At most N. With --json, the default is all."
    ),
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask. Needed with no terminal.")]

_COMMON = tuple(field.name for field in fields(Options))


def confirm(question: str, *, yes: bool) -> None:
    """Only a person at a terminal, or `--yes`, can say yes. What is piped in is no answer."""
    if yes:
        return
    if sys.stdin is None or not sys.stdin.isatty():
        message = f"{question} There is no terminal to ask at; to go on, add --yes"
        raise RotaError(message, code="confirmation_needed")
    typer.confirm(plain(question), abort=True, err=True)


class _Listing(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        has_no_verb = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        return super().parse_args(ctx, ["list", *args] if has_no_verb else args)


def group(about: str | None = None, *, lists_by_default: bool = False) -> typer.Typer:
    kind = _Listing if lists_by_default else None
    return typer.Typer(cls=kind, help=about, no_args_is_help=True, rich_markup_mode=None)


def command(parent: typer.Typer, name: str | None = None) -> Callable[[FunctionT], FunctionT]:
    """Register a function that takes a `session`, and then its own arguments."""

    def register(function: FunctionT) -> FunctionT:
        @wraps(function)
        def run(ctx: typer.Context, **arguments: object) -> None:
            function(ctx.obj, **arguments)

        # Typer reads the signature, and hands over its context in the session's place.
        session, *own = inspect.signature(function).parameters.values()
        context = session.replace(name="ctx", annotation=typer.Context)
        vars(run)["__signature__"] = inspect.Signature([context, *own])
        parent.command(name, cls=_Command)(run)
        return function

    return register


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        """Borrow the root's options, so that they may come after the command as well."""
        common = [each for each in ctx.find_root().command.params if each.name in _COMMON]
        return [*super().get_params(ctx), *common]

    def invoke(self, ctx: Any) -> None:
        before = ctx.find_root().params
        after = {name: ctx.params.pop(name) for name in _COMMON}
        given = before | {name: each for name, each in after.items() if each not in (None, False)}
        options = Options(**{name: given[name] for name in _COMMON})
        with closing(Session(options, os.environ)) as session:
            ctx.obj = session
            try:
                super().invoke(ctx)
            except (RotaError, OSError) as error:
                refusal = ApiError.of(error)
                if session.as_json:
                    session.out.json({"error": refusal.error})
                show_error(session.err, refusal.error)
                session.note_missing_database(refusal)
                raise typer.Exit(1) from None
