"""One run of a command: its common options, what it talks to, and where it writes."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import typer

from rota.cli.show import show_error
from rota.cli.terminal import Terminal, plain
from rota.client.errors import ApiError
from rota.core.errors import RotaError
from rota.core.payloads import JsonObject

if TYPE_CHECKING:
    from rota.client.client import Client
    from rota.client.local import Local
    from rota.client.types import Listing
    from rota.contract.actions import UnreadableAction
    from rota.contract.verbs import ItemT, Page
    from rota.core.values import Model
    from rota.ports.runtime import Clock
    from rota.settings import Settings

# The API's, or JSON from a command that does its own work.
ReplyT = TypeVar("ReplyT", bound="Model | JsonObject")

# A list for a person to read stops here, unless --limit says otherwise.
_SHOWN_BY_DEFAULT = 20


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


def as_page(replies: Iterable["Model | JsonObject"]) -> JsonObject:
    return {"items": list(map(as_json, replies)), "next": None}


def unreadable_in(page: "Page[Any]") -> Sequence["UnreadableAction"]:
    """Only a page of actions has any."""
    return getattr(page, "unreadable", ())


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

    def show(self, reply: ReplyT, for_people: Callable[[Terminal, ReplyT], None] | str) -> None:
        """What people see is made from the same reply that `--json` prints."""
        if self.as_json:
            self.out.json(as_json(reply))
        elif isinstance(for_people, str):
            self.out.say(for_people)
        else:
            for_people(self.out, reply)

    def show_list(
        self,
        found: "Listing[ItemT]",
        for_people: Callable[[Terminal, "list[ItemT]"], None],
        if_empty: str,
    ) -> None:
        page = found.page()
        if self.as_json:
            self.out.json(page.written())
        elif page.items:
            for_people(self.out, page.items)
            if page.next:
                self.err.say("There are more; raise --limit to see them.", "dim")
        else:
            self.out.say(if_empty)
            self.note_missing_database()
        for each in unreadable_in(page):
            show_error(self.err, each.written(), each.id)

    def limit(self, asked: int | None) -> int | None:
        return asked or (None if self.as_json else _SHOWN_BY_DEFAULT)

    def note_missing_database(self, refusal: ApiError | None = None) -> None:
        if self.local and self.local.is_missing and (refusal is None or refusal.status == 404):
            self.err.say(f"There is no database at {self.local.target}; see --db and --url.", "dim")

    def close(self) -> None:
        self._closing.close()

    def _variable(self, name: str) -> str | None:
        return self.env.get(name, "").strip() or None


def confirm(question: str, *, yes: bool) -> None:
    """Only a person at a terminal, or `--yes`, can say yes. What is piped in is no answer."""
    if yes:
        return
    if sys.stdin is None or not sys.stdin.isatty():
        message = f"{question} There is no terminal to ask at; to go on, add --yes"
        raise RotaError(message, code="confirmation_needed")
    typer.confirm(plain(question), abort=True, err=True)
