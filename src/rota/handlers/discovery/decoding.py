"""A source's bytes as text, and its XML as a parser can take it in bounded time."""

import codecs
import json
import re
import zlib
from contextlib import suppress
from html import escape, unescape
from typing import Any

import webencodings

MAX_SOURCE_BYTES = 10 * 1024 * 1024
# A parser cannot be interrupted, so it is given no more tags and attributes than take seconds.
MAX_MARKUP = 150_000
# Its time grows with the square of these.
MAX_ATTRIBUTES = 200
MAX_AMPERSANDS = 1_000_000
# The document's charset, and its server's.
MAX_LABELS = 2

_MARKUP = re.compile(
    r"""<!\[CDATA\[.*?(?:\]\]>|\Z)|<!--.*?(?:-->|\Z)|<\?.*?(?:\?>|\Z)"""
    r"""|(?P<tag><(?:[^<>"']+|"[^<"]*"|'[^<']*')*)""",
    re.DOTALL,
)
_ENTRY_END = re.compile(r"</(?:\w+:)?(?:item|entry)\s*>")
_XML_FAULTS = re.compile(
    r"(?P<cdata><!\[CDATA\[.*?(?:\]\]>|\Z))|&(?!(?:amp|lt|gt|quot|apos);)(?P<name>#?\w{1,32};)?",
    re.DOTALL,
)
_NOT_XML = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_LABEL = re.compile(r"""(?:<\?xml[^>]*encoding|charset)\s*=\s*["']?\s*([\w:.-]+)""", re.IGNORECASE)
# Python's codecs of these names lack characters that a browser's have.
_WIDER = {"gbk": "gb18030", "euc_jp": "euc_jis_2004", "iso2022_jp": "iso2022_jp_ext"}
# Servers say these whatever they send.
_DEFAULTS = {"utf-8", "utf-16-le", "utf-16-be", "cp1252", "replacement"}
_ISO_2022_SHIFT = b"\x1b$"
_AS_WINDOWS_1252 = "rota.windows-1252"


class NotAFeed(Exception):
    pass


def unzipped(body: bytes) -> bytes:
    """A `feed.xml.gz` is compressed in itself, and no header says so."""
    if not body.startswith(b"\x1f\x8b"):
        return body
    try:
        body = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(body, MAX_SOURCE_BYTES + 1)
    except zlib.error:
        raise NotAFeed("the gzip data is broken") from None
    if len(body) > MAX_SOURCE_BYTES:
        raise NotAFeed(f"it unzips to more than {MAX_SOURCE_BYTES:,} bytes")
    return body


def decode(body: bytes, content_type: str) -> str:
    """Labels are often wrong, and other text is almost never valid UTF-8 by chance."""
    unicode = json.detect_encoding(body)
    is_valid = body.decode(errors="ignore").encode() == body and _ISO_2022_SHIFT not in body
    labels = _LABEL.findall(f"{body[:200].decode('latin-1')} {content_type}")[:MAX_LABELS]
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


def mended(xml: str) -> str:
    if xml.count("&") > MAX_AMPERSANDS:
        raise NotAFeed(f"the XML has more than {MAX_AMPERSANDS:,} ampersands")
    # First, or a control character could hide the start or the end of a CDATA section.
    return _XML_FAULTS.sub(_mend, _NOT_XML.sub("", re.sub(r"[\v\f]", " ", xml)))


def _mend(fault: re.Match[str]) -> str:
    """XML for a bare `&`, or for a reference that only HTML knows."""
    if fault["cdata"]:
        return fault[0]
    meant = unescape(fault[0])
    # `unescape` would also read the start of `&region;` as `&reg`.
    is_known = len(meant) <= 2 and fault["name"]
    return escape(_NOT_XML.sub("", re.sub(r"[\v\f]", " ", meant)) if is_known else fault[0])


def bounded(xml: str) -> tuple[str, int]:
    """The XML with the whole entries that fit in `MAX_MARKUP`, and how many were left out."""
    if (limit := _end_of_room(xml)) is None:
        return xml, 0
    ends = [found.end() for found in _ENTRY_END.finditer(xml)]
    kept = [end for end in ends if end <= limit]
    shorter = xml[: kept[-1]] + xml[ends[-1] :] if kept else xml
    if _end_of_room(shorter) is not None:
        # The closing tags of the feed may be what does not fit.
        shorter = xml[: kept[-1]] if kept else ""
    if not shorter:
        raise NotAFeed("the XML has too many tags or attributes")
    return shorter, len(ends) - len(kept)


def _end_of_room(xml: str) -> int | None:
    room = MAX_MARKUP
    for found in _MARKUP.finditer(xml):
        attributes = (found["tag"] or "").count("=")
        room -= 1 + attributes
        if room < 0 or attributes > MAX_ATTRIBUTES:
            return found.start()
    return None
