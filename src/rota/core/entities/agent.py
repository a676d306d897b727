"""An agent: its goal, channels, sources and model, and the drafts and documents that it makes."""

import re
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, field_validator, model_validator

from rota.core.entities.budget import Budget, Price
from rota.core.ids import base32, digest, time_prefix
from rota.core.values import (
    AnyCase,
    Id,
    Line,
    Model,
    OneOrMore,
    SecretRef,
    Text,
    TextOrSecret,
    Time,
    one_of,
)

MAX_CHANNELS = 10
MAX_RECIPIENTS = 20
MAX_SOURCES = 100
MAX_DOCUMENT_CHARACTERS = 60_000
ACCEPTING_SCORE = 5

DraftStatus = Literal["pending", "accepted", "rejected", "archived"]
Score = Annotated[float, Field(ge=0, le=10)]


def _address(value: str) -> str:
    if len(value) > 254 or not re.fullmatch(r"[\w.+'-]+@[\w-]+(\.[\w-]+)*", value, re.ASCII):
        raise ValueError("should be one plain address, such as ops@example.com")
    return value


def _url(value: str | SecretRef) -> str | SecretRef:
    if isinstance(value, str) and not re.fullmatch(r"https?://[^\s/]\S*", value):
        raise ValueError("should be an http or https URL")
    return value


# In a handler's config, where a secret has been filled in by the time that it is read.
Url = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=2000), AfterValidator(_url)
]
UrlOrSecret = Annotated[TextOrSecret, AfterValidator(_url)]
Address = Annotated[str, AfterValidator(_address)]


class SlackChannel(Model):
    slack: UrlOrSecret


class EmailChannel(Model):
    email: Annotated[list[Address], Field(min_length=1, max_length=MAX_RECIPIENTS), OneOrMore]


class WebhookChannel(Model):
    webhook: UrlOrSecret
    signing_secret: TextOrSecret | None = None


_KINDS: dict[str, type[Model]] = {
    "slack": SlackChannel,
    "email": EmailChannel,
    "webhook": WebhookChannel,
}


def _kind(value: object) -> type[Model]:
    for key, model in _KINDS.items():
        if isinstance(value, dict) and key in value:
            return model
    raise ValueError("should be {slack: URL}, {email: ADDRESS} or {webhook: URL}")


Channel = Annotated[SlackChannel | EmailChannel | WebhookChannel, one_of(_kind)]
Channels = Annotated[list[Channel], Field(max_length=MAX_CHANNELS), OneOrMore]


class Search(Model):
    """A source that takes queries: `tavily`, or a URL with `{query}` that returns a feed."""

    search: str = Field(pattern=r"^(tavily|https?://\S*\{query\}\S*)$", max_length=2000)
    api_key: TextOrSecret | None = None
    url: UrlOrSecret | None = Field(None, description="Another endpoint for Tavily's protocol.")

    @field_validator("search", mode="before")
    @classmethod
    def _name_in_any_case(cls, value: object) -> object:
        return "tavily" if str(value).lower() == "tavily" else value


def _source_kind(value: object) -> type[Model] | None:
    if isinstance(value, dict):
        return SecretRef if value.keys() == {"secret"} else Search
    if not isinstance(value, str) or not 0 < len(value.strip()) <= 2000:
        raise ValueError("should be a URL, a file's path or {search: ...}")
    return None


Source = Annotated[str | SecretRef | Search, one_of(_source_kind)]
Sources = Annotated[list[Source], Field(max_length=MAX_SOURCES), OneOrMore]


Reasoning = Literal["none", "low", "medium", "high"]
# What a reply may spend on reasoning, beside its answer.
REASONING_TOKENS: dict[Reasoning, int] = {"none": 0, "low": 2048, "medium": 8192, "high": 24_576}


class ModelChoice(Model):
    provider: Annotated[Literal["anthropic", "bedrock", "openai", "none"], AnyCase]
    name: Line = ""
    url: UrlOrSecret | None = None
    api_key: SecretRef | None = None
    reasoning: Annotated[Reasoning, AnyCase] | None = None
    price: Price | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.provider != "none" and not self.name:
            raise ValueError("needs the model's `name`")
        if self.provider not in ("anthropic", "openai") and (self.url or self.api_key):
            raise ValueError("`url` and `api_key` go with the providers `openai` and `anthropic`")
        return self


AgentStatus = Annotated[Literal["active", "paused"], AnyCase]


class AgentDefinition(Model):
    id: Id
    name: Line = ""
    goal: Text = ""
    instructions: Text = ""
    status: AgentStatus = "active"
    sources: Sources = Field(default_factory=list)
    model: ModelChoice | None = None
    budget: Budget = Field(default_factory=Budget)
    deliver: Channels = Field(default_factory=list, description="For its actions that name none.")
    notify: Channels = Field(
        default_factory=list, description="Hears of trouble, for its actions that name none."
    )
    keep_prompts: bool = Field(True, description="If false, transcripts hold only the replies.")

    @property
    def definition(self) -> "AgentDefinition":
        """This without the fields that a subclass adds."""
        fields = {name: getattr(self, name) for name in AgentDefinition.model_fields}
        return AgentDefinition.model_construct(**fields)

    def as_shown(self) -> Self:
        return self.model_copy(update={"budget": self.budget.in_force()})


class Origin(Model):
    """Where a definition came from. With a `file`, only `apply` may change it."""

    project: Id | None = None
    file: Line | None = None
    folder: str | None = None
    # Of an action: its manifest's `source`, by which `apply` tells one folder's from another's.
    source: str | None = None


class Agent(AgentDefinition):
    created_at: Time | None = None
    # The status in the agent's file, so that `apply` can tell its own pause from an operator's.
    applied_status: AgentStatus | None = None
    origin: Origin = Field(default_factory=Origin)

    @classmethod
    def of(cls, definition: AgentDefinition, created_at: datetime | None, origin: Origin) -> Self:
        return cls(**dict(definition.definition), created_at=created_at, origin=origin)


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
