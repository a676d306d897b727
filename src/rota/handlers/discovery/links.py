"""Links: which are usable, which lead to the same page, and what of them may be shown."""

import re
from urllib.parse import parse_qsl, unquote, urlencode, urljoin, urlsplit

MAX_URL_CHARACTERS = 2000

_TRACKING = re.compile(
    r"(utm|mc|at|ns|pk|mtm|hsa|oly|vero)_.*|_hs.*|_g[al]|.*clid|[gw]braid|igshid|mkt_tok|xtor"
    r"|ref|ref_src|referrer|source|src|cmp|cmpid|ncid|ocid|smid|ito|wt[._].*|guccounter",
    re.IGNORECASE,
)
# What web frameworks put in a link for a client with no cookies. A short `sid` may be a story's id,
# and a `session` in digits a parliament's.
_SESSION = re.compile(
    r"(?:;|%3B)(?:j?sessionid|phpsessid|sid)(?:=|%3D)[^;/?#&]*|/\((?:[AFS]\(\w+\))+\)(?=/)"
    r"|(?<=[?&])(?:(?:jsessionid|phpsessid|aspsessionid\w*|cfid|cftoken|oscsid|zenid)=[^&#]*"
    r"|[\w.]{0,20}sess(?:ion)?[_-]?id=(?!\d{0,9}(?:[&#]|$))[^&#]*"
    r"|(?:s|sid|session)=[\da-f]{32}(?![^&#]))",
    re.IGNORECASE,
)
_CREDENTIAL = re.compile(r"(key|token|secret|auth|pass|password|sig|signature)$", re.IGNORECASE)
# A password may hold an unescaped slash; a port may not be mistaken for one.
_LOGIN = re.compile(r"(?<=://)(?:[^/:\[]*:(?!\d+/).*|[^/]*)@")
# Any other parameter's value may be a credential, whatever its name.
_SHOWN_PARAMETERS = {"q", "query", "feed", "format", "tag", "category", "channel_id", "page"}
_SHORTEST_CREDENTIAL = 8
# Suffixes under which unrelated owners have their sites.
_SHARED_SUFFIX = re.compile(
    r"(ac|co|com|edu|gov|ne|net|or|org)\.\w\w|(github|gitlab|webflow)\.io|(vercel|netlify)\.app"
    r"|(blogspot|herokuapp|myshopify|substack|wixsite|wordpress)\.com|pages\.dev|notion\.site"
)


def absolute(link: str, base: str = "") -> str | None:
    """A link as an http(s) URL with no login in it, or None if it cannot be one."""
    if not (link := link.strip()):
        return None
    try:
        url = re.sub(r"[\t\r\n]", "", link if urlsplit(link).scheme else urljoin(base, link))
        parts = urlsplit(url)
        if parts.scheme not in {"http", "https"} or not parts.hostname or parts.port == 0:
            return None
    except ValueError:
        return None
    url = url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1).replace(" ", "%20")
    return url if len(url) <= MAX_URL_CHARACTERS and url.isprintable() else None


def host_of(url: str) -> str:
    return (urlsplit(url).hostname or "").rstrip(".").removeprefix("www.")


def domain_of(url: str) -> str:
    """The part of a host that has one owner: `example.co.uk` for `shop.example.co.uk`."""
    labels = host_of(url).split(".")
    if labels[-1].isdigit():
        return host_of(url)
    return ".".join(labels[-3 if _SHARED_SUFFIX.fullmatch(".".join(labels[-2:])) else -2 :])


def without_session(url: str) -> str:
    """For comparing only: it may leave a `?` or `&` that leads nowhere."""
    return _SESSION.sub("", url)


def page_of(url: str) -> str:
    """What all links to one page have in common."""
    parts = urlsplit(url)
    pairs = parse_qsl(parts.query, keep_blank_values=True, errors="backslashreplace")
    query = urlencode(sorted(pair for pair in pairs if not _TRACKING.fullmatch(pair[0])))
    port = "" if parts.port in {None, 80, 443} else f":{parts.port}"
    path = unquote(parts.path, errors="backslashreplace").rstrip("/")
    route = parts.fragment if parts.fragment.startswith(("/", "!")) else ""
    return f"{host_of(url)}{port}{path}?{query}#{route}"


def shown(url: str) -> str:
    """A source's URL without what may be a credential. It need not be well formed."""
    address, mark, query = _LOGIN.sub("", url).partition("#")[0].partition("?")
    return address + mark + "&".join(_shown_pair(pair) for pair in query.split("&") if pair)


def _shown_pair(pair: str) -> str:
    name, has_value, _ = pair.partition("=")
    if name in _SHOWN_PARAMETERS:
        return pair
    return f"{name}=…" if has_value else "…"


def credentials_in(url: str) -> set[str]:
    """Passwords and tokens in a source's URL, which a private feed may repeat in its entries."""
    found = re.findall(r"://[^/:]*:([^/]*)@", url)
    pairs = re.findall(r"[?&]([^=&]+)=([^&#]*)", url)
    found += [value for name, value in pairs if _CREDENTIAL.search(name)]
    forms = {form for each in found for form in (each, unquote(each))}
    return {form for form in forms if len(form) >= _SHORTEST_CREDENTIAL}


def without(url: str, credentials: frozenset[str]) -> str | None:
    """A link less the parameters that hold a credential; None if it has one elsewhere."""
    if not any(each in url for each in credentials):
        return url
    address, _, query = url.partition("?")
    if any(each in address for each in credentials):
        return None
    kept = [pair for pair in query.split("&") if not any(each in pair for each in credentials)]
    return f"{address}?{'&'.join(kept)}".removesuffix("?")
