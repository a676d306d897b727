"""A web that has only the pages which a test has written for it."""

from collections.abc import Callable, Mapping

from rota.core.payloads import to_json
from rota.ports.web import Request, Response, Web


class StandInWeb:
    """By URL, a page is text, a status, any other value to send as JSON, or an error to raise."""

    def __init__(self, pages: Mapping[str, object]) -> None:
        self.requests: list[Request] = []
        self.pages = pages

    def send(self, request: Request) -> Response:
        self.requests.append(request)
        if request.url not in self.pages:
            raise AssertionError(f"the test has no page for {request.url}")
        match page := self.pages[request.url]:
            case Exception():
                raise page
            case int():
                return Response(status=page, url=request.url, headers={}, body=b"")
            case str():
                headers, text = {}, page
            case _:
                headers, text = {"content-type": "application/json"}, to_json(page)
        return Response(status=200, url=request.url, headers=headers, body=text.encode())


class ChannelWeb:
    """Takes each message and sends none. A test can give a channel a page, to have it fail."""

    def __init__(self, web: Callable[[], Web], posted: list[Request]) -> None:
        self._web, self._posted = web, posted

    def send(self, request: Request) -> Response:
        self._posted.append(request)
        if isinstance(web := self._web(), StandInWeb) and request.url in web.pages:
            return web.send(request)
        return Response(status=200, url=request.url, headers={}, body=b"")
