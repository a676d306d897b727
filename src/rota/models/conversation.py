"""A turn of a conversation with the agent's model, within the run's budgets and its deadline."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from rota.core.entities.agent import REASONING_TOKENS
from rota.core.entities.budget import (
    TOKENS_AROUND_TURN,
    TOKENS_OF_PREAMBLE,
    TOKENS_OF_TOOL_PREAMBLE,
)
from rota.core.entities.transcript import Said
from rota.core.payloads import to_json
from rota.core.text import well_formed
from rota.durable.endings import NoAnswer, TryAgain
from rota.models.answers import flaw_of, without_reasoning
from rota.models.meter import Meter, MeteredBlock, ModelCall
from rota.ports.host import SecretMissing
from rota.ports.model import (
    ChatMessage,
    Completion,
    LanguageModel,
    ModelError,
    ModelMessage,
    Question,
    Tool,
)

SHORTEST_CALL_SECONDS = 2
# A third of the time left, within these bounds, is kept for finishing without the model.
LEAST_SPARE_SECONDS, MOST_SPARE_SECONDS = 3, 30

NO_MODEL = (
    "no model is set: give the agent a `model`, or set ROTA_MODEL to bedrock:ID, anthropic:NAME, "
    "or openai:NAME with ROTA_MODEL_URL"
)


log = logging.getLogger("rota.run")


class AgentModel:
    """The agent's model, else the stack's. Its turns are metered, and are no steps by themselves.

    A turn raises `OverBudget`; `TryAgain`, for a passing failure while the run has attempts left;
    or `NoAnswer`, which fails the run unless it is caught.
    """

    def __init__(self, meter: Meter) -> None:
        self.steps = meter.steps
        self._meter = meter
        # What the model's reasoning last proved to need, so that it is not cut off at every turn.
        self._reasoning_room = 0

    @property
    def is_set(self) -> bool:
        """One that is set wrongly counts, so that asking can say so."""
        try:
            return self.steps.host.model is not None
        except (ModelError, SecretMissing):
            return True

    def converse(self, question: Question, *, more_room: bool = False) -> Completion:
        """A reply with `max_tokens` for its answer, and as many more as its reasoning needs.

        To go on, append it to the turns, and then a `ToolResult` for each of its `tool_calls`.
        """
        model, host, max_tokens = self._model(), self.steps.host, question.max_tokens
        size, taken = _measured(question.system, question.turns, question.tools)
        rooms = self._rooms(more_room)
        limits = (max_tokens + room for room in rooms)
        calls = self._meter.calls(host.model_name, taken, limits, host.pricing(), least=max_tokens)
        for room, call in zip(rooms, calls, strict=True):
            call.prompt = [Said("system", question.system), *(each.said for each in question.turns)]
            seconds = self._seconds(question.seconds)
            with call, MeteredBlock(is_paid=True).entered():
                limit, seconds = call.output_tokens, min(seconds, self.steps.seconds_left() - 1)
                try:
                    reply = model.complete(replace(question, max_tokens=limit, seconds=seconds))
                except ModelError as error:
                    raise self._failure(error, call) from error
                call.notes["reply"] = reply.said
                if (reply.input_tokens, reply.output_tokens, reply.billed) != (None, None, None):
                    call.reported(reply)
            reply = _cleaned(reply, size)
            if reply.text or reply.stop != "cut_short":
                self._reasoning_room = room
            if not _lacked_room(reply, max_tokens):
                break
        if reply.stop == "cut_short" and not reply.text:
            raise NoAnswer(f"the model used its {limit:,} tokens before it began to answer")
        return reply

    def real_reply(self, question: Question, *, is_agent: bool = False) -> Completion:
        """Tool calls, an answer or silence. Any other reply is sent back once, and then fails.

        A model that `is_agent` has been told how to keep silent.
        """
        tools = question.tools if is_agent else None
        if (flaw := flaw_of(reply := self.converse(question), tools)) is None:
            return reply
        log.warning("The model is asked again, since its reply %s.", flaw)
        instead = "Make a proper call of a tool, or give" if tools else "You have no tools. Give"
        advice = (
            f"That reply {flaw}. {instead} your answer, or NO_REPLY if there is nothing to tell."
        )
        if flaw := flaw_of(reply := self.send_back(question, reply, advice), tools):
            raise NoAnswer(f"the model twice gave no real answer: its reply {flaw}")
        return reply

    def send_back(self, question: Question, reply: Completion, advice: str) -> Completion:
        """Another reply, in place of one that cannot be used."""
        repair = ChatMessage("assistant", reply.text or "(nothing)"), ChatMessage("user", advice)
        question = replace(question, turns=[*question.turns, *repair])
        return self.converse(question, more_room=reply.stop == "cut_short")

    def _model(self) -> LanguageModel:
        try:
            model = self.steps.host.model
        except (ModelError, SecretMissing) as error:
            raise NoAnswer(f"the model cannot be used: {error}") from error
        if model is None:
            raise NoAnswer(NO_MODEL)
        return model

    def _rooms(self, more_room: bool) -> list[int]:
        """The amounts of reasoning to allow for, in turn."""
        choice = (agent := self.steps.job.agent) and agent.model
        asked = REASONING_TOKENS[choice.reasoning] if choice and choice.reasoning else 0
        least = max(asked, self._reasoning_room)
        rooms = [each for each in REASONING_TOKENS.values() if each >= least]
        return rooms[more_room and len(rooms) > 1 :]

    def _seconds(self, timeout: float) -> float:
        left = self.steps.seconds_left()
        seconds = left - min(max(left / 3, LEAST_SPARE_SECONDS), MOST_SPARE_SECONDS)
        if seconds < SHORTEST_CALL_SECONDS:
            raise NoAnswer("too little of the run's time was left to ask the model")
        return min(seconds, timeout)

    def _failure(self, error: ModelError, call: ModelCall) -> Exception:
        if not error.billed:
            call.unused()
        if error.transient and not self.steps.is_last_attempt:
            return TryAgain(f"the model failed: {error}", error.after)
        return NoAnswer(f"the model failed: {error}")


def _lacked_room(reply: Completion, max_tokens: int) -> bool:
    # At some four bytes a token, an answer that long was cut for its own length.
    is_short = len(reply.text.encode()) < 3 * max_tokens
    return reply.stop == "cut_short" and (not reply.text or (reply.reasoned and is_short))


def most_input_tokens(
    system: str, messages: Sequence[ModelMessage], tools: Sequence[Tool] = ()
) -> int:
    """An upper bound that needs no tokenizer, since no token is shorter than a byte.

    The part of a conversation that an earlier call held counts for what that call reported.
    """
    return _measured(system, messages, tools)[1]


def _measured(
    system: str, messages: Sequence[ModelMessage], tools: Sequence[Tool]
) -> tuple[int, int]:
    """A prompt's size, and the most tokens that it can take."""
    opening = system + to_json(list(map(vars, tools))) if tools else system
    size = TOKENS_OF_PREAMBLE + TOKENS_AROUND_TURN + len(opening.encode(errors="replace"))
    size += TOKENS_OF_TOOL_PREAMBLE * bool(tools)
    size = before = size + sum(TOKENS_AROUND_TURN + each.size for each in messages)
    for message in reversed(messages):
        before -= TOKENS_AROUND_TURN + message.size
        if (
            isinstance(message, Completion)
            and message.input_tokens
            and message.prompt_size == before
        ):
            return size, size - before + message.input_tokens
    return size, size


def _cleaned(reply: Completion, prompt_size: int) -> Completion:
    if reply.stop == "refused":
        raise NoAnswer("the model refused to answer")
    whole = well_formed(reply.text).strip()
    text = without_reasoning(whole)
    reasoned = reply.reasoned or text != whole
    return replace(reply, text=text, reasoned=reasoned, prompt_size=prompt_size)
