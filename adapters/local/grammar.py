"""One llguidance grammar for a whole reply: reasoning, then text, JSON or tool calls, as the request allows."""

import json
import re
from typing import Any

from llguidance import LLMatcher, LLParserLimits

from gistline.adapters.local.call_formats import END_THINK, THINK, CallFormat
from gistline.adapters.local.chat_request import ChatRequest
from gistline.adapters.local.prompts import Prompt
from gistline.adapters.local.vocabulary import Vocabulary
from gistline.policies.conversation import Json
from gistline.policies.upstream import ProxyError

_MOST_CALLS = 16
# Given free white space, a small model can write it for ever.
_SPACING = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}
_OPEN_ENDED = ("additionalProperties", "patternProperties", "minProperties", "allOf", "anyOf", "oneOf", "$ref")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")


def compile_grammar(chat: ChatRequest, prompt: Prompt, vocabulary: Vocabulary) -> LLMatcher | None:
    if not chat.tools and not chat.reply_schema:
        return None
    grammar = _Grammar(vocabulary.controls)
    reply = grammar.reply(chat, prompt.call_format)
    if prompt.is_thinking or (prompt.may_think and THINK in vocabulary.controls):
        thought = f"{grammar.up_to(END_THINK, 'TEXT')} /\\n{{1,2}}/?"
        reply = f"{thought} {reply}" if prompt.is_thinking else f"({grammar.literal(THINK)} {thought})? {reply}"
    lark = "\n".join([f"start: {reply}", r"TEXT: /(.|\n)*/", *grammar.rules])
    matcher = LLMatcher(vocabulary.guide, lark, log_level=0, limits=LLParserLimits(verbose_errors=False))
    check(matcher.deep_copy(), with_mask=True)
    return matcher


def check(matcher: LLMatcher, with_mask: bool = False) -> None:
    if with_mask:
        matcher.compute_bitmask()
    if matcher.is_error():
        reason = re.sub(r"^at \d+\(\d+\): |\n +\d+ \|.*", "", matcher.get_error(), flags=re.DOTALL)
        reason = " ".join(reason.split())[:500]
        raise ProxyError(400, "invalid_schema", f"A schema in `tools` or `response_format` cannot be used: {reason}")


class _Grammar:
    """Each method returns a Lark expression, and adds the rules that it refers to."""

    def __init__(self, controls: dict[str, int]) -> None:
        self._controls = controls
        self.rules: list[str] = []

    def reply(self, chat: ChatRequest, form: CallFormat) -> str:
        schema, before_opener = chat.reply_schema, r"/[ \n]*/" if form.is_bare else "TEXT"
        answer = self._json(schema.definition, schema.strict) if schema and not chat.must_call else "TEXT"
        if not chat.callable_functions:
            self.rules.append(f"NO_CALL: TEXT & ~({before_opener} {json.dumps(form.opener)} TEXT)")
            return answer if schema else "NO_CALL?"
        calls = self._calls(chat, form)
        if chat.must_call:
            return f"{self.literal(form.opener)} {calls}"
        if schema:
            return f"({answer} | {self.literal(form.opener)} {calls})"
        optional = f"{self.literal(form.optional_token)}?" if form.optional_token in self._controls else ""
        return f"(TEXT? | {optional} {self.up_to(form.opener, before_opener)} {calls})"

    def literal(self, text: str) -> str:
        controls = [re.escape(control) for control in self._controls if control in text]
        pieces = filter(None, re.split(f"({'|'.join(controls)})", text) if controls else [text])
        return " ".join(
            f"<[{self._controls[piece]}]>" if piece in self._controls else json.dumps(piece, ensure_ascii=False)
            for piece in pieces
        )

    def up_to(self, marker: str, before: str) -> str:
        """A model may spell a marker out even where it has a token for it."""
        spelled = self._rule(f"{before} {json.dumps(marker)}", "[lazy]")
        return f"({spelled} | {before}? {self.literal(marker)})" if marker in self._controls else spelled

    def _calls(self, chat: ChatRequest, form: CallFormat) -> str:
        choices = [
            f"{self.literal(function.name + form.before_arguments)} "
            + self._json({**function.parameters, "type": "object"}, function.strict)
            for function in chat.callable_functions
        ]
        call = self._rule(f"({' | '.join(choices)}) {self.literal(form.after_arguments)}")
        more = ""
        if form.between and chat.parallel_tool_calls and isinstance(chat.tool_choice, str):
            more = f"({self.literal(form.between)} {call}){{0,{_MOST_CALLS - 1}}}"
        return f"{self.literal(form.before_name)} {call} {more} {self.literal(form.closer)}"

    def _json(self, schema: Json, strict: bool) -> str:
        schema = schema if strict else _enforceable(schema)
        properties, required = schema.get("properties"), schema.get("required", [])
        is_listed = type(properties) is dict and type(required) is list and all(str(k) in properties for k in required)
        if is_listed and not any(key in schema for key in _OPEN_ENDED):
            schema = {**schema, "additionalProperties": False}  # or the model could invent keys without end
        options = {**_SPACING, "lenient": not strict, "coerce_one_of": not strict}
        return self._rule(f"%json {json.dumps({**schema, 'x-guidance': options})}")

    def _rule(self, expression: str, attributes: str = "") -> str:
        name = f"rule_{len(self.rules)}"
        self.rules.append(f"{name}{attributes}: {expression}")
        return name


def _enforceable(value: Any) -> Any:
    """Without the patterns and bounds that llguidance refuses even when lenient: look-aheads, or 64-bit limits."""
    if isinstance(value, list):
        return list(map(_enforceable, value))
    if not isinstance(value, dict):
        return value
    kept = {key: item if key in ("const", "enum") else _enforceable(item) for key, item in value.items()}
    for keys in (("pattern",), _BOUNDS):
        if limits := {key: value[key] for key in keys if isinstance(value.get(key), str | int | float)}:
            alone = {**limits, "type": value.get("type", ["string", "number"])}
            if LLMatcher.validate_grammar(LLMatcher.grammar_from_json_schema(json.dumps(alone))):
                kept = {key: item for key, item in kept.items() if key not in limits}
    return kept
