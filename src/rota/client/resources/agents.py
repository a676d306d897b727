"""Agents, and what they produce."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from rota.client.connection import Resource
from rota.client.listing import Listing, Paging
from rota.client.requests import given, path_of
from rota.contract.actions import MemoryView
from rota.contract.agents import AgentView
from rota.contract.verbs import Deleted, Page
from rota.core.entities.draft import Document, Draft


class AgentsClient(Resource):
    def create(
        self,
        id: str,
        *,
        name: str | None = None,
        goal: str | None = None,
        instructions: str | None = None,
        sources: Sequence[str | Mapping[str, Any]] | None = None,
        model: Mapping[str, Any] | None = None,
        budget: Mapping[str, float] | None = None,
        deliver: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        dry_run: bool = False,
        **more: Any,
    ) -> AgentView:
        """Create an agent, with the keys of its YAML. It is safe to repeat."""
        body = given(
            id=id,
            name=name,
            goal=goal,
            instructions=instructions,
            sources=sources,
            model=model,
            budget=budget,
            deliver=deliver,
        )
        return self.submit(body | more, dry_run=dry_run)[0]

    def submit(self, body: Mapping[str, Any], *, dry_run: bool = False) -> tuple[AgentView, bool]:
        """Create an agent from the API's JSON. Also says whether it is new."""
        status, agent = self._api.exchange(
            AgentView, "POST", "/agents", body, {"dryRun": dry_run}, repeatable=True
        )
        return agent, status == 201

    def list(self, *, project: str | None = None, **paging: Unpack[Paging]) -> Listing[AgentView]:
        return Listing(self._api, Page[AgentView], "/agents", project=project, **paging)

    def get(self, id: str) -> AgentView:
        return self._api.get(AgentView, path_of("agents", id))

    def update(self, id: str, /, **changes: Any) -> AgentView:
        """Change the keys given, such as `goal` or `status`. None removes one."""
        return self._api.send(AgentView, "PATCH", path_of("agents", id), changes, repeatable=True)

    def memory(self, id: str) -> MemoryView:
        """The memory that the agent's actions share."""
        return self._api.get(MemoryView, path_of("agents", id, "memory"))

    def clear_memory(self, id: str, key: str | None = None) -> MemoryView:
        """Delete all of it, or one key, and return what is left."""
        path = path_of("agents", id, "memory")
        return self._api.send(MemoryView, "DELETE", path, repeatable=key is None, key=key)

    def delete(self, id: str) -> Deleted:
        """Delete an agent with its drafts, reviews and documents."""
        return self._api.erase(path_of("agents", id))


class DraftsClient(Resource):
    def list(
        self, agent: str, *, status: str | None = None, **paging: Unpack[Paging]
    ) -> Listing[Draft]:
        """The latest run's first, and each run's from best to worst."""
        path = path_of("agents", agent, "drafts")
        return Listing(self._api, Page[Draft], path, status=status, **paging)

    def get(self, agent: str, id: str) -> Draft:
        return self._api.get(Draft, path_of("agents", agent, "drafts", id))

    def review(self, agent: str, id: str, score: float, note: str | None = None) -> Draft:
        """Score a draft from 0 to 10. 5 or more accepts it."""
        path = path_of("agents", agent, "drafts", id, "review")
        return self._api.send(Draft, "POST", path, given(score=score, note=note), repeatable=True)


class DocumentsClient(Resource):
    def list(
        self, agent: str, *, type: str | None = None, **paging: Unpack[Paging]
    ) -> Listing[Document]:
        """Newest first."""
        path = path_of("agents", agent, "documents")
        return Listing(self._api, Page[Document], path, type=type, **paging)

    def get(self, agent: str, id: str) -> Document:
        return self._api.get(Document, path_of("agents", agent, "documents", id))
