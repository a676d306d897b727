"""`rota.Client`: every route as a typed method, the same on a file and over HTTP."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, Unpack

from pydantic import RootModel

from rota.client.connection import Connection
from rota.client.errors import ApiError, as_api_errors
from rota.client.listing import Listing, Paging
from rota.client.requests import When, given
from rota.client.resources.actions import ActionsClient, ScheduleGiven
from rota.client.resources.agents import AgentsClient, DocumentsClient, DraftsClient
from rota.client.resources.approvals import ApprovalsClient
from rota.client.resources.grants import GrantsClient
from rota.client.resources.pools import PoolsClient
from rota.client.resources.runs import RunsClient
from rota.client.resources.secrets import SecretsClient
from rota.client.resources.users import UsersClient
from rota.client.transport import Transport
from rota.contract.actions import ApplyReply
from rota.contract.stack import Exported, HealthReply, ImportReply
from rota.contract.verbs import Page
from rota.core.errors import Misconfigured, Unavailable, refused_at
from rota.core.payloads import JsonObject
from rota.core.summaries import Preview
from rota.core.values import check_user_id
from rota.settings import Settings

# A failure is in its reply or its run. Whether it is also logged is for the program to say.
logging.getLogger("rota").addHandler(logging.NullHandler())


class Client:
    """Rota's API at a `url`, or Rota itself on the SQLite file `db`.

    What is not given comes from ROTA_URL, ROTA_DB, ROTA_TOKEN and ROTA_USER. With no token,
    requests to API Gateway, or to any URL if there is a `region`, are signed with your AWS
    credentials, and those to your own `rota serve` carry its token. Threads may share a client.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        db: str | os.PathLike[str] | None = None,
        token: str | None = None,
        region: str | None = None,
        user: str | None = None,
    ) -> None:
        with as_api_errors():
            user = checked_user(_variable("ROTA_USER") if user is None else user)
            self._connect(Connection(_transport(url, db, token, region), user))

    @classmethod
    def over(cls, transport: Transport, user: str | None = None) -> Self:
        """For Rota's own commands, which open the transport themselves."""
        client = cls.__new__(cls)
        client._connect(Connection(transport, checked_user(user)))
        return client

    def _connect(self, api: Connection) -> None:
        self._api = api
        self._is_borrowed = False
        self.target = api.transport.target
        self.actions = ActionsClient(api)
        self.runs = RunsClient(api)
        self.approvals = ApprovalsClient(api)
        self.agents = AgentsClient(api)
        self.drafts = DraftsClient(api)
        self.documents = DocumentsClient(api)
        self.grants = GrantsClient(api)
        self.secrets = SecretsClient(api)
        self.pools = PoolsClient(api)
        self.users = UsersClient(api)

    def as_user(self, user: str) -> Self:
        """A client that acts for one user. It shares this one's connections, and costs nothing."""
        # None must not pass for the default user, who is trusted with more.
        client = self.over(self._api.transport, "" if user is None else user)
        client._is_borrowed = True
        return client

    def close(self) -> None:
        """A run that this client was doing itself is cut short, and will be tried again."""
        if not self._is_borrowed:
            self._api.transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def health(self) -> HealthReply:
        """Whether the executor is ticking."""
        return self._api.get(HealthReply, "/health")

    def openapi(self) -> JsonObject:
        return self._api.get(RootModel[JsonObject], "/openapi.json").root

    def preview(
        self,
        schedule: ScheduleGiven,
        *,
        timezone: str | None = None,
        after: When | None = None,
        count: int = 5,
    ) -> Preview:
        """A schedule in words, with its next slots."""
        body = given(schedule=schedule, timezone=timezone, after=after, count=count)
        return self._api.send(Preview, "POST", "/preview", body, repeatable=True)

    def apply(
        self,
        manifest: Mapping[str, Any],
        *,
        dry_run: bool = False,
        on_progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> ApplyReply:
        """Bring agents and actions into step with a manifest, in as many requests as it takes."""
        body = {**manifest, "dryRun": dry_run}
        total = self._api.send(ApplyReply, "POST", "/apply", body, repeatable=True)
        while total.remaining and not dry_run:
            on_progress(len(total.changes), len(total.changes) + total.remaining)
            step = self._api.send(ApplyReply, "POST", "/apply", body, repeatable=True)
            if step.remaining >= total.remaining:
                message = (
                    f"the changes still to make ({step.remaining:,}) are no fewer than before; "
                    "is another apply undoing this one? Apply again to go on"
                )
                raise ApiError.of(Unavailable(message))
            so_far = {
                "changes": total.changes + step.changes,
                "warnings": list(dict.fromkeys(total.warnings + step.warnings)),
                "remaining": step.remaining,
            }
            total = total.model_copy(update=so_far)
        return total

    def export_items(self, **paging: Unpack[Paging]) -> Listing[Exported]:
        """For operators: every stored item of every user."""
        return Listing(self._api, Page[Exported], "/export", **paging)

    def import_items(
        self, items: Sequence[Exported | Mapping[str, Any]], *, dry_run: bool = False
    ) -> ImportReply:
        """For operators: add up to 1,000 exported items, in their order, overwriting nothing."""
        body = {"items": items, "dryRun": dry_run}
        return self._api.send(ImportReply, "POST", "/import", body, repeatable=True)


def _transport(
    url: str | None, db: str | os.PathLike[str] | None, token: str | None, region: str | None
) -> Transport:
    if url is not None and db is not None:
        raise Misconfigured("give a client a url or a db, not both")
    if db is None and (url := _variable("ROTA_URL") if url is None else url) is not None:
        from rota.client.remote import Remote

        return Remote(url, token=token or _variable("ROTA_TOKEN"), region=region)
    if db == "":
        raise Misconfigured("db is empty")
    from rota.client.local import Local

    settings = Settings.from_env()
    if db is not None:
        settings = replace(settings, database=os.fspath(db), table=None)
    return Local(settings, creates=True)


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def checked_user(user: str | None) -> str | None:
    with as_api_errors(), refused_at("userId"):
        return None if user is None else check_user_id(str(user))
