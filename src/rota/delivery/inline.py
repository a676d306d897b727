"""Two things that writers expect of Markdown and CommonMark lacks.

A bare URL is a link, whatever marks it holds. Emphasis works in scripts that have no spaces.
"""

import re

from markdown_it import MarkdownIt
from markdown_it.common.utils import unescapeAll
from markdown_it.parser_inline import ParserInline
from markdown_it.rules_inline.state_inline import Scanned, StateInline
from markdown_it.token import Token
from markdown_it.utils import EnvType

# Thai, Lao, Myanmar, Khmer, and the letters and punctuation of Chinese, Japanese and Korean.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff\uac00-\ud7af\uff00-\uffef]"
)
# Not inside a word, nor as the value of an HTML attribute.
_SCHEME = re.compile(r"""(?<![a-z0-9])(?<!=["'])https?\Z""", re.IGNORECASE)
_URL_END = (
    r"[\s<>\"`\u00ab\u00bb\u060c\u061f\u0964\u2014\u2018-\u201f\u2026\u3001-\u3004\u3008-\u3011"
    r"\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f]|\*\*|~~"
)
_AFTER_SCHEME = re.compile(rf"://(?:(?!{_URL_END}).)+")
# Where a sentence goes on with no space. After a slash, such letters are a page's name.
_SENTENCE_GOES_ON = re.compile(rf"[ -~]*[a-zA-Z](?={_UNSPACED.pattern})")
_BRACKETS = {")": "(", "]": "["}


class Inline(ParserInline):
    def __init__(self) -> None:
        super().__init__()
        self.ruler.after("text", "bare_url", _bare_url)

    def parse(self, src: str, md: MarkdownIt, env: EnvType, tokens: list[Token]) -> list[Token]:
        state = _State(src, md, env, tokens)
        self.tokenize(state)
        for rule in self.ruler2.getRules(""):
            rule(state)
        return state.tokens


class _State(StateInline):
    def scanDelims(self, start: int, canSplitWord: bool) -> Scanned:  # noqa: N802, N803
        """CommonMark wants a space outside a mark that has punctuation inside it."""
        scanned = super().scanDelims(start, canSplitWord)
        end = start + scanned.length
        before, after = self.src[start - 1 : start], self.src[end : min(end + 1, self.posMax)]
        if canSplitWord and _UNSPACED.search(before + after):
            return Scanned(bool(after.strip()), bool(before.strip()), scanned.length)
        return scanned


def _bare_url(state: StateInline, silent: bool) -> bool:
    """The parser stops at the colon, so the scheme is the end of the text that it has gathered."""
    if silent or state.linkLevel or not state.src.startswith("://", state.pos):
        return False
    scheme = _SCHEME.search(state.pending[-7:])
    found = scheme and _AFTER_SCHEME.match(state.src, state.pos, state.posMax)
    if not (scheme and found):
        return False
    open_marks = "".join(chr(each.marker) for each in state.delimiters[-1:] if each.open)
    rest = _trimmed((_SENTENCE_GOES_ON.match(found[0]) or found)[0], open_marks)
    url = unescapeAll(scheme[0] + rest)
    state.pending = state.pending.removesuffix(scheme[0])
    opening = state.push("link_open", "a", 1)
    opening.attrs, opening.markup = {"href": url}, "linkify"
    state.push("text", "", 0).content = url
    state.push("link_close", "a", -1)
    state.pos += len(rest)
    return True


def _trimmed(url: str, open_marks: str) -> str:
    """Less what belongs to the sentence: its punctuation, and the brackets and marks it opened."""
    depths = dict.fromkeys(_BRACKETS.values(), 0)
    for place, character in enumerate(url):
        if character in depths:
            depths[character] += 1
        elif opening := _BRACKETS.get(character):
            depths[opening] -= 1
            if depths[opening] < 0:
                url = url[:place]
                break
    return url.rstrip(f".,:;!?'*\\{open_marks}")
