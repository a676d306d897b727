"""A message as Slack's blocks, or as a mail in HTML and plain text."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from email.message import EmailMessage
from html import escape
from itertools import groupby
from textwrap import indent

from markdown_it.token import Token

from rota.core.ids import digest
from rota.core.payloads import JsonObject
from rota.core.text import one_line, shorten
from rota.delivery.markdown import Message, safe_url
from rota.delivery.parsing import PARSER, TextLine, TextSpan, lines, parse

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

MAX_SUBJECT_CHARACTERS = 200
# Only a freak table comes near this. Its mail is sent as text alone.
MAX_HTML_CHARACTERS = 1_000_000

# Styles go on each element, since many mail programs drop a style sheet.
_CELL = "padding:7px 20px 7px 0;vertical-align:top;border-bottom:1px solid #e3e6ea;"
_SECTION = "margin:28px 0 10px;font-size:18px;line-height:1.3"
_SUBSECTION = "margin:20px 0 6px;font-size:15px"
_STYLES = {
    **dict.fromkeys(("h1", "h2"), _SECTION),
    **dict.fromkeys(("h3", "h4", "h5", "h6"), _SUBSECTION),
    **dict.fromkeys(("ul", "ol"), "margin:6px 0 14px;padding-left:24px"),
    "p": "margin:0 0 12px",
    "li": "margin:0 0 8px",
    "a": "color:#1f5fbf;font-weight:600;text-decoration:none",
    "blockquote": "margin:0 0 12px;padding-left:14px;border-left:3px solid #d0d5dc;color:#57606a",
    "table": "width:100%;margin:0 0 16px;border-collapse:collapse;font-size:14px",
    "th": _CELL + "color:#57606a;font-size:13px;text-align:left;",
    "td": _CELL,
    "code": "font:13px Menlo,Consolas,monospace;background:#f2f4f7;white-space:pre-wrap",
    "hr": "margin:24px 0;border:0;border-top:1px solid #e3e6ea",
}
_PRE = '<pre style="margin:0 0 12px;padding:12px;background:#f2f4f7;border-radius:6px">'
_PAGE = """\
<!doctype html>
<html><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width,initial-scale=1">
<title>{title}</title></head>
<body style="margin:0;padding:16px 8px;background:#f2f4f7">
<div style="max-width:640px;margin:0 auto;color:#1f2328;overflow-wrap:break-word;
font:15px/1.55 -apple-system,'Segoe UI',Roboto,Helvetica,Arial,sans-serif">
<div style="padding:28px 5% 20px;background:#fff;border-top:4px solid #1f5fbf;border-radius:8px">
<h1 style="margin:0 0 14px;font-size:24px;line-height:1.25">{title}</h1>
{body}</div>
<p style="margin:14px 0;color:#57606a;font-size:12px;text-align:center">Sent by Rota</p>
</div></body></html>
"""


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
    preview = _text(header, _paired([TextSpan(header)]))
    return {"text": preview, "blocks": blocks, "unfurl_links": False, "unfurl_media": False}


def _mrkdwn(text: str) -> JsonObject:
    # Verbatim, or Slack would look for names and addresses to link.
    return {"type": "mrkdwn", "text": text, "verbatim": True}


def _sections(document: Iterable[TextLine]) -> Iterator[str]:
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


def _pieces(line: TextLine) -> Iterator[str]:
    if line.kind == "code":
        yield from (f"```\n{_code(piece)}\n```\n" for piece in _PIECE.findall(line.spans[0].text))
        return
    yield "> " * line.quoted + line.indent
    heading = {"strong"} if line.kind == "heading" else set()
    spans = [
        TextSpan(piece, span.styles | heading, span.url)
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


def _is_address(span: TextSpan) -> bool:
    """Whether it is a link that is labelled by its own URL, and fits a section."""
    fits = len(escape(span.url or "")) < MAX_SECTION_CHARACTERS - 2
    return bool(span.url) and fits and safe_url(span.text) == span.url


def _paired(spans: Iterable[TextSpan]) -> set[str]:
    """The marks that a line has more than once. One alone, as in "~5 km", styles nothing."""
    counts = Counter("``")
    for span in spans:
        counts.update(span.text + "".join(_MARKS[style] for style in span.styles))
    return {mark for mark in _LOOK_ALIKES if counts[mark] > 1}


def _styled(span: TextSpan, paired: set[str]) -> str:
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


def compose_mail(message: Message, recipients: Sequence[str], now: datetime) -> EmailMessage:
    title, tokens = one_line(message.title) or message.type, parse(message)
    mail = EmailMessage()
    # The library would decode "=?utf-8?q?=0A?=" in a subject, and so let in a line break.
    mail["Subject"] = shorten(re.sub(r"=(?=\?)", "= ", title), MAX_SUBJECT_CHARACTERS)
    mail["To"] = ", ".join(dict.fromkeys(recipients))
    mail["Date"] = now
    # The same in every retry, so that a mailbox can drop a double. The mailer adds its domain.
    identity = digest(message.id, message.markdown, *sorted(set(recipients)))
    mail["Message-ID"] = f"<{identity}@rota.invalid>"
    mail["Auto-Submitted"] = "auto-generated"
    text = "\n".join([title, "", *map(_plain, lines(tokens))])
    mail.set_content(text, cte="quoted-printable")
    html = _PAGE.format(title=escape(title), body=_html(tokens))
    if len(html) <= MAX_HTML_CHARACTERS:
        mail.add_alternative(html, subtype="html", cte="quoted-printable")
    return mail


def _html(tokens: Sequence[Token]) -> str:
    for token in tokens:
        for each in (token, *(token.children or ())):
            if each.nesting >= 0 and each.tag in _STYLES:
                # What a token has already is the alignment of its column.
                each.attrSet("style", _STYLES[each.tag] + str(each.attrs.get("style", "")))
        if token.type in ("fence", "code_block"):
            token.type, token.info = "fence", ""
    html: str = PARSER.renderer.render(tokens, PARSER.options, {})
    return html.replace("<pre>", _PRE)


def _plain(line: TextLine) -> str:
    text = "".join(_words(line))
    if line.kind == "code":
        return indent(text, "    ")
    if line.kind == "heading":
        return f"{text}\n{'-' * min(len(text), 72)}"
    return "> " * line.quoted + line.indent + text


def _words(line: TextLine) -> Iterator[str]:
    for url, spans in groupby(line.spans, key=lambda span: span.url):
        label = "".join(span.text for span in spans)
        yield label if url in (None, safe_url(label)) else f"{label} <{url}>"
