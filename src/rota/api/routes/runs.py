from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated

from pydantic import Field

from rota.api.paging import PageQuery, page, place_of
from rota.api.routes.actions import Selection
from rota.api.routes.controls import When
from rota.api.routing import RouteCall, route
from rota.contract.verbs import Page
from rota.core.edits.submission import requested_time
from rota.core.entities.action import Change, Entry
from rota.core.entities.run import Run, RunStatus, Trigger
from rota.core.errors import Invalid
from rota.core.explain import Explanation
from rota.core.summaries import Stats
from rota.core.values import AnyCase, Id, Model

_LONGEST_PERIOD = timedelta(days=3661)


class RunFilter(Model):
    status: Annotated[RunStatus, AnyCase] | None = None
    trigger: Annotated[Trigger, AnyCase] | None = None

    def shows(self, run: Run) -> bool:
        return self.status in (None, run.status) and self.trigger in (None, run.trigger)


class AcrossActions(Selection):
    action: Id | None = None

    def entries(self, call: RouteCall) -> Iterator[Entry]:
        reader = call.operations.reader
        if self.action is None:
            return filter(self.matches, reader.entries(call.user))
        return filter(self.matches, [reader.entry(call.caller.ref(self.action))])


class RunQuery(RunFilter, PageQuery):
    deleted: bool = Field(False, description="Answer even if the action has been deleted.")


class WhyQuery(Model):
    at: When | None = None


class StatsQuery(AcrossActions):
    since: When = Field("30d", description="A time, or how long ago.")


@route("GET", "/actions/{action_id}/runs")
def list_runs(call: RouteCall, action_id: str, query: RunQuery) -> Page[Run]:
    """List an action's runs and skipped slots, newest slot first."""
    runs = call.operations.history.runs(
        call.caller.ref(action_id), before=place_of(call, query), even_if_deleted=query.deleted
    )
    return page(call, query, ((run.id, run if query.shows(run) else None) for run in runs))


@route("GET", "/actions/{action_id}/runs/{run_id}")
def get_run(call: RouteCall, action_id: str, run_id: str) -> Run:
    """Get a run."""
    return call.operations.history.run(call.caller.ref(action_id), run_id)


@route("POST", "/actions/{action_id}/runs/{run_id}/cancel")
def cancel_run(call: RouteCall, action_id: str, run_id: str) -> Run:
    """Cancel a run. A handler is asked to stop, and killed ten seconds later."""
    run = get_run(call, action_id, run_id)
    if run.finished_at is not None:
        return run
    call.operations.controls.cancel(call.caller, action_id, run_id)
    return get_run(call, action_id, run_id)


@route("GET", "/actions/{action_id}/changes")
def list_changes(call: RouteCall, action_id: str, query: PageQuery) -> Page[Change]:
    """List who did what to an action, newest first."""
    ref = call.caller.ref(action_id)
    call.operations.ledger.load(ref)
    return page(call, query, call.operations.history.changes(ref, place_of(call, query)))


@route("GET", "/actions/{action_id}/why")
def why(call: RouteCall, action_id: str, query: WhyQuery) -> Explanation:
    """Say what became of the slot at, or last before, a time; by default, the latest slot."""
    return call.operations.history.why(call.caller, action_id, query.at)


@route("GET", "/stats")
def stats(call: RouteCall, query: StatsQuery) -> Stats:
    """Sum up the runs of a period, for each agent and action."""
    now = call.now()
    since = requested_time("since", query.since, now, looking_back=True)
    if not now - _LONGEST_PERIOD <= since < now:
        raise Invalid.at("since", "should be in the last ten years")
    return call.operations.history.stats(call.user, query.entries(call), since)
