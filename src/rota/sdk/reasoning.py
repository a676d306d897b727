"""Taking a model's reasoning out of its reply, where the server has left it in."""

import re

_NAME = r"(?:\w{1,20}:)?(?:think|thinking|thoughts?|reasoning|scratchpad)"
_OPENING = (
    rf"<{_NAME}(?: [^<>\n]{{0,80}})?>|\[THINK\]|◁think▷"
    rf"|<\|(?:{_NAME}|begin_of_thought|START_THINKING)\|>"
    r"|<\|channel\|?>(?:analysis|thought)"
)
_CLOSING = re.compile(
    rf"</{_NAME} ?>|\[/THINK\]|◁/think▷|<\|(?:/{_NAME}|end_of_thought|END_THINKING)\|>"
    r"|\n\.\.\.done thinking\.\n|\[BEGIN FINAL RESPONSE\]"
    # The last is what is left of the mark before it, once a server has dropped special tokens.
    r"|<channel\|>|<\|channel\|>final.{0,40}?<\|message\|>|assistantfinal",
    re.IGNORECASE,
)
_MARK = re.compile(
    rf"(?P<code>^```.*?^```|`[^`\n]+`)|(?P<opening>{_OPENING})|{_CLOSING.pattern}",
    re.DOTALL | re.MULTILINE | re.IGNORECASE,
)
_WRAPPED = re.compile(
    r"(?:<answer>|<output>|<\|begin_of_solution\|>|<\|START_RESPONSE\|>)(.*?)"
    r"(?:</answer>|</output>|<\|end_of_solution\|>|<\|END_RESPONSE\|>)?",
    re.DOTALL,
)


def without_reasoning(reply: str) -> str:
    """A closing mark alone ends reasoning that the chat template opened; one unclosed runs on."""
    kept: list[str] = []
    start = position = 0
    while mark := _MARK.search(reply, position):
        position = mark.end()
        if mark["code"] or _is_mentioned(mark):
            continue
        if mark["opening"]:
            kept.append(reply[start : mark.start()])
            closing = _CLOSING.search(reply, position)
            position = closing.end() if closing else len(reply)
        else:
            kept.clear()
        start = position
    answer = ("".join(kept) + reply[start:]).strip()
    wrapped = _WRAPPED.fullmatch(answer) if start else None
    answer = wrapped[1] if wrapped else answer
    return answer.removesuffix("<|return|>").removesuffix("[END FINAL RESPONSE]").strip()


def _is_mentioned(mark: re.Match[str]) -> bool:
    """Whether the mark stands in quotes or in mid-sentence, as in an answer about such marks."""
    text, (start, end) = mark.string, mark.span()
    around = f"{text[max(0, start - 2) : start]}\0{text[end : end + 2]}"
    return bool(re.match(r"""(?s).?["'(]\0["')]|[\w,] \0(?:[,.;:"]| (?![A-Z]))""", around))
