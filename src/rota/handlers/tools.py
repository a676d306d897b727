"""An agent's tools. Each built-in one is a class, whose fields are what the model gives."""

from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from rota.core.entities.agent import Draft, Url, draft_id
from rota.core.entities.agent import Search as SearchSource
from rota.core.payloads import to_json
from rota.core.secrets import hide
from rota.core.text import short_line
from rota.core.values import Line, Model, OneOrMore
from rota.delivery.sending import is_web_url
from rota.ports.model import Tool
from rota.ports.web import WebError
from rota.sdk.context import Context
from rota.sdk.runtime import Runtime
from rota.timing import format_time

# What OpenAI's protocol takes in one request.
MAX_TOOLS = 128

BuiltIn = Literal["fetch", "search", "memory", "save_draft", "run_again"]

PAGE_PART_CHARACTERS = 10_000


class McpServer(Model):
    url: Url
    headers: dict[str, str] = Field(default_factory=dict, max_length=20)
    allow: Annotated[list[Line], OneOrMore] = Field(
        default_factory=list, max_length=MAX_TOOLS, description="Tools that need no approval."
    )


class ToolFailed(Exception):
    """The message is for the model, which goes on."""


class BuiltInTool(BaseModel):
    model_config = ConfigDict(defer_build=True, coerce_numbers_to_str=True)

    about: ClassVar[str]

    @classmethod
    def declared(cls, name: str) -> Tool:
        schema = cls.model_json_schema()
        # Every turn pays for these words, and some models' servers know only the plainest schemas.
        properties = {
            key: {word: each[word] for word in ("type", "description") if word in each}
            for key, each in schema["properties"].items()
        }
        required = schema.get("required", [])
        return Tool(
            name, cls.about, {"type": "object", "properties": properties, "required": required}
        )

    def use(self, ctx: Context, runtime: Runtime) -> str:
        raise NotImplementedError


class Fetch(BuiltInTool):
    about = "Read a web page, a feed or a JSON document."

    url: str
    start: int = Field(0, ge=0, description="To read on in a long page: the character to start at.")

    def use(self, ctx: Context, runtime: Runtime) -> str:
        from rota.handlers.pages import lines_of, parse

        page = ctx.fetch(self.url, public_only=True)
        text, kind = page.text, page.headers.get("content-type", "").lower()
        if "\0" in text[:1000] or text.startswith("%PDF-"):
            raise ToolFailed("it is not text")
        if "html" in kind or text.lstrip()[:14].lower().startswith(("<!doctype html", "<html")):
            text = "\n".join(lines_of(parse(text).root, page.url))
        if not page.ok:
            raise ToolFailed(f"HTTP {page.status} {short_line(text, 300)}".rstrip())
        end = self.start + PAGE_PART_CHARACTERS
        more = f"\n[This is part of {len(text)} characters. For more, use start={end}.]"
        return (text[self.start : end] or "[No text.]") + (more if len(text) > end else "")


class SearchTool(BuiltInTool):
    about = "Search the web."

    query: str = Field(min_length=1, max_length=400)

    def use(self, ctx: Context, runtime: Runtime) -> str:
        from rota.handlers.discovery import sources
        from rota.handlers.discovery.feeds import NotAFeed

        own = [each for each in runtime.agent.sources if isinstance(each, SearchSource)]
        source = sources.prepare(runtime, own[:1])[0] if own else sources.stacks_search(runtime)
        if source is None:
            raise ToolFailed(
                "no search is set up: add one to the agent's sources, or set ROTA_SEARCH"
            )
        if source.problem:
            raise ToolFailed(f"the search source {source.problem}")
        try:
            feed = source.search(sources.Fetcher(ctx, runtime), self.query)
        except (NotAFeed, WebError) as error:
            raise ToolFailed(hide(str(error), source.credentials)) from None
        entries = feed.entries[: sources.RESULTS_PER_QUERY]
        found = (f"{each.title}\n{each.url}\n{each.summary}".rstrip() for each in entries)
        return "\n\n".join(found) or "Nothing was found."


class MemoryTool(BuiltInTool):
    about = (
        "Keep notes for your later runs. Give a key and a value to save one, a key and an empty "
        "value to delete it, a key alone to read it, or nothing to read them all."
    )

    key: str = ""
    value: JsonValue = Field(None, json_schema_extra={"type": "string"})

    def use(self, ctx: Context, runtime: Runtime) -> str:
        if self.value is None:
            return to_json(ctx.memory.get(self.key) if self.key else dict(ctx.memory))
        if self.value == "":
            ctx.memory.pop(self.key, None)
            return "Deleted."
        ctx.memory[self.key] = self.value
        return "Saved."


class SaveDraft(BuiltInTool):
    about = "Save something that you found, for your owner to review. Each URL is saved only once."

    title: str = Field(min_length=1)
    url: str = Field(max_length=2000)
    summary: str = ""
    why: str = Field("", description="How it serves the goal.")
    score: float = Field(5, ge=0, le=10, description="From 0 to 10.")

    def use(self, ctx: Context, runtime: Runtime) -> str:
        from rota.handlers.discovery.entries import MAX_SUMMARY_CHARACTERS, link_fingerprint

        if not is_web_url(self.url):
            raise ToolFailed("url should be an http or https URL")
        now, fingerprint = ctx.now(), link_fingerprint(self.url)
        draft = Draft(
            id=draft_id(now, 0, fingerprint),
            agent_id=runtime.agent.id,
            type="article",
            title=short_line(self.title, 300),
            url=self.url,
            summary=short_line(self.summary, MAX_SUMMARY_CHARACTERS),
            score=round(self.score, 1),
            why=short_line(self.why, MAX_SUMMARY_CHARACTERS),
            action_id=ctx.action_id,
            run_id=ctx.run_id,
            created_at=now,
        )
        is_new = runtime.workspace.add_draft(draft, [fingerprint])
        return "Saved." if is_new else "It has been saved before."


class RunAgain(BuiltInTool):
    about = "Have this task run one more time, later. You can do so once in a run."

    when: str = Field(description='Such as "in 3 days" or "tomorrow at 9:00".')
    note: str = Field("", max_length=4000, description="What that run should know.")

    def use(self, ctx: Context, runtime: Runtime) -> str:
        given = ctx.input if isinstance(ctx.input, dict) else {}
        time = ctx.run_again(self.when, input=given | {"note": self.note})
        return f"It will run again at {format_time(time)}."


BUILT_IN: dict[str, type[BuiltInTool]] = {
    "fetch": Fetch,
    "search": SearchTool,
    "memory": MemoryTool,
    "save_draft": SaveDraft,
    "run_again": RunAgain,
}
