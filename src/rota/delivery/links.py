"""Whether a link's label could be taken for an address other than the one that it leads to."""

import re
import unicodedata
from urllib.parse import quote, unquote, urlsplit

from rota.delivery.markdown import MAX_URL_CHARACTERS

# Dots have too many look-alikes to list, so any sign outside ASCII counts but a dash or a quote,
# as do the letters and digits that are drawn as one. A false alarm only shows a host.
_DOT = r"\.|[^\w\s\x00-\x7f\u2010-\u201f]|[\u0660\u06f0\u1427\ua4f8\ua78f]"
_ADDRESS = re.compile(rf"://|.(?:{_DOT}| \. )[^\W\d_]{{2}}|\d(?:(?:{_DOT})\d{{1,3}}){{3}}")
_NAMED_HOST = re.compile(r"(?:https?://)?(?:www\.)?([^\s/?#:]+)(?::\d+)?(?:[/?#]\S*)?")
# Accents, controls, invisible marks, and spaces that may be too thin to see.
_IGNORED = ("Mn", "Me", "Cc", "Cf", "Cn", "Zs")
# How far a name is followed past the ends of a label.
NEARBY_CHARACTERS = 64


def hidden_host(url: str, label: str, before: str, after: str) -> str | None:
    """The URL's host, if the label seems to name another: alone, or with the text it touches."""
    host = _host(url)
    named = _NAMED_HOST.fullmatch(label.strip().lower())
    if host is None or (named and named[1] == host.removeprefix("www.")):
        return None
    seen = before.rpartition(" ")[2] + label + after.partition(" ")[0]
    kept = (each for each in seen if each == " " or unicodedata.category(each) not in _IGNORED)
    return host if _ADDRESS.search(unicodedata.normalize("NFKC", "".join(kept))) else None


def _host(url: str) -> str | None:
    """In ASCII, where no letter of another alphabet can pass for a Latin one."""
    try:
        host = urlsplit(url.replace("\\", "%5C")).hostname
    except ValueError:
        return None
    if not host or len(host) > MAX_URL_CHARACTERS:
        return None
    return ".".join(
        quote(part, safe=":") if part.isascii() else f"xn--{quote(part.encode('punycode'))}"
        for part in unquote(host).split(".")
    )
