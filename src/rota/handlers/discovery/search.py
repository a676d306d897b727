"""Asking a search source: a query in, entries out."""

from dataclasses import replace
from urllib.parse import quote

from rota.core.payloads import to_json
from rota.handlers.discovery.feeds import Feed
from rota.handlers.discovery.fetching import Fetcher
from rota.handlers.discovery.sources import ACCEPT, Source
from rota.ports.web import Request

RESULTS_PER_QUERY = 10


def results(fetcher: Fetcher, source: Source, query: str) -> Feed:
    headers = {"Authorization": f"Bearer {source.api_key}"} if source.api_key else {}
    if source.is_tavily:
        body = to_json({"query": query, "max_results": RESULTS_PER_QUERY}).encode()
        headers["Content-Type"] = "application/json"
        request = Request(url=source.place, method="POST", headers=headers, body=body)
    else:
        url = source.place.replace("{query}", quote(query, safe=""))
        request = Request(url=url, headers={"Accept": ACCEPT, **headers})
    return source.feed_in(fetcher.send(replace(request, is_stacks_search=source.is_stacks)))
