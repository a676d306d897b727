"""The client's methods, in a group for each kind of thing.

Most are made from a verb, whose fields are their arguments and whose docstring is theirs.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from types import GenericAlias
from typing import Any, Concatenate, ParamSpec

from pydantic.alias_generators import to_camel

from rota.client.connection import Connection, Listing, Poller
from rota.client.errors import ApiError
from rota.contract import actions, agents, runs, stack
from rota.contract.actions import ActionView, BackfillView, ScheduleGiven, schedule_block
from rota.contract.agents import AgentView
from rota.contract.stack import PoolStatus
from rota.contract.verbs import ItemT, Paged, ReplyT, Verb
from rota.core.entities.budget import Quota
from rota.core.entities.run import Run
from rota.core.errors import Conflict
from rota.core.payloads import given

P = ParamSpec("P")

Limit = float | str | timedelta | None


@dataclass
class Resource:
    """A group of verbs."""

    _api: Connection


def method(
    verb: Callable[P, Verb[ReplyT]], more: str = ""
) -> Callable[Concatenate[Any, P], ReplyT]:
    """The method that sends a verb. `more` is what its docstring adds to the verb's."""

    def send(self: Resource, /, *args: P.args, **kwargs: P.kwargs) -> ReplyT:
        return self._api.send(verb(*args, **kwargs))

    _describe(send, verb, more, lambda reply: reply)
    return send


def listing(
    verb: Callable[P, Paged[ItemT]], more: str = ""
) -> Callable[Concatenate[Any, P], Listing[ItemT]]:
    """As `method`, for a list."""

    def pages(self: Resource, /, *args: P.args, **kwargs: P.kwargs) -> Listing[ItemT]:
        return Listing(self._api, verb(*args, **kwargs))

    _describe(pages, verb, more, partial(GenericAlias, Listing))
    return pages


def _describe(function: Any, verb: Any, more: str, returns: Callable[[Any], object]) -> None:
    """For `help`, for mocks and for the reference."""
    own = inspect.signature(verb.__init__)
    function.__signature__ = own.replace(return_annotation=returns(verb.route.gives))
    function.__doc__ = f"{verb.route.summary} {more}".strip()


def unchecked(body: Mapping[str, Any]) -> Any:
    """JSON in the place of a body's model. Only the server knows what it takes."""
    return body


class ActionsClient(Resource):
    create = method(actions.NewAction, "It takes the keys of its YAML, and the schedule's `input`.")

    def submit(self, body: Mapping[str, Any], *, dry_run: bool = False) -> tuple[ActionView, bool]:
        """Create an action from the API's JSON. Also says whether it is new."""
        status, action = self._api.exchange(actions.CreateAction(unchecked(body), dry_run))
        return action, status == 201

    list = listing(actions.ListActions, "`status` is the last run's; `stale` means overdue.")
    get = method(actions.GetAction)

    def update(
        self,
        id: str,
        *,
        schedule: ScheduleGiven | None = None,
        timezone: str | None = None,
        input: Mapping[str, Any] | None = None,
        config: Mapping[str, Any] | None = None,
        agent: str | None = None,
        grant: str | None = None,
        dry_run: bool = False,
        **more: Any,
    ) -> ActionView:
        """Change what is given. A schedule or config is merged in, and None in it removes a key."""
        block = schedule_block(schedule or {}, timezone, input)
        task = dict(config or {}) | given(schedule=block or None)
        named = given(taskConfig=task or None, agentId=agent, grantId=grant)
        others = {to_camel(key): value for key, value in more.items()}
        return self.patch(id, named | others, dry_run=dry_run)

    def patch(self, id: str, patch: Mapping[str, Any], *, dry_run: bool = False) -> ActionView:
        """Change an action by a merge patch of the API's JSON."""
        return self._api.send(actions.PatchAction(id, unchecked(patch), dry_run))

    memory = method(actions.GetMemory)
    clear_memory = method(actions.ClearMemory)
    delete = method(actions.DeleteAction)
    pause = method(actions.PauseAction)
    resume = method(actions.ResumeAction)
    trigger = method(actions.TriggerAction, "The same key again starts no second run.")
    hook = method(actions.GetHook)
    rotate_hook = method(actions.RotateHook)
    backfill = method(actions.StartBackfill)
    get_backfill = method(actions.GetBackfill)
    cancel_backfill = method(actions.CancelBackfill)

    def wait_for_backfill(
        self,
        id: str,
        timeout: float | timedelta | None = None,
        *,
        on_progress: Callable[[BackfillView], None] = lambda backfill: None,
    ) -> BackfillView:
        """The latest backfill once it has ended, as `runs.wait` gives a run."""
        poller = Poller(self._api, id, timeout)
        while (backfill := self.get_backfill(id)).status == "running":
            on_progress(backfill)
            poller.step(f"the backfill of {id} is still running")
        return backfill

    history = listing(runs.ListRuns)
    changes = listing(actions.ListChanges)
    why = method(runs.ExplainSlot)


class RunsClient(Resource):
    list = listing(runs.ListAllRuns, "A duration is how long ago.")
    agenda = listing(runs.ListAgenda, "By default, those of the next day.")
    get = method(runs.GetRun)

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
        poller = Poller(self._api, run.action_id, timeout)
        while (run := self.get(run.action_id, run.id)).status in ("pending", "running"):
            if run.dry_run and poller.would_run_for_real():
                self.cancel(run.action_id, run.id)
                message = (
                    f"a real run of {run.action_id} is due ahead of the preview, and a dry run "
                    "will not start it; run `rota tick` first"
                )
                raise ApiError.of(Conflict(message, code="run_due"))
            on_progress(run)
            poller.step(f"run {run.id} of {run.action_id} is still {run.status}")
        return run

    cancel = method(runs.CancelRun)
    children = listing(runs.ListChildren)
    steps = listing(runs.ListSteps)
    transcript = listing(runs.ListTranscript)
    logs = listing(runs.ListLog, "Only what is new, if `after` is an earlier piece's id.")
    signal = method(runs.SendSignal, "With no data, its handler gets an empty dict.")
    rerun = method(runs.Rerun)
    stats = method(runs.GetStats, "By default, of the last 30 days.")
    failures = listing(runs.ListFailures, "For operators.")


class ApprovalsClient(Resource):
    list = listing(runs.ListApprovals)
    approve = method(runs.Approve)
    reject = method(runs.Reject)


class AgentsClient(Resource):
    def create(
        self,
        id: str,
        *,
        name: str | None = None,
        goal: str | None = None,
        instructions: str | None = None,
        sources: Sequence[str | Mapping[str, Any]] | None = None,
        model: Mapping[str, Any] | None = None,
        budget: Mapping[str, float] | None = None,
        deliver: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        notify: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        dry_run: bool = False,
        **more: Any,
    ) -> AgentView:
        """Create an agent, with the keys of its YAML. It is safe to repeat."""
        body = given(id=id, name=name, goal=goal, instructions=instructions, sources=sources)
        body |= given(model=model, budget=budget, deliver=deliver, notify=notify)
        return self.submit(body | more, dry_run=dry_run)[0]

    def submit(self, body: Mapping[str, Any], *, dry_run: bool = False) -> tuple[AgentView, bool]:
        """Create an agent from the API's JSON. Also says whether it is new."""
        status, agent = self._api.exchange(agents.CreateAgent(unchecked(body), dry_run))
        return agent, status == 201

    list = listing(agents.ListAgents)
    get = method(agents.GetAgent)

    def update(self, id: str, /, **changes: Any) -> AgentView:
        """Change the keys given, such as `goal` or `status`. None removes one."""
        return self._api.send(agents.PatchAgent(id, changes))

    memory = method(agents.GetAgentMemory)
    clear_memory = method(agents.ClearAgentMemory)
    delete = method(agents.DeleteAgent, "The client does that itself.")


class DraftsClient(Resource):
    list = listing(agents.ListDrafts)
    get = method(agents.GetDraft)
    review = method(agents.ReviewDraft, "`score` is from 0 to 10, and 5 or more accepts it.")


class DocumentsClient(Resource):
    list = listing(agents.ListDocuments)
    get = method(agents.GetDocument)


class GrantsClient(Resource):
    create = method(stack.CreateGrant)
    list = listing(stack.ListGrants)
    get = method(stack.GetGrant)
    revoke = method(stack.RevokeGrant)
    delete = method(stack.DeleteGrant)


class SecretsClient(Resource):
    put = method(stack.PutSecret, "Only the user's runs can read it.")
    list = listing(stack.ListSecrets)
    delete = method(stack.DeleteSecret)


class PoolsClient(Resource):
    """All but `list` and `get` are for operators."""

    def create(
        self,
        id: str,
        concurrency: int | None = None,
        *,
        rate: str | None = None,
        users: Sequence[str] | None = None,
        description: str | None = None,
    ) -> PoolStatus:
        """Create a pool. With `users`, it serves only those."""
        body = given(
            id=id, concurrency=concurrency, rate=rate, users=users, description=description
        )
        return self._api.send(stack.CreatePool(unchecked(body)))

    def put(
        self,
        id: str,
        concurrency: int | None = None,
        *,
        rate: str | None = None,
        users: Sequence[str] | None = None,
        description: str | None = None,
    ) -> PoolStatus:
        """Create a pool, or replace it."""
        body = given(concurrency=concurrency, rate=rate, users=users, description=description)
        return self._api.send(stack.PutPool(id, unchecked(body)))

    list = listing(stack.ListPools)
    get = method(stack.GetPool)

    def update(self, id: str, **changes: Any) -> PoolStatus:
        """Change those given, such as `concurrency`. With `users=None`, it serves all."""
        return self._api.send(stack.PatchPool(id, changes))

    delete = method(stack.DeletePool)


class UsersClient(Resource):
    """All but `own_limits` are for operators."""

    list = listing(stack.ListUsers)
    own_limits = method(stack.GetOwnLimits)
    limits = method(stack.GetLimits)

    def update_limits(self, user: str, **limits: Limit) -> Quota:
        """Change those given, such as `max_actions`. One that is None goes back to the stack's."""
        return self._api.send(stack.PatchLimits(user, unchecked(limits)))

    def replace_limits(self, user: str, **limits: Limit) -> Quota:
        """Set those given. The rest go back to the stack's."""
        return self._api.send(stack.SetLimits(user, unchecked(limits)))

    delete = method(stack.DeleteUser, "The client does that itself.")
