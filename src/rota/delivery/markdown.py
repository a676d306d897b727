"""A message in Markdown, and writing one so that strangers' text in it stays text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

from rota.core.payloads import JsonObject
from rota.core.text import one_line

MAX_URL_CHARACTERS = 2000
SECTION_ROOM = 8000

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


@dataclass(frozen=True)
class Message:
    id: str  # the same in every retry, so that a receiver can drop a double
    type: str
    title: str  # plain text
    markdown: str
    data: JsonObject  # for webhooks only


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


def section(
    heading: str,
    items: Sequence[str],
    *,
    room: int = SECTION_ROOM,
    total: int | None = None,
    rest: str = "",
) -> str:
    """A list in at most `room` characters, which says how many of `total` it leaves out."""
    total = len(items) if total is None else total
    if not total:
        return ""

    def ending(left_out: int) -> str:
        return f"\n\nAnd {left_out:,} more{rest}." if left_out else ""

    room -= len(f"## {heading}\n") + len(ending(total))
    shown = []
    for item in items:
        room -= len(f"\n- {item}")
        if room < 0:
            break
        shown.append(f"\n- {item}")
    return f"## {heading}\n{''.join(shown)}{ending(total - len(shown))}"


def joined(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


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
