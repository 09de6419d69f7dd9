"""What all dialects share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

from gistline.adapters import sse
from gistline.adapters.dialects.cache_marks import MARK_FIELDS, client_marks, write_mark
from gistline.adapters.json_body import Draft, as_object, as_text, encode
from gistline.policies.conversation import Conversation, Json, Message, Path, Result, Step, Text
from gistline.policies.edits import Edits, HiddenTurn
from gistline.policies.pricing import Usage
from gistline.policies.screen import Screen
from gistline.policies.steps import split_steps
from gistline.policies.upstream import Frame, ProxyError, Reply, Sampling, Splicer

SIGNED_LISTS = ("reasoning_details", "thinking_blocks")


class ReplyReader(ABC):
    """Collects the frames of one response, streamed or whole, into the reply that the model wrote."""

    is_over = False
    """The response has said how it ends, well or badly."""

    @abstractmethod
    def feed(self, data: Json) -> None: ...

    @abstractmethod
    def reply(self, ended: bool) -> Reply:
        """`ended` says that the stream closed with `[DONE]`, which some servers send in place of a finish reason."""


class WireDialect(ABC):
    name: ClassVar[str]
    endpoint: ClassVar[str]
    """The path below /v1."""
    history_key: ClassVar[str]
    text_types: ClassVar[Sequence[str]] = ("text",)

    def read(self, body: Json) -> Conversation:
        conversation = self.read_messages(body)
        conversation.steps = split_steps(conversation.messages)
        return conversation

    @abstractmethod
    def read_messages(self, body: Json) -> Conversation:
        """Without steps, which counting tokens does not need."""

    @abstractmethod
    def reader(self) -> ReplyReader: ...

    @abstractmethod
    def stream_splicer(self, earlier_usage: Json) -> Splicer: ...

    @abstractmethod
    def screen_whole(self, data: Json, screen: Screen) -> None:
        """Filters a unary response in place."""

    @abstractmethod
    def add_usage(self, usage: Json, extra: Usage) -> None: ...

    @abstractmethod
    def prompt_body(self, model: str, prompt: str, sampling: Sampling) -> Json: ...

    @abstractmethod
    def text_response(self, body: Json, text: str, usage: Usage) -> list[Frame]: ...

    @abstractmethod
    def tool_definition(self, name: str, description: str, schema: Json, others: list[Json]) -> Json: ...

    @abstractmethod
    def answer_items(self, answers: list[tuple[str, str]]) -> list[Json]:
        """History items that answer the calls with those ids."""

    @abstractmethod
    def replace_turn(self, history: list[Json], turn: Message, following: Step, original: HiddenTurn) -> None:
        """Swaps the client's copy of a turn for the model's own, keeping the client's call ids."""

    def set_arguments(self, draft: Draft, path: Path, arguments: str) -> None:
        draft.set(path, arguments)

    def error_body(self, error: ProxyError) -> Json:
        kind = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}.get(error.status)
        kind = kind or ("invalid_request_error" if error.status < 500 else "api_error")
        return {"error": {"message": error.message, "type": kind, "param": None, "code": error.code}}

    def error_frame(self, error: ProxyError) -> Frame:
        return sse.frame(self.error_body(error))

    def splicer(self, streamed: bool, usage_elsewhere: Usage) -> Splicer:
        counts: Json = {}
        self.add_usage(counts, usage_elsewhere)
        return self.stream_splicer(counts) if streamed else _WholeSplicer(self, counts)

    def patch(self, body: Json, conversation: Conversation, edits: Edits) -> Json:
        draft = Draft(body)
        for path, text in (edits.values | _edited_texts(edits)).items():
            draft.set_text(path, text)
        for path, arguments in edits.arguments.items():
            self.set_arguments(draft, path, arguments)
        for path, schema in edits.schemas.items():
            draft.set(path, schema)
        for name, description, schema in edits.new_tools:
            draft.at(("tools",)).append(self.tool_definition(name, description, schema, body["tools"]))
        if edits.cache_mark:
            write_mark(draft, edits.cache_mark, self.history_key, self.text_types[0])
        if edits.before_turn or edits.instead_of_turn:
            self._insert_hidden_turns(draft.at((self.history_key,)), conversation.steps, edits)
        if edits.drop_thinking:
            self.drop_thinking(draft)
        return draft.body

    def count_marks(self, body: Json) -> int:
        return sum(1 for _ in client_marks(body))

    def marked_messages(self, body: Json, conversation: Conversation) -> list[int]:
        """The positions of those that hold a cache breakpoint."""
        system = {"content": body.get("system")}
        items = (
            body[self.history_key][message.end - 1] if message.end else system for message in conversation.messages
        )
        return [at for at, item in enumerate(items) if any(client_marks(as_object(item), depth=1))]

    def drop_thinking(self, draft: Draft) -> None:
        draft.body[self.history_key] = list(filter(None, map(self.without_thinking, draft.body[self.history_key])))

    def without_thinking(self, item: Json) -> Json | None:
        return {key: value for key, value in item.items() if key not in SIGNED_LISTS}

    def headers_for(self, headers: Mapping[str, str], edits: Edits) -> Mapping[str, str]:
        return headers

    def _insert_hidden_turns(self, history: list[Json], steps: list[Step], edits: Edits) -> None:
        following = steps[-1]
        for step in reversed(steps):  # from the end, so that earlier positions stay true
            position = step.turn.start if step.turn else len(history)
            if step.turn and (original := edits.instead_of_turn.get(step)):
                self.replace_turn(history, step.turn, following, original)
            for turn in edits.before_turn.get(step, ()):
                items = turn.items + (self.answer_items(turn.answers) if turn.answers else [])
                items += [{"role": "user", "content": turn.text_answer}] if turn.text_answer else []
                history[position:position] = items
                position += len(items)
            following = step

    @staticmethod
    def with_client_ids(
        entries: list[Json], turn: Message, id_key: str, call_name: Callable[[Json], str | None]
    ) -> tuple[list[Json], list[int]]:
        """The entries with the client's ids on its calls, and the places of the proxy's calls among all calls."""
        client_calls, renamed, places, place = iter(turn.calls), [], [], 0
        for entry in entries:
            if (name := call_name(entry)) is not None:
                if HiddenTurn.is_served(name):
                    places.append(place)
                elif call := next(client_calls, None):
                    entry = {**entry, id_key: call.id}
                place += 1
            renamed.append(entry)
        return renamed, places

    @staticmethod
    def insert_answers(entries: list[Json], start: int, following: Step, answers: Iterable[tuple[int, Json]]) -> None:
        """Each at the place of its call, since some servers pair by order."""
        results = sum(given.role == "tool" for given in following.inputs)
        for served, (place, answer) in enumerate(answers):
            entries.insert(start + min(place, results + served), answer)

    @staticmethod
    def without_cache_marks(part: Json) -> bytes:
        return encode({key: value for key, value in part.items() if key not in MARK_FIELDS})

    def read_content(self, content: object, path: Path, as_one: bool) -> tuple[list[Text], bytes]:
        """The texts of a string or a list of parts, and its other parts. With `as_one` the texts are joined."""
        if type(content) is str:
            return [Text(content, path)], b""
        if content is None:
            return [], b""
        texts, media = [], []
        for index, part in enumerate(objects_at(content, path, "a string or a list of content parts")):
            if as_text(part.get("type")) in self.text_types:
                texts.append(Text(string_at(part.get("text"), (*path, index, "text")), (*path, index, "text")))
            else:
                media.append(self.without_cache_marks(part))
        if as_one and texts:
            texts = [Text("\n".join(text.value for text in texts), path)]
        return texts, b"".join(media)


class _WholeSplicer:
    """A unary client sees the last round alone."""

    def __init__(self, dialect: WireDialect, earlier_usage: Json) -> None:
        self._dialect, self._earlier_usage = dialect, earlier_usage
        self._frame = Frame(b"")

    def start_round(self, screen: Screen) -> None:
        self._screen = screen

    def feed(self, frames: list[Frame]) -> list[Frame]:
        (self._frame,) = frames
        if data := self._frame.data:
            self._dialect.screen_whole(data, self._screen)
        return []

    def drop_ending(self) -> list[Frame]:
        add_counts(self._earlier_usage, as_object((self._frame.data or {}).get("usage")))
        return []

    def ending(self) -> list[Frame]:
        data = self._frame.data
        if data is None or not (self._screen.changed_anything or self._earlier_usage):
            return [self._frame]
        if type(usage := data.get("usage")) is dict:
            add_counts(usage, self._earlier_usage)
        return [sse.whole(data)]


def _edited_texts(edits: Edits) -> dict[Path, str]:
    texts: dict[Path, str] = {}
    results: list[Result] = sorted(edits.results, key=lambda result: -result.start)
    for result in results:
        source = result.source
        text = texts.get(source.path, source.value)
        texts[source.path] = text[: result.start] + edits.results[result] + text[result.start + len(result.text) :]
    for source, addition in edits.appended:
        texts[source.path] = f"{texts.get(source.path, source.value).rstrip()}\n\n{addition}"
    return texts


def add_to(counts: Json, path: tuple[str, ...], amount: int) -> None:
    if amount:
        for key in path[:-1]:
            counts[key] = dict(as_object(counts.get(key)))
            counts = counts[key]
        counts[path[-1]] = amount + (counts[path[-1]] if type(counts.get(path[-1])) is int else 0)


def add_counts(usage: Json, more: Json) -> None:
    """Every number, so that a provider's own fields, such as its cost, cover all the rounds too."""
    for key, amount in more.items():
        if type(amount) is dict:
            usage[key] = dict(as_object(usage.get(key)))
            add_counts(usage[key], amount)
        elif type(amount) in (int, float):
            usage[key] = amount + (usage[key] if type(usage.get(key)) in (int, float) else 0)


def wrong_shape(path: Path, expected: str) -> ProxyError:
    place = "".join(f"[{key}]" if type(key) is int else f".{key}" for key in path).lstrip(".")
    return ProxyError(400, "invalid_request", f"`{place}` must be {expected}.")


def string_at(value: object, path: Path) -> str:
    if type(value) is not str:
        raise wrong_shape(path, "a string")
    return value


def objects_at(value: Any, path: Path, expected: str = "a list of objects") -> list[Json]:
    if type(value) is not list:
        raise wrong_shape(path, expected)
    for index, item in enumerate(value):
        if type(item) is not dict:
            raise wrong_shape((*path, index), "an object")
    return value


def add_message(messages: list[Message], message: Message) -> None:
    """Neighbouring assistant items are one turn."""
    if message.role == "assistant" and messages and (turn := messages[-1]).role == "assistant":
        turn.end = message.end
        turn.texts += message.texts
        turn.calls += message.calls
        turn.reasoning += message.reasoning
        turn.signed |= message.signed
        turn.has_reasoning_item |= message.has_reasoning_item
    else:
        messages.append(message)
