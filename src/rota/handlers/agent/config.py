from datetime import timedelta
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from rota.core.entities.channel import Url
from rota.core.limits import LONGEST_RUN
from rota.core.values import AnyCase, Duration, Line, Model, NoFlag, OneOrMore, between
from rota.handlers.writing.answer import AnswerConfig, Prompt

MAX_SERVERS = 10
# What OpenAI's protocol takes in one request.
MAX_TOOLS = 128

BuiltIn = Literal["fetch", "search", "memory", "save_draft", "run_again"]
ServerName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,31}$")]


class McpServer(Model):
    url: Url
    headers: dict[str, str] = Field(default_factory=dict, max_length=20)
    allow: Annotated[list[Line], OneOrMore] = Field(
        default_factory=list, max_length=MAX_TOOLS, description="Tools that need no approval."
    )


class AgentConfig(AnswerConfig):
    task: Prompt
    tools: Annotated[list[Annotated[BuiltIn, AnyCase]], OneOrMore] = Field(
        default=["fetch", "memory"], max_length=20
    )
    mcp: dict[ServerName, McpServer] = Field(default_factory=dict, max_length=MAX_SERVERS)
    max_turns: Annotated[int, NoFlag] = Field(20, ge=1, le=200, description="Replies of the model.")
    approval_timeout: Annotated[Duration, between(timedelta(seconds=1), LONGEST_RUN)] | None = None
