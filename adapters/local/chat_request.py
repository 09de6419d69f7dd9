"""What a local model reads from a Chat Completions request. Unknown fields are ignored."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from gistline.adapters.dialects.base import wrong_shape
from gistline.adapters.json_body import as_object, as_text, parse_object
from gistline.policies.conversation import Json
from gistline.policies.options import as_list
from gistline.policies.upstream import ProxyError

_UNSUPPORTED = ("audio", "functions", "function_call", "web_search_options")


class _Fields(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _null_is_default(cls, value: Any) -> Any:
        return {key: item for key, item in value.items() if item is not None} if type(value) is dict else value


class CalledFunction(_Fields):
    name: str
    arguments: Json = {}

    @field_validator("arguments", mode="before")
    @classmethod
    def _parsed(cls, value: object) -> object:
        """A call that was cut off must not make the rest of its conversation fail."""
        return (parse_object(value.encode()) or {}) if type(value) is str else value


class PastCall(_Fields):
    id: str = ""
    function: CalledFunction


class Message(_Fields):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str = ""
    reasoning_content: str = ""
    tool_calls: list[PastCall] = []
    tool_call_id: str = ""

    @field_validator("content", mode="before")
    @classmethod
    def _joined(cls, content: object) -> object:
        if type(content) is not list:
            return content
        texts = []
        for part in map(as_object, content):
            kind = as_text(part.get("type"))
            if kind not in ("text", "refusal"):
                raise ValueError(f"a local model reads only text, not a part of type `{kind[:40]}`")
            texts.append(as_text(part.get(kind)))
        return "\n".join(texts)


class Function(_Fields):
    name: str = Field(pattern=r"^[\w.:-]{1,128}$")
    description: str = ""
    parameters: Json = {"type": "object", "properties": {}}
    strict: bool = False


class Tool(_Fields):
    type: Literal["function"] = "function"
    function: Function


class JsonSchema(_Fields):
    definition: Json = Field({"type": "object"}, alias="schema")
    strict: bool = False


class ResponseFormat(_Fields):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: JsonSchema | None = None


class StreamOptions(_Fields):
    include_usage: bool = False


class ChatRequest(_Fields):
    """A sampling option that is None takes the model's own default."""

    model: str = ""
    messages: list[Message] = Field(min_length=1)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: int = Field(1, ge=1, le=128)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stop: Annotated[list[Annotated[str, Field(max_length=1000)]], BeforeValidator(as_list)] = Field([], max_length=64)

    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=-1)
    min_p: float | None = Field(None, ge=0, le=1)
    repetition_penalty: float | None = Field(None, ge=0.01, le=10)
    presence_penalty: float = Field(0, ge=-2, le=2)
    frequency_penalty: float = Field(0, ge=-2, le=2)
    logit_bias: dict[Annotated[int, Field(strict=False, ge=0)], Annotated[float, Field(ge=-100, le=100)]] = {}
    seed: int | None = None
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)

    tools: list[Tool] = []
    tool_choice: str | Json = "auto"
    parallel_tool_calls: bool = True
    response_format: ResponseFormat = ResponseFormat()
    reasoning_effort: str | None = None
    chat_template_kwargs: Json = {}

    @property
    def callable_functions(self) -> list[Function]:
        functions = [tool.function for tool in self.tools]
        if isinstance(self.tool_choice, dict):
            name = as_object(self.tool_choice.get("function")).get("name")
            return [function for function in functions if function.name == name]
        return functions if self.tool_choice in ("auto", "required") else []

    @property
    def must_call(self) -> bool:
        return self.tool_choice not in ("auto", "none")

    @property
    def reply_schema(self) -> JsonSchema | None:
        kind = self.response_format.type
        return None if kind == "text" else self.response_format.json_schema or JsonSchema()

    @property
    def template_variables(self) -> Json:
        effort = self.reasoning_effort
        thinking = {"reasoning_effort": effort, "enable_thinking": effort not in ("none", "minimal")} if effort else {}
        return {**thinking, **self.chat_template_kwargs}


def read_chat_request(body: Json) -> ChatRequest:
    for key in _UNSUPPORTED:
        if body.get(key) is not None:
            raise ProxyError(400, "unsupported_parameter", f"A local model does not support `{key}`.")
    try:
        chat = ChatRequest.model_validate(body)
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{key}]" if type(key) is int else f".{key}" for key in first["loc"])[1:200]
        raise ProxyError(400, "invalid_request", f"`{place}`: {first['msg'].removeprefix('Value error, ')}.") from None
    if chat.must_call and not chat.callable_functions:
        raise wrong_shape(("tool_choice",), "`none`, `auto` or, with `tools`, `required` or one of their functions")
    if chat.response_format.type == "json_schema" and not chat.response_format.json_schema:
        raise wrong_shape(("response_format", "json_schema"), "an object with a `schema`")
    if chat.top_logprobs and not chat.logprobs:
        raise wrong_shape(("logprobs",), "true when `top_logprobs` is set")
    return chat
