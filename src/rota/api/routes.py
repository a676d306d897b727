"""Every route: a function that hands a verb to its operation, and makes the reply.

The verb, in `rota.contract`, has the method and the path. A function's name is its id in OpenAPI.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, replace
from typing import Annotated, Any, TypeVar

from pydantic import Field, TypeAdapter

from rota.api.calls import LONGEST_PLACE, RouteCall, foreign_cursor
from rota.api.openapi import document
from rota.contract import actions, agents, runs, stack
from rota.contract.actions import ActionPage, ActionView, BackfillView, MemoryView
from rota.contract.agents import AgentView
from rota.contract.stack import GrantView, PoolStatus, SecretView
from rota.contract.verbs import Deleted, Page, Paged, Route
from rota.core.edits.submission import without_echoes
from rota.core.entities.action import Action, Change
from rota.core.entities.budget import Pool, Quota
from rota.core.entities.draft import Document, Draft, Review
from rota.core.entities.event import HookView
from rota.core.entities.grant import Refusal
from rota.core.entities.run import Run
from rota.core.errors import Invalid, NotFound, Unreadable
from rota.core.explain import Explanation
from rota.core.payloads import JsonObject, to_json
from rota.core.summaries import Preview, Stats, Upcoming, preview
from rota.core.values import UserId
from rota.operations.recovery import Exporter, ExportPosition, Importer
from rota.ports.store import FORMAT
from rota.storage.approvals import Links
from rota.timing import TimingError, format_time, parse_time

FunctionT = TypeVar("FunctionT", bound=Callable[[RouteCall, Any], object])

ALL: dict[Route, Callable[[RouteCall, Any], object]] = {}

_KeyPart = Annotated[str, Field(pattern=r"^[!-~]+$", max_length=LONGEST_PLACE)]
_ExportPlace = tuple[UserId | None, _KeyPart, _KeyPart]


def route(function: FunctionT) -> FunctionT:
    ALL[inspect.get_annotations(function)["request"].route] = function
    return function


@route
def create_action(call: RouteCall, request: actions.CreateAction) -> ActionView:
    operations = call.operations
    action, is_new = operations.actions.submit(call.caller, request.body, dry_run=request.dry_run)
    call.status = 201 if is_new else 200
    return _with_warnings(call, action)


@route
def list_actions(call: RouteCall, request: actions.ListActions) -> ActionPage:
    reader, now, unreadable = call.operations.reader, call.now(), []
    entries = filter(request.matches, reader.entries(call.user, call.place(request)))

    def placed() -> Iterator[tuple[str, ActionView | None]]:
        for action, refusal in reader.with_refusals(call.user, entries):
            if isinstance(action, Unreadable):
                name = action.field or ""
                unreadable.append(actions.UnreadableAction(id=name, message=action.message))
                yield name, None
            else:
                view = ActionView.of(action, now, call.operations.public_url, refusal)
                yield action.id, view if request.shows(view) else None

    found = call.page(request, placed())
    return ActionPage(items=found.items, next=found.next, unreadable=unreadable)


@route
def get_action(call: RouteCall, request: actions.GetAction) -> ActionView:
    action = call.operations.ledger.load(call.caller.ref(request.id)).action
    return _view(call, action, *call.operations.reader.refusals([action]))


@route
def patch_action(call: RouteCall, request: actions.PatchAction) -> ActionView:
    get = actions.GetAction(request.id)
    patch = without_echoes(request.body, lambda: get_action(call, get).written())
    action = call.operations.actions.patch(call.caller, request.id, patch, dry_run=request.dry_run)
    return _with_warnings(call, action)


def _with_warnings(call: RouteCall, action: Action) -> ActionView:
    return _view(call, action, warnings=call.operations.actions.warnings(action))


def _view(
    call: RouteCall, action: Action, refusal: Refusal | None = None, *, warnings: Sequence[str] = ()
) -> ActionView:
    return ActionView.of(action, call.now(), call.operations.public_url, refusal, warnings=warnings)


@route
def delete_action(call: RouteCall, request: actions.DeleteAction) -> Deleted:
    call.operations.actions.delete(call.caller, request.id)
    return Deleted(id=request.id)


@route
def list_changes(call: RouteCall, request: actions.ListChanges) -> Page[Change]:
    ref = call.caller.ref(request.id)
    call.operations.ledger.load(ref)
    return call.page(request, call.operations.history.changes(ref, call.place(request)))


@route
def get_memory(call: RouteCall, request: actions.GetMemory) -> MemoryView:
    return MemoryView(values=call.operations.memories.get(call.caller, "action", request.id))


@route
def clear_memory(call: RouteCall, request: actions.ClearMemory) -> MemoryView:
    left = call.operations.memories.clear(call.caller, "action", request.id, request.key)
    return MemoryView(values=left)


@route
def pause(call: RouteCall, request: actions.PauseAction) -> ActionView:
    return _view(call, call.operations.controls.pause(call.caller, request))


@route
def resume(call: RouteCall, request: actions.ResumeAction) -> ActionView:
    return _view(call, call.operations.controls.resume(call.caller, request))


@route
def trigger(call: RouteCall, request: actions.TriggerAction) -> actions.Triggered:
    run_id = call.operations.controls.trigger(
        call.caller,
        request.id,
        run_input=dict(request.input or {}),
        events=request.events or (),
        key=request.idempotency_key or call.http.headers.get("idempotency-key"),
        dry_run=request.dry_run,
    )
    return actions.Triggered(**dict(_run(call, request.id, run_id)), run_id=run_id)


@route
def get_hook(call: RouteCall, request: actions.GetHook) -> HookView:
    return call.operations.hooks.view(call.caller.ref(request.id))


@route
def rotate_hook(call: RouteCall, request: actions.RotateHook) -> HookView:
    return call.operations.hooks.rotate(call.caller, request.id)


@route
def start_backfill(call: RouteCall, request: actions.StartBackfill) -> actions.BackfillReply:
    call.status = 200 if request.dry_run else 202
    action, survey = call.operations.controls.backfill(call.caller, request)
    planned = BackfillView.of(survey.backfill, is_running=False)
    return actions.BackfillReply(
        **dict(planned if request.dry_run else BackfillView.latest(action)),
        dry_run=request.dry_run,
        slots_in_range=survey.slots_in_range,
        slots=survey.to_run[: actions.MAX_PREVIEWED_SLOTS],
    )


@route
def get_backfill(call: RouteCall, request: actions.GetBackfill) -> BackfillView:
    return BackfillView.latest(call.operations.ledger.load(call.caller.ref(request.id)).action)


@route
def cancel_backfill(call: RouteCall, request: actions.CancelBackfill) -> BackfillView:
    return BackfillView.latest(call.operations.controls.cancel_backfill(call.caller, request.id))


@route
def apply(call: RouteCall, request: actions.Apply) -> actions.ApplyReply:
    manifest = request.body
    applied = call.operations.applier.apply(call.caller, manifest, dry_run=manifest.dry_run)
    return actions.ApplyReply(
        project=manifest.project,
        dry_run=manifest.dry_run,
        changes=[actions.AppliedChange.of(step) for step in applied.steps],
        unchanged=applied.unchanged,
        remaining=applied.remaining,
        warnings=applied.warnings,
    )


@route
def preview_schedule(call: RouteCall, request: actions.PreviewSchedule) -> Preview:
    written = request.schedule if isinstance(request.schedule, dict) else str(request.schedule)
    return preview(written, request.timezone, str(request.after or ""), request.count, call.now())


@route
def list_runs(call: RouteCall, request: runs.ListRuns) -> Page[Run]:
    found = call.operations.history.runs(
        call.caller.ref(request.id), before=call.place(request), even_if_deleted=request.deleted
    )
    return call.page(request, ((run.id, run if request.shows(run) else None) for run in found))


@route
def list_all_runs(call: RouteCall, request: runs.ListAllRuns) -> Page[Run]:
    found = call.operations.history.all_runs(call.user, request, _place_and_action(call, request))
    placed = ((f"{run.id} {run.action_id}", run if request.shows(run) else None) for run in found)
    return call.page(request, placed, is_costly=True)


@route
def agenda(call: RouteCall, request: runs.ListAgenda) -> Page[Upcoming]:
    place = _place_and_action(call, request)
    try:
        after = (parse_time(place[0]), place[1]) if place else None
    except TimingError:
        raise foreign_cursor() from None
    slots = call.operations.history.agenda(call.user, request, after)
    placed = ((f"{format_time(each.slot)} {each.action_id}", each) for each in slots)
    return call.page(request, placed, is_costly=True)


def _place_and_action(call: RouteCall, request: Paged[Any]) -> tuple[str, str] | None:
    within, _, action_id = (place := call.place(request) or "").partition(" ")
    return (within, action_id) if place else None


@route
def stats(call: RouteCall, request: runs.GetStats) -> Stats:
    return call.operations.history.stats(call.user, request)


@route
def why(call: RouteCall, request: runs.ExplainSlot) -> Explanation:
    return call.operations.history.why(call.caller, request)


@route
def list_failures(call: RouteCall, request: runs.ListFailures) -> Page[runs.Failure]:
    failures = call.operations.history.failures(call.place(request))
    placed = ((name, runs.Failure(**dict(run), user_id=user)) for name, user, run in failures)
    return call.page(request, placed)


@route
def get_run(call: RouteCall, request: runs.GetRun) -> Run:
    return _run(call, request.action_id, request.run_id)


def _run(call: RouteCall, action_id: str, run_id: str) -> Run:
    return call.operations.history.run(call.caller.ref(action_id), run_id)


@route
def cancel_run(call: RouteCall, request: runs.CancelRun) -> Run:
    if (run := _run(call, request.action_id, request.run_id)).finished_at is not None:
        return run
    call.operations.controls.cancel(call.caller, request.action_id, request.run_id)
    return _run(call, request.action_id, request.run_id)


@route
def list_children(call: RouteCall, request: runs.ListChildren) -> Page[Run]:
    ref, after = call.caller.ref(request.action_id), call.place(request)
    found = call.operations.history.children(ref, request.run_id, after)
    placed = ((run.id, run if request.status in (None, run.status) else None) for run in found)
    return call.page(request, placed, is_costly=True)


@route
def list_steps(call: RouteCall, request: runs.ListSteps) -> Page[runs.StepView]:
    after, run = call.place(request) or "", _run(call, request.action_id, request.run_id)
    steps = call.operations.durable.steps(call.caller.ref(request.action_id), run.id, after)
    placed = ((place, runs.StepView.of(path, step, run, call.now())) for place, path, step in steps)
    return call.page(request, placed, is_costly=True)


@route
def list_transcript(call: RouteCall, request: runs.ListTranscript) -> Page[runs.CallView]:
    after, run = call.place(request) or "", _run(call, request.action_id, request.run_id)
    steps = call.operations.durable.steps(call.caller.ref(request.action_id), run.id, "")
    calls = runs.CallView.all_of(step for *_, step in steps)
    placed = ((at, each) for each in calls if (at := f"{each.number:09}") > after)
    return call.page(request, placed, is_costly=True)


@route
def list_log(call: RouteCall, request: runs.ListLog) -> Page[runs.LogPiece]:
    ref, after = call.caller.ref(request.action_id), call.place(request) or request.after or ""
    pieces = call.operations.durable.log(ref, request.run_id, after)
    return call.page(request, ((name, runs.LogPiece(id=name, **piece)) for name, piece in pieces))


@route
def send_signal(call: RouteCall, request: runs.SendSignal) -> Run:
    call.operations.durable.signal(call.caller, request)
    return _run(call, request.action_id, request.run_id)


@route
def rerun(call: RouteCall, request: runs.Rerun) -> Run:
    return _run(call, request.action_id, call.operations.durable.rerun(call.caller, request))


@route
def list_approvals(call: RouteCall, request: runs.ListApprovals) -> Page[runs.ApprovalView]:
    approvals = call.operations.approvals.open(call.user, request.action, call.place(request))
    url = _links(call).url
    views = (
        (name, runs.ApprovalView(**dict(each), url=url(name)) if each else None)
        for name, each in approvals
    )
    return call.page(request, views)


def _links(call: RouteCall) -> Links:
    return Links(call.operations.ledger.records, call.user, call.operations.public_url)


def _answered(call: RouteCall, request: runs.Answering) -> runs.AnsweredApproval:
    step = call.operations.approvals.answer(call.caller, request)
    return runs.AnsweredApproval.of(step, _links(call).url(request.id))


@route
def approve(call: RouteCall, request: runs.Approve) -> runs.AnsweredApproval:
    return _answered(call, request)


@route
def reject(call: RouteCall, request: runs.Reject) -> runs.AnsweredApproval:
    return _answered(call, request)


@route
def create_agent(call: RouteCall, request: agents.CreateAgent) -> AgentView:
    definition = request.body.definition
    agent, is_new = call.operations.agents.create(call.caller, definition, dry_run=request.dry_run)
    call.status = 201 if is_new else 200
    return AgentView.of(agent)


@route
def list_agents(call: RouteCall, request: agents.ListAgents) -> Page[AgentView]:
    placed = (
        (agent.id, AgentView.of(agent) if request.project in (None, agent.origin.project) else None)
        for agent in call.operations.agents.all(call.user, call.place(request))
    )
    return call.page(request, placed)


@route
def get_agent(call: RouteCall, request: agents.GetAgent) -> AgentView:
    stored, user = call.operations.agents, call.user
    agent = stored.get(user, request.id)
    return AgentView.of(agent, stored.counters(user, agent.id), stored.budget_left(user, agent))


@route
def patch_agent(call: RouteCall, request: agents.PatchAgent) -> AgentView:
    return AgentView.of(call.operations.agents.patch(call.caller, request.id, request.body))


@route
def delete_agent(call: RouteCall, request: agents.DeleteAgent) -> Deleted:
    is_done = call.operations.deletion.delete_agent(call.user, request.id)
    call.status = 200 if is_done else 202
    return Deleted(id=request.id, deleted=is_done)


@route
def get_agent_memory(call: RouteCall, request: agents.GetAgentMemory) -> MemoryView:
    return MemoryView(values=call.operations.memories.get(call.caller, "agent", request.id))


@route
def clear_agent_memory(call: RouteCall, request: agents.ClearAgentMemory) -> MemoryView:
    left = call.operations.memories.clear(call.caller, "agent", request.id, request.key)
    return MemoryView(values=left)


@route
def list_drafts(call: RouteCall, request: agents.ListDrafts) -> Page[Draft]:
    workspace = call.operations.agents.workspace(call.user, request.agent)
    drafts = workspace.drafts(after=call.place(request))
    placed = ((each.id, each if request.status in (None, each.status) else None) for each in drafts)
    return call.page(request, placed)


@route
def get_draft(call: RouteCall, request: agents.GetDraft) -> Draft:
    if draft := call.operations.agents.workspace(call.user, request.agent).draft(request.id):
        return draft
    raise NotFound("draft", request.id)


@route
def review_draft(call: RouteCall, request: agents.ReviewDraft) -> Draft:
    review = Review(score=request.score, note=request.note or "", at=call.now())
    return call.operations.agents.workspace(call.user, request.agent).review(request.id, review)


@route
def list_documents(call: RouteCall, request: agents.ListDocuments) -> Page[Document]:
    workspace = call.operations.agents.workspace(call.user, request.agent)
    documents = workspace.documents(before=call.place(request))
    placed = ((each.id, each if request.type in (None, each.type) else None) for each in documents)
    return call.page(request, placed)


@route
def get_document(call: RouteCall, request: agents.GetDocument) -> Document:
    if found := call.operations.agents.workspace(call.user, request.agent).document(request.id):
        return found
    raise NotFound("document", request.id)


@route
def create_grant(call: RouteCall, request: stack.CreateGrant) -> GrantView:
    grant, is_new = call.operations.grants.create(call.caller, request)
    call.status = 201 if is_new else 200
    return GrantView.of(grant, call.now())


@route
def list_grants(call: RouteCall, request: stack.ListGrants) -> Page[GrantView]:
    grants = call.operations.grants.all(call.user, call.place(request))
    return call.page(request, ((grant.id, GrantView.of(grant, call.now())) for grant in grants))


@route
def get_grant(call: RouteCall, request: stack.GetGrant) -> GrantView:
    return GrantView.of(call.operations.grants.get(call.user, request.id), call.now())


@route
def revoke_grant(call: RouteCall, request: stack.RevokeGrant) -> GrantView:
    grant = call.operations.grants.revoke(call.caller, request.id)
    call.operations.durable.refuse_waiting(call.user, request.id, grant)
    return GrantView.of(grant, call.now())


@route
def delete_grant(call: RouteCall, request: stack.DeleteGrant) -> Deleted:
    call.operations.grants.delete(call.user, request.id)
    call.operations.durable.refuse_waiting(call.user, request.id, None)
    return Deleted(id=request.id)


@route
def put_secret(call: RouteCall, request: stack.PutSecret) -> SecretView:
    call.operations.secrets.put(call.user, request.name, request.value)
    return SecretView(name=request.name)


@route
def list_secrets(call: RouteCall, request: stack.ListSecrets) -> Page[SecretView]:
    after, names = call.place(request) or "", call.operations.secrets.names(call.user)
    return call.page(request, ((name, SecretView(name=name)) for name in names if name > after))


@route
def delete_secret(call: RouteCall, request: stack.DeleteSecret) -> Deleted:
    call.operations.secrets.delete(call.user, request.name)
    return Deleted(id=request.name)


@route
def list_pools(call: RouteCall, request: stack.ListPools) -> Page[PoolStatus]:
    pools = call.operations.pools
    found = pools.all(call.caller, call.place(request))
    return call.page(request, ((pool.id, pools.status(call.caller, pool)) for pool in found))


@route
def create_pool(call: RouteCall, request: stack.CreatePool) -> PoolStatus:
    call.status = 201 if call.operations.pools.create(request.body) else 200
    return get_pool(call, stack.GetPool(request.body.id))


@route
def get_pool(call: RouteCall, request: stack.GetPool) -> PoolStatus:
    pools = call.operations.pools
    return pools.status(call.caller, pools.get(call.caller, request.id))


@route
def put_pool(call: RouteCall, request: stack.PutPool) -> PoolStatus:
    if request.body.id not in (None, request.id):
        raise Invalid.at("id", "is not the one in the path")
    call.operations.pools.put(Pool(**dict(request.body) | {"id": request.id}))
    return get_pool(call, stack.GetPool(request.id))


@route
def patch_pool(call: RouteCall, request: stack.PatchPool) -> PoolStatus:
    call.operations.pools.patch(request.id, request.body)
    return get_pool(call, stack.GetPool(request.id))


@route
def delete_pool(call: RouteCall, request: stack.DeletePool) -> Deleted:
    call.operations.pools.delete(call.caller, request.id)
    return Deleted(id=request.id)


@route
def list_users(call: RouteCall, request: stack.ListUsers) -> Page[stack.UserView]:
    users = call.operations.users.ids(call.place(request))
    return call.page(request, ((user, stack.UserView(id=user)) for user in users))


@route
def own_limits(call: RouteCall, request: stack.GetOwnLimits) -> Quota:
    return call.operations.users.limits(call.user, has_token=not call.caller.is_operator)


@route
def get_limits(call: RouteCall, request: stack.GetLimits) -> Quota:
    return call.operations.users.limits(request.user)


@route
def set_limits(call: RouteCall, request: stack.SetLimits) -> Quota:
    return call.operations.pools.set_limits(request.user, request.body)


@route
def patch_limits(call: RouteCall, request: stack.PatchLimits) -> Quota:
    return call.operations.pools.set_limits(request.user, request.body, keep_others=True)


@route
def delete_user(call: RouteCall, request: stack.DeleteUser) -> Deleted:
    is_done = call.operations.deletion.delete_user(replace(call.caller, user=request.user))
    call.status = 200 if is_done else 202
    return Deleted(id=request.user, deleted=is_done)


@route
def health(call: RouteCall, request: stack.GetHealth) -> stack.HealthReply:
    found = call.operations.heartbeat.health(call.now())
    return stack.HealthReply(
        status=found.status,
        last_tick_at=found.ticked_at,
        ahead_until=found.ahead_until,
        format=FORMAT,
    )


@route
def openapi(call: RouteCall, request: stack.GetOpenApi) -> JsonObject:
    return document(tuple((each, function.__name__) for each, function in ALL.items()))


@route
def export(call: RouteCall, request: stack.ExportItems) -> Page[stack.Exported]:
    after = call.place(request, longest=3 * LONGEST_PLACE)
    try:
        place = ExportPosition(*TypeAdapter(_ExportPlace).validate_json(after)) if after else None
    except ValueError:
        raise foreign_cursor() from None
    items = Exporter(call.operations).items(place)
    placed = ((to_json(astuple(at)), item) for at, item in items)
    return call.page(request, placed, is_costly=True)


@route
def import_items(call: RouteCall, request: stack.ImportItems) -> stack.ImportReply:
    return Importer(call.operations).add(call.caller, request)
