"""The capability that ties a pydantic-ai agent to the run whose handler calls it."""

import asyncio
from collections.abc import Mapping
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
    DurabilityEngineSpec,
    conversation_id_from_run_id,
    model_error_retry_after,
    replay_scope,
)
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.tools import AgentDepsT

from rota.core.entities.price import Price
from rota.core.ids import digest
from rota.core.limits import LONGEST_RETRY_DELAY
from rota.pydantic_ai.backend import AgentRun, StepBackend
from rota.pydantic_ai.errors import is_transient
from rota.pydantic_ai.paying import Payer
from rota.sdk.context import Context
from rota.sdk.current import current_context
from rota.sdk.endings import Fail, Suspend, TryAgain
from rota.sdk.waits import Length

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
        return current_context() is not None

    def get_durable_operation_backend(self) -> StepBackend:
        return StepBackend(self.name, self._agent_run)

    def get_default_run_id(self) -> str | None:
        if (rota := current_context()) is None:
            return None
        place = rota.steps.call("step", "run id", self.name).path
        return digest(rota.job.step_keys or rota.idempotency_key, place)

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return conversation_id_from_run_id(run_id) if self.in_durable_context else None

    async def wrap_run(
        self, ctx: RunContext[AgentDepsT], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        if (rota := current_context()) is None:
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
        rota = current_context()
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
        if (rota := current_context()) is None:
            return None

        async def decide(call: ToolCallPart) -> tuple[str, bool | ToolDenied]:
            arguments = requests.validated_args.get(call.tool_call_id, call.args_as_dict())
            data = {"tool": call.tool_name, "arguments": arguments, "callId": call.tool_call_id}
            if metadata := requests.metadata.get(call.tool_call_id):
                data["metadata"] = metadata
            question = f"May {self.name} call {call.tool_name}?"
            answer = rota.approval(question, data, self._approval_timeout)
            why = "Nobody approved it in time." if answer.timed_out else answer.note
            return call.tool_call_id, bool(answer) or ToolDenied(
                f"The call was denied. {why}".strip()
            )

        # Each in a task of its own, so that all the questions are open at once.
        answers = await asyncio.gather(*map(decide, requests.approvals))
        return requests.build_results(approvals=dict(answers))

    async def durable_sleep(self, seconds: float) -> None:
        if rota := current_context():
            rota.sleep(seconds)

    def _agent_run(self) -> AgentRun | None:
        rota, run = current_context(), _agent_run.get(None)
        if rota is None or (run and run.rota is rota):
            return run if rota else None
        # A workspace can be used after its agent's run has ended.
        return AgentRun(rota, "", Payer(rota, self._pricing))

    def _begin(self, rota: Context, prompt: object) -> AgentRun:
        # Known by its prompt, as a step is by its arguments, so parallel runs cannot swap results.
        key = rota.steps.call("step", "run", (self.name, prompt)).path
        return AgentRun(rota, key, Payer(rota, self._pricing))
