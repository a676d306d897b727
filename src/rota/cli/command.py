"""What every command shares: the common options, a session, and how a refusal ends it."""

import inspect
import os
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import fields
from functools import wraps
from typing import Annotated, Any, TypeVar

import typer
from typer.core import TyperCommand, TyperGroup

from rota.cli.session import Options, Session
from rota.cli.show.errors import show_error
from rota.cli.show.terminal import plain
from rota.client.errors import ApiError
from rota.core.errors import RotaError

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
