"""`rota.Client`: every verb as a typed method, the same on a file and over HTTP."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

from rota.client import resources
from rota.client.connection import Connection, Transport
from rota.client.errors import ApiError, as_api_errors
from rota.client.resources import listing, method, unchecked
from rota.contract import stack
from rota.contract.actions import Apply, ApplyReply, PreviewSchedule
from rota.core.errors import Misconfigured, Unavailable, refused_at
from rota.core.values import check_user_id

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
        self.actions = resources.ActionsClient(api)
        self.runs = resources.RunsClient(api)
        self.approvals = resources.ApprovalsClient(api)
        self.agents = resources.AgentsClient(api)
        self.drafts = resources.DraftsClient(api)
        self.documents = resources.DocumentsClient(api)
        self.grants = resources.GrantsClient(api)
        self.secrets = resources.SecretsClient(api)
        self.pools = resources.PoolsClient(api)
        self.users = resources.UsersClient(api)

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

    health = method(stack.GetHealth)
    openapi = method(stack.GetOpenApi, "It is the OpenAPI description of every route.")
    preview = method(PreviewSchedule)

    def apply(
        self,
        manifest: Mapping[str, Any],
        *,
        dry_run: bool = False,
        on_progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> ApplyReply:
        """Bring agents and actions into step with a manifest, in as many requests as it takes."""
        request = Apply(unchecked({**manifest, "dryRun": dry_run}))
        total = self._api.send(request)
        while total.remaining and not dry_run:
            on_progress(len(total.changes), len(total.changes) + total.remaining)
            step = self._api.send(request)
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

    export_items = listing(stack.ExportItems, "For operators.")
    import_items = method(stack.ImportItems, "For operators, and up to 1,000 at a time.")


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
    from rota.settings import Settings

    settings = Settings.from_env()
    if db is not None:
        settings = replace(settings, database=os.fspath(db), table=None)
    return Local(settings, creates=True)


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def checked_user(user: str | None) -> str | None:
    with as_api_errors(), refused_at("userId"):
        return None if user is None else check_user_id(str(user))
