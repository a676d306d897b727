"""One item of a source, whatever the format that it came in."""

from dataclasses import dataclass
from datetime import datetime

from rota.core.text import shorten

MAX_TITLE_CHARACTERS = 300
MAX_SUMMARY_CHARACTERS = 500
MAX_TEXT_CHARACTERS = 2000


@dataclass(frozen=True, kw_only=True)
class Entry:
    """All of its text is plain, and all of its links are absolute http(s) URLs."""

    title: str
    url: str
    text: str = ""
    guid: str = ""
    published: datetime | None = None
    tags: tuple[str, ...] = ()
    # Those in its text.
    links: tuple[str, ...] = ()

    @property
    def summary(self) -> str:
        return shorten(self.text, MAX_SUMMARY_CHARACTERS)
