"""Markdown as tokens that are safe to render, and those as flat lines or as Markdown again.

They have no HTML, no images, and only links that show where they lead.

A bare URL is a link, whatever marks it holds. Emphasis works in scripts that have no spaces.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote, unquote, urlsplit

from markdown_it import MarkdownIt
from markdown_it.common.utils import unescapeAll
from markdown_it.parser_inline import ParserInline
from markdown_it.rules_inline.state_inline import Scanned, StateInline
from markdown_it.token import Token
from markdown_it.utils import EnvType

from rota.core.text import one_line, shorten, visible
from rota.delivery.markdown import MAX_URL_CHARACTERS, Message, destination, escaped, safe_url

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

# Dots have too many look-alikes to list, so any sign outside ASCII counts but a dash or a quote,
# as do the letters and digits that are drawn as one. A false alarm only shows a host.
_DOT = r"\.|[^\w\s\x00-\x7f\u2010-\u201f]|[\u0660\u06f0\u1427\ua4f8\ua78f]"
_ADDRESS = re.compile(rf"://|.(?:{_DOT}| \. )[^\W\d_]{{2}}|\d(?:(?:{_DOT})\d{{1,3}}){{3}}")
_NAMED_HOST = re.compile(r"(?:https?://)?(?:www\.)?([^\s/?#:]+)(?::\d+)?(?:[/?#]\S*)?")
# Accents, controls, invisible marks, and spaces that may be too thin to see.
_IGNORED = ("Mn", "Me", "Cc", "Cf", "Cn", "Zs")
# How far a name is followed past the ends of a label.
NEARBY_CHARACTERS = 64

# Each "[" costs the parser a search. Past this many, links are left as they were written.
MAX_BRACKETS = 2000

MAX_COLUMN_LABEL = 40
MAX_INDENT_LEVELS = 6

# How HTML, an autolink, a link's definition and a character's number begin.
_MARKUP = re.compile(r"<[^\s\d=]|\]:|&#")
# Code with these is written as text, so that nothing depends on where a renderer ends it.
_UNFIT_FOR_CODE = re.compile(rf"[`|]|\]\(|{_MARKUP.pattern}")
_RULES = {"text-align:left": ":--", "text-align:center": ":-:", "text-align:right": "--:"}


class _InlineParser(ParserInline):
    def __init__(self) -> None:
        super().__init__()
        self.ruler.after("text", "bare_url", _bare_url)

    def parse(self, src: str, md: MarkdownIt, env: EnvType, tokens: list[Token]) -> list[Token]:
        state = _InlineState(src, md, env, tokens)
        self.tokenize(state)
        for rule in self.ruler2.getRules(""):
            rule(state)
        return state.tokens


class _InlineState(StateInline):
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
    for index, character in enumerate(url):
        if character in depths:
            depths[character] += 1
        elif opening := _BRACKETS.get(character):
            depths[opening] -= 1
            if depths[opening] < 0:
                url = url[:index]
                break
    return url.rstrip(f".,:;!?'*\\{open_marks}")


def _hidden_host(url: str, label: str, before: str, after: str) -> str | None:
    """The URL's host, if the label seems to name another: alone, or with the text it touches."""
    host = _host(url)
    named = _NAMED_HOST.fullmatch(label.strip().lower())
    if host is None or (named and named[1] == host.removeprefix("www.")):
        return None
    seen = before.rpartition(" ")[2] + label + after.partition(" ")[0]
    kept = (each for each in seen if each == " " or unicodedata.category(each) not in _IGNORED)
    return host if _ADDRESS.search(unicodedata.normalize("NFKC", "".join(kept))) else None


def _host(url: str) -> str | None:
    """In ASCII, where no letter of another alphabet can pass for a Latin one."""
    try:
        host = urlsplit(url.replace("\\", "%5C")).hostname
    except ValueError:
        return None
    if not host or len(host) > MAX_URL_CHARACTERS:
        return None
    return ".".join(
        quote(part, safe=":") if part.isascii() else f"xn--{quote(part.encode('punycode'))}"
        for part in unquote(host).split(".")
    )


class _SafeParser(MarkdownIt):
    def __init__(self, *without: str) -> None:
        super().__init__("js-default", {"breaks": True})
        self.inline = _InlineParser()
        self.disable(without)

    def validateLink(self, url: str) -> bool:  # noqa: N802
        """Accept all, so that an unsafe link leaves its label behind rather than its source."""
        return True


# Without references, a short text cannot repeat a long URL ten thousand times.
PARSER = _SafeParser("reference")
_LINKLESS = _SafeParser("reference", "link", "image", "bare_url")


def parse(message: Message) -> list[Token]:
    """The message's body, less a first heading that only repeats its title."""
    tokens = _safe_tokens(visible(message.markdown))
    has_heading = tokens and tokens[0].type == "heading_open"
    if has_heading and one_line(_words(tokens[1])) == one_line(message.title):
        return tokens[3:]
    return tokens


def _safe_tokens(source: str) -> list[Token]:
    """A token's `info` is "host" if it was added, and "plain" for a `[label](url)` that is kept."""
    brackets = source.count("[") - source.replace("\\\\", "").count("\\[")
    tokens = (PARSER if brackets <= MAX_BRACKETS else _LINKLESS).parse(source)
    for token in tokens:
        if token.children:
            token.children = list(_made_safe([*map(_as_seen, token.children)]))
    return tokens


def _as_seen(token: Token) -> Token:
    if token.type == "image":
        token = Token("text", "", 0, content=_words(token))
    # Again, since a character reference such as &#x202e; is only now a character.
    token.content = " " if token.tag == "br" else visible(token.content)
    return token


def _made_safe(inline: Sequence[Token]) -> Iterator[Token]:
    words = "".join(token.content for token in inline)
    # An autolink may stand inside another link's label; only the outer one is kept.
    depth = start = end = 0
    href, url = "", None
    for token in inline:
        end += len(token.content)
        if token.type == "link_open":
            depth += 1
            if depth == 1:
                start, href = end, str(token.attrs["href"])
                if url := safe_url(href):
                    info = "" if token.markup or "title" in token.attrs else "plain"
                    yield Token("link_open", "a", 1, attrs={"href": url}, info=info)
        elif token.type == "link_close":
            depth -= 1
            if depth == 0:
                if url:
                    yield token
                before = words[max(0, start - NEARBY_CHARACTERS) : start]
                after = words[end : end + NEARBY_CHARACTERS]
                if host := _hidden_host(href, words[start:end], before, after):
                    yield Token("text", "", 0, content=f" ({host})", info="host")
        else:
            yield token


def _words(token: Token) -> str:
    return token.content if token.children is None else "".join(map(_words, token.children))


LineKind = Literal["text", "heading", "code"]


@dataclass(frozen=True)
class TextSpan:
    text: str
    styles: frozenset[str] = frozenset()  # HTML's names: strong, em, s, code
    url: str | None = None


@dataclass(frozen=True)
class TextLine:
    """With no spans, a blank line."""

    spans: Sequence[TextSpan] = ()
    kind: LineKind = "text"
    indent: str = ""  # spaces, and a list item's marker
    quoted: bool = False


def lines(tokens: Sequence[Token]) -> list[TextLine]:
    walk = _Walk()
    for token in tokens:
        walk.take(token)
    return walk.lines[:-1]


class _Walk:
    """Flattens tokens into lines, for a channel that has no blocks."""

    def __init__(self) -> None:
        self.lines: list[TextLine] = []
        self._inside: list[str] = []
        self._marker = ""
        self._labels: list[str] = []
        self._cells: list[list[TextSpan]] = []

    def take(self, token: Token) -> None:
        if token.nesting > 0:
            self._open(token)
        elif token.nesting < 0:
            self._close()
        elif "tr" in self._inside:
            self._cells += _lines_of_spans(token)
        elif token.type == "inline":
            for spans in _lines_of_spans(token):
                self._add(spans, "heading" if self._inside[-1].startswith("h") else "text")
        elif token.type == "hr":
            self._add([TextSpan("———")])
        else:
            self._add([TextSpan(token.content.rstrip("\n"))], "code")
        if not self._inside:
            self.lines.append(TextLine())

    def _open(self, token: Token) -> None:
        self._inside.append(token.tag)
        if token.tag == "li":
            self._marker = f"{token.info}. " if token.info else "• "

    def _close(self) -> None:
        tag = self._inside.pop()
        if tag == "tr":
            cells, self._cells = self._cells, []
            if "thead" in self._inside:
                self._labels = ["".join(span.text for span in cell) for cell in cells]
            else:
                self._marker = "• "
                self._add(list(_row(self._labels, cells)))

    def _add(self, spans: list[TextSpan], kind: LineKind = "text") -> None:
        depth = min(self._inside.count("li"), MAX_INDENT_LEVELS)
        indent = "    " * (depth - 1) + (self._marker or "   " * bool(depth))
        self.lines.append(TextLine(spans, kind, indent, "blockquote" in self._inside))
        self._marker = ""


def _lines_of_spans(inline: Token) -> list[list[TextSpan]]:
    """A table's cell has one."""
    found: list[list[TextSpan]] = [[]]
    url, styles = None, frozenset[str]()
    for token in inline.children or ():
        if token.tag == "a":
            url = str(token.attrs["href"]) if token.attrs else None
        elif token.nesting:
            styles = styles | {token.tag} if token.nesting > 0 else styles - {token.tag}
        elif token.tag == "br":
            found.append([])
        elif token.content:
            own = styles | {"code"} if token.tag == "code" else styles
            found[-1].append(TextSpan(token.content.replace("\n", " "), own, url))
    return found


def _row(labels: Sequence[str], cells: Sequence[list[TextSpan]]) -> Iterator[TextSpan]:
    """A table's row as words, since columns do not survive a proportional font."""
    filled = [(label, cell) for label, cell in zip(labels, cells, strict=True) if cell]
    for index, (label, cell) in enumerate(filled):
        if index:
            yield TextSpan(" · ")
        if label:
            yield TextSpan(f"{shorten(label, MAX_COLUMN_LABEL)}: ")
        yield from cell


def safe_markdown(source: str) -> str:
    """As it was written if that is harmless, and else written afresh from its safe tokens."""
    source = visible(source)
    tokens = _safe_tokens(source)
    notes = [child.info for token in tokens for child in token.children or ()]
    has_only_plain_links = source.count("](") == notes.count("plain") and "host" not in notes
    if has_only_plain_links and not _MARKUP.search(source):
        return source
    writer = _Writer()
    for token in tokens:
        writer.take(token)
    return "\n".join(writer.lines).rstrip() + "\n"


class _Writer:
    """Writes safe tokens as Markdown again."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._margins: list[str] = []
        self._text = ""
        self._rule = ""

    def take(self, token: Token) -> None:
        if token.nesting > 0:
            self._open(token)
            return
        if token.nesting < 0:
            self._close(token.tag)
        elif token.type == "inline":
            self._text += "".join(_inline(token.children or ()))
        elif token.type == "hr":
            self._add("___")
        else:
            fence = "`" + max(["``", *re.findall("`+", token.content)], key=len)
            language = token.info if token.info.isalnum() else ""
            self._add(fence + language, *token.content.removesuffix("\n").split("\n"), fence)
        is_apart = token.tag in ("p", "blockquote", "table") and not token.hidden
        if (is_apart or token.level == 0) and self.lines[-1:] != [""]:
            self._add("")

    def _open(self, token: Token) -> None:
        if token.tag in ("blockquote", "li"):
            self._margins.append(f"{token.info}{token.markup} ")
        elif token.type == "heading_open":
            self._text = "#" * int(token.tag[1]) + " "
        elif token.tag in ("th", "td"):
            self._text += " | "
        if token.tag == "th":
            self._rule += f"| {_RULES.get(str(token.attrs.get('style')), '---')} "

    def _close(self, tag: str) -> None:
        if tag in ("blockquote", "li"):
            self._margins.pop()
        elif tag == "tr":
            self._add(f"{self._text.lstrip()} |")
        elif tag == "thead":
            self._add(f"{self._rule}|")
            self._rule = ""
        elif self._text and tag not in ("th", "td"):
            self._add(re.sub(r"\n +", "\n", self._text.strip()))

    def _add(self, *lines: str) -> None:
        for line in lines:
            margin = "".join(self._margins)
            self.lines.append(margin + line if line else margin.rstrip())
            self._margins = [each if each == "> " else " " * len(each) for each in self._margins]
        self._text = ""


def _inline(tokens: Sequence[Token]) -> Iterator[str]:
    url, label = "", ""
    for token in tokens:
        if token.type == "link_open":
            url, label = str(token.attrs["href"]), ""
        elif token.type == "link_close":
            yield f"<{url}>" if label == escaped(url) else f"[{label}]({destination(url)})"
            url = ""
        elif url:
            label += _piece(token)
        else:
            yield _piece(token)


def _piece(token: Token) -> str:
    if token.tag == "br":
        return "\n"
    if token.nesting:
        return token.markup
    text = re.sub(r"\s", " ", token.content)
    if token.type == "code_inline" and not _UNFIT_FOR_CODE.search(text):
        return f"`{text}`"
    # Before a link, "!" would make it an image.
    return re.sub(r"!\Z", r"\\!", escaped(text))
