"""One bounded HTTP request by a handler."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rota.core.limits import KB
from rota.core.payloads import to_json
from rota.ports.web import Request, Web

MAX_PAGE_BYTES = 5 * 1024 * KB
LONGEST_FETCH_SECONDS = 300


@dataclass(frozen=True, kw_only=True)
class Page:
    """A response, whatever its status. A step can return one."""

    status: int
    # Where the redirects ended.
    url: str
    # Their names are in lower case.
    headers: dict[str, str]
    text: str

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def json(self) -> Any:
        try:
            return json.loads(self.text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"the response (HTTP {self.status}) is not JSON: {error}") from None


def fetch(
    web: Web,
    url: str,
    *,
    method: str | None,
    headers: Mapping[str, str],
    body: str | bytes | None,
    as_json: object,
    seconds: float,
    public_only: bool,
) -> Page:
    from rota.sdk.charsets import decode

    if not 0 < seconds <= LONGEST_FETCH_SECONDS:
        raise ValueError(f"timeout should be above 0 and at most {LONGEST_FETCH_SECONDS} seconds")
    headers = {name.title(): value for name, value in headers.items()}
    if as_json is not None:
        if body is not None:
            raise ValueError("give either body or json, not both")
        body, headers = to_json(as_json), {"Content-Type": "application/json", **headers}
    request = Request(
        url=str(url).strip(),
        method=(method or ("GET" if body is None else "POST")).upper(),
        headers=headers,
        body=body.encode() if isinstance(body, str) else body,
        seconds=seconds,
        max_bytes=MAX_PAGE_BYTES,
        follow_redirects=True,
        public_only=public_only,
    )
    response = web.send(request)
    text = decode(response.body, response.headers.get("content-type", ""))
    return Page(status=response.status, url=response.url, headers=dict(response.headers), text=text)
