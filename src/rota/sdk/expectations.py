"""Holding a run to its action's `expect`, once its handler has returned."""

import re
from datetime import datetime, timedelta
from typing import Any

from rota.core.entities.definition import UNMET, Expectations
from rota.core.entities.step import RESULT
from rota.core.errors import OverQuota
from rota.core.expressions import TooCostly, holds
from rota.core.payloads import to_json
from rota.core.secrets import hide
from rota.core.text import short_line, shorten
from rota.durable.endings import Fail, TryAgain
from rota.durable.results import UNTYPED
from rota.durable.scopes import StepCall
from rota.durable.steps import Steps
from rota.models.asking import ask
from rota.sdk.runtime import Runtime

# Of the result, and of the document that it names.
MAX_JUDGED_CHARACTERS = 20_000

_TASK = (
    "The data is what one run of this work produced. Answer the question below about it. "
    "Begin with the word yes or no, and then give your reason in one sentence."
)
# It may follow a label, as in "Answer: yes".
_VERDICT = re.compile(r"\W*(?:\w+\W*:\W*)?(yes|true|no|false)\b", re.IGNORECASE)
_VERDICT_TOKENS = 200
_BETWEEN_TRIES = timedelta(minutes=1)


def saved_result(steps: Steps) -> Any:
    """In the handler's place, for a run that has only its judge to hear from."""
    return steps.result(StepCall(steps.root, "step", RESULT, RESULT), steps.saved[RESULT], UNTYPED)


def _save(steps: Steps, result: Any) -> None:
    """So that no retry or wait of the judge's repeats the handler's work."""
    if RESULT not in steps.saved and not steps.is_ending:
        call = StepCall(steps.root, "step", RESULT, RESULT)
        # This finds the changes that were made in place, for the step to keep.
        steps.memories.changes()
        steps.finish(call, steps.begin(call, is_own=False), result, UNTYPED)


def unmet(runtime: Runtime, expect: Expectations, result: Any) -> str | None:
    """The error of a run whose result misses what is expected, or cannot be held to it."""
    try:
        if expect.result and not holds(expect.result, result):
            return f"{UNMET}: expect.result does not hold: {expect.result}"
        if not expect.ask:
            return None
        _save(runtime.steps, result)
        answer = _judgement(runtime, expect.ask, result)
    except (TooCostly, Fail, OverQuota, TryAgain) as error:
        if isinstance(error, TryAgain) and not runtime.steps.is_last_attempt:
            raise TryAgain(f"its result is yet to be judged: {error}", _BETWEEN_TRIES) from None
        return f"its result could not be checked against its `expect`: {error}"
    if (verdict := _VERDICT.match(answer)) and verdict[1].lower() in ("yes", "true"):
        return None
    return f"{UNMET}: to {short_line(expect.ask, 200)!r} the model said: {short_line(answer, 300)}"


def _judgement(runtime: Runtime, question: str, result: Any) -> str:
    texts = {"result": to_json(result)}
    if (name := _document_id(runtime, result)) and (document := runtime.workspace.document(name)):
        texts["document"] = document.content
    hidden = hide(texts, runtime.host.revealed.values())
    data = {key: shorten(text, MAX_JUDGED_CHARACTERS) for key, text in hidden.items()}
    return str(ask(runtime.model, f"{_TASK}\n\n{question}", data, None, _VERDICT_TOKENS, None))


def latest_news(runtime: Runtime, result: Any) -> datetime | None:
    """When the run last delivered or drafted something, in this attempt or an earlier one."""
    job = runtime.job
    if (name := _document_id(runtime, result)) and (document := runtime.workspace.document(name)):
        return document.created_at
    times = [step.finished_at for step in runtime.steps.saved.values() if step.name == "deliver"]
    if job.agent:
        drafts = runtime.workspace.drafts(job.started_at)
        times.append(next((each.created_at for each in drafts if each.run_id == job.run_id), None))
    return max(filter(None, times), default=None)


def _document_id(runtime: Runtime, result: Any) -> str | None:
    """Built-in handlers keep what they write out of their results."""
    match result:
        case {"documentId": str(name)} if runtime.job.agent and name.isalnum() and len(name) < 100:
            return name
    return None
