"""`ctx.fetch`: one bounded HTTP request, and its response as text, whatever its charset."""

import codecs
import json
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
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
# Markup would drown the signs of a charset, so only the text between is sampled.
_FOREIGN_TEXT = re.compile(rb"[\x80-\xff][^<>\n]*")
_SAMPLED_TEXTS = 100
_NON_LATIN_WORD = re.compile(rb"(?:[\x81-\xff][\x40-\xff]){3,}")
_NON_LATIN = [
    *("cp1251", "koi8_r", "cp1253", "cp1255", "cp1256"),
    *("cp932", "euc_jp", "gb18030", "big5", "cp949"),
]
_GZIP = b"\x1f\x8b"
_ISO_2022_SHIFT = b"\x1b$"
_AS_WINDOWS_1252 = "rota.windows-1252"

MAX_PAGE_BYTES = 5 * 1024 * KB
LARGEST_MAX_BYTES = 50 * 1024 * KB
LONGEST_FETCH_SECONDS = 300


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


def request_for(
    url: str,
    method: str | None,
    headers: Mapping[str, str],
    body: str | bytes | None,
    as_json: object,
) -> Request:
    headers = {name.title(): value for name, value in headers.items()}
    if as_json is not None:
        if body is not None:
            raise ValueError("give either body or json, not both")
        body, headers = to_json(as_json), {"Content-Type": "application/json", **headers}
    return Request(
        url=str(url).strip(),
        method=(method or ("GET" if body is None else "POST")).upper(),
        headers=headers,
        body=body.encode() if isinstance(body, str) else body,
    )


def fetch(web: Web, request: Request) -> Fetched:
    if not 0 < request.seconds <= LONGEST_FETCH_SECONDS:
        raise ValueError(f"timeout should be above 0 and at most {LONGEST_FETCH_SECONDS} seconds")
    if not 0 < request.max_bytes <= LARGEST_MAX_BYTES:
        raise ValueError(f"max_bytes should be from 1 to {LARGEST_MAX_BYTES:,}")
    response = web.send(replace(request, follow_redirects=True))
    text = text_of(response.body, response.headers.get("content-type", ""), request.max_bytes)
    return Fetched(
        status=response.status, url=response.url, headers=dict(response.headers), text=text
    )


def text_of(body: bytes, content_type: str, max_bytes: int) -> str:
    """A `feed.xml.gz` is unzipped, though no header says so, unless it is broken or too large."""
    if body.startswith(_GZIP):
        with suppress(zlib.error):
            whole = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(body, max_bytes + 1)
            body = whole if len(whole) <= max_bytes else body
    if body.startswith(_GZIP):
        return body.decode("latin-1")
    return _decoded(body, content_type)


def _decoded(body: bytes, content_type: str) -> str:
    """Labels are often wrong, and other text is almost never valid UTF-8 by chance."""
    unicode = json.detect_encoding(body)
    is_valid = body.decode(errors="ignore").encode() == body and _ISO_2022_SHIFT not in body
    if is_valid or unicode != "utf-8":
        return body.decode(unicode, _AS_WINDOWS_1252)
    texts = []
    for codec in _labelled(body, content_type):
        with suppress(LookupError, UnicodeError):
            texts.append(body.decode(_WIDER.get(codec, codec), "replace"))
    best = min(texts, key=lambda text: text.count("\N{REPLACEMENT CHARACTER}"), default=None)
    return best or body.decode(_detected(body) or unicode, _AS_WINDOWS_1252)


def _labelled(body: bytes, content_type: str) -> list[str]:
    places = (body[:_LABELLED_WITHIN].decode("latin-1"), content_type)
    labels = (found[1] for place in places if (found := _LABEL.search(place)))
    names = (known.codec_info.name if (known := webencodings.lookup(x)) else x for x in labels)
    return [name for name in names if name not in _DEFAULTS]


def _detected(body: bytes) -> str | None:
    """None for UTF-8 with a stray byte, and for Latin letters, at which a guess does harm."""
    sample = b" ".join(found[0] for found in islice(_FOREIGN_TEXT.finditer(body), _SAMPLED_TEXTS))
    beyond_ascii = _beyond_ascii(sample)
    is_utf_8 = 2 * _beyond_ascii(sample.decode(errors="ignore").encode()) > beyond_ascii
    if is_utf_8 or 3 * _beyond_ascii(b"".join(_NON_LATIN_WORD.findall(sample))) <= beyond_ascii:
        return None
    from charset_normalizer import from_bytes  # slow to import

    best = from_bytes(sample, cp_isolation=_NON_LATIN, preemptive_behaviour=False).best()
    return best.encoding if best else None


def _beyond_ascii(text: bytes) -> int:
    return len(text) - len(text.decode("ascii", "ignore"))


def _as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "ignore"), error.end


codecs.register_error(_AS_WINDOWS_1252, _as_windows_1252)
