"""What a model's text is: reasoning, an answer, silence, or a tool call that went wrong."""

import re
from collections.abc import Sequence

from rota.ports.model import Completion, Tool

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

_NAME = r"(?:\w{1,20}:)?(?:think|thinking|thoughts?|reasoning|scratchpad)"
_OPENING = (
    rf"<{_NAME}(?: [^<>\n]{{0,80}})?>|\[THINK\]|◁think▷"
    rf"|<\|(?:{_NAME}|begin_of_thought|START_THINKING)\|>"
    r"|<\|channel\|?>(?:analysis|thought)"
)
_CLOSING = re.compile(
    rf"</{_NAME} ?>|\[/THINK\]|◁/think▷|<\|(?:/{_NAME}|end_of_thought|END_THINKING)\|>"
    r"|\n\.\.\.done thinking\.\n|\[BEGIN FINAL RESPONSE\]"
    # The last is what is left of the tag before it, once a server has dropped special tokens.
    r"|<channel\|>|<\|channel\|>final.{0,40}?<\|message\|>|assistantfinal",
    re.IGNORECASE,
)
_TAG = re.compile(
    rf"(?P<code>^```.*?^```|`[^`\n]+`)|(?P<opening>{_OPENING})|{_CLOSING.pattern}",
    re.DOTALL | re.MULTILINE | re.IGNORECASE,
)
_WRAPPED = re.compile(
    r"(?:<answer>|<output>|<\|begin_of_solution\|>|<\|START_RESPONSE\|>)(.*?)"
    r"(?:</answer>|</output>|<\|end_of_solution\|>|<\|END_RESPONSE\|>)?",
    re.DOTALL,
)


def is_silence(answer: str) -> bool:
    """Whether a model says that it has nothing to say, alone or before or after its reasons."""
    return bool(_ALONE.fullmatch(answer) or _FIRST.match(answer) or _LAST.search(answer[-100:]))


def without_reasoning(reply: str) -> str:
    """A closing tag alone ends reasoning that the chat template opened; one unclosed runs on."""
    kept: list[str] = []
    start = position = 0
    while tag := _TAG.search(reply, position):
        position = tag.end()
        if tag["code"] or _is_mentioned(tag):
            continue
        if tag["opening"]:
            kept.append(reply[start : tag.start()])
            closing = _CLOSING.search(reply, position)
            position = closing.end() if closing else len(reply)
        else:
            kept.clear()
        start = position
    answer = ("".join(kept) + reply[start:]).strip()
    wrapped = _WRAPPED.fullmatch(answer) if start else None
    answer = wrapped[1] if wrapped else answer
    return answer.removesuffix("<|return|>").removesuffix("[END FINAL RESPONSE]").strip()


def _is_mentioned(tag: re.Match[str]) -> bool:
    """Whether the tag stands in quotes or in mid-sentence, as in an answer about such tags."""
    text, (start, end) = tag.string, tag.span()
    around = f"{text[max(0, start - 2) : start]}\0{text[end : end + 2]}"
    return bool(re.match(r"""(?s).?["'(]\0["')]|[\w,] \0(?:[,.;:"]| (?![A-Z]))""", around))


def flaw_of(reply: Completion, tools: Sequence[Tool] | None) -> str | None:
    """Why a reply is no real one. `tools` is None unless the model works as an agent."""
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
