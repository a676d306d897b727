"""A document as Markdown that is as safe in another's renderer as in Rota's own."""

import re
from collections.abc import Iterator, Sequence

from markdown_it.token import Token

from rota.delivery.markdown import destination, escaped, visible
from rota.delivery.parsing import safe_tokens

# How HTML, an autolink, a link's definition and a character's number begin.
_MARKUP = re.compile(r"<[^\s\d=]|\]:|&#")
# Code with these is written as text, so that nothing depends on where a renderer ends it.
_UNFIT_FOR_CODE = re.compile(rf"[`|]|\]\(|{_MARKUP.pattern}")
_RULES = {"text-align:left": ":--", "text-align:center": ":-:", "text-align:right": "--:"}


def safe_markdown(source: str) -> str:
    """As it was written if that is harmless, and else written afresh from its safe tokens."""
    source = visible(source)
    tokens = safe_tokens(source)
    notes = [child.info for token in tokens for child in token.children or ()]
    has_only_plain_links = source.count("](") == notes.count("plain") and "host" not in notes
    if has_only_plain_links and not _MARKUP.search(source):
        return source
    writer = _Writer()
    for token in tokens:
        writer.take(token)
    return "\n".join(writer.lines).rstrip() + "\n"


class _Writer:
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
