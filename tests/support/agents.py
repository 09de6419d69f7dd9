"""Agents on the vendors' own clients. Each keeps its history the way an application would."""

import copy
import json
import random
from dataclasses import dataclass

import anthropic
import httpx2
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.lib.streaming.responses import ResponseStreamState

from tests.support.wire import Say, text_of, wire_for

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
    """`options` go into every request. `reply` is the last reply, as the SDK's object."""

    def __init__(
        self,
        proxy,
        stream=False,
        tools=(SEARCH,),
        key="sk-test",
        system="You research things.",
        model="test-model",
        **options,
    ):
        self.proxy, self.stream, self.tools, self.key = proxy, stream, list(tools), key
        self.system, self.model, self.options = system, model, options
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
            agent.last_seen = wire_for(response.request.url.path, response.request.headers).see(agent.last_request)
            agent.headers, response.stream = response.headers, Tap(response.stream)

        client = httpx2.Client(event_hooks={"response": [tap]}, verify=False, trust_env=False)
        return {"api_key": self.key, "max_retries": 0, "http_client": client}


def _extras(model, *names):
    return {name: value for name in names if (value := getattr(model, name, None))}


class ChatAgent(Agent):
    def ask(self):
        request = {"model": self.model, "messages": [{"role": "system", "content": self.system}, *self.history]}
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
            self.reply = self._streamed(client, request) if self.stream else client.chat.completions.create(**request)
        message = self.reply.choices[0].message
        assert message.role == "assistant"
        calls = [(call.id, call.function.name, call.function.arguments) for call in message.tool_calls or []]
        item = {"role": "assistant", "content": message.content or None}
        item |= _extras(message, "reasoning_content", "reasoning_details")
        if calls:
            item["tool_calls"] = [
                {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
                | _extras(call, "extra_content")
                for call, (call_id, name, arguments) in zip(message.tool_calls, calls, strict=True)
            ]
        self.history.append(item)
        return Turn(message.content or "", calls, self.reply.usage.prompt_tokens)

    def _streamed(self, client, request):
        state, details = ChatCompletionStreamState(), []
        for chunk in client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True}):
            # The SDK's accumulator would join each detail's repeated `format` too.
            for choice in chunk.choices:
                for piece in choice.delta.model_extra.pop("reasoning_details", None) or []:
                    is_open = details and not details[-1].get("signature")
                    so_far = details.pop() if is_open else {"text": ""}
                    details.append(so_far | piece | {"text": so_far["text"] + piece.get("text", "")})
            state.handle_chunk(chunk)
        completion = state.current_completion_snapshot
        completion.choices[0].message.reasoning_details = details
        return completion

    def give(self, turn, results):
        for (call_id, _, _), result in zip(turn.calls, results, strict=True):
            self.history.append({"role": "tool", "tool_call_id": call_id, "content": result})


class ResponsesAgent(Agent):
    def ask(self):
        request = {"model": self.model, "instructions": self.system, "input": self.history, "store": False}
        if self.tools:
            request["tools"] = [
                {"type": "function", "name": name, "description": about, "parameters": schema, "strict": True}
                for name, about, schema in self.schemas()
            ]
        request |= self.options
        with openai.OpenAI(base_url=self.proxy.url, **self.client_options()) as client:
            self.reply = self._streamed(client, request) if self.stream else client.responses.create(**request)
        items = [item.to_dict() for item in self.reply.output]
        while items and items[-1]["type"] == "reasoning":
            items.pop()  # refused without the item that it led to
        self.history += items
        calls = [
            (item.call_id, item.name, item.arguments) for item in self.reply.output if item.type == "function_call"
        ]
        return Turn(self.reply.output_text, calls, self.reply.usage.input_tokens)

    def _streamed(self, client, request):
        """Applications read the deltas, the finished items or the last event, so all three must agree."""
        state = ResponseStreamState(input_tools=openai.omit, text_format=openai.omit)
        joined, finished = {}, []
        for number, event in enumerate(client.responses.create(**request, stream=True)):
            if event.type == "error":
                raise RuntimeError(event.message)
            if event.type == "response.failed":
                raise RuntimeError(event.response.error.message)
            assert event.sequence_number == number
            state.handle_event(event)
            if event.type in ("response.output_text.delta", "response.function_call_arguments.delta"):
                joined[event.item_id] = joined.get(event.item_id, "") + event.delta
            elif event.type == "response.output_text.done":
                assert event.text == joined.get(event.item_id, "")
            elif event.type == "response.function_call_arguments.done":
                assert event.arguments == joined.get(event.item_id, "")
            elif event.type == "response.output_item.done":
                assert event.output_index == len(finished)
                finished.append(item := event.item.to_dict())
                assert item.get("arguments", text_of(item.get("content"))) == joined.get(item["id"], "")
        assert event.type in ("response.completed", "response.incomplete")
        assert [item.to_dict() for item in event.response.output] == finished
        return event.response

    def give(self, turn, results):
        for (call_id, _, _), result in zip(turn.calls, results, strict=True):
            self.history.append({"type": "function_call_output", "call_id": call_id, "output": result})


class MessagesAgent(Agent):
    """Uses the SDK's beta client when it is given `betas`."""

    def ask(self):
        request = {"model": self.model, "system": self.system, "messages": self.history, "max_tokens": 1024}
        if self.tools:
            request["tools"] = [
                {"name": name, "description": about, "input_schema": schema} for name, about, schema in self.schemas()
            ]
        request |= self.options
        with anthropic.Anthropic(base_url=self.proxy.url.removesuffix("/v1"), **self.client_options()) as client:
            messages = client.beta.messages if "betas" in request else client.messages
            self.reply = self._streamed(messages, request) if self.stream else messages.create(**request)
        blocks = [block.to_dict(exclude_none=True) for block in self.reply.content]
        if kept := [block for block in blocks if block["type"] != "text" or block["text"].strip()]:
            self.history.append({"role": "assistant", "content": kept})
        calls = [(use["id"], use["name"], json.dumps(use["input"])) for use in blocks if use["type"] == "tool_use"]
        return Turn(text_of(blocks), calls, self.reply.usage.input_tokens)

    def _streamed(self, messages, request):
        with messages.stream(**request) as stream:
            events = list(stream)
            message = stream.get_final_message()
        # The SDK's accumulator forgives gaps in the numbering and a second message, which others do not.
        frame = [
            (event.type, getattr(event, "index", None)) for event in events if event.type.endswith(("start", "stop"))
        ]
        blocks = [
            (f"content_block_{edge}", index) for index in range(len(message.content)) for edge in ("start", "stop")
        ]
        assert frame == [("message_start", None), *blocks, ("message_stop", None)]
        return message

    def give(self, turn, results):
        pairs = zip(turn.calls, results, strict=True)
        self.hear([{"type": "tool_result", "tool_use_id": call[0], "content": result} for call, result in pairs])


AGENTS = {"chat": ChatAgent, "responses": ResponsesAgent, "messages": MessagesAgent}
