"""Agents, and what they remember and produce."""

from dataclasses import KW_ONLY
from typing import Annotated, Literal, Self

from pydantic import Field

from rota.contract.actions import CountersView, MemoryKey, MemoryView
from rota.contract.verbs import ById, Deleted, DryRun, Paged, Verb, read_as, verb
from rota.core.entities.agent import Agent, AgentDefinition, Document, Draft, DraftStatus, Score
from rota.core.entities.budget import BudgetLeft
from rota.core.payloads import JsonObject
from rota.core.values import Id, Line, NoFlag, Time


class AgentView(AgentDefinition):
    project: str | None
    file: str | None
    created_at: Time | None
    counters: CountersView | None = Field(description="Of its actions together; null in a list.")
    budget_left: BudgetLeft | None = Field(None, description="Null in a list.")

    @classmethod
    def of(
        cls, agent: Agent, counters: CountersView | None = None, left: BudgetLeft | None = None
    ) -> Self:
        return cls(
            **dict(agent.definition.as_shown()),
            budget_left=left,
            project=agent.origin.project,
            file=agent.origin.file,
            created_at=agent.created_at,
            counters=counters,
        )


class AgentRequest(AgentDefinition):
    kind: Literal["agent"] = "agent"


@verb("POST", "/agents", 201, 200, repeatable=True)
class CreateAgent(Verb[AgentView]):
    """Create an agent. The same body again changes nothing, and gives 200."""

    body: AgentRequest
    dry_run: DryRun = False


@verb("GET", "/agents")
class ListAgents(Paged[AgentView]):
    """List agents by id."""

    _: KW_ONLY
    project: Id | None = None

    def shows(self, agent: AgentView) -> bool:
        return self.project in (None, agent.project)


@verb("GET", "/agents/{agent_id}")
class GetAgent(ById, Verb[AgentView]):
    """Get an agent, with the counters of its actions and what is left of its budget."""


@verb("PATCH", "/agents/{agent_id}")
class PatchAgent(ById, Verb[AgentView]):
    """Change an agent by a JSON merge patch. A `paused` agent's slots are skipped."""

    body: JsonObject


@verb("DELETE", "/agents/{agent_id}", 200, 202, repeatable=True)
class DeleteAgent(ById, Verb[Deleted]):
    """Delete an agent with its drafts, reviews and documents. On 202, ask again."""


@verb("GET", "/agents/{agent_id}/memory")
class GetAgentMemory(ById, Verb[MemoryView]):
    """Get the memory that an agent's actions share."""


@verb("DELETE", "/agents/{agent_id}/memory", repeatable=lambda it: it.key is None)
class ClearAgentMemory(ById, Verb[MemoryView]):
    """Clear an agent's memory, or one key of it, and get what is left."""

    key: MemoryKey = None


@verb("GET", "/agents/{agent_id}/drafts")
class ListDrafts(Paged[Draft]):
    """List an agent's drafts: the latest run's first, and each run's from best to worst."""

    agent: str
    _: KW_ONLY
    status: Annotated[str, read_as(DraftStatus)] | None = None

    def shows(self, draft: Draft) -> bool:
        return self.status in (None, draft.status)


@verb("GET", "/agents/{agent_id}/drafts/{draft_id}")
class GetDraft(Verb[Draft]):
    """Get a draft."""

    agent: str
    id: str


@verb(
    "POST",
    "/agents/{agent_id}/drafts/{draft_id}/review",
    body_name="ReviewRequest",
    repeatable=True,
)
class ReviewDraft(Verb[Draft]):
    """Review a draft, in place of any earlier review. The agent learns from it."""

    agent: str
    id: str
    score: Annotated[Score, NoFlag, Field(description="5 or more accepts the draft.")]
    note: Annotated[str | None, Field(max_length=2000)] = None


@verb("GET", "/agents/{agent_id}/documents")
class ListDocuments(Paged[Document]):
    """List an agent's documents, newest first."""

    agent: str
    _: KW_ONLY
    type: Line | None = None

    def shows(self, document: Document) -> bool:
        return self.type in (None, document.type)


@verb("GET", "/agents/{agent_id}/documents/{document_id}")
class GetDocument(Verb[Document]):
    """Get a document."""

    agent: str
    id: str
