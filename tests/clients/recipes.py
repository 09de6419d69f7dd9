"""Each client's usual agent loop. Only `url`, which ends in /v1, has anything to do with gistline."""

import asyncio
import json
import subprocess
from pathlib import Path

from tests.clients.task import NO_HITS, QUESTION, RESULTS, search

MOST_STEPS = 12
_ABOUT = {"name": "search", "description": "Search the web."}
_SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}


def openai_python(url, model):
    from openai import OpenAI

    client, messages = OpenAI(base_url=url), [{"role": "user", "content": QUESTION}]
    tools = [{"type": "function", "function": {**_ABOUT, "parameters": _SCHEMA}}]
    for _ in range(MOST_STEPS):
        messages.append(
            reply := client.chat.completions.create(model=model, messages=messages, tools=tools).choices[0].message
        )
        if not reply.tool_calls:
            break
        for call in reply.tool_calls:
            result = search(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return reply.content


def openai_node(url, model):
    tool = {"type": "function", **_ABOUT, "parameters": {**_SCHEMA, "additionalProperties": False}, "strict": True}
    task = {"question": QUESTION, "tool": tool, "results": RESULTS, "noHits": NO_HITS, "mostSteps": MOST_STEPS}
    command = ["node", Path(__file__).with_name("openai_node.mjs"), url, model]
    return subprocess.check_output(command, input=json.dumps(task), text=True)


def anthropic(url, model):
    from anthropic import Anthropic

    client, messages = Anthropic(base_url=url.removesuffix("/v1")), [{"role": "user", "content": QUESTION}]
    tools = [{**_ABOUT, "input_schema": _SCHEMA}]
    for _ in range(MOST_STEPS):
        with client.messages.stream(model=model, max_tokens=2048, messages=messages, tools=tools) as stream:
            reply = stream.get_final_message()
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": search(**block.input)}
            for block in reply.content
            if block.type == "tool_use"
        ]
        if not results:
            break
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    return "".join(block.text for block in reply.content if block.type == "text")


def openai_agents(url, model):
    from agents import Agent, Runner, function_tool, set_default_openai_client
    from openai import AsyncOpenAI

    set_default_openai_client(AsyncOpenAI(base_url=url), use_for_tracing=False)
    agent = Agent(name="Researcher", model=model, tools=[function_tool(search)])
    return Runner.run_sync(agent, QUESTION, max_turns=MOST_STEPS).final_output


def langgraph(url, model):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    graph = create_agent(ChatOpenAI(model=model, base_url=url), [search])
    return graph.invoke({"messages": [("user", QUESTION)]}, {"recursion_limit": 2 * MOST_STEPS})["messages"][-1].text


def pydantic_ai(url, model):
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.models import infer_model
    from pydantic_ai.providers.openai import OpenAIProvider

    agent = Agent(infer_model(f"openai:{model}", lambda _: OpenAIProvider(base_url=url)), tools=[search])
    return agent.run_sync(QUESTION, usage_limits=UsageLimits(request_limit=MOST_STEPS)).output


def _smolagents(kind, url, model):
    import smolagents

    llm = smolagents.OpenAIModel(model, api_base=url)
    agent = getattr(smolagents, kind)([smolagents.tool(search)], llm, max_steps=MOST_STEPS, verbosity_level=-1)
    return agent.run(QUESTION)


def smolagents_tools(url, model):
    return _smolagents("ToolCallingAgent", url, model)


def smolagents_code(url, model):
    return _smolagents("CodeAgent", url, model)


def _llamaindex(kind, url, model):
    from llama_index.core.agent import workflow
    from llama_index.llms.openai import OpenAI, utils

    for known in (utils.ALL_AVAILABLE_MODELS, utils.CHAT_MODELS):
        known.setdefault(model, 32_768)  # it refuses a model that is not in its table

    async def run():
        agent = getattr(workflow, kind)(tools=[search], llm=OpenAI(model, api_base=url))
        return await agent.run(QUESTION, max_iterations=MOST_STEPS)

    return asyncio.run(run())


def llamaindex_function(url, model):
    return _llamaindex("FunctionAgent", url, model)


def llamaindex_react(url, model):
    return _llamaindex("ReActAgent", url, model)


def dspy(url, model, adapter=None):
    import dspy

    dspy.configure(lm=dspy.LM(f"openai/{model}", api_base=url, cache=False))
    if adapter:
        dspy.configure(adapter=getattr(dspy, adapter)(use_native_function_calling=False))
    return dspy.ReAct("question -> answer", [search], max_iters=MOST_STEPS)(question=QUESTION).answer


def dspy_xml(url, model):
    return dspy(url, model, "XMLAdapter")


def dspy_fields(url, model):
    return dspy(url, model, "ChatAdapter")


RECIPES = {
    recipe.__name__.replace("_", "-"): recipe
    for recipe in (
        openai_python,
        openai_node,
        anthropic,
        openai_agents,
        langgraph,
        pydantic_ai,
        smolagents_tools,
        smolagents_code,
        llamaindex_function,
        llamaindex_react,
        dspy,
        dspy_xml,
        dspy_fields,
    )
}
