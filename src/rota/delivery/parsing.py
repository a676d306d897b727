"""Markdown as tokens that are safe to render: no HTML, no images, and only links to the web."""

from collections.abc import Iterator, Sequence

from markdown_it import MarkdownIt
from markdown_it.token import Token

from rota.delivery.inline import Inline
from rota.delivery.links import NEARBY_CHARACTERS, hidden_host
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
    tokens = safe_tokens(visible(message.markdown))
    has_heading = tokens and tokens[0].type == "heading_open"
    if has_heading and one_line(_words(tokens[1])) == one_line(message.title):
        return tokens[3:]
    return tokens


def safe_tokens(source: str) -> list[Token]:
    """A token's `info` is "host" if it was added, and "plain" for a `[label](url)` that is kept."""
    brackets = source.count("[") - source.replace("\\\\", "").count("\\[")
    tokens = (PARSER if brackets <= MAX_BRACKETS else _LINKLESS).parse(source)
    for token in tokens:
        if token.children:
            token.children = list(_made_safe([*map(_as_seen, token.children)]))
    return tokens


def _as_seen(token: Token) -> Token:
    if token.type == "image":
        token = _text(_words(token))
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
                if host := hidden_host(href, words[start:end], before, after):
                    yield Token("text", "", 0, content=f" ({host})", info="host")
        else:
            yield token


def _words(token: Token) -> str:
    return token.content if token.children is None else "".join(map(_words, token.children))


def _text(content: str) -> Token:
    return Token("text", "", 0, content=content)
