"""Routes that take no credential. Each is `/NAME/TOKEN`, and its token allows one thing only."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from html import escape
from urllib.parse import parse_qsl

from rota.api.http import ApiRequest, ApiResponse, error_response
from rota.contract.runs import MAX_NOTE_CHARACTERS, Answering
from rota.core.entities.access import BY_LINK
from rota.core.entities.event import MAX_EVENT_BYTES, BadSignature
from rota.core.entities.step import Approval
from rota.core.errors import Conflict, NotFound, OverQuota
from rota.core.ids import Caller
from rota.core.limits import KB
from rota.core.payloads import to_json
from rota.core.text import visible
from rota.operations import durable, hooks
from rota.operations.calls import Operations
from rota.storage.approvals import LINK_ROUTE

ANYONE = Caller(user="", name="anyone", is_operator=False)

_HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Robots-Tag": "noindex",
}
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width,initial-scale=1">
<meta name="color-scheme" content="light dark">
<style>
body{max-width:36rem;margin:auto;padding:1rem;font:1rem/1.5 system-ui,sans-serif}
h1,p,dt,dd{white-space:pre-wrap;overflow-wrap:anywhere}
h1{font-size:1.3rem;line-height:1.3}
dt,.aside{opacity:.7;font-size:.9rem}
dd{margin:0 0 .7rem;padding:.5rem .7rem;background:#8882;border-radius:.4rem}
form{display:grid;grid-template-columns:1fr 1fr;gap:.7rem}
label{grid-column:1/3}
textarea,button{box-sizing:border-box;width:100%;padding:.8rem;font:inherit;border-radius:.4rem}
button{border:0;color:#fff;background:#59636e;font-weight:600}
[value=approve]{background:#1a7f37}
</style>"""
_FORM = f"""<form method="post">
<label>Note, if any<textarea name="note" maxlength="{MAX_NOTE_CHARACTERS}"></textarea></label>
<button name="answer" value="reject">Reject</button>
<button name="answer" value="approve">Approve</button>
</form>"""


@dataclass(frozen=True)
class PublicRoute:
    """List it in `PUBLIC`, and give it a route of `PublicApi` in template.yaml."""

    name: str
    methods: tuple[str, ...]
    # Given the rest of the path, and the request with its body as it came.
    answer: Callable[[Operations, str, ApiRequest], ApiResponse]
    max_body_bytes: int
    # Its throttle. On AWS, API Gateway keeps it.
    per_second: int
    burst: int


def _take_event(operations: Operations, token: str, request: ApiRequest) -> ApiResponse:
    try:
        reply = hooks.receive(operations, token, request.headers, request.body)
    except BadSignature as error:
        return error_response(error, 401)
    except (OverQuota, Conflict) as error:
        return replace(error_response(error, 429), headers={"Retry-After": "60"})
    return ApiResponse(200 if "challenge" in reply else 202, to_json(reply))


def _ask(operations: Operations, token: str, request: ApiRequest) -> ApiResponse:
    """The page at an approval's link. Scanners and previews fetch links, so only a POST answers."""
    try:
        user, approval = durable.approval_at_link(operations, token)
        if request.method != "POST":
            return _page(200, f"{approval.action_id} needs approval", _question(approval) + _FORM)
        form = dict(parse_qsl(request.body.decode(errors="replace")))
        note = form.get("note", "").replace("\r\n", "\n")
        if form.get("answer") not in ("approve", "reject"):
            return _said(400, "Not answered", "The answer should be approve or reject.")
        if len(note) > MAX_NOTE_CHARACTERS:
            return _said(
                400, "Not answered", f"A note has {MAX_NOTE_CHARACTERS:,} characters at most."
            )
        call = operations.call(Caller(user=user, name=BY_LINK, is_operator=False))
        approved = form["answer"] == "approve"
        durable.answer(call, Answering(approval.id, note=note), approved=approved)
        verdict = "Approved" if approved else "Rejected"
        return _said(200, verdict, f"{approval.action_id} has your answer. You can close this.")
    except NotFound:
        return _said(404, "This link is not valid", "It is wrong, or its question is gone.")
    except Conflict as error:
        if error.code != "approval_closed":
            raise
        return _said(
            410, "This link is used or expired", f"The {error.message}. Nothing has changed."
        )


def _question(approval: Approval) -> str:
    data = approval.data
    named = data.items() if isinstance(data, dict) else [("Data", data)] * (data is not None)
    facts = "".join(_text("dt", name) + _text("dd", value) for name, value in named)
    return (
        f'<p class="aside">{escape(approval.action_id)} asks</p>{_text("h1", approval.question)}'
        f'<dl>{facts}</dl><p class="aside">Answer by {approval.until:%d %b %Y, %H:%M} UTC.</p>'
    )


def _text(tag: str, value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    return f"<{tag}>{escape(visible(text))}</{tag}>"


def _said(status: int, heading: str, words: str) -> ApiResponse:
    return _page(status, heading, _text("h1", heading) + _text("p", words))


def _page(status: int, title: str, body: str) -> ApiResponse:
    return ApiResponse(
        status, f"{_HEAD}{_text('title', title)}<main>{body}</main></html>", _HEADERS
    )


PUBLIC: tuple[PublicRoute, ...] = (
    PublicRoute(LINK_ROUTE, ("GET", "HEAD", "POST"), _ask, 32 * KB, per_second=20, burst=200),
    PublicRoute("hooks", ("POST",), _take_event, MAX_EVENT_BYTES, per_second=200, burst=2500),
)


def public_route(path: str) -> PublicRoute | None:
    """A path that has one needs no credential, and can reach no other route."""
    return next((route for route in PUBLIC if path.startswith(f"/{route.name}/")), None)
