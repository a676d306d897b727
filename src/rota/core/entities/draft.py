"""What an agent produces: drafts for its owner to review, and documents."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field

from rota.core.ids import base32, digest, time_prefix
from rota.core.values import Model, Time

ACCEPTING_SCORE = 5
MAX_DOCUMENT_CHARACTERS = 60_000

DraftStatus = Literal["pending", "accepted", "rejected", "archived"]
Score = Annotated[float, Field(ge=0, le=10)]


class Review(Model):
    score: Score
    note: str = Field("", max_length=2000)
    at: Time


class Draft(Model):
    id: str
    agent_id: str
    type: str
    title: str
    url: str
    summary: str = ""
    score: Score
    why: str
    status: DraftStatus = "pending"
    review: Review | None = None
    source: str = ""
    action_id: str
    run_id: str
    published_at: Time | None = None
    created_at: Time

    def reviewed(self, review: Review) -> Self:
        status = "accepted" if review.score >= ACCEPTING_SCORE else "rejected"
        return self.model_copy(update={"review": review, "status": status})


def draft_id(found_at: datetime, rank: int, unique: str) -> str:
    """Sorts by the time found and, read newest first, from a run's best draft to its worst."""
    return time_prefix(found_at) + base32(1023 - rank, 2) + digest(unique, length=4)


class Feedback(Model):
    """The owner's review of one draft, as a handler sees it."""

    draft_id: str
    title: str
    url: str
    summary: str
    score: Score
    note: str
    at: Time

    @classmethod
    def of(cls, draft: Draft, review: Review) -> Self:
        return cls(
            draft_id=draft.id,
            title=draft.title,
            url=draft.url,
            summary=draft.summary,
            score=review.score,
            note=review.note,
            at=review.at,
        )


class Delivery(Model):
    """What became of a document on one channel. `channel` never holds a URL."""

    channel: str
    delivered: bool
    error: str | None = None


class Document(Model):
    id: str
    agent_id: str
    type: str
    title: str
    content: str = Field(max_length=MAX_DOCUMENT_CHARACTERS, description="Markdown.")
    action_id: str
    run_id: str
    created_at: Time
    period_start: Time | None = None
    period_end: Time | None = None
    deliveries: list[Delivery] = Field(default_factory=list)
