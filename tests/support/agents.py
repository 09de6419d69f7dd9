"""Agents on the vendors' own clients. Each keeps its history the way an application would."""

import copy
import json
import random
from dataclasses import dataclass

import httpx2
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.support.wire import Say, wire_for

QUESTION = "Which river flows through the town where the painter was born?"
SEARCH = ("search", "Search the web.", {"query": {"type": "string"}})
_WORDS = "river town painter bridge harbour valley museum school market castle island forest railway council".split()


def passage(seed, sentences=3):
    pick = random.Random(seed).choice
    return " ".join(
        f"The {pick(_WORDS)} near the old {pick(_WORDS)} was shown to the {pick(_WORDS)} in {pick(range(1700, 2000))}."
        for _ in range(sentences)
    )


def hits(topic, count=5):
    return "\n\n".join(
        f"{n}. [{topic} page {n}](https://example.org/{topic}/{n})\n{passage(f'{topic}{n}')}"
        for n in range(1, count + 1)
    )


def search(query, conclusion=None, **options):
    arguments = {"query": query} if conclusion is None else {"conclusion": conclusion, "query": query}
    return Say(calls=[("search", arguments)], **options)


@dataclass
class Turn:
    text: str
    calls: list
    """Id, name and the arguments' text."""
    input_tokens: int

    @property
    def arguments(self):
        return [json.loads(arguments) for _, _, arguments in self.calls]


class Agent:
    def __init__(self, proxy, stream=False, tools=(SEARCH,), key="sk-test", system="You research things.", **options):
        self.proxy, self.stream, self.tools, self.key = proxy, stream, list(tools), key
        self.system, self.options = system, options
        self.history = [{"role": "user", "content": QUESTION}]
        self.bytes_received = b""

    def fork(self):
        twin = copy.copy(self)
        twin.history = copy.deepcopy(self.history)
        return twin

    def hear(self, text):
        self.history.append({"role": "user", "content": text})

    def step(self, provider, *replies, results=None):
        """One turn, after which each call is answered with hits for its query."""
        provider.will(*replies)
        turn = self.ask()
        if turn.calls:
            self.give(turn, results or [hits(arguments["query"]) for arguments in turn.arguments])
        return turn

    def schemas(self):
        for name, description, properties in self.tools:
            schema = {"type": "object", "properties": properties, "required": list(properties)}
            yield name, description, {**schema, "additionalProperties": False}

    def client_options(self):
        agent = self

        class Tap(httpx2.SyncByteStream):
            def __init__(self, stream):
                self.stream = stream

            def __iter__(self):
                for chunk in self.stream:
                    agent.bytes_received += chunk
                    yield chunk

            def close(self):
                self.stream.close()

        def tap(response):
            agent.last_request = json.loads(response.request.content)
            agent.last_seen = wire_for(response.request.url.path).see(agent.last_request)
            agent.headers, response.stream = response.headers, Tap(response.stream)

        client = httpx2.Client(event_hooks={"response": [tap]}, verify=False, trust_env=False)
        return {"api_key": self.key, "max_retries": 0, "http_client": client}


class ChatAgent(Agent):
    def ask(self):
        request = {"model": "test-model", "messages": [{"role": "system", "content": self.system}, *self.history]}
        if self.tools:
            request["tools"] = [
                {
                    "type": "function",
                    "function": {"name": name, "description": about, "parameters": schema, "strict": True},
                }
                for name, about, schema in self.schemas()
            ]
        request |= self.options
        with openai.OpenAI(base_url=self.proxy.url, **self.client_options()) as client:
            if self.stream:
                state = ChatCompletionStreamState()
                for chunk in client.chat.completions.create(
                    **request, stream=True, stream_options={"include_usage": True}
                ):
                    state.handle_chunk(chunk)
                completion = state.current_completion_snapshot
            else:
                completion = client.chat.completions.create(**request)
        message = completion.choices[0].message
        assert message.role == "assistant"
        calls = [(call.id, call.function.name, call.function.arguments) for call in message.tool_calls or []]
        item = {"role": "assistant", "content": message.content or None}
        if calls:
            item["tool_calls"] = [
                {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
                for call_id, name, arguments in calls
            ]
        self.history.append(item)
        return Turn(message.content or "", calls, completion.usage.prompt_tokens)

    def give(self, turn, results):
        for (call_id, _, _), result in zip(turn.calls, results, strict=True):
            self.history.append({"role": "tool", "tool_call_id": call_id, "content": result})


AGENTS = {"chat": ChatAgent}
