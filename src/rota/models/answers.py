"""Whether a model's reply is an answer, silence, or neither, as a tool call that went wrong is."""

import logging
import math
import re
from collections.abc import Sequence

from rota.durable.endings import NoAnswer
from rota.models.conversation import AgentModel
from rota.ports.model import Completion, Message, Question, Tool

# A token that is spent and shows nowhere went on a call that the server has dropped.
_UNSEEN_TOKENS = 100
_LONGEST_ANNOUNCEMENT = 300

_DRESS = r"[\s*_`\"'\[\]<>()#.!]{0,20}"
_TOKEN = r"(?i:NO\\?_REPLY)"
_ALONE = re.compile(rf"{_DRESS}(?:NO REPLY|\{{\s*\"\w+\":\s*\"{_TOKEN}\"\s*\}}|){_DRESS}")
_FIRST = re.compile(rf"{_DRESS}{_TOKEN}[*_`\"'\]>]* ?(?:[\r\n:(\u2013\u2014-]|[.!]\s)")
_LAST = re.compile(rf"(?:^|[\n.!?\u3002]){_DRESS}{_TOKEN}{_DRESS}\Z")

_SPECIAL_TOKEN = re.compile(r"<\|\w+\|>|</?s>|<end_of_turn>")
# Code that prose follows is an example, as in an answer about such calls.
_QUOTED = re.compile(r"(?s)```(?:(?!```).)*```(?=\s*\w)|(?<!`)`[^`\n]+`(?!`)")
_MARKUP = re.compile(
    r"<(?:\w+:)?(?:tool_?(?:calls?|use|code)|function_?calls?)>\s*(?:[{\[<`]|\w+\s?[(\n<{]|\Z)"
    r"|<(?:function|invoke)(?:=| name=)|\[TOOL_(?:CALLS|REQUEST)\]|```tool_(?:code|call)"
    r"|<[|\uff5c](?:tool.?call|python_tag|function_call|START_ACTION)|\bto=functions\.",
    re.IGNORECASE,
)
_INTENT = re.compile(
    r"(?i)\b(?:let me(?: now| first)?|I(?:'ll| will) (?:now|first)) "
    r"(?:check|fetch|search|look|call|use|read|try)\b[^.!?\n]*[.:…]*\Z"
)

log = logging.getLogger("rota.run")


def is_silence(answer: str) -> bool:
    """Whether a model says that it has nothing to say, alone or before or after its reasons."""
    return bool(_ALONE.fullmatch(answer) or _FIRST.match(answer) or _LAST.search(answer[-100:]))


def real_reply(
    model: AgentModel,
    system: str,
    messages: Sequence[Message],
    tools: Sequence[Tool] | None = None,
    *,
    max_tokens: int,
    timeout: float = math.inf,
) -> Completion:
    """Tool calls, an answer or silence. Any other reply is sent back once, and then fails.

    `tools` is None unless the model works as an agent, which has been told how to keep silent.
    """
    question = Question(system, messages, tools or (), timeout, max_tokens=max_tokens)
    first = model.converse(question)
    if (flaw := _flaw(first, tools)) is None:
        return first
    log.warning("The model is asked again, since its reply %s.", flaw)
    instead = "Make a proper call of a tool, or give" if tools else "You have no tools. Give"
    advice = f"That reply {flaw}. {instead} your answer, or NO_REPLY if there is nothing to tell."
    second = model.send_back(question, first, advice)
    if flaw := _flaw(second, tools):
        raise NoAnswer(f"the model twice gave no real answer: its reply {flaw}")
    return second


def _flaw(reply: Completion, tools: Sequence[Tool] | None) -> str | None:
    if reply.tool_calls:
        return None
    if reply.stop == "malformed":
        return "was malformed"
    unseen = 0 if reply.reasoned else (reply.output_tokens or 0) - len(reply.text.encode())
    if reply.stop == "cut_short" and (reply.lost_calls or (tools and unseen > _UNSEEN_TOKENS)):
        return "was cut off at max_tokens, in a tool call"
    prose = _QUOTED.sub("", reply.text)
    if _MARKUP.search(prose) or (tools and _spells_a_call(prose, tools)):
        return "had a tool call as text, which calls nothing"
    if not _SPECIAL_TOKEN.sub("", reply.text).strip(". \n"):
        return "was empty" if reply.text or reply.reasoned or tools is not None else None
    is_announcement = len(prose) < _LONGEST_ANNOUNCEMENT and _INTENT.search(prose)
    return "only announced a tool call" if tools and is_announcement else None


def _spells_a_call(prose: str, tools: Sequence[Tool]) -> bool:
    """As JSON, as Python or in the style of ReAct, for a tool that it was offered."""
    name = "|".join(re.escape(tool.name) for tool in tools)
    forms = (
        rf'"(?:name|tool|function|action)":\s*"(?:{name})",\s*"(?:arg|param|input|\w+_input)',
        rf'"(?:arguments|parameters)":.{{0,2000}}?"name":\s*"(?:{name})"',
        rf"^\[?(?:{name})\((?:\w+ ?=|[\"'{{)])",
        rf"^Action: (?:{name})\s+Action Input:",
    )
    return bool(re.search("|".join(forms), prose, re.MULTILINE))
