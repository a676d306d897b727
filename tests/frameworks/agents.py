"""One agent in each framework, written as its own manual would have it, with nothing of Rota's.

Each takes a model's URL and plain functions for tools, and gives a function that runs it on a task.
"""

import asyncio
import inspect
import json
from contextlib import aclosing
from operator import itemgetter

MODEL, KEY = "gpt-4o", "sk-the-real-key"
ROLE = "You keep a workshop in stock."

# Each framework would otherwise report on its use, or fetch prices or a tokenizer.
OFFLINE = {
    "ANONYMIZED_TELEMETRY": "false",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "true",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "true",
    "LITELLM_LOCAL_BLOG_POSTS": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "true",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}


def openai(url, tools):
    from openai import OpenAI

    client = OpenAI(base_url=f"{url}/v1", api_key=KEY)
    return lambda task: asyncio.run(_by_hand(client.chat.completions.create, tools, task))


def litellm(url, tools):
    from litellm import completion

    options = {"api_base": f"{url}/v1", "api_key": KEY}
    return lambda task: asyncio.run(_by_hand(completion, tools, task, **options))


def litellm_async(url, tools):
    from litellm import acompletion

    options = {"api_base": f"{url}/v1", "api_key": KEY}
    return lambda task: asyncio.run(_by_hand(acompletion, tools, task, **options))


def anthropic(url, tools):
    from anthropic import Anthropic, beta_tool

    runner = Anthropic(base_url=url, api_key=KEY).beta.messages.tool_runner
    options = {"model": "claude-sonnet-4-6", "max_tokens": 4000, "system": ROLE}
    options["tools"] = list(map(beta_tool, tools))

    def run(task):
        messages = [{"role": "user", "content": task}]
        return runner(messages=messages, **options).until_done().content[0].text

    return run


def pydantic_ai(url, tools):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=f"{url}/v1", api_key=KEY))
    agent = Agent(model, instructions=ROLE, tools=tools)
    return lambda task: agent.run_sync(task).output


def openai_agents(url, tools):
    from agents import Runner

    agent = _agents_sdk(url, tools)
    return lambda task: Runner.run_sync(agent, task).final_output


def openai_agents_streamed(url, tools):
    from agents import Runner

    async def run(task):
        result = Runner.run_streamed(agent, task)
        async with aclosing(result.stream_events()) as events:
            async for _ in events:
                pass
        return result.final_output

    agent = _agents_sdk(url, tools)
    return lambda task: asyncio.run(run(task))


def langgraph(url, tools, **options):
    graph = _graph(url, tools, **options)
    return lambda task: graph.invoke({"messages": [task]})["messages"][-1].content


def langgraph_async_streamed(url, tools):
    graph = _graph(url, tools, streaming=True)
    return lambda task: asyncio.run(graph.ainvoke({"messages": [task]}))["messages"][-1].content


def crewai(url, tools):
    from crewai import LLM, Agent, Crew, Task
    from crewai.tools import tool

    model = LLM(model=f"openai/{MODEL}", base_url=f"{url}/v1", api_key=KEY)
    own = list(map(tool, tools))

    def run(task):
        buyer = Agent(role="Buyer", goal=ROLE, backstory="Thrifty.", llm=model, tools=own)
        work = Task(description=task, expected_output="What was done.", agent=buyer)
        return Crew(agents=[buyer], tasks=[work]).kickoff().raw

    return run


def smolagents(url, tools):
    from smolagents import OpenAIModel, ToolCallingAgent, tool

    model = OpenAIModel(MODEL, api_base=f"{url}/v1", api_key=KEY)
    agent = ToolCallingAgent(list(map(tool, tools)), model, verbosity_level=-1)
    return lambda task: str(agent.run(task))


def google_genai(url, tools):
    from google.genai import Client

    client = Client(api_key=KEY, vertexai=False, http_options={"base_url": url})
    options = {"model": "gemini-2.5-pro", "config": {"tools": tools, "system_instruction": ROLE}}
    return lambda task: client.models.generate_content(contents=task, **options).text


def google_genai_async(url, tools):
    from google.genai import Client

    async def run(task):
        async with Client(api_key=KEY, vertexai=False, http_options={"base_url": url}).aio as aio:
            chat = aio.chats.create(model="gemini-2.5-pro", config={"tools": tools})
            return "".join([each.text or "" async for each in await chat.send_message_stream(task)])

    return lambda task: asyncio.run(run(task))


def _agents_sdk(url, tools):
    from agents import Agent, OpenAIResponsesModel, function_tool
    from openai import AsyncOpenAI

    model = OpenAIResponsesModel(MODEL, AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY))
    return Agent("buyer", instructions=ROLE, model=model, tools=list(map(function_tool, tools)))


def _graph(url, tools, model=MODEL, **options):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    model = ChatOpenAI(model=model, base_url=f"{url}/v1", api_key=KEY, **options).bind_tools(tools)
    think = itemgetter("messages") | model | (lambda reply: {"messages": [reply]})
    graph = StateGraph(MessagesState).add_node("think", think)
    graph.add_node("tools", ToolNode(tools)).add_conditional_edges("think", tools_condition)
    return graph.add_edge(START, "think").add_edge("tools", "think").compile()


async def _by_hand(complete, tools, task, **options):
    """The loop that an SDK with no agents leaves to its user."""
    from pydantic import TypeAdapter

    by_name = {each.__name__: each for each in tools}
    functions = (
        {"name": name, "description": each.__doc__, "parameters": TypeAdapter(each).json_schema()}
        for name, each in by_name.items()
    )
    options["tools"] = [{"type": "function", "function": each} for each in functions]
    messages = [{"role": "system", "content": ROLE}, {"role": "user", "content": task}]
    while True:
        reply = complete(model=MODEL, messages=messages, **options)
        message = (await reply if inspect.isawaitable(reply) else reply).choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            result = by_name[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
