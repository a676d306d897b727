from collections.abc import Callable
from datetime import timedelta
from secrets import token_hex
from typing import Unpack

from rota.client.connection import Resource
from rota.client.errors import ApiError
from rota.client.listing import Listing, Paging
from rota.client.requests import HowLong, When, given, path_of
from rota.client.waiting import Poller
from rota.contract.runs import Failure, LogPiece, StepView
from rota.contract.verbs import Page
from rota.core.entities.run import Run
from rota.core.errors import Conflict
from rota.core.summaries import Stats, Upcoming


class RunsClient(Resource):
    def list(
        self,
        *,
        since: When | HowLong | None = None,
        until: When | HowLong | None = None,
        timezone: str | None = None,
        status: str | None = None,
        trigger: str | None = None,
        agent: str | None = None,
        project: str | None = None,
        action: str | None = None,
        **paging: Unpack[Paging],
    ) -> Listing[Run]:
        """Runs and skipped slots across actions, newest slot first. A duration is how long ago."""
        filters = given(since=since, until=until, timezone=timezone, status=status, trigger=trigger)
        filters |= given(agent=agent, project=project, action=action)
        return Listing(self._api, Page[Run], "/runs", **filters, **paging)

    def agenda(
        self,
        *,
        after: When | None = None,
        until: When | HowLong | None = None,
        timezone: str | None = None,
        agent: str | None = None,
        project: str | None = None,
        action: str | None = None,
        **paging: Unpack[Paging],
    ) -> Listing[Upcoming]:
        """Coming slots across actions, the soonest first; by default, those of the next day."""
        filters = given(until=until, timezone=timezone, agent=agent, project=project, action=action)
        return Listing(self._api, Page[Upcoming], "/agenda", after=after, **filters, **paging)

    def get(self, action_id: str, run_id: str) -> Run:
        return self._api.get(Run, _path(action_id, run_id))

    def wait(
        self,
        run: Run,
        timeout: float | timedelta | None = None,
        *,
        on_progress: Callable[[Run], None] = lambda run: None,
    ) -> Run:
        """The run once it has ended, well or not; or `TimeoutError`, with the run going on.

        On a file that no `rota serve` is serving, this does the action's due work itself.
        """
        waiter = Poller(self._api, run.action_id, timeout)
        while (run := self.get(run.action_id, run.id)).status in ("pending", "running"):
            if run.dry_run and waiter.would_run_for_real():
                self.cancel(run.action_id, run.id)
                message = (
                    f"a real run of {run.action_id} is due ahead of the preview, and a dry run "
                    "will not start it; run `rota tick` first"
                )
                raise ApiError.of(Conflict(message, code="run_due"))
            on_progress(run)
            waiter.step(f"run {run.id} of {run.action_id} is still {run.status}")
        return run

    def cancel(self, action_id: str, run_id: str) -> Run:
        return self._api.send(Run, "POST", _path(action_id, run_id, "cancel"), repeatable=True)

    def steps(self, action_id: str, run_id: str, **paging: Unpack[Paging]) -> Listing[StepView]:
        """A run's saved steps and its waits, in the order in which they began."""
        return Listing(self._api, Page[StepView], _path(action_id, run_id, "steps"), **paging)

    def logs(
        self, action_id: str, run_id: str, *, after: str | None = None, **paging: Unpack[Paging]
    ) -> Listing[LogPiece]:
        """What a run's attempts printed; only what is new, if `after` is an earlier piece's id."""
        path = _path(action_id, run_id, "logs")
        return Listing(self._api, Page[LogPiece], path, after=after, **paging)

    def signal(
        self,
        action_id: str,
        run_id: str,
        name: str,
        data: object = None,
        *,
        idempotency_key: str | None = None,
    ) -> Run:
        """Send a run a signal. With no data, its handler gets an empty dict."""
        body = given(data=data, idempotencyKey=idempotency_key or token_hex(16))
        path = _path(action_id, run_id, "signals", name)
        return self._api.send(Run, "POST", path, body, repeatable=True)

    def rerun(
        self,
        action_id: str,
        run_id: str,
        *,
        from_step: str | None = None,
        fresh: bool = False,
        idempotency_key: str | None = None,
    ) -> Run:
        """Start a new run with an ended one's slot, input and saved steps."""
        key = idempotency_key or token_hex(16)
        body = given(fresh=fresh, idempotencyKey=key, **{"from": from_step})
        return self._api.send(Run, "POST", _path(action_id, run_id, "rerun"), body, repeatable=True)

    def stats(
        self,
        *,
        since: When | HowLong | None = None,
        agent: str | None = None,
        project: str | None = None,
        action: str | None = None,
    ) -> Stats:
        """The runs of a period summed up; by default, of the last 30 days."""
        filters = given(since=since, agent=agent, project=project, action=action)
        return self._api.get(Stats, "/stats", **filters)

    def failures(self, **paging: Unpack[Paging]) -> Listing[Failure]:
        """For operators: the failed runs of all users in the last two weeks, the latest first."""
        return Listing(self._api, Page[Failure], "/failures", **paging)


def _path(action_id: str, run_id: str, *more: str) -> str:
    return path_of("actions", action_id, "runs", run_id, *more)
