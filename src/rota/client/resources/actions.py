from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from secrets import token_hex
from typing import Any, Unpack

from pydantic.alias_generators import to_camel

from rota.client.connection import Resource
from rota.client.errors import as_api_errors
from rota.client.listing import Listing, Paging
from rota.client.requests import When, as_text, given, path_of
from rota.client.waiting import Poller
from rota.contract.actions import (
    ActionPage,
    ActionView,
    BackfillReply,
    BackfillView,
    MemoryView,
    Triggered,
)
from rota.contract.verbs import Deleted, Page
from rota.core.entities.action import Change
from rota.core.entities.definition import block_of
from rota.core.entities.run import Run
from rota.core.errors import refused_at
from rota.core.explain import Explanation
from rota.core.payloads import JsonObject

# Text such as "weekdays at 9:00", a block of keys as in YAML, one time, or an interval.
ScheduleGiven = str | Mapping[str, Any] | datetime | timedelta


class ActionsClient(Resource):
    def create(
        self,
        id: str | None = None,
        *,
        type: str,
        schedule: ScheduleGiven,
        timezone: str | None = None,
        agent: str | None = None,
        config: Mapping[str, Any] | None = None,
        title: str | None = None,
        description: str | None = None,
        notify: Sequence[Mapping[str, Any]] | None = None,
        grant: str | None = None,
        project: str | None = None,
        paused: bool = False,
        dry_run: bool = False,
        **more: Any,
    ) -> ActionView:
        """Create an action, with the keys of its YAML. With an id, it is safe to repeat."""
        if timezone is not None:
            schedule = _block(schedule, timezone)
        body = given(
            id=id,
            agentId=agent,
            taskConfig={**(config or {}), "scheduledType": type, "schedule": schedule},
            title=title,
            description=description,
            notify=notify,
            grantId=grant,
            project=project,
            state="paused" if paused else None,
        )
        return self.submit(body | more, dry_run=dry_run)[0]

    def submit(self, body: Mapping[str, Any], *, dry_run: bool = False) -> tuple[ActionView, bool]:
        """Create an action from the API's JSON. Also says whether it is new."""
        repeatable = dry_run or body.get("id") is not None
        status, action = self._api.exchange(
            ActionView, "POST", "/actions", body, {"dryRun": dry_run}, repeatable=repeatable
        )
        return action, status == 201

    def list(
        self,
        *,
        agent: str | None = None,
        project: str | None = None,
        state: str | None = None,
        status: str | None = None,
        stale: bool = False,
        **paging: Unpack[Paging],
    ) -> Listing[ActionView]:
        """Actions by id. `status` is the last run's; `stale` means overdue, and not running."""
        filters = given(agent=agent, project=project, state=state, status=status, stale=stale)
        return Listing(self._api, ActionPage, "/actions", **filters, **paging)

    def get(self, id: str) -> ActionView:
        return self._api.get(ActionView, path_of("actions", id))

    def update(
        self,
        id: str,
        *,
        schedule: ScheduleGiven | None = None,
        timezone: str | None = None,
        config: Mapping[str, Any] | None = None,
        agent: str | None = None,
        grant: str | None = None,
        dry_run: bool = False,
        **more: Any,
    ) -> ActionView:
        """Change what is given. A schedule or config is merged in, and None in it removes a key."""
        task = dict(config or {}) | given(schedule=_block(schedule or {}, timezone) or None)
        named = given(taskConfig=task or None, agentId=agent, grantId=grant)
        others = {to_camel(key): value for key, value in more.items()}
        return self.patch(id, named | others, dry_run=dry_run)

    def patch(self, id: str, patch: Mapping[str, Any], *, dry_run: bool = False) -> ActionView:
        """Change an action by a merge patch of the API's JSON."""
        path = path_of("actions", id)
        return self._api.send(ActionView, "PATCH", path, patch, repeatable=True, dryRun=dry_run)

    def memory(self, id: str) -> MemoryView:
        """What the action remembers from run to run."""
        return self._api.get(MemoryView, path_of("actions", id, "memory"))

    def clear_memory(self, id: str, key: str | None = None) -> MemoryView:
        """Delete all of it, or one key, and return what is left."""
        path = path_of("actions", id, "memory")
        return self._api.send(MemoryView, "DELETE", path, repeatable=key is None, key=key)

    def delete(self, id: str) -> Deleted:
        """Delete an action, cancelling its runs."""
        return self._api.send(Deleted, "DELETE", path_of("actions", id))

    def pause(
        self,
        id: str,
        *,
        reason: str = "",
        start: When | None = None,
        until: When | None = None,
        group: str | None = None,
        dry_run: bool = False,
    ) -> ActionView:
        """Skip slots, from now or for a window."""
        body = given(reason=reason, until=until, group=group, **{"from": start})
        path = path_of("actions", id, "pause")
        return self._api.send(ActionView, "POST", path, body, dryRun=dry_run)

    def resume(
        self, id: str, *, reason: str = "", group: str | None = None, dry_run: bool = False
    ) -> ActionView:
        body = given(reason=reason, group=group)
        path = path_of("actions", id, "resume")
        return self._api.send(ActionView, "POST", path, body, dryRun=dry_run)

    def trigger(
        self,
        id: str,
        *,
        input: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
        dry_run: bool = False,
    ) -> Triggered:
        """Run an action now. The same key again starts no second run."""
        # With a key, a request whose reply was lost can be sent again.
        body = given(input=input, idempotencyKey=idempotency_key or token_hex(16), dryRun=dry_run)
        path = path_of("actions", id, "trigger")
        return self._api.send(Triggered, "POST", path, body, repeatable=True)

    def backfill(
        self, id: str, start: When, end: When, *, force: bool = False, dry_run: bool = False
    ) -> BackfillReply:
        """Run each past slot in a range that has no successful run."""
        body = {"from": start, "to": end, "force": force, "dryRun": dry_run}
        path = path_of("actions", id, "backfill")
        return self._api.send(BackfillReply, "POST", path, body, repeatable=dry_run)

    def get_backfill(self, id: str) -> BackfillView:
        return self._api.get(BackfillView, path_of("actions", id, "backfill"))

    def cancel_backfill(self, id: str) -> BackfillView:
        path = path_of("actions", id, "backfill")
        return self._api.send(BackfillView, "DELETE", path, repeatable=True)

    def wait_for_backfill(
        self,
        id: str,
        timeout: float | timedelta | None = None,
        *,
        on_progress: Callable[[BackfillView], None] = lambda backfill: None,
    ) -> BackfillView:
        """The latest backfill once it has ended, as `runs.wait` gives a run."""
        waiter = Poller(self._api, id, timeout)
        while (backfill := self.get_backfill(id)).status == "running":
            on_progress(backfill)
            waiter.step(f"the backfill of {id} is still running")
        return backfill

    def history(
        self,
        id: str,
        *,
        status: str | None = None,
        trigger: str | None = None,
        deleted: bool = False,
        **paging: Unpack[Paging],
    ) -> Listing[Run]:
        """An action's runs and skipped slots, newest slot first."""
        filters = given(status=status, trigger=trigger, deleted=deleted)
        return Listing(self._api, Page[Run], path_of("actions", id, "runs"), **filters, **paging)

    def changes(self, id: str, **paging: Unpack[Paging]) -> Listing[Change]:
        """Who did what to an action, newest first."""
        return Listing(self._api, Page[Change], path_of("actions", id, "changes"), **paging)

    def why(self, id: str, at: When | None = None) -> Explanation:
        """What became of the slot at, or last before, a time; by default, of the latest."""
        return self._api.get(Explanation, path_of("actions", id, "why"), at=at)


def _block(schedule: ScheduleGiven, timezone: str | None) -> JsonObject:
    with as_api_errors(), refused_at("taskConfig.schedule"):
        block = dict(schedule) if isinstance(schedule, Mapping) else block_of(as_text(schedule))
    return block | given(timezone=timezone)
