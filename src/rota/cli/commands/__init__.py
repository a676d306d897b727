"""How a command is declared, and how it does one thing to several actions.

A command reads its arguments, calls the client and shows the reply.
"""

import inspect
import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import fields
from functools import wraps
from inspect import Parameter
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import typer
from typer.core import TyperCommand, TyperGroup

from rota.cli.session import Options, ReplyT, Session, as_json, as_page, unreadable_in
from rota.cli.show import show_error
from rota.client.errors import ApiError
from rota.core.errors import RotaError

if TYPE_CHECKING:
    from rota.contract.actions import ActionView

FunctionT = TypeVar("FunctionT", bound=Callable[..., None])

_COMMON = tuple(field.name for field in fields(Options))


class _ListsByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        has_no_verb = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        return super().parse_args(ctx, ["list", *args] if has_no_verb else args)


def group(about: str | None = None, *, lists_by_default: bool = False) -> typer.Typer:
    kind = _ListsByDefault if lists_by_default else None
    return typer.Typer(cls=kind, help=about, no_args_is_help=True, rich_markup_mode=None)


def command(parent: typer.Typer, name: str | None = None) -> Callable[[FunctionT], FunctionT]:
    """Register a function that takes a `session`, and then its own arguments.

    Options that it only hands to a verb come as `**options: Unpack[SomeTypedDict]`. So each is
    named once, mypy checks it against the verb, and one that is not given is left to the server.
    """

    def register(function: FunctionT) -> FunctionT:
        session, *own = inspect.signature(function).parameters.values()
        handed = _unpacked(own.pop()) if own and own[-1].kind is Parameter.VAR_KEYWORD else []
        own = sorted([*own, *handed], key=lambda each: (each.kind, each not in handed))

        @wraps(function)
        def run(ctx: typer.Context, **arguments: object) -> None:
            unset = {each.name for each in handed if arguments[each.name] is each.default}
            function(ctx.obj, **{key: arguments[key] for key in arguments if key not in unset})

        # Typer reads the signature, and hands over its context in the session's place.
        context = session.replace(name="ctx", annotation=typer.Context)
        vars(run)["__signature__"] = inspect.Signature([context, *own])
        parent.command(name, cls=_Command)(run)
        return function

    return register


def _unpacked(options: Parameter) -> list[Parameter]:
    (keys,) = get_args(options.annotation)
    return [
        Parameter(name, Parameter.KEYWORD_ONLY, annotation=kind, default=_unset(kind))
        for name, kind in keys.__annotations__.items()
    ]


def _unset(kind: object) -> bool | None:
    return False if get_args(kind)[0] is bool else None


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


class ChosenActions:
    """The actions that a command names: by their ids, or by their project or agent."""

    def __init__(
        self, session: Session, ids: Sequence[str] | None, project: str | None, agent: str | None
    ) -> None:
        chosen = {"project": project, "agent": agent}
        names = [f"{kind}:{name}" for kind, name in chosen.items() if name is not None]
        if bool(ids) == bool(names):
            raise typer.BadParameter("name the actions either by id, or by --project or --agent")
        if "" in chosen.values():
            raise typer.BadParameter("--project or --agent is empty")
        # Names the pauses that this selection makes, so that resuming it ends no others.
        self.group = " ".join(names) or None
        if not ids:
            page = session.api.actions.list(project=project, agent=agent).page()
            ids = [each.id for each in page.items] + [each.id for each in unreadable_in(page)]
        if not ids:
            raise RotaError(f"no action matches {self.group}", code="action_not_found")
        self._session, self.ids = session, list(dict.fromkeys(ids))
        self.is_single = self.group is None and len(self.ids) == 1

    def for_each(
        self,
        act: Callable[[str], ReplyT],
        tell: Callable[[ReplyT], None],
        is_good: Callable[[ReplyT], bool] = lambda reply: True,
    ) -> None:
        """One refusal holds up no other action, and makes the exit status 1."""
        session, replies, failed = self._session, [], False
        for action_id in self.ids:
            try:
                replies.append(as_json(reply := act(action_id)))
            except RotaError as error:
                if self.is_single:
                    raise
                refusal, failed = ApiError.of(error), True
                replies.append({"id": action_id, "error": refusal.error})
                show_error(session.err, refusal.error, action_id)
                if refusal.is_general:
                    session.err.say(f"Stopped after {len(replies):,} of {len(self.ids):,}.")
                    break
            else:
                failed |= not is_good(reply)
                if not session.as_json:
                    tell(reply)
        if session.as_json:
            session.out.json(replies[0] if self.is_single else as_page(replies))
        if failed:
            raise typer.Exit(1)


def find_action(session: Session, name: str) -> "ActionView | None":
    """For an argument that may be an action's id, or something else."""
    from rota.core.values import check_id

    try:
        return session.api.actions.get(check_id(name))
    except ApiError as error:
        if error.status != 404:
            raise
        return None
    except ValueError:
        return None
