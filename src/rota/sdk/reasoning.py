"""Taking a model's reasoning out of its reply, where the server has left it in."""

import re

_NAME = r"(?:\w{1,20}:)?(?:think|thinking|thoughts?|reasoning|scratchpad)"
_OPENING = (
    rf"<{_NAME}>|\[THINK\]|◁think▷|<\|(?:begin_of_thought|START_THINKING)\|>"
    r"|<\|channel\|?>(?:analysis|thought)"
)
_CLOSING = re.compile(
    rf"</{_NAME}>|\[/THINK\]|◁/think▷|<\|(?:end_of_thought|END_THINKING)\|>"
    r"|<channel\|>|<\|channel\|>final.{0,40}?<\|message\|>",
    re.IGNORECASE,
)
_MARK = re.compile(
    rf"(?P<code>^```.*?^```|`[^`\n]+`)|(?P<opening>{_OPENING})|{_CLOSING.pattern}",
    re.DOTALL | re.MULTILINE | re.IGNORECASE,
)
_WRAPPED = re.compile(
    r"(?:<answer>|<\|begin_of_solution\|>|<\|START_RESPONSE\|>)(.*?)"
    r"(?:</answer>|<\|end_of_solution\|>|<\|END_RESPONSE\|>)?",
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
    return (wrapped[1] if wrapped else answer).removesuffix("<|return|>").strip()


def _is_mentioned(mark: re.Match[str]) -> bool:
    """Whether the mark stands in quotes or in mid-sentence, as in an answer about such marks."""
    text, (start, end) = mark.string, mark.span()
    before, after = text[max(0, start - 2) : start], text[end : end + 1]
    return bool(re.fullmatch(r"""(?s).?["'(]["')]|[\w,] [ ,.;:"]""", before + after))
