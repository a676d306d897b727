"""A `Context` on a database in memory, with the model and web that a test has written."""

import json
from collections.abc import Callable, Iterable, Mapping
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from email.message import EmailMessage
from typing import Any

from pydantic_core import to_jsonable_python

from rota.adapters.clocks import ManualClock
from rota.core.entities.agent import Agent, Feedback, ModelChoice
from rota.core.entities.definition import Expectations
from rota.core.entities.event import StoredEvent
from rota.core.entities.memory import Edit, Edits, Whose
from rota.core.entities.run import Job, Outcome, Run, Usage
from rota.core.errors import Conflict
from rota.core.ids import digest, run_id
from rota.core.payloads import JsonObject, to_json
from rota.core.plan.budgets import Spender
from rota.core.plan.controls import time_to_run_again
from rota.core.secrets import hide
from rota.core.submission import without_secrets
from rota.core.values import SecretRef
from rota.operations.children import ChildrenInPlace
from rota.ports.host import SecretMissing
from rota.ports.model import Completion, Question
from rota.ports.web import Mailer, Request, Response, Web
from rota.sdk import registry
from rota.sdk.context import Context
from rota.sdk.invoke import invoke
from rota.settings import Settings
from rota.storage import keys
from rota.wiring.app import App
from rota.wiring.host import RunHost

_BYTES_A_TOKEN = 4

KEPT = timedelta(days=400)
SLOT = datetime(2027, 1, 4, 9, tzinfo=UTC)


class StandInModel:
    """A reply is text, any other value to send as JSON, or an exception to raise."""

    def __init__(self, replies: Iterable[object]) -> None:
        self.questions: list[str] = []
        self._replies = list(replies)

    def complete(self, question: Question) -> Completion:
        self.questions.append(asked := "\n\n".join(turn.text for turn in question.turns))
        if not self._replies:
            raise AssertionError(f"the test's replies have run out, at the question: {asked}")
        reply = self._replies.pop(0)
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, Completion):
            return reply
        text = reply if isinstance(reply, str) else json.dumps(reply, default=to_jsonable_python)
        return Completion(
            text=text,
            stop="finished",
            input_tokens=_tokens(question.system + asked),
            output_tokens=min(_tokens(text), question.max_tokens),
        )


def _tokens(text: str) -> int:
    return 1 + len(text.encode(errors="replace")) // _BYTES_A_TOKEN


@dataclass
class StandInWeb:
    """By URL, a page is text, a status, any other value to send as JSON, or an error to raise."""

    pages: Mapping[str, object]
    requests: list[Request] = field(default_factory=list)

    def send(self, request: Request) -> Response:
        self.requests.append(request)
        if request.url not in self.pages:
            raise AssertionError(f"the test has no page for {request.url}")
        match page := self.pages[request.url]:
            case Exception():
                raise page
            case int():
                return Response(status=page, url=request.url, headers={}, body=b"")
            case str():
                headers, text = {}, page
            case _:
                headers, text = {"content-type": "application/json"}, to_json(page)
        return Response(status=200, url=request.url, headers=headers, body=text.encode())


@dataclass
class _ChannelWeb:
    """Takes each message and sends none. A test can give a channel a page, to have it fail."""

    host: "StandInHost"

    def send(self, request: Request) -> Response:
        self.host.posted.append(request)
        if isinstance(web := self.host.web, StandInWeb) and request.url in web.pages:
            return web.send(request)
        return Response(status=200, url=request.url, headers={}, body=b"")


@dataclass
class Outbox:
    sent: list[EmailMessage] = field(default_factory=list)

    def send(self, message: EmailMessage) -> None:
        self.sent.append(message)


@dataclass(frozen=True)
class _Channels:
    clock: ManualClock
    web: Web
    mailer: Mailer
    reveal: Callable[[str | SecretRef], str]


@dataclass
class _RecordedActions:
    """Notes what a handler starts, and starts nothing."""

    job: Job
    host: "StandInHost"

    def previous_result(self) -> Any:
        return deepcopy(self.host.previous)

    def create_action(self, action: JsonObject, dry_run: bool) -> str:
        if not dry_run:
            self.host.created.append(without_secrets(action, self.host.revealed))
        return str(action["id"])

    def trigger(self, action_id: str, run_input: JsonObject | None, key: str) -> str:
        self.host.triggered.append((action_id, hide(run_input, self.host.revealed.values())))
        return run_id(self.host.clock.now(), key[:16])

    def run_again(self, when: str | datetime, run_input: JsonObject | None, key: str) -> datetime:
        host, run = self.host, self.job.run_id
        time = time_to_run_again(when, self.job.timezone, None, host.clock.now())
        if run not in host.runs_again:
            host.runs_again[run] = key, time
            host.later.append((time, hide(run_input, host.revealed.values())))
        if host.runs_again[run][0] != key:
            raise Conflict("run_again is allowed once in a run", code="already_asked")
        return host.runs_again[run][1]


class StandInHost(RunHost):
    """The real host, with the outside replaced. Contexts that share one share its data."""

    clock: ManualClock

    def __init__(self, clock: ManualClock | None = None, **replaced: Any) -> None:
        """Each keyword replaces the attribute of its name, such as `model` or `web`."""
        settings = Settings(database=":memory:", history_days=KEPT.days)
        app = App(settings, clock or ManualClock(SLOT))
        super().__init__(app, _job(SLOT, SLOT), self)
        self.records = app.records
        self.mailer = Outbox()
        self.secrets: dict[str, str] = {}
        self.previous: Any = None
        self.stopping = False
        self.usage = Usage()
        # What would have been sent to Slack and to webhook channels.
        self.posted: list[Request] = []
        self.created: list[JsonObject] = []
        self.triggered: list[tuple[str, JsonObject | None]] = []
        self.later: list[tuple[datetime, JsonObject | None]] = []
        self.runs_again: dict[str, tuple[str, datetime]] = {}
        # By a handler's name, what its children are to do instead.
        self.stand_ins: Mapping[str, object] = {}
        self._child_rows: dict[str, list[Run]] = {}
        vars(self).update({"model": None} | replaced)
        self.for_channels = _Channels(self.clock, _ChannelWeb(self), self.mailer, self.reveal)
        self._tell = lambda _: None

    def take_up(self, job: Job, run_child: Callable[[Job], Outcome] | None = None) -> None:
        self._job, self._pricings = job, {}
        self.children = ChildrenInPlace(job, run_child or self._invoke_child, self._child_rows)
        self.actions = _RecordedActions(job, self)
        for name in ("budgets", "steps", "memory"):
            vars(self).pop(name, None)
        if job.agent and job.agent.id not in self.agent_ids():
            self.records.save(self.records.put(keys.agent(job.user, job.agent.id), job.agent))

    def for_child(self, job: Job) -> tuple["StandInHost", registry.Handler]:
        """A host that shares all but its job with this one, and the handler or its stand-in."""
        (host := copy(self)).take_up(job)
        if job.handler not in self.stand_ins:
            return host, registry.find(job.handler)
        given = self.stand_ins[job.handler]

        def fixed(ctx: Context) -> object:
            if isinstance(given, Exception):
                raise given
            return given

        return host, registry.described(given if callable(given) else fixed, job.handler)

    def remember(self, changes: Mapping[Whose, Edits]) -> None:
        made = {whose: each for whose, each in changes.items() if each}
        self.records.save(*self.memory.writes(made))

    def reveal(self, value: str | SecretRef) -> str:
        if isinstance(value, str):
            return value
        if value.secret not in self.secrets:
            raise SecretMissing(f"secret {value.secret!r} is not set")
        self.revealed[value.secret] = self.secrets[value.secret]
        return self.secrets[value.secret]

    def stop_requested(self) -> bool:
        return self.stopping

    def set_cleans_up(self, value: bool) -> bool:
        return True

    def report_secret(self, secret: str) -> None:
        """A test has no log to strike it from."""

    def report_usage(self, usage: Usage) -> None:
        self.usage += usage

    @property
    def _choice(self) -> ModelChoice | None:
        # No endpoint is called, so a test need not give the secret that holds its URL.
        choice = super()._choice
        return choice and choice.model_copy(update={"url": None})

    def _invoke_child(self, job: Job) -> Outcome:
        return invoke(job, *self.for_child(job))

    def _has_lease(self, spender: Spender) -> bool:
        return True


def context(
    *,
    agent: Mapping[str, Any] | None = None,
    input: JsonObject | None = None,
    events: Iterable[object] = (),
    feedback: Iterable[Mapping[str, Any]] | None = None,
    previous_result: Any = None,
    replies: Iterable[object] | None = None,
    pages: Mapping[str, object] | None = None,
    children: Mapping[str, object] | None = None,
    memory: JsonObject | None = None,
    agent_memory: JsonObject | None = None,
    slot: datetime | None = None,
    attempt: int = 1,
    user_id: str = "default",
    cancelled: bool = False,
    expect: Mapping[str, Any] | None = None,
    host: StandInHost | None = None,
    **job_fields: Any,
) -> Context:
    """The context of one attempt, with nothing behind it but memory.

    `agent` has an agent's keys, and each of `feedback` at least a `score`. `replies` are the
    model's answers, in order, and `pages` all that the web has, by URL. `children` has stand-ins
    for child runs, by their handler's name: a function, a result, or an error to raise. Each of
    `events` is a body, or a whole `rota.Event`. Other keywords, such as `action_id` and `dry_run`,
    set the attribute of that name.
    """
    host = host or StandInHost(clock=ManualClock(slot or SLOT))
    host.previous, host.stopping = previous_result, cancelled
    host.stand_ins = children or host.stand_ins
    if replies is not None:
        host.model = StandInModel(replies)
    if pages is not None:
        host.web = StandInWeb(pages)
    now = host.clock.now()
    slot = slot or now
    job = replace(
        _job(slot, now),
        input=input or {},
        agent=None if agent is None else Agent.read({"id": "agent", **agent}),
        expect=Expectations.read(expect) if expect else None,
        attempt=attempt,
        user=user_id,
        last_attempt=attempt >= 3,
        idempotency_key=digest(job_fields.get("action_id"), job_fields.get("run_id"), slot),
    )
    if given := [StoredEvent.given(f"event-{n}", each, now) for n, each in enumerate(events, 1)]:
        job = replace(job, trigger="event", events=tuple(given))
    job = replace(job, **job_fields)
    job = replace(job, step_keys=job.step_keys or job.idempotency_key)
    host.take_up(job)
    host.remember({"action": _texts(memory), "agent": _texts(agent_memory)})
    ctx = Context(job, host)
    if feedback is not None:
        blank = {"draft_id": "", "title": "", "url": "", "summary": "", "note": "", "at": now}
        ctx.feedback = [Feedback.read({**blank, **each}) for each in feedback]
    return ctx


def _job(slot: datetime, now: datetime) -> Job:
    return Job(
        user="default",
        action_id="action",
        run_id=run_id(slot, "test"),
        handler="test",
        config={},
        input={},
        agent=None,
        trigger="schedule",
        slot=slot,
        attempt=1,
        last_attempt=False,
        idempotency_key="",
        started_at=slot,
        deadline=now + timedelta(minutes=5),
        ends_by=now + timedelta(days=30),
        grant_id="grant",
    )


def _texts(values: JsonObject | None) -> Edits:
    # As changes from some other value, so that they replace what the host has.
    return {key: Edit("0", to_json(value)) for key, value in (values or {}).items()}
