"""A message as Slack blocks."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from html import escape

from rota.core.payloads import JsonObject
from rota.core.text import shorten
from rota.delivery.lines import Line, Span, lines
from rota.delivery.markdown import one_line, safe_url
from rota.delivery.message import Message
from rota.delivery.parsing import parse

MAX_HEADER_CHARACTERS = 150
MAX_SECTION_CHARACTERS = 3000
# Far enough under Slack's 40,000 characters that its 50 blocks cannot be reached either.
MAX_MESSAGE_CHARACTERS = 12_000
CUT_NOTICE = "Cut short to fit Slack. `rota documents` has the whole text."

# Escaping makes a character five at most, so a piece this long always fits a section.
_PIECE = re.compile(r".{1,500}(?:\s|\Z)|.{1,500}", re.DOTALL)
_MARKS = {"code": "`", "s": "~", "em": "_", "strong": "*"}
# Slack has no escape for its marks, so one that could take effect becomes its look-alike.
_LIVE_MARK = re.compile(r"`|(?<![^\W_])[*_~]|[*_~](?![^\W_])")
_LOOK_ALIKES = {"`": "\u02cb", "*": "\u2217", "_": "\u02cd", "~": "\u223c"}
# Slack reads a mark only beside one of these. Elsewhere a space with no width stands in.
_BOUNDARY = re.compile(r"[ .,:;!?()]")
_NO_WIDTH = "\u200b"
_BROADCAST = re.compile(r"@(?=here|channel|everyone|group)", re.IGNORECASE)
_ANGLES = str.maketrans("<>", "\u2039\u203a")


def slack_payload(message: Message) -> JsonObject:
    title = one_line(message.title) or message.type
    header = shorten(_unmentioned(title).translate(_ANGLES), MAX_HEADER_CHARACTERS)
    blocks: list[JsonObject] = [
        {"type": "header", "text": {"type": "plain_text", "text": header, "emoji": False}}
    ]
    room = MAX_MESSAGE_CHARACTERS
    for section in _sections(lines(parse(message))):
        room -= len(section)
        if room < 0:
            blocks.append({"type": "context", "elements": [_mrkdwn(CUT_NOTICE)]})
            break
        blocks.append({"type": "section", "text": _mrkdwn(section)})
    # What a notification shows.
    preview = _text(header, _paired([Span(header)]))
    return {"text": preview, "blocks": blocks, "unfurl_links": False, "unfurl_media": False}


def _mrkdwn(text: str) -> JsonObject:
    # Verbatim, or Slack would look for names and addresses to link.
    return {"type": "mrkdwn", "text": text, "verbatim": True}


def _sections(document: Iterable[Line]) -> Iterator[str]:
    """Broken between lines where possible, and never inside a link, a style or an escape."""
    rows = (row for line in document for row in _packed(_pieces(line), ""))
    return (section.strip("\n") for section in _packed(rows, "\n") if section.strip())


def _packed(pieces: Iterable[str], joint: str) -> Iterator[str]:
    packed = None
    for piece in pieces:
        if packed is None:
            packed = piece
        elif len(packed) + len(joint) + len(piece) <= MAX_SECTION_CHARACTERS:
            packed += joint + piece
        else:
            yield packed
            packed = piece
    yield packed or ""


def _pieces(line: Line) -> Iterator[str]:
    if line.kind == "code":
        yield from (f"```\n{_code(piece)}\n```\n" for piece in _PIECE.findall(line.spans[0].text))
        return
    yield "> " * line.quoted + line.indent
    heading = {"strong"} if line.kind == "heading" else set()
    spans = [
        Span(piece, span.styles | heading, span.url)
        for span in line.spans
        for piece in ([span.text] if _is_address(span) else _PIECE.findall(span.text))
    ]
    paired = _paired(spans)
    last, last_is_marked = " ", False
    for span in spans:
        piece, is_marked = _styled(span, paired), bool(span.styles) and not span.url
        touches = (is_marked and piece[0] != " " and not _BOUNDARY.match(last)) or (
            last_is_marked and last != " " and not _BOUNDARY.match(piece)
        )
        yield _NO_WIDTH * touches + piece
        last, last_is_marked = piece[-1], is_marked


def _is_address(span: Span) -> bool:
    """Whether it is a link that is labelled by its own URL, and fits a section."""
    fits = len(escape(span.url or "")) < MAX_SECTION_CHARACTERS - 2
    return bool(span.url) and fits and safe_url(span.text) == span.url


def _paired(spans: Iterable[Span]) -> set[str]:
    """The marks that a line has more than once. One alone, as in "~5 km", styles nothing."""
    counts = Counter("``")
    for span in spans:
        counts.update(span.text + "".join(_MARKS[style] for style in span.styles))
    return {mark for mark in _LOOK_ALIKES if counts[mark] > 1}


def _styled(span: Span, paired: set[str]) -> str:
    words = span.text.strip()
    if not words:
        return span.text
    before, _, after = span.text.partition(words)
    text = _code(words) if "code" in span.styles else _text(words, paired)
    is_altered = text != escape(words, quote=False)
    for style, mark in _MARKS.items():
        if style in span.styles:
            text = mark + text + mark
    url = escape(span.url or "", quote=False)
    linked = f"{before}<{url}|{text}>{after}"
    fits = len(linked) < MAX_SECTION_CHARACTERS
    if _is_address(span) and (is_altered or not fits):
        # Slack shows a link with no label as it is.
        return f"<{url}>"
    return linked if url and fits else before + text + after


def _text(text: str, paired: set[str]) -> str:
    def harmless(mark: re.Match[str]) -> str:
        return _LOOK_ALIKES[mark[0]] if mark[0] in paired else mark[0]

    return _code(_LIVE_MARK.sub(harmless, text))


def _code(text: str) -> str:
    return escape(_unmentioned(text).replace("`", _LOOK_ALIKES["`"]), quote=False)


def _unmentioned(text: str) -> str:
    return _BROADCAST.sub(f"@{_NO_WIDTH}", text)
