from typing import Annotated

from pydantic import Field

from rota.api.paging import PageQuery, page, place_of
from rota.api.routes.actions import DryRun
from rota.api.routing import RouteCall, route
from rota.contract.agents import AgentRequest, AgentView
from rota.contract.verbs import Deleted, Page
from rota.core.entities.draft import Document, Draft, DraftStatus, Review, Score
from rota.core.errors import NotFound
from rota.core.payloads import JsonObject
from rota.core.values import Id, Line, Model, NoFlag


class AgentQuery(PageQuery):
    project: Id | None = None


class DraftQuery(PageQuery):
    status: DraftStatus | None = None


class DocumentQuery(PageQuery):
    type: Line | None = None


class ReviewRequest(Model):
    score: Annotated[Score, NoFlag] = Field(description="5 or more accepts the draft.")
    note: str | None = Field(None, max_length=2000)


@route("POST", "/agents", 201, 200)
def create_agent(call: RouteCall, body: AgentRequest, query: DryRun) -> AgentView:
    """Create an agent. The same body again changes nothing, and gives 200."""
    agent, is_new = call.operations.agents.create(
        call.caller, body.definition, dry_run=query.dry_run
    )
    call.status = 201 if is_new else 200
    return AgentView.of(agent)


@route("GET", "/agents")
def list_agents(call: RouteCall, query: AgentQuery) -> Page[AgentView]:
    """List agents by id."""
    placed = (
        (agent.id, AgentView.of(agent) if query.project in (None, agent.origin.project) else None)
        for agent in call.operations.agents.all(call.user, place_of(call, query))
    )
    return page(call, query, placed)


@route("GET", "/agents/{agent_id}")
def get_agent(call: RouteCall, agent_id: str) -> AgentView:
    """Get an agent, with the counters of its actions and what is left of its budget."""
    agents, user = call.operations.agents, call.user
    agent = agents.get(user, agent_id)
    return AgentView.of(agent, agents.counters(user, agent_id), agents.budget_left(user, agent))


@route("PATCH", "/agents/{agent_id}")
def patch_agent(call: RouteCall, agent_id: str, body: JsonObject) -> AgentView:
    """Change an agent by a JSON merge patch. A `paused` agent's slots are skipped."""
    return AgentView.of(call.operations.agents.patch(call.caller, agent_id, body))


@route("DELETE", "/agents/{agent_id}", 200, 202)
def delete_agent(call: RouteCall, agent_id: str) -> Deleted:
    """Delete an agent with its drafts, reviews and documents. On 202, ask again."""
    is_done = call.operations.deletion.delete_agent(call.user, agent_id)
    call.status = 200 if is_done else 202
    return Deleted(id=agent_id, deleted=is_done)


@route("GET", "/agents/{agent_id}/drafts")
def list_drafts(call: RouteCall, agent_id: str, query: DraftQuery) -> Page[Draft]:
    """List an agent's drafts: the latest run's first, and each run's from best to worst."""
    workspace = call.operations.agents.workspace(call.user, agent_id)
    drafts = workspace.drafts(after=place_of(call, query))
    placed = ((each.id, each if query.status in (None, each.status) else None) for each in drafts)
    return page(call, query, placed)


@route("GET", "/agents/{agent_id}/drafts/{draft_id}")
def get_draft(call: RouteCall, agent_id: str, draft_id: str) -> Draft:
    """Get a draft."""
    draft = call.operations.agents.workspace(call.user, agent_id).draft(draft_id)
    if draft is None:
        raise NotFound("draft", draft_id)
    return draft


@route("POST", "/agents/{agent_id}/drafts/{draft_id}/review")
def review_draft(call: RouteCall, agent_id: str, draft_id: str, body: ReviewRequest) -> Draft:
    """Review a draft, in place of any earlier review. The agent learns from it."""
    review = Review(score=body.score, note=body.note or "", at=call.now())
    return call.operations.agents.workspace(call.user, agent_id).review(draft_id, review)


@route("GET", "/agents/{agent_id}/documents")
def list_documents(call: RouteCall, agent_id: str, query: DocumentQuery) -> Page[Document]:
    """List an agent's documents, newest first."""
    workspace = call.operations.agents.workspace(call.user, agent_id)
    documents = workspace.documents(before=place_of(call, query))
    placed = ((each.id, each if query.type in (None, each.type) else None) for each in documents)
    return page(call, query, placed)


@route("GET", "/agents/{agent_id}/documents/{document_id}")
def get_document(call: RouteCall, agent_id: str, document_id: str) -> Document:
    """Get a document."""
    document = call.operations.agents.workspace(call.user, agent_id).document(document_id)
    if document is None:
        raise NotFound("document", document_id)
    return document
