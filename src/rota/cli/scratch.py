"""`rota run`: the real engine on a store in memory, with handlers called in the main thread.

So the terminal is theirs, for a debugger and for Ctrl-C, and child runs take turns.
"""

import json
import logging
import os
import re
import sys
import threading
import traceback
from bdb import BdbQuit
from collections.abc import Callable, Iterator, Sequence
from contextlib import (
    ExitStack,
    closing,
    contextmanager,
    redirect_stderr,
    redirect_stdout,
    suppress,
)
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any, NoReturn, cast

import typer

import rota
from rota.adapters.clocks import SystemClock
from rota.cli.inputs import json_value
from rota.cli.session import Session
from rota.cli.show import compact, dollars, in_full, seconds, short, status
from rota.cli.terminal import Styled, Terminal, plain
from rota.cli.waiting import INTERRUPTED, LIVE, SeenWaits, on_signals
from rota.client.client import Client
from rota.client.local import Local
from rota.core.entities.action import NEVER
from rota.core.entities.run import Job, Outcome, Run, Usage, WaitingFor
from rota.core.entities.step import Approval, Step
from rota.core.entities.transcript import CallRecord
from rota.core.errors import Invalid, Misconfigured, OverQuota, RotaError
from rota.core.ids import ActionRef, run_id
from rota.core.limits import LONGEST_RUN, LONGEST_TIMEOUT
from rota.core.payloads import JsonObject
from rota.core.secrets import hide
from rota.core.submission import Submission, json_field_names
from rota.core.text import counted
from rota.durable.endings import NoAnswer, Rejected
from rota.engine.ready import due_entries
from rota.ports.host import Gateways
from rota.ports.runner import Supervisor
from rota.ports.runtime import WakeUp
from rota.ports.web import Response
from rota.project.loading import settings_for
from rota.sdk import registry
from rota.sdk.environment import Environment, Striking
from rota.sdk.invoke import invoke
from rota.storage import keys
from rota.storage.steps import StoredSteps
from rota.wiring.app import App
from rota.wiring.engine import Engine
from rota.wiring.host import RunActions, RunHost
from rota.wiring.modules import environment, make_importable

# A poll or a retry waits for the world outside, so it keeps this much of each gap.
LONGEST_GAP_SECONDS = 1
_CHECK_SECONDS = 1
_SHOWN_CHARACTERS = 150
_YES_OR_NO = re.compile(r"(?i)(?:(?P<yes>y|yes)|n|no)(?:[\s,:]+(?P<note>.*))?")
_PLUMBING = rf"{re.escape(str(Path(rota.__file__).parent))}/|<frozen |.*/contextlib\.py"
_ROTAS_FRAMES = re.compile(rf'(?m)^([ |]+)File "(?:{_PLUMBING}).*\n(\1 .*\n)*')


def run_file(
    session: Session,
    file: Path,
    name: str | None,
    config: JsonObject,
    run_input: JsonObject,
    events: list[object] | None,
    usd: float | None,
    *,
    send: bool,
) -> None:
    if not (file.is_file() and file.suffix == ".py"):
        hint = "; name the one in that folder which has the handler" * file.is_dir()
        raise Invalid.at("FILE", f"{file} is not a Python file{hint}")
    folder = settings_for(file := file.resolve(), session.env)
    for finding in folder.findings:
        session.err.line(f"warning: {finding}")
    unset = {name: value for name, value in folder.env.items() if name not in session.env}
    if lacking := (env := environment(unset, session.settings)).read():
        raise lacking[0]
    secrets, clock = list(env.revealed.values()), _Clock()
    settings = replace(session.settings, database=":memory:", table=None)
    with (
        _terminal(session, secrets) as out,
        env.set(),
        closing(Local(settings, creates=False, folder=folder.root, clock=clock)) as local,
    ):
        handler = _chosen(_imported(file, folder.root), name, file)
        registry.defer(folder.handlers)
        app, api = local.app, Client.over(local, session.user)
        app.secrets = App(session.settings).secrets
        _create(api, handler, config, usd)
        run: Run = api.actions.trigger(handler.name, input=run_input, events=events)
        app.runner = scratch = _ScratchRun(app, api, clock, out, env, secrets, send, run)
        run = scratch.see_through()
    session.show(run, _show_ending)
    if run.status != "succeeded":
        raise typer.Exit(INTERRUPTED if scratch.is_interrupted else 1)


@contextmanager
def _terminal(session: Session, secrets: list[str]) -> Iterator[Terminal]:
    """Where the run and its handler print: with no secret, and under `--json` not on stdout."""
    with ExitStack() as undo:
        if session.as_json:
            # For the programs that a handler starts.
            undo.callback(os.close, stdout := os.dup(1))
            undo.callback(os.dup2, stdout, 1)
            os.dup2(2, 1)
        undo.enter_context(redirect_stdout(Striking(session.aside.stream, secrets)))
        undo.enter_context(redirect_stderr(Striking(session.err.stream, secrets)))
        out, log = Terminal(sys.stdout, session.env), logging.getLogger("rota")
        undo.callback(setattr, log, "propagate", log.propagate)
        undo.callback(log.removeHandler, lines := _RunsLog(out))
        log.propagate = False
        log.addHandler(lines)
        logging.getLogger("rota.run").setLevel(logging.INFO)
        yield out


class _RunsLog(logging.Handler):
    def __init__(self, out: Terminal) -> None:
        super().__init__()
        self._out = out
        self.addFilter(logging.Filter("rota.run"))

    def emit(self, record: logging.LogRecord) -> None:
        self._out.text(f"{record.levelname} {self.format(record)}")


def _imported(file: Path, root: Path) -> str:
    """Import a file under the name that `handlers` would give it, and return that."""
    root = next(each for each in (root, *root.parents) if not (each / "__init__.py").exists())
    make_importable(root)
    make_importable(file.parent)
    name = ".".join(file.relative_to(root).with_suffix("").parts)
    try:
        if "." not in file.stem and (found := find_spec(name)) and found.origin == str(file):
            return import_module(name).__name__
        # Such as test.py, whose name another module has.
        spec: Any = spec_from_file_location("__rota_run__", file)
        sys.modules[spec.name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
    except (Exception, SystemExit) as error:
        _show_traceback(error)
        raise Misconfigured(f"{file.name} cannot be imported") from None
    print(f"warning: to be listed in `handlers`, {file.name} needs another name", file=sys.stderr)
    return str(spec.name)


def _chosen(module: str, name: str | None, file: Path) -> registry.Handler:
    if name is not None:
        return registry.find_in_any_case(name)
    if not (names := registry.defined_in(module)):
        raise Invalid.at("FILE", f'{file.name} has no function with @handler("name")')
    if len(names) > 1:
        raise Invalid.at("--handler", f"is needed, to choose among {', '.join(names)}")
    return registry.find(names[0])


def _create(api: Client, handler: registry.Handler, config: JsonObject, usd: float | None) -> None:
    try:
        handler.check_config(config)
    except Invalid as error:
        raise Invalid(*(each.under("--config") for each in error.problems)) from None
    agent = api.agents.create("scratch", budget=None if usd is None else {"usd_per_run": usd}).id
    schedule = {"at": "manual", "timeout": LONGEST_TIMEOUT, "max_duration": LONGEST_RUN}
    name = handler.name
    api.actions.create(name, type=name, schedule=schedule, agent=agent, config=config)


class _Clock:
    """Real time, but for what is skipped."""

    _real = SystemClock()

    def now(self) -> datetime:
        return self._real.now()

    def sleep(self, seconds: float) -> None:
        self._real.sleep(seconds)

    def skip_to(self, time: datetime) -> None:
        self._real = SystemClock(self._real.shift + max(time - self.now(), timedelta(0)))


@dataclass
class _ScratchRun:
    """In a dispatcher's place it wakes what is due, and in a process's it calls the handler."""

    app: Engine
    api: Client
    clock: _Clock
    out: Terminal
    env: Environment
    secrets: list[str]
    send: bool
    _run: Run

    def __post_init__(self) -> None:
        self.is_interrupted = False
        # By the steps shown so far, and by the attempt under way.
        self._usage = self._used = Usage()
        self._waits, self._asleep, self._lock = SeenWaits(), set[ActionRef](), threading.Lock()

    def see_through(self) -> Run:
        """Ctrl-C cancels the run, so that its `on_cancel` is called. A second one leaves."""
        with on_signals(self._interrupt, self._interrupt):
            try:
                self._drive()
            except (KeyboardInterrupt, EOFError):
                self._cancel()
                self._drive()
        return self._latest()

    def run(self, job: Job, supervisor: Supervisor) -> Outcome:
        self._used = Usage()
        host = RunHost(self.app, job, self)
        host.hide_operators(self.env.revealed)
        host.steps = _ShownSteps(self.app, job, partial(self._show_step, job))
        host.actions = _ShownActions(self.app, replace(job, dry_run=True), {}, self.out)
        if not self.send:
            host.for_channels = cast(Gateways, _Unsent(host))
        # Again, since a debugger keeps Ctrl-C for itself once it has been used.
        with _checking(supervisor), on_signals(self._interrupt, self._interrupt):
            outcome = invoke(job, host, on_failure=self._failed)
        if self.is_interrupted:
            self._cancel()
        elif outcome.error and (outcome.kind == "try_again" or job.run_id != self._run.id):
            self.out.line(Styled(f"{job.handler}, attempt {job.attempt}: {outcome.error}", "red"))
        result, error = hide([outcome.result, outcome.error], self.secrets)
        return replace(outcome, result=result, error=error, usage=self._used)

    def stop_requested(self) -> bool:
        return self.is_interrupted

    def report_secret(self, secret: str) -> None:
        self.secrets += [secret] * (secret not in self.secrets)

    def report_usage(self, usage: Usage) -> None:
        with self._lock:
            self._used += usage

    def _failed(self, error: BaseException) -> None:
        """A refusal is no fault in the code, and the run's error says all there is to it."""
        if isinstance(error, BdbQuit):
            self.is_interrupted = True
        elif not isinstance(error, OverQuota | NoAnswer | Rejected):
            _show_traceback(error)

    def _drive(self) -> None:
        while due := next(due_entries(self.app.store, None, NEVER), None):
            ref, gap = keys.action_ref(due.partition), due.wake_at - self.clock.now()
            if gap > timedelta(0):
                if self._latest().status not in LIVE:
                    return
                if approval := next(self.api.approvals.list(limit=1), None):
                    self._ask(approval)
                    continue
                if ref not in self._asleep:
                    self.clock.sleep(min(gap.total_seconds(), LONGEST_GAP_SECONDS))
                self.clock.skip_to(due.wake_at)
            self._asleep.discard(ref)
            if (claim := self.app.worker.claim(WakeUp(ref))) and claim.has_work:
                for run in self.app.worker.carry_out(claim).runs:
                    if run.waiting_for and self._waits.is_new(run):
                        self._meet(ref, run, run.waiting_for)

    def _meet(self, ref: ActionRef, run: Run, wait: WaitingFor) -> None:
        if wait.kind == "sleep":
            self._asleep.add(ref)
        elif wait.kind == "poll":
            self.out.line(Styled(f"  {wait.name}  is being polled", "dim"))
        elif wait.kind == "signal" and wait.name:
            question = f"The signal {wait.name}, as JSON; or nothing, to let it time out: "
            with suppress(EOFError):
                while text := _answer(question):
                    try:
                        self.api.runs.signal(
                            run.action_id, run.id, wait.name, json_value(wait.name, text)
                        )
                        return
                    except RotaError as error:
                        self.out.line(Styled(error.message, "red"))

    def _ask(self, approval: Approval) -> None:
        self.out.heading(approval.question)
        if approval.data is not None:
            self.out.text(in_full(approval.data), indent=2)
        try:
            while not (given := _YES_OR_NO.fullmatch(_answer("Approve? y or n, and any note: "))):
                pass
        except EOFError:
            self.out.line("Nobody answered, so the run is cancelled.")
            raise
        answer = self.api.approvals.approve if given["yes"] else self.api.approvals.reject
        answer(approval.id, note=given["note"] or "")

    def _show_step(self, job: Job, step: Step, calls: Sequence[CallRecord]) -> None:
        spent = sum((call.usage for call in calls), Usage())
        with self._lock:
            self._usage += spent
        took = (step.finished_at - step.started_at).total_seconds() if step.finished_at else None
        words = (
            "skipped" * (step.kind == "sleep"),
            "timed out" if step.timed_out else seconds(took),
            "not sent" * (step.name.startswith("deliver to ") and not self.send),
            short(compact(step.arguments), _SHOWN_CHARACTERS) * bool(step.arguments),
            ", ".join(dict.fromkeys(call.model for call in calls)),
            f"{_cost(spent)}; so far {_cost(self._usage)}" * bool(calls),
        )
        name = step.name if job.run_id == self._run.id else f"{job.handler}: {step.name}"
        said = Styled(f"  {step.error}" if step.error else "", "red")
        self.out.line("  ", Styled(name, "bold"), *(f"  {each}" for each in words if each), said)
        match json.loads(step.result) if step.name == "deliver" else None:
            case {"title": str(title), "content": str(content), "deliveries": deliveries}:
                if not (self.send and deliveries):
                    self.out.text(f"{title}\n\n{content}", indent=4)
                if self.send and not deliveries:
                    self.out.line("warning: it was sent nowhere, as --config has no `deliver`")

    def _latest(self) -> Run:
        return self.api.runs.get(self._run.action_id, self._run.id)

    def _cancel(self) -> None:
        if self._latest().status in LIVE:
            self.api.runs.cancel(self._run.action_id, self._run.id)

    def _interrupt(self) -> NoReturn:
        self.is_interrupted = True
        raise KeyboardInterrupt


@contextmanager
def _checking(supervisor: Supervisor) -> Iterator[None]:
    """Renew the attempt's lease, however long it stands at a breakpoint."""
    ended = threading.Event()

    def check() -> None:
        while not ended.wait(_CHECK_SECONDS):
            supervisor.check()

    (thread := threading.Thread(target=check, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


class _ShownSteps(StoredSteps):
    def __init__(
        self, app: App, job: Job, show: Callable[[Step, Sequence[CallRecord]], None]
    ) -> None:
        super().__init__(app.operations.ledger.records, job, app.history)
        self._show = show

    def save(self, path: str, step: Step) -> Step:
        # A step that failed is saved again, with the calls of all its tries.
        before = self._items.step(path).value or replace(step, calls=(), failures=(), error=None)
        stands, calls = super().save(path, step), step.calls[len(before.calls) :]
        is_failure = step.error != before.error or len(step.failures) > len(before.failures)
        if step.finished_at or calls or is_failure:
            self._show(step, calls)
        return stands


@dataclass(frozen=True)
class _ShownActions(RunActions):
    """With time being skipped, what a run started would never end."""

    out: Terminal

    def create_action(self, action: JsonObject, dry_run: bool) -> str:
        with json_field_names():
            Submission.read(action).definition(self.job.started_at)
        self.out.line(f"  Would create an action: {compact(action)}")
        return str(action["id"])

    def trigger(self, action_id: str, run_input: JsonObject | None, key: str) -> str:
        self.out.line(f"  Would trigger {action_id} with {compact(run_input or {})}")
        return run_id(self.job.started_at, key[:16])


class _Unsent:
    """Stands for every channel, and takes every message."""

    def __init__(self, host: RunHost) -> None:
        self.clock, self.reveal, self.web, self.mailer = host.clock, host.reveal, self, self

    def send(self, message: object) -> Response:
        return Response(status=200, url="", headers={}, body=b"")


def _answer(question: str) -> str:
    """The next line, typed or piped in."""
    print(question, end="", flush=True)
    line = sys.stdin.readline() if sys.stdin else ""
    if not (line and sys.stdin.isatty()):
        print(plain(line.strip()))
    if not line:
        raise EOFError
    return line.strip()


def _show_traceback(error: BaseException) -> None:
    text = _ROTAS_FRAMES.sub("", "".join(traceback.format_exception(error)))
    Terminal(sys.stderr, os.environ).text(text)


def _show_ending(out: Terminal, run: Run) -> None:
    cost = f"  {_cost(run.usage)}" * bool(run.usage.model_calls)
    out.line(status(run.status), cost)
    if said := run.error or run.detail or (run.result is not None and in_full(run.result)):
        out.text(said)


def _cost(usage: Usage) -> str:
    return ", ".join(filter(None, (counted(usage.tokens, "token"), dollars(usage))))
