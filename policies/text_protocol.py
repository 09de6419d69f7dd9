"""Finds the actions and results of agents that call tools in plain text."""

import re
from collections.abc import Iterator
from functools import lru_cache

import msgspec

from gistline.policies.conversation import Call

# Opening marker: closing marker, and the tool that the marker implies.
_ENCLOSED = {
    "<tool_response>": ("</tool_response>", ""),
    "<tool_call_results>": ("</tool_call_results>", ""),
    "<tool_result>": ("</tool_result>", ""),
    "<observation>": ("</observation>", ""),
    "<information>": ("</information>", "search"),
    "<|begin_of_documents|>": ("<|end_of_documents|>", "search"),
    "<|begin_search_result|>": ("<|end_search_result|>", "search"),
}
_OPENING = re.compile(
    "|".join(map(re.escape, _ENCLOSED))
    + r"|^Observation(?: \d+)?:|^\[\[ ## (?:observation_\d+|tool_call_results) ## \]\]",
    re.MULTILINE,
)
_NEXT_FIELD = re.compile(r"^\[\[ ## |^Respond with the corresponding output fields|^New task:", re.MULTILINE)
# Frameworks merge neighbouring user turns, so a short last paragraph may be the user's own words.
_CLOSING_REMARK = re.compile(r"(?<=\S)\n\n+(?!(?:Doc|Title|Result)\b)[^\W\d](?:[^\n]|\n(?!\n))*+\s*\Z")
_LONGEST_REMARK = 300

_ACTION = re.compile(
    r"^Action(?: \d+)?: *(?:`|\*\*)?([\w.-]+)"
    r"""|["'](?:name|action|tool|tool_name)["']: *["']([\w.-]+)["']"""
    r"|<function=([\w.-]+)>|<(search)>|<\|begin_(?:of_|search_)(query)\|>"
    r"|\[\[ ## next_tool_name ## \]\]\s*([\w.-]+)",
    re.MULTILINE,
)
_CODE = re.compile(r"(?:<code>|```(?:py|python|tool_code)\n)(.*?)(?:</code>|```|\Z)", re.DOTALL)
_CODE_CALL = re.compile(r"(?<![\w.])([A-Za-z_]\w*)\(")
_ARGUMENT = re.compile(r"""["'](\w+)["']: *\[?(?:"([^"\n]*)"|'([^'\n]*)')?|\b(\w+)=(?:"([^"\n]*)"|'([^'\n]*)')""")
_BARE_INPUT = re.compile(r"[\s\[(:]*(?:Action Input:)?\s*([^\n<\]]+)")
_ACTION_TAIL = 6000


def find_spans(text: str) -> Iterator[tuple[int, int, str]]:
    """Start, end and implied tool of each result in a user turn, without its markers or outer white space."""
    position = 0
    while opening := _OPENING.search(text, position):
        start = opening.end()
        if opening[0] in _ENCLOSED:
            closing, tool = _ENCLOSED[opening[0]]
            end = text.find(closing, start)
            if end < 0:
                return
        else:
            following = _NEXT_FIELD.search(text, start)
            end, tool = following.start() if following else len(text), ""
            if remark := _CLOSING_REMARK.search(text, max(start, end - _LONGEST_REMARK), end):
                end = remark.start()
        span = text[start:end]
        first = start + len(span) - len(span.lstrip())
        yield first, max(first, start + len(span.rstrip())), tool
        position = end


def find_action(turn: str) -> Call | None:
    """The call that an assistant turn makes in text. Several calls give one, with their names joined by spaces."""
    return _parse_action(turn[-_ACTION_TAIL:].rpartition("</think>")[2])


@lru_cache(maxsize=2048)
def _parse_action(text: str) -> Call | None:
    if code := _CODE.search(text):
        names, inputs = [name for name in _CODE_CALL.findall(code[1]) if name != "print"], code[1]
    else:
        actions = list(_ACTION.finditer(text))
        names = [action[action.lastindex or 0] for action in actions]
        inputs = text[actions[0].end() :] if actions else ""
    if not names:
        return None
    arguments = {
        found[0] or found[3]: found[1] or found[2] or found[4] or found[5] for found in _ARGUMENT.findall(inputs)
    }
    if not arguments and (bare := _BARE_INPUT.match(inputs)):
        arguments["input"] = bare[1].strip()
    arguments.pop("name", None)
    return Call("", " ".join(dict.fromkeys(names)), msgspec.json.encode(arguments).decode())
