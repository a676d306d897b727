"""Sending a verb over a transport and reading its reply: once, for every page, or until it ends."""

import math
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from secrets import token_hex
from typing import Any, Protocol
from urllib.parse import quote

from pydantic import BaseModel, RootModel, ValidationError

from rota.client.errors import ApiError, as_api_errors
from rota.contract.verbs import (
    MAX_PAGE_ITEMS,
    Deleted,
    ItemT,
    Page,
    Paged,
    ReplyT,
    Verb,
    as_text,
    encoded,
)
from rota.core.ids import DEFAULT_USER, ActionRef
from rota.core.payloads import JsonObject, json_or_none

# Whoever takes only the first few items should not wait for a thousand.
_FIRST_PAGE_ITEMS = 100
_FIRST_POLL_SECONDS = 0.05
_LONGEST_POLL_SECONDS = 1.0
# What a gateway may decode again, cut a path at, or tidy away.
_REWRITTEN = re.compile(r"[%/?]|^\.*$")


@dataclass(frozen=True)
class ClientRequest:
    method: str
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str]
    body: bytes
    # Whether sending it twice does no harm.
    repeatable: bool


class Transport(Protocol):
    """How a request reaches Rota: in this process, over HTTP, or by invoking its function."""

    # The file or stack at the other end.
    target: str

    def send(self, request: ClientRequest) -> tuple[int, str]:
        """The reply's status and body."""

    def advance(self, action: ActionRef, seconds: float) -> bool:
        """Do an action's due work if no server will; say within `seconds` whether any is done."""
        return False

    def would_run_for_real(self, action: ActionRef) -> bool:
        """Whether `advance` would start something other than a preview."""
        return False

    def close(self) -> None: ...


@dataclass(frozen=True)
class Connection:
    transport: Transport
    # With none, a token's own subject, or else the default user.
    user: str | None = None

    def send(self, request: Verb[ReplyT]) -> ReplyT:
        """A deletion may take several requests."""
        while isinstance(reply := self.exchange(request)[1], Deleted) and not reply.deleted:
            pass
        return reply

    def exchange(self, request: Verb[ReplyT]) -> tuple[int, ReplyT]:
        with as_api_errors():
            status, text = self.transport.send(_outgoing(request, self.user))
        if status >= 300:
            raise self._refusal(status, text)
        try:
            return status, _read(request.route.reply, text)
        except ValidationError as error:
            first = error.errors()[0]
            cause = ": ".join([*map(str, first["loc"]), first["msg"]])
            answer = f"{status}, but not as this version of Rota does ({cause})"
            raise self._foreign(answer) from None

    def _refusal(self, status: int, text: str) -> ApiError:
        match json_or_none(text):
            case {"error": {"code": str(), "message": str()} as error}:
                return ApiError(dict(error), status)
            case {"message": str(said)}:
                # API Gateway's own, before the request reached Rota.
                hint = "; check your AWS credentials, or the token" * (status in (401, 403))
                return self._foreign(f"{status} {said[:300]}{hint}")
        return self._foreign(f"{status}, and not as a Rota API does")

    def _foreign(self, answer: str) -> ApiError:
        message = f"{self.transport.target} answered {answer}"
        return ApiError({"code": "http_error", "message": message, "field": None})


def _read(kind: Any, text: str) -> Any:
    if kind == JsonObject:
        return RootModel[JsonObject].model_validate_json(text).root
    # A newer Rota may add keys.
    return kind.model_validate_json(text, extra="ignore")


def _outgoing(request: Verb[Any], user: str | None) -> ClientRequest:
    route, values = request.route, dict(vars(request))
    if "idempotency_key" in values:
        # With a key, a request whose reply was lost can be sent again.
        values["idempotency_key"] = values["idempotency_key"] or token_hex(16)
    query = {key: as_text(value) for key, value in _keyed(route.query, values).items()}
    ids = route.ids_of(request)
    if "user" in ids and _REWRITTEN.search(ids["user"]):
        # A user's id may hold anything, so one that a path cannot carry goes in the query.
        ids["user"], query["id"] = "-", ids["user"]
    body = values["body"] if "body" in values else _keyed(route.body, values) or None
    return ClientRequest(
        route.method,
        route.path.format_map({name: _segment(each) for name, each in ids.items()}),
        query,
        {} if user is None else {"x-rota-user": user},
        b"" if body is None else encoded(body),
        route.repeatable(request) if callable(route.repeatable) else route.repeatable,
    )


def _keyed(part: type[BaseModel], values: Mapping[str, object]) -> JsonObject:
    """What is left at its default is not sent, since an older server may not know the key."""
    return {
        field.alias or name: values[name]
        for name, field in part.model_fields.items()
        if values[name] is not None and values[name] is not field.default
    }


def _segment(id: str) -> str:
    # No such id exists, and it could lead to another. With a space it is just not found.
    return quote(f" {id}" if _REWRITTEN.search(id) else id, safe="", errors="backslashreplace")


class Listing(Iterator[ItemT]):
    """A list of any length: an iterator that asks for each page as it comes to it.

    `limit` is the most items to give in all. `cursor` is the `next` of an earlier `page()`.
    """

    def __init__(self, api: Connection, request: Paged[ItemT]) -> None:
        self._api, self._request = api, request
        self._items = (item for page in self._pages(_FIRST_PAGE_ITEMS) for item in page.items)

    def __next__(self) -> ItemT:
        return next(self._items)

    def page(self) -> Page[ItemT]:
        """All the `items` at once, with `next` set if `limit` may have left some out."""
        whole, *rest = self._pages(MAX_PAGE_ITEMS)
        for page in rest:
            for name, value in page:
                if isinstance(value, list):
                    getattr(whole, name).extend(value)
        return whole.model_copy(update={"next": rest[-1].next}) if rest else whole

    def _pages(self, size: int) -> Iterator[Page[ItemT]]:
        cursor, left = self._request.cursor, self._request.limit
        while True:
            size = size if left is None else min(size, left)
            page = self._api.send(replace(self._request, limit=size, cursor=cursor))
            yield page
            left = None if left is None else left - len(page.items)
            cursor, size = page.next, MAX_PAGE_ITEMS
            if cursor is None or left == 0:
                return


class Poller:
    """Waits for something to end, and does the work meanwhile where no server will."""

    def __init__(self, api: Connection, action_id: str, timeout: float | timedelta | None) -> None:
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        self._transport = api.transport
        self._action = ActionRef(api.user or DEFAULT_USER, action_id)
        self._deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        self._pause = _FIRST_POLL_SECONDS

    def would_run_for_real(self) -> bool:
        with as_api_errors():
            return self._transport.would_run_for_real(self._action)

    def step(self, state: str) -> None:
        """Return when it is worth looking again. Past the deadline, raise `state`."""
        now = time.monotonic()
        if now >= self._deadline:
            raise TimeoutError(state)
        pause = min(self._pause, self._deadline - now)
        with as_api_errors():
            has_moved = self._transport.advance(self._action, pause)
        if has_moved:
            self._pause = _FIRST_POLL_SECONDS
        else:
            time.sleep(max(0, now + pause - time.monotonic()))
            self._pause = min(self._pause * 1.5, _LONGEST_POLL_SECONDS)
