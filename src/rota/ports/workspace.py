"""One agent's data, as the built-in handlers reach it."""

from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Protocol

from rota.core.entities.draft import Document, Draft, Feedback
from rota.core.entities.run import Run
from rota.core.payloads import JsonObject


class Workspace(Protocol):
    def seen(self, marks: Collection[str]) -> set[str]:
        """Those of these marks that a draft has claimed. Marks outlive their drafts."""

    def claimant(self, mark: str) -> str | None:
        """The id of the draft that claimed a mark."""

    def add_draft(self, draft: Draft, marks: Collection[str]) -> bool:
        """Save a draft and claim up to 20 marks, or do nothing if one of them is taken."""

    def drafts(
        self, since: datetime | None = None, *, oldest_first: bool = False, after: str | None = None
    ) -> Iterator[Draft]:
        """Drafts whose ids date from `since` on, newest first; past the id `after`, if given."""

    def archive_draft(self, draft_id: str) -> bool:
        """Archive a draft if it is still pending."""

    def delete_draft(self, draft_id: str) -> bool:
        """Delete a draft unless it has a review."""

    def feedback(self) -> Iterator[Feedback]:
        """The current review of each reviewed draft, the latest first."""

    def document(self, document_id: str) -> Document | None: ...

    def documents(self, *, oldest_first: bool = False) -> Iterator[Document]: ...

    def save_document(self, document: Document) -> Document:
        """The document as saved, which is with the run's secrets struck out."""

    def delete_document(self, document_id: str) -> None: ...

    def note(self, name: str) -> JsonObject | None:
        """What a handler left for its next run."""

    def save_note(self, name: str, value: JsonObject, *, until: datetime | None = None) -> None: ...

    def runs(self, since: datetime, until: datetime) -> Iterator[Run]:
        """The ended runs, of all the agent's actions, that finished in `since < t <= until`."""

    def is_discovering(self, *, or_due: bool) -> bool:
        """Whether one of the agent's discovery actions is running, or with `or_due` about to."""
