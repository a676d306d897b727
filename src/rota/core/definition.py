"""What a user says an action is, and the two shapes in which they say it: JSON and YAML."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic.alias_generators import to_camel, to_snake

from rota.core.channel import Channels
from rota.core.errors import Invalid, Problem
from rota.core.limits import MAX_DEFINITION_BYTES
from rota.core.payloads import JsonObject, check_json
from rota.core.schedule import Schedule
from rota.core.values import AnyCase, Id, Line, Model, Text

Priority = Annotated[Literal["low", "medium", "normal", "high", "urgent", "critical"], AnyCase]


class Definition(Model):
    handler: str
    config: JsonObject = {}
    schedule: Schedule
    # The schedule, if it was given as one string; replies give it back the same way.
    schedule_string: str | None = None
    agent_id: str | None = None
    title: str = ""
    description: str = ""
    priority: Priority | None = None
    notify: Channels = []
