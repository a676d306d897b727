"""The environment's proxy, for Rota's own client and for handlers' requests alike."""

from base64 import b64encode
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit
from urllib.request import getproxies, proxy_bypass

from urllib3 import PoolManager, ProxyManager
from urllib3.util import parse_url

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


def manager_for(url: str, **options: Any) -> PoolManager:
    """What reaches a URL, directly or through its proxy. ValueError if the proxy's is malformed."""
    parts = urlsplit(url)
    given = getproxies().get(parts.scheme)
    if not given or parts.hostname in _THIS_MACHINE or proxy_bypass(parts.netloc):
        return PoolManager(**options)
    proxy = parse_url(given if "://" in given else f"http://{given}")
    login = {"Proxy-Authorization": basic_login(proxy.auth)} if proxy.auth else {}
    return ProxyManager(proxy._replace(auth=None).url, proxy_headers=login, **options)


def basic_login(login: str) -> str:
    """The header's value for the percent-encoded `user:password` of a URL."""
    pair = unquote_to_bytes(login if ":" in login else f"{login}:")
    return f"Basic {b64encode(pair).decode()}"
