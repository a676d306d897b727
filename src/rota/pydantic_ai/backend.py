"""pydantic-ai's durable operations as steps: the name of each, and what tells it from its like."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.durable_exec import (
    BoundDurableOperation,
    DurableOperation,
    DurableOperationBackend,
    DynamicToolsetCallToolParams,
    JournalOperationNamer,
    ModelCompactMessagesParams,
    ModelRequestId,
    ToolsetCallToolId,
    ToolsetCallToolParams,
    durable_unit_scope,
    record_durable_unit,
)
from pydantic_core import to_jsonable_python

from rota.core.limits import MAX_STEP_NAME_CHARACTERS
from rota.pydantic_ai.paying import Payer
from rota.sdk.context import Context
from rota.sdk.results import UNTYPED

Operation = DurableOperation[Any, Any, Any]


@dataclass(frozen=True)
class AgentRun:
    """One call of `agent.run`, in one stretch of a handler."""

    rota: Context
    key: str
    payer: Payer


class StepBackend(DurableOperationBackend[None]):
    def __init__(self, agent_name: str, agent_run: Callable[[], AgentRun | None]) -> None:
        self._agent_name = agent_name
        self._agent_run = agent_run

    def bind(self, operation: Operation) -> "_AsStep":
        return _AsStep(operation, self._agent_name, self._agent_run)

    def config_for_tool(self, operation: Operation, *, tool: object, tool_name: str) -> None:
        return None

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()

    def execution_attempt(self) -> int:
        run = self._agent_run()
        return run.rota.attempt if run else 1


class _AsStep(BoundDurableOperation[Any, Any, Any]):
    def __init__(
        self, operation: Operation, agent_name: str, agent_run: Callable[[], AgentRun | None]
    ) -> None:
        self._operation = operation
        self._agent_name = agent_name
        self._agent_run = agent_run

    @property
    def operation(self) -> Operation:
        return self._operation

    async def __call__(self, params: Any, *, config: object = None) -> Any:
        operation, run = self._operation, self._agent_run()
        if run is None:
            return await operation.handler(params)
        is_request, has_run = isinstance(operation.operation_id, ModelRequestId), False

        async def body() -> object:
            nonlocal has_run
            has_run = True
            with durable_unit_scope():
                if is_request:
                    result = await run.payer.request(operation.handler, params)
                elif isinstance(params, ModelCompactMessagesParams):
                    result = await run.payer.compact(operation.handler, params)
                else:
                    result = await operation.handler(params)
                return operation.result_codec.dump(result)

        name, identity = self._identify(params)
        name = name[:MAX_STEP_NAME_CHARACTERS]
        saved = await run.rota.steps.run(name, (run.key, identity), body, UNTYPED)
        record_durable_unit(executed=has_run)
        result = operation.result_codec.load(saved)
        if is_request:
            run.payer.note_reply(params, result)
        return result

    def _identify(self, params: Any) -> tuple[str, object]:
        kind = self._operation.operation_id
        if isinstance(kind, ModelRequestId):
            # By count alone. So a replay takes a fallback's reply, and does not try the model
            # that had failed, whose answer now would set the run on another path.
            return f"{self._agent_name}.model", None
        if isinstance(params, ToolsetCallToolParams | DynamicToolsetCallToolParams):
            name = params.name if isinstance(kind, ToolsetCallToolId) else f"{params.name}.validate"
            return name, _steady(params.ctx)
        name = JournalOperationNamer(self._agent_name).operation_name(kind).replace("__", ".")
        return name, [_steady(each) for each in self._operation.cache_identity.project(params)]


def _steady(value: object) -> object:
    """A value without what is fresh at every replay."""
    if isinstance(value, RunContext):
        # Some servers number the calls of each reply from zero.
        return value.run_step, value.tool_call_id
    plain = to_jsonable_python(
        value, bytes_mode="base64", fallback=lambda each: type(each).__name__
    )
    return _without_times(plain)


def _without_times(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_times(each) for key, each in value.items() if key != "timestamp"}
    return [_without_times(each) for each in value] if isinstance(value, list) else value
