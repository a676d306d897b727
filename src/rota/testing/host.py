"""A `Context` with nothing behind it but memory, and the model and web that a test has written."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from email.message import EmailMessage
from functools import cached_property
from secrets import token_hex
from typing import Any

from pydantic_core import to_jsonable_python

from rota.adapters.clocks import ManualClock
from rota.adapters.files import FolderFiles
from rota.adapters.models.prices import listed_pricing
from rota.adapters.sqlite import SqliteStore
from rota.adapters.web import HttpWeb
from rota.core.edits.submission import without_secrets
from rota.core.entities.agent import Agent, Search
from rota.core.entities.budget import Pricing, Quota
from rota.core.entities.draft import Feedback
from rota.core.entities.job import Job
from rota.core.entities.memory import Edit, Edits, Whose
from rota.core.entities.run import Usage
from rota.core.errors import Conflict
from rota.core.ids import digest, run_id
from rota.core.payloads import JsonObject, to_json
from rota.core.plan import time_to_run_again
from rota.core.secrets import SecretRef, hide
from rota.ports.host import Gateways, SavedSteps, SecretMissing, Targets
from rota.ports.model import Completion, LanguageModel, Message, Tool
from rota.ports.web import Files, Mailer, Request, Response, Web
from rota.sdk.context import Context
from rota.settings import Settings
from rota.storage import keys
from rota.storage.budgets import RunBudgets
from rota.storage.memory import RunMemory
from rota.storage.records import Records
from rota.storage.steps import StoredSteps
from rota.storage.users import Quotas
from rota.storage.workspace import StoredWorkspace
from rota.wiring.host import UserTargets

_BYTES_A_TOKEN = 4

KEPT = timedelta(days=400)
SLOT = datetime(2027, 1, 4, 9, tzinfo=UTC)


class StandInModel:
    """A reply is text, any other value to send as JSON, or an exception to raise."""

    def __init__(self, replies: Iterable[object]) -> None:
        self.questions: list[str] = []
        self._replies = list(replies)

    def complete(
        self,
        system: str,
        turns: Sequence[Message],
        *,
        max_tokens: int,
        seconds: float,
        tools: Sequence[Tool] = (),
    ) -> Completion:
        self.questions.append(question := "\n\n".join(turn.text for turn in turns))
        if not self._replies:
            raise AssertionError(f"the test's replies have run out, at the question: {question}")
        reply = self._replies.pop(0)
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, Completion):
            return reply
        text = reply if isinstance(reply, str) else json.dumps(reply, default=to_jsonable_python)
        return Completion(
            text=text,
            stop="finished",
            input_tokens=_tokens(system + question),
            output_tokens=min(_tokens(text), max_tokens),
        )


def _tokens(text: str) -> int:
    return 1 + len(text.encode(errors="replace")) // _BYTES_A_TOKEN


class StandInWeb:
    """By URL, a page is text, a status, any other value to send as JSON, or an error to raise."""

    def __init__(self, pages: Mapping[str, object]) -> None:
        self.requests: list[Request] = []
        self.pages = pages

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


class ChannelWeb:
    """Takes each message and sends none. A test can give a channel a page, to have it fail."""

    def __init__(self, web: Callable[[], Web], posted: list[Request]) -> None:
        self._web, self._posted = web, posted

    def send(self, request: Request) -> Response:
        self._posted.append(request)
        if isinstance(web := self._web(), StandInWeb) and request.url in web.pages:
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
class StandInHost:
    """A host whose data is in memory. Share one between contexts to carry data from run to run."""

    clock: ManualClock = field(default_factory=lambda: ManualClock(SLOT))
    web: Web = field(default_factory=HttpWeb)
    files: Files = field(default_factory=FolderFiles)
    targets: Targets = field(default_factory=lambda: UserTargets(Settings(), "default"))
    mailer: Mailer = field(default_factory=Outbox)
    # What would have been sent to Slack and to webhook channels.
    posted: list[Request] = field(default_factory=list)
    model: LanguageModel | None = None
    search: Search | None = None
    secrets: dict[str, str] = field(default_factory=dict)
    revealed: dict[str, str] = field(default_factory=dict)
    agents: list[str] = field(default_factory=list)
    previous: Any = None
    stopping: bool = False
    usage: Usage = field(default_factory=Usage)
    created: list[JsonObject] = field(default_factory=list)
    triggered: list[tuple[str, JsonObject | None]] = field(default_factory=list)
    later: list[tuple[datetime, JsonObject | None]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.records = Records(SqliteStore(":memory:"), self.clock, lambda: token_hex(8))
        self._asked: dict[str, tuple[str, datetime]] = {}

    @cached_property
    def for_channels(self) -> Gateways:
        return _Channels(
            self.clock, ChannelWeb(lambda: self.web, self.posted), self.mailer, self.reveal
        )

    def take_up(self, job: Job) -> None:
        self._job = job
        self._choice = job.agent.model if job.agent else None
        self.budgets = RunBudgets(
            self.records,
            job,
            Quotas(Quota(), Quota()),
            KEPT,
            report=self._count,
            tell=lambda _: None,
            has_lease=lambda _: True,
        )
        self.steps: SavedSteps = StoredSteps(self.records, job, KEPT)
        self.memory = RunMemory(self.records, job, KEPT)
        if job.agent and job.agent.id not in self.agents:
            self.records.save(self.records.put(keys.agent(job.user, job.agent.id), job.agent))
            self.agents.append(job.agent.id)

    def pricing(self, model_name: str | None = None) -> Pricing | None:
        choice = self._choice
        if choice and choice.price and model_name in (None, choice.name):
            return choice.price.cost
        name = model_name or (choice.name if choice else None)
        return listed_pricing(name, None, self.clock.now()) if name else None

    def reveal(self, value: str | SecretRef) -> str:
        if isinstance(value, str):
            return value
        if value.secret not in self.secrets:
            raise SecretMissing(f"secret {value.secret!r} is not set")
        self.revealed[value.secret] = self.secrets[value.secret]
        return self.secrets[value.secret]

    def workspace(self, agent_id: str) -> StoredWorkspace:
        return StoredWorkspace(self.records, "default", agent_id, self.revealed.values())

    def agent_ids(self) -> list[str]:
        return self.agents

    def previous_result(self) -> Any:
        return self.previous

    def stop_requested(self) -> bool:
        return self.stopping

    def set_cleans_up(self, value: bool) -> bool:
        return True

    def create_action(self, action: JsonObject) -> str:
        self.created.append(without_secrets(action, self.revealed))
        return str(action["id"])

    def trigger(self, action_id: str, run_input: JsonObject | None, key: str) -> str:
        self.triggered.append((action_id, hide(run_input, self.revealed.values())))
        return run_id(self.clock.now(), key[:16])

    def run_again(self, when: str | datetime, run_input: JsonObject | None, key: str) -> datetime:
        run = self._job.run_id
        time = time_to_run_again(when, self._job.timezone, None, self.clock.now())
        if run not in self._asked:
            self._asked[run] = key, time
            self.later.append((time, hide(run_input, self.revealed.values())))
        if self._asked[run][0] != key:
            raise Conflict("run_again is allowed once in a run", code="already_asked")
        return self._asked[run][1]

    def remember(self, changes: Mapping[Whose, Edits]) -> None:
        made = {whose: each for whose, each in changes.items() if each}
        self.records.save(*self.memory.writes(made))

    def _count(self, usage: Usage) -> None:
        self.usage += usage


def context(
    *,
    agent: Mapping[str, Any] | None = None,
    input: JsonObject | None = None,
    feedback: Iterable[Mapping[str, Any]] | None = None,
    previous_result: Any = None,
    replies: Iterable[object] | None = None,
    pages: Mapping[str, object] | None = None,
    memory: JsonObject | None = None,
    agent_memory: JsonObject | None = None,
    slot: datetime | None = None,
    attempt: int = 1,
    cancelled: bool = False,
    host: StandInHost | None = None,
    **job_fields: Any,
) -> Context:
    """The context of one attempt, with nothing behind it but memory.

    `agent` has an agent's keys, and each of `feedback` at least a `score`. `replies` are the
    model's answers, in order, and `pages` all that the web has, by URL. Other keywords, such as
    `action_id` and `dry_run`, set the attribute of that name.
    """
    host = host or StandInHost(clock=ManualClock(slot or SLOT))
    host.previous, host.stopping = previous_result, cancelled
    if replies is not None:
        host.model = StandInModel(replies)
    if pages is not None:
        host.web = StandInWeb(pages)
    now = host.clock.now()
    slot = slot or now
    job = Job(
        user="default",
        action_id="action",
        run_id=run_id(slot, "test"),
        handler="test",
        config={},
        input=input or {},
        agent=None if agent is None else Agent.read({"id": "agent", **agent}),
        trigger="schedule",
        slot=slot,
        attempt=attempt,
        last_attempt=attempt >= 3,
        idempotency_key=digest(job_fields.get("action_id"), job_fields.get("run_id"), slot),
        started_at=slot,
        deadline=now + timedelta(minutes=5),
        ends_by=now + timedelta(days=30),
        grant_id="grant",
    )
    job = replace(job, **job_fields)
    job = replace(job, step_keys=job.step_keys or job.idempotency_key)
    host.take_up(job)
    host.remember({"action": _texts(memory), "agent": _texts(agent_memory)})
    ctx = Context(job, host)
    if feedback is not None:
        blank = {"draft_id": "", "title": "", "url": "", "summary": "", "note": "", "at": now}
        ctx.feedback = [Feedback.read({**blank, **each}) for each in feedback]
    return ctx


def _texts(values: JsonObject | None) -> Edits:
    # As changes from some other value, so that they replace what the host has.
    return {key: Edit("0", to_json(value)) for key, value in (values or {}).items()}
