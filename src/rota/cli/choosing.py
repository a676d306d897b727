"""Which actions, run or approval a command means, and doing one thing to several."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from rota.cli.session import Session, as_json
from rota.cli.terminal import short, show_error
from rota.client.errors import ApiError
from rota.core.errors import Conflict, RotaError
from rota.core.payloads import JsonObject

if TYPE_CHECKING:
    from rota.contract.actions import ActionView
    from rota.core.entities.run import Run
    from rota.core.entities.step import Approval
    from rota.core.values import Model

Ids = Annotated[list[str] | None, typer.Argument(metavar="ID", help="The actions.")]

_ROWS_SEARCHED = 1000
# History is in the order of slots, and a rerun or a backfill is newer than its slot.
_RUNS_COMPARED = 20


@dataclass(frozen=True)
class ChosenActions:
    ids: list[str]
    # Names the pauses that this selection makes, so that resuming it ends no others.
    group: str | None

    @property
    def is_single(self) -> bool:
        return self.group is None and len(self.ids) == 1


def select(
    session: Session, ids: Sequence[str] | None, project: str | None, agent: str | None
) -> ChosenActions:
    chosen = {"project": project, "agent": agent}
    group = " ".join(f"{kind}:{name}" for kind, name in chosen.items() if name is not None)
    if bool(ids) == bool(group):
        raise typer.BadParameter("name the actions either by id, or by --project or --agent")
    if ids:
        return ChosenActions(list(dict.fromkeys(ids)), None)
    if "" in chosen.values():
        raise typer.BadParameter("--project or --agent is empty")
    listing = session.api.actions.list(project=project, agent=agent).page().written()
    found = [each["id"] for each in (*listing["items"], *listing.get("unreadable", ()))]
    if not found:
        raise RotaError(f"no action matches {group}", code="action_not_found")
    return ChosenActions(found, group)


def for_each(
    session: Session,
    selection: ChosenActions,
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


def run_to_read(session: Session, action_id: str, *, live_first: bool = False) -> str:
    """The one that started last; failing that, one that is yet to start."""
    live = _live(session, action_id)
    if live_first and live:
        return _latest(live).id
    found = [*live, *_ended(session, action_id, lambda run: run.started_at is not None)]
    if not found:
        raise RotaError(f"{action_id} has not run yet", code="run_not_found")
    return _latest(found).id


def run_to_signal(session: Session, action_id: str, name: str) -> str:
    """One that waits for that signal, before any other that has not ended."""
    if not (live := _live(session, action_id)):
        raise RotaError(f"{action_id} has no run under way to signal", code="run_not_found")
    waiting = [
        run for run in live if (w := run.waiting_for) and (w.kind, w.name) == ("signal", name)
    ]
    return _latest(waiting or live).id


def run_to_rerun(session: Session, action_id: str) -> str:
    found = _ended(session, action_id, lambda run: run.started_at is not None and not run.dry_run)
    if not found:
        raise RotaError(f"{action_id} has no ended run to run again", code="run_not_found")
    return _latest(found).id


def approvals_named(session: Session, name: str) -> list["Approval"]:
    """The open approvals of an action, or the one with that id."""
    if find_action(session, name):
        return list(session.api.approvals.list(action=name))
    found = next((each for each in session.api.approvals.list() if each.id == name), None)
    if found is None:
        raise RotaError(f"{name} is no open approval, and no action", code="approval_not_found")
    return [found]


def approval_to_answer(session: Session, name: str, run: str | None) -> str:
    if not find_action(session, name):
        return name
    found = [each for each in session.api.approvals.list(action=name) if run in (None, each.run_id)]
    if not found:
        owner = name if run is None else f"run {run} of {name}"
        raise RotaError(f"{owner} has no approval waiting", code="approval_not_found")
    if len(found) > 1:
        ids = short(", ".join(each.id for each in found), 200)
        message = f"{name} has {len(found):,} approvals waiting; name one of them: {ids}"
        raise Conflict(message, code="several_approvals")
    return found[0].id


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


def _live(session: Session, action_id: str) -> list["Run"]:
    # In this order, a run that starts between the two reads is still found.
    history = partial(session.api.actions.history, deleted=True)
    return [run for status in ("pending", "running") for run in history(action_id, status=status)]


def _ended(session: Session, action_id: str, fits: Callable[["Run"], bool]) -> list["Run"]:
    rows = session.api.actions.history(action_id, deleted=True, limit=_ROWS_SEARCHED)
    return list(islice((run for run in rows if run.finished_at and fits(run)), _RUNS_COMPARED))


def _latest(runs: list["Run"]) -> "Run":
    return max(runs, key=lambda run: (bool(run.started_at), run.started_at or run.slot, run.id))
