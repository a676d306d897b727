"""A notice as a message: what happened, what it has cost, and the command that mends it.

An agent's `deliver` may be customers, so it gets only Rota's own words, and no link.
"""

import json
import shlex
from collections.abc import Callable, Iterator, Sequence

from rota.core.entities.action import Action, Notice
from rota.core.entities.definition import UNMET
from rota.core.entities.step import Approval
from rota.core.ids import DEFAULT_USER, root_run
from rota.core.payloads import JsonObject
from rota.core.plan.notices import TIMED_OUT
from rota.core.text import counted, format_dollars, shorten, visible
from rota.delivery import markdown
from rota.delivery.markdown import Message
from rota.timing import format_time

# Of its questions together, and of their data, so that Slack has room for every link.
MAX_EXCERPT_CHARACTERS = 1000

_HEADLINES = {
    "ok": "has recovered",
    "failing": "is failing",
    "missing_slots": "missed its time",
    "no_grant": "has lost its grant",
    "quiet": "has gone quiet",
}

Link = Callable[[str], str]


def message_of(
    action: Action, notice: Notice, approvals: Sequence[Approval], link: Link | None
) -> Message:
    """`link` gives an approval's URL, and is None for those who may not know the details."""
    at = format_time(notice.at)
    data = {"actionId": action.home.id, "health": notice.health, "at": at, **(notice.data or {})}
    if approvals and notice.headline != TIMED_OUT:
        blocks = list(_questions(action, notice, approvals, link))
        data["approvalIds"] = [each.id for each in approvals]
        if link:
            data["url"] = link(approvals[0].id)
            data["approvals"] = [each.written() | {"url": link(each.id)} for each in approvals]
    else:
        lines = [f"Action {action.home.id} {_happening(notice, is_private=link is not None)}"]
        lines += [f"It had asked: {each.question}" for each in approvals if link]
        blocks = list(map(markdown.text, [*lines, *_cost(data), *_advice(action, notice, data)]))
    name = "Reminder: " * ("reminder" in data) + (action.definition.title or action.home.id)
    title = f"{name} {notice.headline or _HEADLINES[notice.health]}"
    return Message(notice.id, "notice", title, "\n\n".join(blocks), data)


def _questions(
    action: Action, notice: Notice, approvals: Sequence[Approval], link: Link | None
) -> Iterator[str]:
    room = MAX_EXCERPT_CHARACTERS // len(approvals)
    if not link:
        read = _command(action, "approvals")
        yield markdown.text(
            f"Action {action.home.id} {notice.text}. Read the question with: {read}"
        )
    for each in approvals:
        if link:
            yield markdown.text(f"Action {action.home.id} asks: {shorten(each.question, room)}")
            if each.data is not None:
                text = visible(json.dumps(each.data, indent=2, ensure_ascii=False))
                yield "\n".join(f"    {line}" for line in shorten(text, room).splitlines())
            yield markdown.link("Approve or reject", link(each.id))
        yes, no = (_command(action, f"{verb} {each.id}") for verb in ("approve", "reject"))
        yield markdown.text(f"Answer by {format_time(each.until)}, with: {yes}, or: {no}")
    if more := (notice.data or {}).get("more"):
        yield f"It has {counted(more, 'more question')}, which will follow as you answer."


def _happening(notice: Notice, *, is_private: bool) -> str:
    if notice.headline:
        # What a budget is, and how it refused a call, is the owner's business.
        return notice.text if is_private or "budget" not in (notice.data or {}) else notice.headline
    text = notice.text if is_private else notice.text.partition(": ")[0]
    return text if "reminder" in (notice.data or {}) else f"{text} ({format_time(notice.at)})"


def _cost(data: JsonObject) -> Iterator[str]:
    if "reminder" in data:
        is_unpriced = data["tokens"] and not data["usd"]
        cost = counted(data["tokens"], "token") if is_unpriced else format_dollars(data["usd"])
        yield f"This has lasted since {data['since']}, and its runs have cost {cost} since."


def _advice(action: Action, notice: Notice, data: JsonObject) -> Iterator[str]:
    if notice.headline == TIMED_OUT:
        rerun = _command(action, f"rerun {action.home.id} --run {root_run(data['runId'])}")
        yield f"To be asked again, once the run has ended: {rerun}"
    elif "budget" in data and (agent := action.definition.agent_id):
        patch = _command(action, f"""agents update {agent} --patch '{{"budget": {{...}}}}'""")
        yield f"Raise the budget in the agent's YAML, or with: {patch}"
    elif not notice.headline and notice.health != "ok":
        yield f"See why with: {_command(action, f'history {action.home.id}')}"
        for purpose, command in _mends(action, notice, data):
            yield f"{purpose} with: {_command(action, command)}"


def _mends(action: Action, notice: Notice, data: JsonObject) -> Iterator[tuple[str, str]]:
    name, blocker = action.home.id, action.blocker
    match notice.health:
        case "failing" if action.pause_at(notice.at):
            yield "Resume it", f"resume {name}"
        case "failing":
            # The saved steps would give the same result.
            fresh = " --fresh" * (UNMET in notice.text or "--fresh" in notice.text)
            yield "Once the cause is mended, run it again", f"rerun {name}{fresh}"
        case "no_grant":
            yield "Give it another grant", f"update {name} --grant GRANT"
        case "quiet":
            yield "Try it now", f"trigger {name} --wait"
        case _ if blocker and blocker.waiting_for:
            if approval := blocker.waiting_for.approval_id:
                yield "Let the run go on", f"approve {approval}"
            yield "End the run", f"cancel {name} {blocker.id}"
        case _ if "since" in data:
            yield "Run the slots", f"backfill {name} --from {data['since']} --to now"


def _command(action: Action, words: str) -> str:
    user = "" if action.user == DEFAULT_USER else f" --user {shlex.quote(action.user)}"
    return f"rota {words}{user}"
