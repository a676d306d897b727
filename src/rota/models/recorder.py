"""Putting a run's model calls in their stored form, with no secret, and no message twice."""

import threading
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

from rota.core.entities.transcript import (
    CallRecord,
    Earlier,
    Repeated,
    Returned,
    Said,
    ToolUse,
    Transcript,
)
from rota.core.ids import digest
from rota.core.limits import MAX_ERROR_BYTES, MAX_TRANSCRIPT_CHARACTERS
from rota.core.payloads import clip, to_json
from rota.core.secrets import hide
from rota.core.text import well_formed
from rota.core.values import replace
from rota.durable.steps import Steps

# The step that has returned a tool's result is looked for among so many of the latest.
_RECENT_STEPS = 50
_SHORTEST_REFERRED_TO = 50


class Recorder:
    """A call refers only to calls that are saved already, since any other may never be."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._lock = threading.RLock()
        self.earlier = Earlier()
        self._read = self._number = self._size = 0
        self._transcript = Transcript(each.result for each in list(steps.saved.values()))
        # Where a message is, in the latest call that has a part of its prompt begin with it.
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
        self.earlier.note(call)

    def _catch_up(self) -> None:
        new = self._steps.past.calls[self._read :]
        self._read += len(new)
        for call in sorted(new, key=lambda each: each.number):
            place, places = 0, dict[Said, tuple[str, int]]()
            for part in filter(None, self._transcript.add(call)):
                places.setdefault(part[0], (call.id, place))
                place += len(part)
            self._places |= places

    def _shortened(self, prompt: Sequence[Said]) -> Iterator[Said | Repeated | Returned]:
        done = 0
        while done < len(prompt):
            said, length = self._without_secrets(prompt[done]), 1
            if place := self._places.get(said):
                call, start = place
                theirs = self._transcript.messages[call][start + 1 :]
                length += sum(takewhile(bool, map(self._is_same, theirs, prompt[done + 1 :])))
                yield Repeated(call, start, start + length)
            else:
                yield self._returned(said) or self._within_limit(said)
            done += length

    def _is_same(self, stored: Said, said: Said) -> bool:
        return stored is said or stored == said or stored == self._without_secrets(said)

    def _returned(self, said: Said) -> Returned | None:
        if said.role != "tool" or len(said.text) < _SHORTEST_REFERRED_TO:
            return None
        with self._steps.lock:
            recent = [
                each.result for each in islice(reversed(self._steps.saved.values()), _RECENT_STEPS)
            ]
        result = to_json(said.text)
        return self._transcript.refer_to(result, said.answers) if result in recent else None

    def _within_limit(self, said: Said) -> Said:
        if self._size + said.size <= MAX_TRANSCRIPT_CHARACTERS:
            return said
        why = f"[not kept: a run's transcript holds {MAX_TRANSCRIPT_CHARACTERS:,} characters]"
        return replace(said.cut_to(0), text=why)

    def _without_secrets(self, said: Said) -> Said:
        calls = (ToolUse(*map(self._text, vars(each).values())) for each in said.tool_calls)
        role, text, answers = map(self._text, (said.role, said.text, said.answers))
        struck = Said(role, text, tuple(calls), answers)
        # The next turn sends the same object, which is then known without being compared.
        return said if struck == said else struck

    def _text(self, text: str) -> str:
        struck: str = hide(well_formed(text), list(self._steps.host.revealed.values()))
        return struck


def _last_answers(prompt: Sequence[Said]) -> Iterator[str]:
    for said in reversed(prompt):
        if said.role == "assistant":
            return
        if said.answers:
            yield said.answers
