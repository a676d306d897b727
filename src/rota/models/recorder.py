"""Putting a run's model calls in their stored form, and what later calls learn from those."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import astuple

from rota.core.entities.transcript import CallRecord, Repeated, Said, ToolUse
from rota.core.ids import digest
from rota.core.limits import MAX_ERROR_BYTES, MAX_TRANSCRIPT_CHARACTERS
from rota.core.payloads import clip
from rota.core.secrets import hide
from rota.core.text import well_formed
from rota.core.values import replace
from rota.durable.steps import Steps


class Recorder:
    """A call refers only to calls that are saved already, since any other may never be."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._lock = threading.RLock()
        # By the digest of a prompt's turns; and by a reply's id, all and those still being written.
        self.measured: dict[str, CallRecord] = {}
        self.replies: dict[str, CallRecord] = {}
        self.held: dict[str, CallRecord] = {}
        self._read = self._number = self._size = 0
        self._messages: dict[str, list[Said]] = {}
        # Where each message is, in the latest call that has it.
        self._places: dict[Said, tuple[str, int]] = {}
        for call in sorted(steps.past.calls, key=lambda each: each.number):
            self._note(call)

    def stored(self, call: CallRecord, prompt: Sequence[Said]) -> CallRecord:
        job = self._steps.job
        with self._lock:
            self._catch_up()
            keeps_prompt = not job.agent or job.agent.keep_prompts
            call = replace(
                call,
                id=digest(job.run_id, job.attempt, job.deadline, self._number, length=10),
                number=self._number + 1,
                prompt=tuple(self._shortened(prompt)) if keeps_prompt else (),
                reply=call.reply and self._within_limit(self._without_secrets(call.reply)),
                answers=tuple(map(self._text, _last_answers(prompt))),
                error=call.error and clip(self._text(call.error), MAX_ERROR_BYTES),
            )
            self._note(call)
            return call

    def _note(self, call: CallRecord) -> None:
        self._number = call.number
        self._size += call.size
        if call.measured:
            self.measured[call.measured[0]] = call
        self.held.pop(call.reply_id, None)
        if call.reply_id:
            (self.held if call.hold else self.replies)[call.reply_id] = call

    def _catch_up(self) -> None:
        new = self._steps.past.calls[self._read :]
        self._read += len(new)
        for call in sorted(new, key=lambda each: each.number):
            whole = self._messages[call.id] = call.messages(self._messages)
            self._places |= {each: (call.id, n) for n, each in reversed(list(enumerate(whole)))}

    def _shortened(self, prompt: Sequence[Said]) -> list[Said | Repeated]:
        parts: list[Said | Repeated] = []
        for said in map(self._without_secrets, prompt):
            last = parts[-1] if parts else None
            if isinstance(last, Repeated) and self._follows(last) == [said]:
                parts[-1] = last._replace(end=last.end + 1)
            elif place := self._places.get(said):
                parts.append(Repeated(*place, place[1] + 1))
            else:
                parts.append(self._within_limit(said))
        return parts

    def _follows(self, part: Repeated) -> list[Said]:
        return self._messages[part.call][part.end : part.end + 1]

    def _within_limit(self, said: Said) -> Said:
        if self._size + said.size <= MAX_TRANSCRIPT_CHARACTERS:
            return said
        why = f"[not kept: a run's transcript holds {MAX_TRANSCRIPT_CHARACTERS:,} characters]"
        return replace(said.cut_to(0), text=why)

    def _without_secrets(self, said: Said) -> Said:
        if said in self._places:
            return said
        calls = (ToolUse(*map(self._text, astuple(each))) for each in said.tool_calls)
        role, text, answers = map(self._text, (said.role, said.text, said.answers))
        return Said(role, text, tuple(calls), answers)

    def _text(self, text: str) -> str:
        struck: str = hide(well_formed(text), list(self._steps.host.revealed.values()))
        return struck


def _last_answers(prompt: Sequence[Said]) -> Iterator[str]:
    for said in reversed(prompt):
        if said.role == "assistant":
            return
        if said.answers:
            yield said.answers
