from datetime import timedelta
from hashlib import sha256
from html import escape

import pytest

from rota.core.entities.agent import Review
from rota.core.entities.run import Outcome
from rota.ports.web import Response
from rota.sdk.context import runtime_of
from rota.sdk.invoke import call
from rota.sdk.registry import find
from rota.testing import StandInHost, context

FEED = "https://news.test/feed"


class Sites:
    """A web whose pages are set by the test, and which honours ETags."""

    def __init__(self):
        self.pages, self.requests, self.statuses = {}, [], []

    def send(self, request):
        self.requests.append(request)
        page = self.pages.get(request.url)
        if isinstance(page, Exception):
            raise page
        body = (page or "").encode()
        etag = sha256(body).hexdigest()
        status = (
            404 if page is None else 304 if request.headers.get("If-None-Match") == etag else 200
        )
        self.statuses.append(status)
        body = body if status == 200 else b""
        return Response(status=status, url=request.url, headers={"etag": etag}, body=body)


class Scout:
    """An agent whose discovery runs once a day."""

    def __init__(self):
        self.web = Sites()
        self.host = StandInHost(web=self.web)
        self.agent = {"id": "scout", "goal": "Find news of home batteries", "sources": [FEED]}
        self.workspace = self.host.workspace("scout")

    def publish(self, *items, at=FEED):
        """An item is a title, or a dict of an RSS item's elements."""
        items = [
            {"title": each, "link": f"https://news.test/{each}"} if isinstance(each, str) else each
            for each in items
        ]
        xml = "".join(
            f"<item>{''.join(f'<{k}>{escape(v)}</{k}>' for k, v in item.items())}</item>"
            for item in items
        )
        self.web.pages[at] = f'<rss version="2.0"><channel>{xml}</channel></rss>'

    def run(self, job=None, **config):
        """The titles that the run saved, best first. Its whole result is in `result`."""
        self.host.clock.sleep(timedelta(days=1).total_seconds())
        config = {"min_score": 0, **config}
        ctx = context(agent=self.agent, host=self.host, config=config, **job or {})
        self.result = call(ctx, find("discovery"))
        self.host.remember(runtime_of(ctx).steps.conclude(Outcome("succeeded")).memory)
        self.drafts = [self.workspace.draft(each) for each in self.result["draftIds"]]
        return [draft.title for draft in self.drafts]

    def review(self, scores):
        for draft in list(self.workspace.drafts()):
            if draft.title in scores:
                review = Review(score=scores[draft.title], at=self.host.clock.now())
                self.workspace.review(draft.id, review)


@pytest.fixture
def scout():
    return Scout()
