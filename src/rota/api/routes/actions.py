from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from rota.api.paging import PageQuery, page, place_of
from rota.api.routing import RouteCall, route
from rota.contract.actions import ActionPage, ActionView, UnreadableAction
from rota.contract.verbs import Deleted
from rota.core.edits.submission import Submission, without_echoes
from rota.core.entities.action import Action, Entry, State
from rota.core.entities.run import RunStatus
from rota.core.errors import Unreadable
from rota.core.payloads import JsonObject
from rota.core.values import AnyCase, Id, Model


class DryRun(Model):
    dry_run: bool = Field(False, description="Check the request, and write nothing.")


class Selection(Model):
    agent: Id | None = None
    project: Id | None = None

    def matches(self, entry: Entry) -> bool:
        return self.agent in (None, entry.agent_id) and self.project in (None, entry.origin.project)


class ActionQuery(PageQuery, Selection):
    state: Annotated[State, AnyCase] | None = None
    status: Annotated[RunStatus, AnyCase] | None = Field(None, description="Of the last run.")
    stale: bool = Field(False, description="Only those that are overdue, and not running.")

    def shows(self, view: ActionView) -> bool:
        if self.stale and view.stale_since is None:
            return False
        return self.state in (None, view.state) and self.status in (None, view.last_run_status)


@route("POST", "/actions", 201, 200)
def create_action(call: RouteCall, body: Submission, query: DryRun) -> ActionView:
    """Create an action. The same body again changes nothing, and gives 200."""
    action, is_new = call.operations.actions.submit(call.caller, body, dry_run=query.dry_run)
    call.status = 201 if is_new else 200
    return _with_warnings(call, action)


@route("GET", "/actions")
def list_actions(call: RouteCall, query: ActionQuery) -> ActionPage:
    """List actions by id."""
    reader, now, unreadable = call.operations.reader, call.now(), []
    entries = filter(query.matches, reader.entries(call.user, place_of(call, query)))

    def placed() -> Iterator[tuple[str, ActionView | None]]:
        for action, refusal in reader.with_refusals(call.user, entries):
            if isinstance(action, Unreadable):
                unreadable.append(UnreadableAction(id=action.field or "", message=action.message))
                yield action.field or "", None
            else:
                view = ActionView.of(action, now, refusal)
                yield action.id, view if query.shows(view) else None

    found = page(call, query, placed())
    return ActionPage(items=found.items, next=found.next, unreadable=unreadable)


@route("GET", "/actions/{action_id}")
def get_action(call: RouteCall, action_id: str) -> ActionView:
    """Get an action."""
    action = call.operations.ledger.load(call.caller.ref(action_id)).action
    return ActionView.of(action, call.now(), *call.operations.reader.refusals([action]))


@route("PATCH", "/actions/{action_id}")
def patch_action(call: RouteCall, action_id: str, body: JsonObject, query: DryRun) -> ActionView:
    """Change an action by a JSON merge patch. `grantId` moves it to another grant."""
    body = without_echoes(body, lambda: get_action(call, action_id).written())
    action = call.operations.actions.patch(call.caller, action_id, body, dry_run=query.dry_run)
    return _with_warnings(call, action)


@route("DELETE", "/actions/{action_id}")
def delete_action(call: RouteCall, action_id: str) -> Deleted:
    """Delete an action, cancelling its runs. Its history stays until it expires."""
    call.operations.actions.delete(call.caller, action_id)
    return Deleted(id=action_id)


def _with_warnings(call: RouteCall, action: Action) -> ActionView:
    warnings = call.operations.actions.warnings(action)
    return ActionView.of(action, call.now()).model_copy(update={"warnings": warnings})
