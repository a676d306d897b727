"""A message as Slack blocks."""

import re
from collections.abc import Iterable, Iterator
from html import escape

from rota.core.payloads import JsonObject
from rota.delivery.lines import Line, Span, lines
from rota.delivery.markdown import one_line, shorten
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
_LIVE_MARK = re.compile(r"`|(?<![A-Za-z0-9])[*_~]|[*_~](?![A-Za-z0-9])")
_LOOK_ALIKES = {"`": "\u02cb", "*": "\u2217", "_": "\u02cd", "~": "\u223c"}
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
    # `text` is what a notification shows.
    return {"text": _text(header), "blocks": blocks, "unfurl_links": False, "unfurl_media": False}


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
    for span in line.spans:
        styles = span.styles | {"strong"} if line.kind == "heading" else span.styles
        for piece in _PIECE.findall(span.text):
            yield _styled(Span(piece, styles, span.url))


def _styled(span: Span) -> str:
    words = span.text.strip()
    if not words:
        return span.text
    before, _, after = span.text.partition(words)
    text = _code(words) if "code" in span.styles else _text(words)
    for style, mark in _MARKS.items():
        if style in span.styles:
            text = mark + text + mark
    linked = f"{before}<{escape(span.url or '', quote=False)}|{text}>{after}"
    return linked if span.url and len(linked) <= MAX_SECTION_CHARACTERS else before + text + after


def _text(text: str) -> str:
    return _code(_LIVE_MARK.sub(lambda mark: _LOOK_ALIKES[mark[0]], text))


def _code(text: str) -> str:
    return escape(_unmentioned(text).replace("`", _LOOK_ALIKES["`"]), quote=False)


def _unmentioned(text: str) -> str:
    return _BROADCAST.sub("@\u200b", text)
