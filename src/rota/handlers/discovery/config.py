"""What an action can tell discovery, and which entries that lets in."""

from datetime import datetime, timedelta
from typing import Annotated

from pydantic import AfterValidator, Field

from rota.core.entities.agent import Sources
from rota.core.values import Duration, Model, OneOrMore, matching
from rota.handlers.discovery.entry import Entry
from rota.handlers.discovery.links import host_of
from rota.handlers.discovery.words import phrase_form

MAX_DRAFTS = 100
MAX_PHRASES = 100
_SHORT_WORD = matching(
    r"\w[\w -]{0,39}", "should be a short word, such as article, company, person or job"
)


def _phrase(value: str) -> str:
    if not phrase_form(value).strip():
        raise ValueError("should hold a word")
    return value


def _positive(value: timedelta) -> timedelta:
    if value <= timedelta(0):
        raise ValueError("should be longer than zero; leave it out to keep entries of any age")
    return value


Phrase = Annotated[str, Field(max_length=200), AfterValidator(_phrase)]
Phrases = Annotated[list[Phrase], Field(max_length=MAX_PHRASES), OneOrMore]


class DiscoveryConfig(Model):
    sources: Sources = Field(default_factory=list)
    draft_type: Annotated[str, _SHORT_WORD] = "article"
    max_drafts: int = Field(10, ge=1, le=MAX_DRAFTS)
    min_score: float = Field(3, ge=0, le=10)
    max_age: Annotated[Duration, AfterValidator(_positive)] | None = None
    include: Phrases = Field(default_factory=list)
    exclude: Phrases = Field(default_factory=list)

    def admits(self, entry: Entry, now: datetime) -> bool:
        if self.max_age and entry.published and now - entry.published > self.max_age:
            return False
        if self.include and not _mentions(entry, self.include):
            return False
        return not (self.exclude and _mentions(entry, self.exclude))


def _mentions(entry: Entry, phrases: list[str]) -> bool:
    text = "|".join(map(phrase_form, (entry.title, entry.text, *entry.tags)))
    site = f".{host_of(entry.url)}"
    return any(
        phrase_form(phrase) in text or ("." in phrase and site.endswith(f".{phrase.lower()}"))
        for phrase in phrases
    )
