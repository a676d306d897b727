"""Markdown as tokens that are safe to render: no HTML, no images, and only links to the web."""

from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit

from markdown_it import MarkdownIt
from markdown_it.token import Token

from rota.delivery.inline import Inline
from rota.delivery.markdown import one_line, safe_url, visible
from rota.delivery.message import Message

# Each "[" costs the parser a search. Past this many, links are left as they were written.
MAX_BRACKETS = 2000


class _Parser(MarkdownIt):
    def __init__(self, *without: str) -> None:
        super().__init__("js-default", {"breaks": True})
        self.inline = Inline()
        self.disable(without)

    def validateLink(self, url: str) -> bool:  # noqa: N802
        """Accept all, so that an unsafe link leaves its label behind rather than its source."""
        return True


# Without references, a short text cannot repeat a long URL ten thousand times.
PARSER = _Parser("reference")
_LINKLESS = _Parser("reference", "link", "image", "bare_url")


def parse(message: Message) -> list[Token]:
    """The message's body, less a first heading that only repeats its title."""
    source = visible(message.markdown)
    brackets = source.count("[") - source.replace("\\\\", "").count("\\[")
    tokens = (PARSER if brackets <= MAX_BRACKETS else _LINKLESS).parse(source)
    for token in tokens:
        if token.children:
            token.children = list(_made_safe(token.children))
    has_heading = tokens and tokens[0].type == "heading_open"
    if has_heading and one_line(_words(tokens[1])) == one_line(message.title):
        return tokens[3:]
    return tokens


def _made_safe(inline: Sequence[Token]) -> Iterator[Token]:
    # An autolink may stand inside another link's label; only the outer one is kept.
    depth, url, label = 0, None, ""
    for token in inline:
        if token.type == "link_open":
            depth += 1
            if depth == 1 and (url := safe_url(str(token.attrs["href"]))):
                label = ""
                yield Token("link_open", "a", 1, attrs={"href": url})
        elif token.type == "link_close":
            depth -= 1
            if depth == 0 and url:
                yield token
                yield from _unmasked(label, url)
        else:
            if token.type == "image":
                token = _text(_words(token))
            # Again, since a character reference such as &#x202e; is only now a character.
            token.content = visible(token.content)
            label += token.content
            yield token


def _unmasked(label: str, url: str) -> Iterator[Token]:
    """The real host, after a link whose label is the URL of another."""
    host, shown = urlsplit(url).hostname, safe_url(label)
    if shown and urlsplit(shown).hostname != host:
        yield _text(f" ({host})")


def _words(token: Token) -> str:
    return token.content if token.children is None else "".join(map(_words, token.children))


def _text(content: str) -> Token:
    return Token("text", "", 0, content=content)
