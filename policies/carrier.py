"""Where a conclusion rides: asking for it, and putting it back into the turn that wrote it."""

import re

import msgspec

from gistline.policies import conclusions
from gistline.policies.argument_stripper import with_member
from gistline.policies.conversation import Call, Conversation, Json, Message, Result, Tool
from gistline.policies.screen import Carrier
from gistline.policies.upstream import Request

_SMALLEST_OUTPUT_BUDGET = 150
_THINKING = re.compile(r"\A.*</think>\s*", re.DOTALL)
_SCHEMA_UNIONS = ("anyOf", "oneOf", "allOf", "$ref")


def ask(request: Request, searcher_name: str, first: Result | None = None) -> str:
    """Edits the request to ask for a conclusion, or says what stands in the way."""
    conversation = request.conversation
    carrier = _carrier(conversation)
    if carrier is None:
        return "no_carrier"
    # Tools that thinking is bound to may not change from turn to turn.
    if not request.profile.binds_thinking and (obstacle := _obstacle(conversation, carrier)):
        return obstacle
    request.carrier = carrier
    if first and not carrier.functions:
        request.edits.appended.append((first.source, conclusions.tag_instruction(carrier.name)))
        return ""
    functions = [tool for tool in conversation.functions if tool.name in carrier.functions]
    searcher = next((tool for tool in functions if tool.name == searcher_name), functions[0])
    for tool in functions:
        wording = conclusions.ARGUMENT_DESCRIPTION if tool is searcher else conclusions.short_description(searcher.name)
        request.edits.schemas[tool.path] = _with_property(tool.schema, carrier.name, wording)
    return ""


def restore(request: Request, turn: Message, conclusion: str, drop_reasoning: bool) -> bool:
    """Puts the conclusion back where the model wrote it, if the client's copy of the turn has that place."""
    carrier, edits = request.carrier, request.edits
    if carrier is None:  # the model would copy the form, and nothing would take it out of the reply
        return False
    if carrier.functions:
        calls = [call for call in turn.calls if call.name in carrier.functions and _takes_member(call)]
        for position, call in enumerate(calls):
            edits.arguments[call.path] = with_member(call.arguments, carrier.name, "" if position else conclusion)
        if calls and drop_reasoning:
            edits.values.update((text.path, "") for text in turn.texts)
        return bool(calls)
    if turn.calls or not turn.texts:
        return False
    # Chat templates cut everything up to </think> from old turns, so the tag goes after it.
    text = turn.texts[0]
    thinking = found[0] if (found := _THINKING.match(text.value)) else ""
    tagged = f"<{carrier.name}>{conclusion}</{carrier.name}>\n{text.value[len(thinking) :]}"
    edits.values[text.path] = tagged if drop_reasoning else thinking + tagged
    return True


def _carrier(conversation: Conversation) -> Carrier | None:
    if conversation.tools:
        functions = [tool for tool in conversation.functions if _takes_property(tool)]
        clash = any(
            "conclusion" in tool.schema.get("properties", ()) or tool.schema.get("additionalProperties")
            for tool in functions
        )
        names = frozenset(tool.name for tool in functions)
        return Carrier("gistline_conclusion" if clash else "conclusion", names) if names else None
    if not any(result.in_user_turn for result in conversation.results()):
        return None
    return Carrier("gistline_conclusion" if conversation.client_uses("<conclusion") else "conclusion")


def _obstacle(conversation: Conversation, carrier: Carrier) -> str:
    if conversation.several_choices:
        return "several_choices"
    if conversation.is_prefill:
        return "prefill"
    if conversation.structured_output and not carrier.functions:
        return "structured_output"
    if (conversation.max_output_tokens or _SMALLEST_OUTPUT_BUDGET) < _SMALLEST_OUTPUT_BUDGET:
        return "small_output_limit"
    return ""


def _takes_property(tool: Tool) -> bool:
    schema = tool.schema
    properties = schema.get("properties", {})
    return (
        schema.get("type", "object") == "object"
        and isinstance(properties, dict)
        and isinstance(schema.get("required") or [], list)
        and "gistline_conclusion" not in properties
        and not any(keyword in schema for keyword in _SCHEMA_UNIONS)
        and b'"$ref":"#"' not in msgspec.json.encode(schema)  # its nested objects would get the argument too
    )


def _with_property(schema: Json, name: str, description: str) -> Json:
    """Required and first, which strict schemas allow and which makes the model write it before it acts."""
    return {
        **schema,
        "type": "object",
        "properties": {name: {"type": "string", "description": description}, **schema.get("properties", {})},
        "required": [name, *(schema.get("required") or [])],
    }


def _takes_member(call: Call) -> bool:
    return bool(call.path) and call.arguments.lstrip()[:1] in ("{", "")
