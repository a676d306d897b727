"""One bounded HTTP request by a handler."""

import codecs
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import webencodings

from rota.core.limits import KB
from rota.core.payloads import to_json
from rota.ports.web import Request, Web

# How far a browser looks for a page's own label.
_LABELLED_WITHIN = 1024
_LABEL = re.compile(r"""(?:<\?xml[^>]*encoding|charset)\s*=\s*["']?\s*([\w:.-]+)""", re.IGNORECASE)
# Python's codecs of these names lack characters that a browser's have.
_WIDER = {"gbk": "gb18030", "euc_jp": "euc_jis_2004", "iso2022_jp": "iso2022_jp_ext"}
# Servers say these whatever they send.
_DEFAULTS = {"utf-8", "utf-16-le", "utf-16-be", "cp1252", "replacement"}
_ISO_2022_SHIFT = b"\x1b$"
_AS_WINDOWS_1252 = "rota.windows-1252"

MAX_PAGE_BYTES = 5 * 1024 * KB
LONGEST_FETCH_SECONDS = 300


def decode(body: bytes, content_type: str) -> str:
    """Labels are often wrong, and other text is almost never valid UTF-8 by chance."""
    unicode = json.detect_encoding(body)
    is_valid = body.decode(errors="ignore").encode() == body and _ISO_2022_SHIFT not in body
    places = (body[:_LABELLED_WITHIN].decode("latin-1"), content_type)
    labels = [found[1] for place in places if (found := _LABEL.search(place))]
    texts = []
    for label in () if is_valid or unicode != "utf-8" else labels:
        codec = known.codec_info.name if (known := webencodings.lookup(label)) else label
        with suppress(LookupError, UnicodeError):
            if codec not in _DEFAULTS:
                texts.append(body.decode(_WIDER.get(codec, codec), "replace"))
    best = min(texts, key=lambda text: text.count("\N{REPLACEMENT CHARACTER}"), default=None)
    return best or body.decode(unicode, _AS_WINDOWS_1252)


def _as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "ignore"), error.end


codecs.register_error(_AS_WINDOWS_1252, _as_windows_1252)


@dataclass(frozen=True, kw_only=True)
class Fetched:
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
) -> Fetched:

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
    return Fetched(
        status=response.status, url=response.url, headers=dict(response.headers), text=text
    )
