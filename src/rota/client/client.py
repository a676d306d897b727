"""The API as commands call it, whether it is in this process or across a network."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn, Protocol, Self
from urllib.parse import quote

from rota.core.errors import Conflict, Invalid, RotaError

Json = dict[str, Any]

PAGE_ITEMS = 1000


class Transport(Protocol):
    @property
    def target(self) -> str:
        """The file or stack at the other end."""

    def send(
        self, method: str, path: str, query: Mapping[str, str], body: bytes, *, repeatable: bool
    ) -> tuple[int, str]:
        """The reply's status and body. `repeatable`: sending this twice does no harm."""


class Refusal(RotaError):
    """An error in the shape that the API gives it."""

    def __init__(self, error: Json, status: int | None = None) -> None:
        super().__init__(error["message"], field=error.get("field"), code=error["code"])
        self.error = error
        self.status = status

    @classmethod
    def of(cls, error: RotaError | OSError) -> Self:
        if isinstance(error, cls):
            return error
        if isinstance(error, OSError):
            message = ": ".join(str(each) for each in (error.filename, error.strerror) if each)
            return cls({"code": "file_error", "message": message or str(error), "field": None})
        status = 400 if isinstance(error, Invalid | Conflict) else None
        return cls({"code": error.code, "message": error.message, "field": error.field}, status)

    @property
    def is_general(self) -> bool:
        """Whether the next request would fare no better, whatever it asked."""
        return self.status is None or self.status == 401 or self.status >= 500


class _Reply(Json):
    def __missing__(self, key: str) -> NoReturn:
        message = f"the reply has no {key!r}; is that a Rota API, and as new as this command?"
        raise RotaError(message, code="http_error")


def path_of(*parts: str) -> str:
    # An id of nothing, or of dots, would name another route. With a space it is just not found.
    quoted = (quote(part, safe="", errors="backslashreplace") for part in parts)
    return "".join(f"/{part if part.strip('.') else '%20' + part}" for part in quoted)


def given(**values: object) -> Json:
    return {key: value for key, value in values.items() if value is not None}


class Client:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self.target = transport.target

    def get(self, path: str, **query: object) -> Json:
        return self.exchange("GET", path, query=query, repeatable=True)[1]

    def send(
        self, method: str, path: str, body: Json | None = None, *, repeatable: bool = False
    ) -> Json:
        return self.exchange(method, path, body, repeatable=repeatable)[1]

    def items(self, path: str, **query: object) -> Iterator[Json]:
        """Each item of a list, with no more than a page in memory."""
        for page in self._pages(path, None, query):
            yield from page["items"]

    def listing(self, path: str, limit: int | None = None, **query: object) -> Json:
        """The pages of a list joined into one, whose `next` is set only if `limit` cut it."""
        joined: Json = {"items": [], "next": None}
        for page in self._pages(path, limit, query):
            for key, value in page.items():
                joined[key] = joined.get(key, []) + value if isinstance(value, list) else value
        return joined

    def erase(self, path: str) -> Json:
        """Delete something that may take several requests."""
        while not (reply := self.send("DELETE", path, repeatable=True))["deleted"]:
            pass
        return reply

    def exchange(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        query: Mapping[str, object] | None = None,
        *,
        repeatable: bool = False,
    ) -> tuple[int, Json]:
        texts = {key: str(value) for key, value in given(**(query or {})).items()}
        status, text = self._transport.send(
            method, path, texts, b"" if body is None else encoded(body), repeatable=repeatable
        )
        try:
            reply = json.loads(text, object_hook=_Reply)
        except (ValueError, RecursionError):
            reply = None
        if isinstance(reply, dict) and status < 300:
            return status, reply
        raise self._refusal(status, reply)

    def _pages(self, path: str, limit: int | None, query: Mapping[str, object]) -> Iterator[Json]:
        cursor, count = None, 0
        while limit is None or count < limit:
            size = PAGE_ITEMS if limit is None else min(PAGE_ITEMS, limit - count)
            yield (page := self.get(path, **query, limit=size, cursor=cursor))
            count += len(page["items"])
            if (cursor := page["next"]) is None:
                return

    def _refusal(self, status: int, reply: object) -> Refusal:
        match reply:
            case {"error": {"code": str(), "message": str()} as error}:
                return Refusal(dict(error), status)
            case {"message": str(said)}:
                # API Gateway's own, before the request reached Rota.
                hint = "; check your AWS credentials, or --token" * (status in (401, 403))
                message = f"{self.target} answered {status} {said[:300]}{hint}"
            case _:
                message = f"{self.target} answered {status}, and not as a Rota API does"
        return Refusal({"code": "http_error", "message": message, "field": None})


def encoded(body: Json) -> bytes:
    try:
        return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()
    except UnicodeEncodeError:
        raise Invalid.at("", "some of the text given is not valid Unicode") from None
