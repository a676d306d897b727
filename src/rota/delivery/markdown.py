"""Putting strangers' text into a Markdown document, so that it stays text."""

import re
from urllib.parse import quote, urlsplit

from rota.core.text import shorten

MAX_URL_CHARACTERS = 2000

# Controls that are not white space, halves of surrogate pairs, and overrides of text direction.
_UNSEEN = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069\ufeff]")
_ENTITY = r"&(?=\#?\w+;)"
_MARKUP = re.compile(
    rf"""
      [\\`*\[\]|] | <(?!\ ) | {_ENTITY}
    | (?<![^\W_])_ | _(?![^\W_])    # between letters, an underscore means nothing
    | ~(?!\d)       | (?<=\S)~      # nor can "~5" close a strike-through
    | ^[\#>=] | ^[-+:](?![\w$])     # the start of a block
    | (?<=\ )\#(?=\#*$)             # the end of a heading
    """,
    re.VERBOSE,
)
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")


def text(value: str) -> str:
    """Any text as one line of Markdown. Only what could be read as markup is escaped."""
    return escaped(one_line(value))


def escaped(line: str) -> str:
    return _LIST_NUMBER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", line))


def link(title: str, url: str) -> str:
    """A link, if the URL is a safe one; else the title as text."""
    label = text(title) or text(url)
    target = safe_url(url)
    return label if target is None else f"[{label}]({destination(target)})"


def destination(safe: str) -> str:
    return re.sub(_ENTITY, r"\\&", safe)


def safe_url(url: str) -> str | None:
    """An http(s) URL, with nothing left in it that could end a link in Markdown, HTML or Slack."""
    try:
        quoted = quote(url.strip(), safe="%/:?#[]@!$&'*+,;=")
        parts = urlsplit(quoted)
    except ValueError:
        return None
    # https://bank.example@evil.example is a disguise.
    is_web = parts.scheme in ("http", "https") and parts.hostname and "@" not in parts.netloc
    return quoted if is_web and len(quoted) <= MAX_URL_CHARACTERS else None


def visible(value: str) -> str:
    return _UNSEEN.sub("", value)


def one_line(value: str) -> str:
    return " ".join(visible(value).split())


def short_line(value: str, characters: int) -> str:
    return shorten(one_line(value), characters)
