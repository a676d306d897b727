"""Doing one thing to several actions, named by id or by project or agent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from rota.cli.session import Session, as_json
from rota.cli.show.errors import show_error
from rota.client.errors import ApiError
from rota.core.errors import RotaError
from rota.core.payloads import JsonObject

if TYPE_CHECKING:
    from rota.core.values import Model

Ids = Annotated[list[str] | None, typer.Argument(metavar="ID", help="The actions.")]


@dataclass(frozen=True)
class Selection:
    ids: list[str]
    # Names the pauses that this selection makes, so that resuming it ends no others.
    group: str | None

    @property
    def is_single(self) -> bool:
        return self.group is None and len(self.ids) == 1


def select(
    session: Session, ids: Sequence[str] | None, project: str | None, agent: str | None
) -> Selection:
    chosen = {"project": project, "agent": agent}
    group = " ".join(f"{kind}:{name}" for kind, name in chosen.items() if name is not None)
    if bool(ids) == bool(group):
        raise typer.BadParameter("name the actions either by id, or by --project or --agent")
    if ids:
        return Selection(list(dict.fromkeys(ids)), None)
    if "" in chosen.values():
        raise typer.BadParameter("--project or --agent is empty")
    listing = session.api.actions.list(project=project, agent=agent).page().written()
    found = [each["id"] for each in (*listing["items"], *listing.get("unreadable", ()))]
    if not found:
        raise RotaError(f"no action matches {group}", code="action_not_found")
    return Selection(found, group)


def for_each(
    session: Session,
    selection: Selection,
    act: Callable[[str], "Model | JsonObject"],
    tell: Callable[[JsonObject], None],
    is_good: Callable[[JsonObject], bool] = lambda reply: True,
) -> None:
    """One refusal holds up no other action, and makes the exit status 1."""
    replies, failed = [], False
    for action_id in selection.ids:
        try:
            replies.append(reply := as_json(act(action_id)))
        except RotaError as error:
            if selection.is_single:
                raise
            refusal, failed = ApiError.of(error), True
            replies.append({"id": action_id, "error": refusal.error})
            show_error(session.err, refusal.error, action_id)
            if refusal.is_general:
                session.err.say(f"Stopped after {len(replies):,} of {len(selection.ids):,}.")
                break
        else:
            failed |= not is_good(reply)
            if not session.as_json:
                tell(reply)
    if session.as_json:
        session.out.json(replies[0] if selection.is_single else {"items": replies, "next": None})
    if failed:
        raise typer.Exit(1)
