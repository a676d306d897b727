"""A source's bytes, and its XML as a parser can take it in bounded time."""

import re
import zlib
from html import escape, unescape

MAX_SOURCE_BYTES = 10 * 1024 * 1024
# A parser cannot be interrupted, so it is given no more tags and attributes than take seconds.
MAX_MARKUP = 150_000
# Its time grows with the square of these.
MAX_ATTRIBUTES = 200
MAX_AMPERSANDS = 1_000_000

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
