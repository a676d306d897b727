"""The `watch` handler: says when a part of a page, or of a JSON document, has changed.

A run that finds no change saves no step, writes no memory and asks no model.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Annotated

from pydantic import Field, StringConstraints

from rota.core.entities.agent import Document, Url
from rota.core.errors import Invalid, is_passing
from rota.core.ids import digest
from rota.core.payloads import JsonObject, clip
from rota.core.text import counted
from rota.core.values import Model
from rota.delivery import markdown
from rota.durable.endings import Fail, TryAgain, first_work
from rota.handlers.documents import DocumentConfig, Prompt, result_with
from rota.models.answers import is_silence
from rota.models.asking import Reply
from rota.ports.web import retry_after
from rota.sdk.context import Context
from rota.sdk.registry import handler
from rota.sdk.runtime import Runtime

# Of memory's 256 KB. A change past this is noticed, but cannot be shown.
MAX_KEPT_BYTES = 200_000
MAX_LINES_SHOWN = 20
MAX_EXCERPT_BYTES = 4000
_SECTION_CHARACTERS = 20_000

_BASELINE = "baseline"
_ABOUT_THE_CHANGE = (
    "The data shows how a page that you watch has changed. Your answer is sent to its owner. If "
    "by their words below there is nothing to tell them, answer with NO_REPLY alone."
)


class Snapshot(Model):
    # Of the URL and the selector. A snapshot of anything else is nothing to compare with.
    subject: str
    digest: str
    text: str

    @classmethod
    def of(cls, subject: str, lines: Sequence[str]) -> "Snapshot":
        text = "\n".join(lines)
        return cls(subject=subject, digest=digest(text), text=clip(text, MAX_KEPT_BYTES))


@dataclass(frozen=True, kw_only=True)
class Difference:
    """The first of the lines that went and came, and the start of each snapshot."""

    removed: list[str]
    added: list[str]
    removed_count: int
    added_count: int
    before: str
    after: str


def _compare(old: Snapshot, new: Snapshot) -> Difference:
    """By counting lines, since the time of a true diff grows with the square of a page."""
    before, after = Counter(old.text.splitlines()), Counter(new.text.splitlines())
    removed, added = list((before - after).elements()), list((after - before).elements())
    return Difference(
        removed=removed[:MAX_LINES_SHOWN],
        added=added[:MAX_LINES_SHOWN],
        removed_count=len(removed),
        added_count=len(added),
        before=clip(old.text, MAX_EXCERPT_BYTES),
        after=clip(new.text, MAX_EXCERPT_BYTES),
    )


def _described(change: Difference) -> str:
    def listed(heading: str, lines: list[str], total: int) -> str:
        items = list(map(markdown.text, lines))
        return markdown.section(heading, items, room=_SECTION_CHARACTERS, total=total)

    if not (change.removed or change.added):
        return f"Its lines were reordered, or it changed past its first {MAX_KEPT_BYTES:,} bytes."
    is_swap = change.removed and change.added
    return markdown.joined(
        listed("Was" if is_swap else "Removed", change.removed, change.removed_count),
        listed("Now" if is_swap else "Added", change.added, change.added_count),
    ).rstrip()


class WatchConfig(DocumentConfig):
    url: Url
    select: (
        Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]
        | None
    ) = Field(None, description="A CSS selector, or a dotted path in JSON.")
    ask: Prompt | None = Field(None, description="Put to the model, only on a change.")
    headers: dict[str, str] = Field(default_factory=dict, max_length=20)


@handler("watch", previews=True)
def watch(ctx: Context, runtime: Runtime, config: WatchConfig) -> JsonObject:
    lines = _read(ctx, config)
    snapshot = Snapshot.of(digest(config.url, config.select), lines)
    last = _baseline(ctx, snapshot.subject)
    if ctx.dry_run:
        is_changed = last is not None and last.digest != snapshot.digest
        return {"changed": is_changed, "selected": clip(snapshot.text, MAX_EXCERPT_BYTES)}
    if last is None:
        # Now, and not at the first change, which may be months away.
        if config.ask and not runtime.model.is_set:
            raise Fail("`ask` needs a model: name an agent that has one, or set ROTA_MODEL")
        ctx.memory[_BASELINE] = snapshot.written()
        ctx.log("Kept %s as the baseline.", counted(len(lines), "line"))
        if not lines:
            ctx.log.warning("The watched part is empty. If a script fills it, it will stay so.")
        return {"changed": False, "baseline": True}
    if last.digest == snapshot.digest:
        return {"changed": False}

    def note() -> Difference:
        ctx.memory[_BASELINE] = snapshot.written()
        return _compare(last, snapshot)

    # A step, so that a retry tells of the same change even if the page has moved on.
    change = runtime.steps.named("compare", note)
    result = {"changed": True, "removed": change.removed, "added": change.added}
    return result_with(_tell(ctx, runtime, config, change), result)


def _read(ctx: Context, config: WatchConfig) -> list[str]:
    from rota.handlers.pages import selected

    page = ctx.fetch(config.url, headers=config.headers)
    if not page.ok:
        problem = f"the page answered with HTTP {page.status}"
        if is_passing(page.status):
            raise TryAgain(problem, retry_after(page.headers, ctx.now()))
        raise Fail(problem)
    try:
        return selected(page, config.select)
    except RecursionError:
        raise Fail("the JSON is nested too deeply") from None
    except ValueError as error:
        raise Fail(str(error)) from None


def _baseline(ctx: Context, subject: str) -> Snapshot | None:
    with suppress(Invalid):
        if (snapshot := Snapshot.read(ctx.memory.get(_BASELINE))).subject == subject:
            return snapshot
    return None


def _tell(
    ctx: Context, runtime: Runtime, config: WatchConfig, change: Difference
) -> Document | None:
    words = _described(change)
    if config.ask:
        with first_work():
            question = f"{_ABOUT_THE_CHANGE}\n\n{config.ask}"
            words = ctx.ask(question, data=asdict(change), schema=Reply).text
    if (config.ask and is_silence(words)) or not (config.deliver or ctx.agent):
        return None
    # A URL that is a secret arrives filled in, and only the stored config says so.
    can_link = runtime.job.config["url"] == config.url and markdown.safe_url(config.url)
    link = markdown.link("See the page", config.url) if can_link else ""
    title = config.title or f"{ctx.action_id} has changed"
    return ctx.deliver(title, markdown.joined(words, link))
