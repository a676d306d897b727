"""One agent's drafts, reviews, documents and notes, and what its actions have done."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

from rota.core.entities.access import masked
from rota.core.entities.action import Action, Entry
from rota.core.entities.agent import MAX_DOCUMENT_CHARACTERS, Document, Draft, Feedback, Review
from rota.core.entities.run import Run
from rota.core.errors import NotFound
from rota.core.ids import ActionRef, digest, time_prefix
from rota.core.payloads import JsonObject
from rota.core.secrets import hide
from rota.core.values import ModelT
from rota.ports.store import Delete, Expect, Key, Write
from rota.storage import keys
from rota.storage.actions import ActionReader
from rota.storage.records import Records

# Rows sort by slot, not by their end. This many in a row from before a period end the search.
_OLD_ROWS_IN_A_ROW = 50


@dataclass(frozen=True)
class StoredWorkspace:
    records: Records
    user: str
    agent_id: str
    # These, which may grow, are struck out of all that is saved.
    secrets: Collection[str] = field(default=(), repr=False)

    def seen(self, fingerprints: Collection[str]) -> set[str]:
        by_key = {self._claim(each): each for each in fingerprints}
        return {by_key[key] for key in self.records.store.get(list(by_key))}

    def claimant(self, fingerprint: str) -> str | None:
        return self.records.value(self._claim(fingerprint), str)

    def add_draft(self, draft: Draft, fingerprints: Collection[str]) -> bool:
        records, draft = self.records, self._without_secrets(draft)
        values: dict[Key, object] = {self._claim(each): draft.id for each in fingerprints}
        values[self._key(keys.DRAFT, draft.id)] = draft

        def add() -> tuple[bool, list[Write]]:
            if records.store.get(list(values)):
                return False, []
            return True, [records.put(key, value, Expect.ABSENT) for key, value in values.items()]

        return records.update(add)

    def draft(self, draft_id: str) -> Draft | None:
        return self.records.value(self._key(keys.DRAFT, draft_id), Draft)

    def drafts(
        self, since: datetime | None = None, *, oldest_first: bool = False, after: str | None = None
    ) -> Iterator[Draft]:
        low, high = time_prefix(since) if since else "", keys.END
        if after is not None:
            low, high = (max(low, after), high) if oldest_first else (low, after)
        return self._all(keys.DRAFT, Draft, low=low, high=high, backwards=not oldest_first)

    def archive_draft(self, draft_id: str) -> bool:
        key = self._key(keys.DRAFT, draft_id)

        def decide() -> tuple[bool, list[Write]]:
            stored = self.records.read(key, Draft)
            if stored.value is None or stored.value.status != "pending":
                return False, []
            archived = stored.value.model_copy(update={"status": "archived"})
            return True, [self.records.put(key, archived, stored.expect)]

        return self.records.update(decide)

    def delete_draft(self, draft_id: str) -> bool:
        key = self._key(keys.DRAFT, draft_id)

        def decide() -> tuple[bool, list[Write]]:
            stored = self.records.read(key, Draft)
            if stored.value is None or stored.value.review is not None:
                return False, []
            return True, [Delete(key, stored.expect)]

        return self.records.update(decide)

    def review(self, draft_id: str, review: Review) -> Draft:
        """Review a draft, in place of any earlier review of it."""
        records, key = self.records, self._key(keys.DRAFT, draft_id)
        review = review.model_copy(update={"at": self._after_all_written(review.at)})

        def decide() -> tuple[Draft, list[Write]]:
            stored = records.read(key, Draft)
            if (draft := stored.value) is None:
                raise NotFound("draft", draft_id)
            reviewed, feedback_key = draft.reviewed(review), self._feedback(draft, review)
            writes: list[Write] = [
                records.put(key, reviewed, stored.expect),
                records.put(feedback_key, Feedback.of(draft, review)),
            ]
            if draft.review and (earlier := self._feedback(draft, draft.review)) != feedback_key:
                writes.append(Delete(earlier))
            return reviewed, writes

        return records.update(decide)

    def feedback(self) -> Iterator[Feedback]:
        return self._all(keys.FEEDBACK, Feedback, backwards=True)

    def document(self, document_id: str) -> Document | None:
        return self.records.value(self._key(keys.DOCUMENT, document_id), Document)

    def documents(
        self, *, oldest_first: bool = False, before: str | None = None
    ) -> Iterator[Document]:
        high = before or keys.END
        return self._all(keys.DOCUMENT, Document, high=high, backwards=not oldest_first)

    def save_document(self, document: Document) -> Document:
        document = self._without_secrets(document)
        # A secret may be shorter than what stands for it.
        content = document.content[:MAX_DOCUMENT_CHARACTERS]
        deliveries = [self._without_secrets(each) for each in document.deliveries]
        document = document.model_copy(update={"content": content, "deliveries": deliveries})
        self.records.save(self.records.put(self._key(keys.DOCUMENT, document.id), document))
        return document

    def delete_document(self, document_id: str) -> None:
        self.records.save(Delete(self._key(keys.DOCUMENT, document_id)))

    def note(self, name: str) -> JsonObject | None:
        return self.records.value(self._key(keys.NOTE, digest(name)), dict)

    def save_note(self, name: str, value: JsonObject, *, until: datetime | None = None) -> None:
        key = self._key(keys.NOTE, digest(name))
        self.records.save(self.records.put(key, hide(value, self.secrets), expires_at=until))

    def runs(self, since: datetime, until: datetime) -> Iterator[Run]:
        for entry in self._entries():
            old = 0
            for run in ActionReader(self.records).rows(ActionRef(self.user, entry.id)):
                finished_at = run.finished_at or run.slot
                old = old + 1 if finished_at <= since else 0
                if old == _OLD_ROWS_IN_A_ROW:
                    break
                if since < finished_at <= until and run.agent_id == self.agent_id:
                    yield masked(run, self.user) if run.error else run

    def is_discovering(self, *, or_due: bool) -> bool:
        entries = (entry for entry in self._entries() if entry.handler == "discovery")
        actions = ActionReader(self.records).readable_actions(self.user, entries)
        return any(_is_working(action, self.records.clock.now(), or_due) for action in actions)

    def _entries(self) -> Iterator[Entry]:
        entries = ActionReader(self.records).entries(self.user)
        return (entry for entry in entries if entry.agent_id == self.agent_id)

    def _without_secrets(self, item: ModelT) -> ModelT:
        texts = {name: value for name, value in item if isinstance(value, str)}
        # These are Rota's own words, and are stored elsewhere already.
        for name in ("agent_id", "action_id", "run_id", "status", "channel"):
            texts.pop(name, None)
        return item.model_copy(update={k: hide(text, self.secrets) for k, text in texts.items()})

    def _after_all_written(self, now: datetime) -> datetime:
        """`now`, unless a clock that ran ahead, as `tick --now` does, has left later records.

        A review dated before those would fall in a period that digests and reports have closed.
        """
        documents = self._all(keys.DOCUMENT, Document, low=time_prefix(now))
        times = [each.created_at for each in documents]
        times += [each.created_at for each in islice(self.drafts(now), 1)]
        latest = max(times, default=now)
        return latest + timedelta(milliseconds=1) if latest > now else now

    @property
    def _partition(self) -> str:
        return keys.agent_partition(self.user, self.agent_id)

    def _key(self, kind: str, name: str) -> Key:
        return Key(self._partition, kind + name)

    def _all(self, prefix: str, kind: type[ModelT], **bounds: Any) -> Iterator[ModelT]:
        return self.records.values(self.records.items(self._partition, prefix, **bounds), kind)

    def _claim(self, fingerprint: str) -> Key:
        return self._key(keys.FINGERPRINT, digest(fingerprint))

    def _feedback(self, draft: Draft, review: Review) -> Key:
        return self._key(keys.FEEDBACK, time_prefix(review.at) + draft.id)


def _is_working(action: Action, now: datetime, or_due: bool) -> bool:
    due = or_due and action.wake_at is not None and action.wake_at <= now
    return due or any((run.token or run.in_line_since) and run.until > now for run in action.active)
