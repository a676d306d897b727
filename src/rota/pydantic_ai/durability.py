"""The capability that makes a pydantic-ai agent's operations steps of the run that calls it."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pydantic_ai import (
    AgentRunResult,
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
    ToolDenied,
)
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.capabilities import WrapRunHandler
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    BoundDurableOperation,
    DurabilityEngineSpec,
    DurableOperation,
    DurableOperationBackend,
    DynamicToolsetCallToolParams,
    JournalOperationNamer,
    ModelCompactMessagesParams,
    ModelRequestId,
    ToolsetCallToolId,
    ToolsetCallToolParams,
    conversation_id_from_run_id,
    durable_unit_scope,
    model_error_retry_after,
    record_durable_unit,
    replay_scope,
)
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.tools import AgentDepsT
from pydantic_core import to_jsonable_python

from rota.core.entities.budget import Price
from rota.core.ids import digest
from rota.core.limits import LONGEST_RETRY_DELAY, MAX_STEP_NAME_CHARACTERS
from rota.durable.endings import Fail, Suspend, TryAgain
from rota.durable.results import UNTYPED
from rota.durable.waits import Length
from rota.pydantic_ai.paying import Payer, is_transient
from rota.sdk.context import current_runtime
from rota.sdk.runtime import Runtime

Operation = DurableOperation[Any, Any, Any]


@dataclass(frozen=True)
class AgentRun:
    """One call of `agent.run`, in one invocation of a handler."""

    rota: Runtime
    key: str
    payer: Payer


@dataclass(eq=False)
class StepBackend(DurableOperationBackend[None]):
    agent_name: str
    agent_run: Callable[[], AgentRun | None]

    def bind(self, operation: Operation) -> "_AsStep":
        return _AsStep(operation, self)

    def config_for_tool(self, operation: Operation, *, tool: object, tool_name: str) -> None:
        return None

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()

    def execution_attempt(self) -> int:
        run = self.agent_run()
        return run.rota.job.attempt if run else 1


@dataclass(eq=False)
class _AsStep(BoundDurableOperation[Any, Any, Any]):
    _operation: Operation
    _backend: StepBackend

    @property
    def operation(self) -> Operation:
        return self._operation

    async def __call__(self, params: Any, *, config: object = None) -> Any:
        operation, run = self._operation, self._backend.agent_run()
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
        shown = getattr(params, "tool_args", None)
        saved = await run.rota.steps.run(name, (run.key, identity), body, UNTYPED, shown=shown)
        record_durable_unit(executed=has_run)
        return operation.result_codec.load(saved)

    def _identify(self, params: Any) -> tuple[str, object]:
        kind, agent = self._operation.operation_id, self._backend.agent_name
        if isinstance(kind, ModelRequestId):
            # By count alone. So a replay takes a fallback's reply, and does not try the model
            # that had failed, whose answer now would set the run on another path.
            return f"{agent}.model", None
        if isinstance(params, ToolsetCallToolParams | DynamicToolsetCallToolParams):
            name = params.name if isinstance(kind, ToolsetCallToolId) else f"{params.name}.validate"
            return name, _steady(params.ctx)
        name = JournalOperationNamer(agent).operation_name(kind).replace("__", ".")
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


_agent_run: ContextVar[AgentRun] = ContextVar("agent_run")


@dataclass(init=False)
class RotaDurability(BaseDurabilityCapability[AgentDepsT]):
    """Inside a handler, makes each model request and tool call a step, within the run's budgets.

    A tool that requires approval waits for `rota approve`. Outside a handler it does nothing.
    """

    engine_spec = DurabilityEngineSpec(
        engine_name="Rota",
        durable_unit_noun="step",
        durable_container_noun="handler",
        codec=JSON_CODEC,
        serialization_failure=lambda error: Fail(f"a step's result is not JSON: {error}"),
        # Their tools would be no steps, and so would run again at every replay.
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        control_flow_error_types=(Suspend,),
    )

    def __init__(
        self,
        *,
        price: Mapping[str, float] | None = None,
        approval_timeout: Length | None = None,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[AgentDepsT] | None = None,
        name: str | None = None,
    ) -> None:
        """`price` is as an agent's in YAML. The last three are those of pydantic-ai's engines."""
        super().__init__(models=models, event_stream_handler=event_stream_handler, name=name)
        self._pricing = None if price is None else Price.read(price).cost
        self._approval_timeout = approval_timeout

    @property
    def in_durable_context(self) -> bool:
        return current_runtime() is not None

    def get_durable_operation_backend(self) -> StepBackend:
        return StepBackend(self.name, self._agent_run)

    def get_default_run_id(self) -> str | None:
        if (rota := current_runtime()) is None:
            return None
        path = rota.steps.call("step", "run id", self.name).path
        return digest(rota.job.step_keys or rota.job.idempotency_key, path)

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return conversation_id_from_run_id(run_id) if self.in_durable_context else None

    async def wrap_run(
        self, ctx: RunContext[AgentDepsT], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        if (rota := current_runtime()) is None:
            return await handler()
        token = _agent_run.set(self._begin(rota, ctx.prompt))
        try:
            with replay_scope():
                return await super().wrap_run(ctx, handler=handler)
        finally:
            _agent_run.reset(token)

    async def on_run_error(
        self, ctx: RunContext[AgentDepsT], *, error: BaseException
    ) -> AgentRunResult[Any]:
        """Only here, so that the agent's fallbacks have met the error first."""
        rota = current_runtime()
        if rota and is_transient(error) and not rota.steps.is_last_attempt:
            after = model_error_retry_after(error, maximum=LONGEST_RETRY_DELAY.total_seconds())
            raise TryAgain(f"the model failed: {error}", after) from error
        raise error

    async def prepare_model_request(
        self, ctx: RunContext[AgentDepsT], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if run := self._agent_run():
            run.payer.model = request_context.model
        return await super().prepare_model_request(ctx, request_context)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[AgentDepsT], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        if (rota := current_runtime()) is None:
            return None

        async def decide(call: ToolCallPart) -> tuple[str, bool | ToolDenied]:
            arguments = requests.validated_args.get(call.tool_call_id, call.args_as_dict())
            data = {"tool": call.tool_name, "arguments": arguments, "callId": call.tool_call_id}
            if metadata := requests.metadata.get(call.tool_call_id):
                data["metadata"] = metadata
            question = f"May {self.name} call {call.tool_name}?"
            answer = rota.waits.approval(question, data, self._approval_timeout)
            why = "Nobody approved it in time." if answer.timed_out else answer.note
            return call.tool_call_id, bool(answer) or ToolDenied(
                f"The call was denied. {why}".strip()
            )

        # Each in a task of its own, so that all the questions are open at once.
        answers = await asyncio.gather(*map(decide, requests.approvals))
        return requests.build_results(approvals=dict(answers))

    async def durable_sleep(self, seconds: float) -> None:
        if rota := current_runtime():
            rota.waits.sleep(seconds)

    def _agent_run(self) -> AgentRun | None:
        rota, run = current_runtime(), _agent_run.get(None)
        if rota is None or (run and run.rota is rota):
            return run if rota else None
        # A workspace can be used after its agent's run has ended.
        return AgentRun(rota, "", Payer(rota, self._pricing))

    def _begin(self, rota: Runtime, prompt: object) -> AgentRun:
        # Known by its prompt, as a step is by its arguments, so parallel runs cannot swap results.
        key = rota.steps.call("step", "run", (self.name, prompt)).path
        return AgentRun(rota, key, Payer(rota, self._pricing))
