"""A folder of YAML as `apply` takes it: the documents, each with the file that it came from."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from rota.core.entities.agent import AgentDefinition, Channels
from rota.core.entities.budget import Pool, Quota
from rota.core.entities.definition import Definition, Expectations, Priority, Schedule
from rota.core.entities.event import Hook
from rota.core.ids import digest
from rota.core.payloads import JsonObject
from rota.core.values import Id, Line, Model, Text

MAX_DOCUMENTS = 5000


class AgentDocument(AgentDefinition):
    kind: Literal["agent"]


class PoolDocument(Pool):
    kind: Literal["pool"]

    @property
    def pool(self) -> Pool:
        return Pool(**{name: getattr(self, name) for name in Pool.model_fields})


def _hyphenated(name: object) -> object:
    return "-".join(name.split()) if isinstance(name, str) else name


class ActionDocument(Model):
    kind: Literal["action"]
    id: Id
    type: Annotated[Id, BeforeValidator(_hyphenated)] = Field(description="The handler.")
    agent: Id | None = None
    config: JsonObject = Field(default_factory=dict, description="The handler's own keys.")
    schedule: Schedule
    title: Line = ""
    description: Text = ""
    priority: Priority | None = None
    pool: Id | None = Field(None, description="Each of its runs needs a permit in this pool.")
    notify: Channels = Field(default_factory=list)
    expect: Expectations | None = Field(
        None, description="What tells a good run from an empty one."
    )
    hook: Hook | None = Field(None, description="Events that are posted to it start runs.")
    grant: Id | None = Field(None, description="A grant to run under, in place of its own.")

    def definition(self, *, terse: bool) -> Definition:
        return Definition.of(
            self,
            handler=self.type,
            config=self.config,
            schedule=self.schedule,
            terse=terse,
            agent_id=self.agent,
        )


DOCUMENTS: dict[str, type[Model]] = {
    "agent": AgentDocument,
    "action": ActionDocument,
    "pool": PoolDocument,
}


class Filed(Model):
    file: Line = Field(min_length=1, description="Relative to the folder.")
    document: dict[str, Any] = Field(description="An agent, an action or a pool, as in YAML.")


class Manifest(Model):
    project: Id | None = None
    quota: Quota = Field(default_factory=Quota)
    documents: list[Filed] = Field(max_length=MAX_DOCUMENTS)
    whole_project: bool = Field(
        False, description="Whether the project's actions that are not here are to be disabled."
    )
    source: Id | None = Field(None, description="Stands for the folder that the files are in.")
    only_file: Line | None = Field(None, description="The file, if only one was read.")
    prune: bool | None = Field(
        None, description="True also disables the actions that are in doubt; false disables none."
    )

    def is_from(self, folder: str | None) -> bool:
        return folder is not None and self.source == source_of(folder)


def source_of(folder: str) -> str:
    return digest(folder, length=16)
