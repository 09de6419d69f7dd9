"""Turns a request into prompt tokens, in the model's own chat template where that can express it."""

import inspect
import json
import re
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from transformers.utils.chat_template_utils import mark_control_tokens

from gistline.adapters.local.call_formats import END_THINK, FORMATS, HERMES, THINK, CallFormat
from gistline.adapters.local.chat_request import ChatRequest, Message
from gistline.policies.conversation import Json
from gistline.policies.upstream import ProxyError

_PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}{{ message.role | capitalize }}: {{ message.content }}\n\n"
    "{% endfor %}Assistant:"
)
PLAIN_STOPS = ("\n\nUser:", "\nUser:")
_TOOL_INSTRUCTIONS = (
    "You have access to the following tools:\n<tools>\n{tools}\n</tools>\n\nTo call a tool, write:\n"
    '<tool_call>\n{{"name": "tool name", "arguments": {{"argument": "value"}}}}\n</tool_call>'
)
_RESULT_LEAD = "The tool returned:\n"  # small models imitate a tag such as <tool_response>
_SLICE_CHARS = 2**15
_PROBE = ChatRequest.model_validate(
    {
        "tools": [{"function": {"name": "probe", "description": "PROBE_TOOL"}}],
        "messages": [
            {"role": "user", "content": "Hello"},
            {"role": "assistant", "tool_calls": [{"function": {"name": "probe", "arguments": {"key": 1}}}]},
            {"role": "tool", "content": "PROBE_RESULT"},
        ],
    }
)


@dataclass(slots=True)
class Prompt:
    ids: list[int]
    call_format: CallFormat
    is_thinking: bool
    """The template has opened the reasoning."""
    may_think: bool
    is_plain: bool
    """The model has no chat template, and so no token that ends a turn."""


class Prompter:
    def __init__(self, tokenizer: Any, window: int) -> None:
        self._tokenizer, self._window = tokenizer, window
        self._is_plain = not tokenizer.chat_template
        self._reserved = {"messages", "conversations", *inspect.signature(tokenizer.apply_chat_template).parameters}
        controls = [
            token.content
            for token in tokenizer.added_tokens_decoder.values()
            if token.special or (token.content.strip() and token.content in str(tokenizer.chat_template))
        ]
        self._controls = re.compile("|".join(map(re.escape, sorted(controls, key=len, reverse=True))) or "(?!)")
        history, tools = _with_own_tools(_PROBE)
        shown = self._probe(history, tools)
        formats = FORMATS if "PROBE_TOOL" in shown and "PROBE_RESULT" in shown else ()
        self._own_format = next((known for known in formats if known.head("probe") + '{"key"' in shown), None)
        history = [_turn("system", "PROBE_SYSTEM"), *(history if self._own_format else history[:1])]
        self._shows_system = "PROBE_SYSTEM" in self._probe(history, tools if self._own_format else None)

    def build(self, chat: ChatRequest) -> Prompt:
        variables = chat.template_variables
        if reserved := self._reserved.intersection(variables):
            raise ProxyError(400, "invalid_request", f"`chat_template_kwargs` cannot set `{min(reserved)}`.")
        own = self._own_format
        # A bare call could not be told from a reply in JSON.
        layouts = [(own, _with_own_tools)] if own and not (own.is_bare and chat.reply_schema) else []
        errors = []
        for call_format, layout in [*layouts, (HERMES, _with_generic_tools)]:
            messages, tools = layout(chat)
            for turns in (messages, _alternating(messages)) if self._shows_system else (_alternating(messages),):
                try:
                    ids, ending = self._encode(turns, tools, variables)
                except ProxyError:
                    raise
                except Exception as error:  # a template is code, and can raise anything
                    errors.append(str(error))
                    continue
                may_think = variables.get("enable_thinking") is not False and not ending.endswith(END_THINK)
                return Prompt(ids, call_format, ending.endswith(THINK), may_think, self._is_plain)
        raise ProxyError(400, "template_error", f"The model's chat template refused the request: {errors[0][:500]}")

    def _encode(self, messages: list[Json], tools: list[Json] | None, variables: Json) -> tuple[list[int], str]:
        """The tokens, and how the text ends."""
        text = self._apply(messages, tools, tokenize=False, **variables)
        if len(text) > max(8 * self._window, _SLICE_CHARS):  # tokenising megabytes would hold up other requests
            count = 0
            for start in range(0, len(text), _SLICE_CHARS):
                count += len(self._tokenizer.encode(text[start : start + _SLICE_CHARS], verbose=False))
                if count > 2 * self._window:
                    raise self._too_long(f"about {count * len(text) // min(start + _SLICE_CHARS, len(text))}")
        messages, tools, variables = self._with_plain_keys([messages, tools, variables])
        options = {"sanitize_control_tokens": True, "return_dict": False, "tokenizer_kwargs": {"verbose": False}}
        ids = self._apply(messages, tools, **options, **variables)
        if len(ids) >= self._window:
            raise self._too_long(str(len(ids)))
        if not ids:
            raise ValueError("the prompt is empty")
        return ids, text[-100:].rstrip()

    def _apply(self, messages: list[Json], tools: list[Json] | None, /, **options: Any) -> Any:
        template = _PLAIN_TEMPLATE if self._is_plain else None
        return self._tokenizer.apply_chat_template(
            messages, tools, chat_template=template, add_generation_prompt=True, **options
        )

    def _probe(self, messages: list[Json], tools: list[Json] | None) -> str:
        try:
            return str(self._apply(messages, tools, tokenize=False))
        except Exception:  # which is how a template says that it has no such role
            return ""

    def _with_plain_keys(self, value: Any) -> Any:
        """transformers keeps control tokens out of values, but not out of keys."""
        if isinstance(value, dict):
            return {mark_control_tokens(key, self._controls): self._with_plain_keys(value[key]) for key in value}
        return [self._with_plain_keys(item) for item in value] if isinstance(value, list) else value

    def _too_long(self, count: str) -> ProxyError:
        message = (
            f"This model's maximum context length is {self._window} tokens, the reply included. "
            f"However, your messages resulted in {count} tokens."
        )
        return ProxyError(400, "context_length_exceeded", message)


def _turn(role: str, content: str) -> Json:
    return {"role": "system" if role == "developer" else role, "content": content}


def _turn_of(message: Message) -> Json:
    reasoning = {"reasoning_content": message.reasoning_content} if message.reasoning_content else {}
    return _turn(message.role, message.content) | reasoning


def _definitions(chat: ChatRequest) -> list[Json]:
    return [tool.function.model_dump(exclude={"strict"}) for tool in chat.tools]


def _with_own_tools(chat: ChatRequest) -> tuple[list[Json], list[Json] | None]:
    def short(call_id: str) -> str:
        return sha256(call_id.encode()).hexdigest()[:9]  # Mistral's templates take no other length

    turns = []
    for message in chat.messages:
        turns.append(turn := _turn_of(message))
        if message.role == "tool":
            turn["tool_call_id"] = short(message.tool_call_id)
        if message.tool_calls:
            turn["tool_calls"] = [
                {"id": short(call.id), "type": "function", "function": call.function.model_dump()}
                for call in message.tool_calls
            ]
    return turns, [{"type": "function", "function": function} for function in _definitions(chat)] or None


def _with_generic_tools(chat: ChatRequest) -> tuple[list[Json], None]:
    """Tools, calls and results as ordinary text."""
    turns = []
    for message in chat.messages:
        turn = _turn("user", _RESULT_LEAD + message.content) if message.role == "tool" else _turn_of(message)
        calls = [
            HERMES.head(call.function.name) + _as_json(call.function.arguments) + HERMES.after_arguments
            for call in message.tool_calls
        ]
        turn["content"] = "\n".join(filter(None, [turn["content"], *calls]))
        turns.append(turn)
    if chat.tools:
        system = turns.pop(0)["content"] if turns[0]["role"] == "system" else "You are a helpful assistant."
        instructions = _TOOL_INSTRUCTIONS.format(tools="\n".join(map(_as_json, _definitions(chat))))
        turns.insert(0, _turn("system", f"{system}\n\n{instructions}"))
    return turns, None


def _alternating(messages: list[Json]) -> list[Json]:
    """With no system role, starting with the user, and with neighbours of one role joined."""
    turns = [_turn("user", "")]
    for message in messages:
        role, last = "user" if message["role"] == "system" else message["role"], turns[-1]
        if role == last["role"] != "tool" and "tool_calls" not in last:
            content = "\n\n".join(filter(None, (turns.pop()["content"], message["content"])))
            message = {**message, "content": content}
        turns.append({**message, "role": role})
    return turns


def _as_json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)
