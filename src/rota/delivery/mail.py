"""A message as a mail: HTML, and the same in plain text."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from email.message import EmailMessage
from html import escape
from itertools import groupby
from textwrap import indent

from markdown_it.token import Token

from rota.core.ids import digest
from rota.core.text import shorten
from rota.delivery.lines import Line, lines
from rota.delivery.markdown import one_line, safe_url
from rota.delivery.message import Message
from rota.delivery.parsing import PARSER, parse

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


def _plain(line: Line) -> str:
    text = "".join(_words(line))
    if line.kind == "code":
        return indent(text, "    ")
    if line.kind == "heading":
        return f"{text}\n{'-' * min(len(text), 72)}"
    return "> " * line.quoted + line.indent + text


def _words(line: Line) -> Iterator[str]:
    for url, spans in groupby(line.spans, key=lambda span: span.url):
        label = "".join(span.text for span in spans)
        yield label if url in (None, safe_url(label)) else f"{label} <{url}>"
