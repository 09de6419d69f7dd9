"""How each family of models writes a tool call. The prompt, the grammar and the parser all follow this table."""

from dataclasses import dataclass

THINK, END_THINK = "<think>", "</think>"


@dataclass(frozen=True)
class CallFormat:
    """A turn's calls are: opener, before_name, CALL, (between, CALL)…, closer.

    A CALL is: the name, before_arguments, a JSON object, after_arguments.
    """

    opener: str
    before_name: str
    before_arguments: str
    after_arguments: str
    between: str | None
    """None where a turn holds one call at most."""
    closer: str = ""
    is_bare: bool = False
    """The opener is ordinary JSON, so it counts only at the start of a reply."""
    optional_token: str = ""
    """A control token that may come before the opener."""

    def head(self, name: str, is_first: bool = True) -> str:
        """All that comes before a call's arguments."""
        return f"{self.opener + self.before_name if is_first else self.between}{name}{self.before_arguments}"


_NAME, _ARGUMENTS = '{"name": "', '", "arguments": '
HERMES = CallFormat("<tool_call>", f"\n{_NAME}", _ARGUMENTS, "}\n</tool_call>", f"\n<tool_call>\n{_NAME}")
FORMATS = (
    HERMES,  # and Qwen
    CallFormat("[TOOL_CALLS]", f"[{_NAME}", _ARGUMENTS, "}", f", {_NAME}", "]"),  # Mistral Nemo
    CallFormat("[TOOL_CALLS]", f" [{_NAME}", _ARGUMENTS, "}", f", {_NAME}", "]"),  # Mistral 7B
    CallFormat("[TOOL_CALLS]", "", "[ARGS]", "", "[TOOL_CALLS]"),  # Ministral 3, Devstral
    CallFormat(_NAME, "", '", "parameters": ', "}", None, is_bare=True, optional_token="<|python_tag|>"),  # Llama 3
)
