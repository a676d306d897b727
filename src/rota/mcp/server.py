"""The tools, and refusals worded so that a model can mend its call."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from rota.core.errors import RotaError
from rota.mcp.tasks import Tasks
from rota.mcp.views import Cancelled, Scheduled, TaskHistory, TaskList, Times

_WHEN_FORMS = (
    'once, as "in 3 days", "tomorrow at 9am" or "2027-03-01 14:00"; or repeating, as '
    '"every 2 hours", "weekdays at 9:00" or five cron fields'
)
_INSTRUCTIONS = (
    "Schedule work for yourself to do later, once or repeatedly. A task runs unattended, within "
    "your budget, and sees nothing of this conversation. Read what it made with task_history."
)
_ASK_THE_USER = "Only the user can change this: tell them, and do not try again."
_HINTS = {
    "id_taken": "Call again with another `id`.",
    "quota_exceeded": "Run it less often, or cancel_task one that you no longer need.",
    "invalid_timezone": 'Give an IANA zone, such as "America/New_York".',
    "unknown_agent": _ASK_THE_USER,
    "unavailable": "Call again shortly, with the same arguments.",
}

Id = Annotated[str, Field(description='A short name with no spaces, such as "check-invoice-42".')]
When = Annotated[str, Field(description=f"When it runs: {_WHEN_FORMS}.")]
Zone = Annotated[str | None, Field(description='The zone of `when`, such as "Europe/Paris".')]
Text = Annotated[str, Field(description="What to do then, with all the facts that it needs.")]

_READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
_CHANGES = ToolAnnotations(destructive_hint=True, open_world_hint=False)


class _Server(MCPServer):
    async def call_tool(self, name: str, arguments: dict[str, Any], *rest: Any, **more: Any) -> Any:
        """The library passes over an unknown argument, so `tz` would leave the zone wrong."""
        for tool in await self.list_tools():
            known = list(tool.input_schema["properties"])
            if tool.name == name and (unknown := sorted(arguments.keys() - known)):
                takes = ", ".join(known) or "no arguments"
                raise ToolError(f"{name} has no argument {unknown[0]!r}. It takes {takes}.")
        return await super().call_tool(name, arguments, *rest, **more)


def build_server(tasks: Tasks) -> MCPServer:
    server = _Server("rota", instructions=_INSTRUCTIONS, log_level="WARNING")

    @server.tool(annotations=_CHANGES)
    def schedule_task(id: Id, when: When, task: Text, timezone: Zone = None) -> Scheduled:
        """Schedule a task. The id of one that you have already replaces it, keeping its history."""
        with _mendable():
            return tasks.schedule(id, when, task, timezone or None)

    @server.tool(annotations=_READS)
    def list_tasks() -> TaskList:
        """List your tasks, with their next and last runs, and the time now."""
        with _mendable():
            return tasks.listing()

    @server.tool(annotations=_READS)
    def task_history(id: Id, limit: Annotated[int, Field(ge=1, le=50)] = 5) -> TaskHistory:
        """Show a task in full, with its latest runs and their results, newest first."""
        with _mendable():
            return tasks.history(id, limit)

    @server.tool(annotations=_CHANGES)
    def cancel_task(id: Id) -> Cancelled:
        """Remove a task for good, and stop its run if one is under way."""
        with _mendable():
            return tasks.cancel(id)

    @server.tool(annotations=_READS)
    def check_schedule(when: When, timezone: Zone = None) -> Times:
        """Say what a `when` means and give its next times, without scheduling anything."""
        with _mendable():
            return tasks.times(when, timezone or None)

    return server


@contextmanager
def _mendable() -> Iterator[None]:
    try:
        yield
    except RotaError as error:
        raise ToolError(advice(error)) from None


def advice(error: RotaError) -> str:
    """A refusal in the names of the tool's own arguments, and what to do about it."""
    argument = _argument(error.field or "")
    message = error.message.removeprefix(f"{error.field}: ").rstrip(".")
    if error.code.startswith("grant_"):
        return f"You are not allowed to schedule tasks: {message}. {_ASK_THE_USER}"
    hint = _HINTS.get(error.code, f"A task runs {_WHEN_FORMS}." if argument == "when" else "")
    ending = "" if message.endswith("?") else "."
    return f"{f'`{argument}`: ' if argument else ''}{message}{ending} {hint}".rstrip()


def _argument(field: str) -> str | None:
    match field.split("."):
        case ["id"]:
            return "id"
        case [*_, "timezone"]:
            return "timezone"
        case ["schedule", *_] | ["taskConfig", "schedule", *_]:
            return "when"
        case ["taskConfig", *_]:
            return "task"
    return None
