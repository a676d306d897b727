"""One user's requests over a transport, with each reply read as the type that its route gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import parse_qsl

from pydantic import BaseModel, ValidationError

from rota.client.errors import ApiError, as_api_errors
from rota.client.requests import encoded, query_of
from rota.client.transport import Outgoing, Transport
from rota.contract.verbs import Deleted
from rota.core.payloads import json_or_none

ReplyT = TypeVar("ReplyT", bound=BaseModel)


@dataclass(frozen=True)
class Connection:
    transport: Transport
    # With none, a token's own subject, or else the default user.
    user: str | None = None

    def get(self, kind: type[ReplyT], path: str, /, **query: object) -> ReplyT:
        return self.exchange(kind, "GET", path, None, query, repeatable=True)[1]

    def send(
        self,
        kind: type[ReplyT],
        method: str,
        path: str,
        body: Mapping[str, object] | None = None,
        *,
        repeatable: bool = False,
        **query: object,
    ) -> ReplyT:
        return self.exchange(kind, method, path, body, query, repeatable=repeatable)[1]

    def erase(self, path: str) -> Deleted:
        """Delete something that may take several requests."""
        while not (reply := self.send(Deleted, "DELETE", path, repeatable=True)).deleted:
            pass
        return reply

    def exchange(
        self,
        kind: type[ReplyT],
        method: str,
        path: str,
        body: Mapping[str, object] | None,
        query: Mapping[str, object],
        *,
        repeatable: bool,
    ) -> tuple[int, ReplyT]:
        path, _, of_path = path.partition("?")
        query = {**dict(parse_qsl(of_path, keep_blank_values=True)), **query}
        headers = {} if self.user is None else {"x-rota-user": self.user}
        with as_api_errors():
            content = b"" if body is None else encoded(body)
            request = Outgoing(method, path, query_of(query), headers, content, repeatable)
            status, text = self.transport.send(request)
        if status >= 300:
            raise self._refusal(status, text)
        try:
            # A newer Rota may add keys.
            return status, kind.model_validate_json(text, extra="ignore")
        except ValidationError as error:
            first = error.errors()[0]
            cause = ": ".join([*map(str, first["loc"]), first["msg"]])
            raise self._foreign(
                f"{status}, but not as this version of Rota does ({cause})"
            ) from None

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


class Resource:
    """A group of routes. Each public method makes the call of one route."""

    def __init__(self, api: Connection) -> None:
        self._api = api
