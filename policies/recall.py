"""The innermost layer of every rewriting route: it serves recall, and keeps the proxy's traffic from the client."""

import re
from contextlib import aclosing

import msgspec

from gistline.policies.chunks import split
from gistline.policies.conversation import Call, Json, Step
from gistline.policies.edits import RECALL_TOOL, HiddenTurn
from gistline.policies.memory import Signature, StoreError
from gistline.policies.screen import Screen
from gistline.policies.stubs import bare_stub
from gistline.policies.text_protocol import find_action
from gistline.policies.upstream import Answer, Events, Head, ProxyError, Reply, Request, Splicer, Upstream, drain

NAME = "recall"
MAX_ROUNDS = 3

_TOOL_DESCRIPTION = "Rarely needed: rereads a result marked partial. For anything else, use search."
_FOR_CLEARED_RESULTS = " For a cleared result, give the query or URL of its call as the id."
_NO_SUCH_ID = "No such id. Go on without it: use search, or answer."
_TOOL_SCHEMA = {
    "type": "object",
    "properties": {"id": {"type": "string"}},
    "required": ["id"],
    "additionalProperties": False,
}
_ID = re.compile(r"(?<!\d)(\d{6,7})(?:\.(\d{1,4}))?(?!\d)")
_MOST_IDS = 16
_REJECTED = (400, 404, 413, 422)


class Round(msgspec.Struct, array_like=True):
    """A turn in which the model asked for recall. The text that it got back is read from each request anew."""

    items: list[Json]
    calls: list[tuple[str, str]]
    """Id and arguments of each recall call."""
    tag: str

    @property
    def wanted(self) -> str:
        return " ".join([self.tag, *(arguments for _, arguments in self.calls)])


class Note(msgspec.Struct, array_like=True):
    dialect: str
    hidden: list[Round]
    visible: Round | None
    """The turn that the client saw, kept if recall was asked in it or before it, or if thinking is bound to it."""


class Recall:
    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream

    async def send(self, request: Request) -> Events:
        if request.offers_recall:
            events = _Exchange(self._upstream, request).run()
        else:
            events = self._upstream.send(request)
        async with aclosing(events):
            async for event in events:
                yield event


class _Exchange:
    """The upstream rounds behind one reply to the client."""

    def __init__(self, upstream: Upstream, request: Request) -> None:
        self._upstream, self._request, self._conversation = upstream, request, request.conversation
        self._tool, self._tag = recall_channel(request)
        self._hidden: list[Round] = []
        self._recalled_chars = 0
        self._found_nothing = False
        self._head: Head | None = None
        self._splicer: Splicer | None = None
        self._reply = Reply()
        self._refused = False

    async def run(self) -> Events:
        request = self._request
        await self._prepare()
        attempt = request
        while True:
            screen = Screen(request.carrier, self._tool, self._tag, hides_clearing=bool(attempt.edits.clearing))
            async with aclosing(self._round(attempt, screen)) as events:
                async for event in events:
                    yield event
            if self._refused:
                attempt = self._start_over("upstream_rejected_edits")
                continue
            if self._splicer is None or self._head is None:
                return
            asked = self._asked(screen)
            if (again := self._next_attempt(attempt, screen, asked)) is None:
                break
            attempt = again
            request.journal.withheld_output.append(self._reply.reasoning)
            if frames := self._splicer.drop_ending():
                yield frames

        yield Answer(self._reply, screen, self._recalled_chars, self._found_nothing)
        await self._remember(asked if _acts(screen) else None, screen)
        if not self._head.streamed:
            yield self._head
        yield self._splicer.ending()

    def _next_attempt(self, attempt: Request, screen: Screen, asked: Round | None) -> Request | None:
        """None once the client has its reply."""
        finish = self._reply.finish
        if asked and not _acts(screen) and finish == "complete":
            if not attempt.edits:
                raise ProxyError(502, "recall_loop", "The model kept calling a tool that it was not offered.")
            is_stuck = len(self._hidden) >= MAX_ROUNDS or any(asked.wanted == done.wanted for done in self._hidden)
            return self._start_over("recall_limit") if is_stuck else self._serve(asked)
        if attempt.edits and finish != "failed" and self._is_spent_on_the_proxy(screen, asked):
            return self._start_over("nothing_for_the_client")
        return None

    def _is_spent_on_the_proxy(self, screen: Screen, asked: Round | None) -> bool:
        calls, has_left = self._reply.calls, self._head and self._head.streamed
        if screen.removed and not has_left and self._reply.finish == "cut_off" and not all(map(_is_whole, calls)):
            return True  # the conclusion used up the room for the call
        if _acts(screen):
            return False
        has_hidden_part = bool(screen.removed) or any(screen.hides(call.name) for call in calls)
        return asked is not None or (has_hidden_part and not screen.shown_text.strip())

    async def _round(self, attempt: Request, screen: Screen) -> Events:
        """Relays one upstream response. An error that the edits may have caused is held back, for a retry."""
        self._refused = False
        async with aclosing(self._upstream.send(attempt)) as events:
            async for event in events:
                if isinstance(event, Head):
                    if event.status != 200:
                        if event.status in _REJECTED and attempt.edits:
                            self._refused = True
                            await drain(events)
                            return
                        async for passed_on in self._fail(event, events):
                            yield passed_on
                        self._splicer = None
                        return
                    opens_stream = event.streamed and self._head is None
                    self._splicer = self._splicer or attempt.dialect.splicer(
                        event.streamed, attempt.journal.auxiliary_usage
                    )
                    self._splicer.start_round(screen)
                    self._head = event
                    if opens_stream:
                        yield event
                elif isinstance(event, list) and self._splicer:
                    if frames := self._splicer.feed(event):
                        yield frames
                elif isinstance(event, Reply):
                    self._reply = event
        recalls = [call.name + call.arguments for call in self._reply.calls if screen.hides(call.name)]
        self._request.journal.withheld_output += [screen.removed, *recalls]

    async def _fail(self, head: Head, events: Events) -> Events:
        if self._head and self._head.streamed:
            detail = b"".join(frame.raw for frame in await drain(events)).decode(errors="replace")[:1000]
            raise ProxyError(head.status, "upstream_error", f"The upstream answered {head.status}: {detail}")
        yield head
        async for event in events:
            yield event

    async def _prepare(self) -> None:
        request, conversation = self._request, self._conversation
        if self._tool:
            description = _TOOL_DESCRIPTION + (_FOR_CLEARED_RESULTS if request.searcher else "")
            request.edits.new_tools.append((RECALL_TOOL, description, _TOOL_SCHEMA))
        elif self._tag and request.recall_from:
            wording = f"To reread a result marked partial, reply with only <{self._tag}>its id</{self._tag}>."
            request.edits.appended.append((request.recall_from.source, wording))
        notes = await request.memory.load(NAME, Note)
        for step, following in zip(conversation.steps, conversation.steps[1:], strict=False):
            if (note := notes.get(step)) and note.dialect == request.dialect.name:
                self._replay(step, following, note)

    def _replay(self, step: Step, following: Step, note: Note) -> None:
        request, edits = self._request, self._request.edits
        if note.hidden:
            edits.before_turn[step] = [self._answer(asked, step, step in request.concluded) for asked in note.hidden]
        if note.visible is None or step.turn is None:
            return
        turn = self._answer(note.visible, step, following in request.concluded)
        answers = [text for _, text in turn.answers] + ([turn.text_answer] if turn.text_answer else [])
        if step.turn.calls or ((step.turn.signed or step.turn.has_reasoning_item) and not turn.answers):
            edits.instead_of_turn[step] = turn
        if (
            not step.turn.calls
            and following.inputs
            and following.inputs[-1].role == "user"
            and following.inputs[-1].texts
        ):
            edits.appended += [(following.inputs[-1].texts[-1], text) for text in answers]
        if following is self._conversation.current:
            self._recalled_chars += sum(map(len, answers))

    def _asked(self, screen: Screen) -> Round | None:
        if not all(_is_whole(call) for call in self._reply.calls if screen.hides(call.name)):
            return None  # some servers refuse a history that holds broken arguments
        calls = [(call.id, call.arguments) for call in self._reply.calls if screen.hides(call.name)]
        if calls or screen.recall_tags:
            return Round(self._reply.items, calls, " ".join(screen.recall_tags) or " " * bool(screen.recall_tags))
        return None

    def _serve(self, asked: Round) -> Request:
        request = self._request
        turn = self._answer(asked, self._conversation.current, folded=False)
        self._hidden.append(asked)
        self._recalled_chars += len(turn.text_answer) + sum(len(text) for _, text in turn.answers)
        self._found_nothing = any(
            text.endswith(_NO_SUCH_ID) for text in (turn.text_answer, *dict(turn.answers).values())
        )
        self._note_recall(asked)
        request.edits.before_turn.setdefault(self._conversation.current, []).append(turn)
        return request

    def _start_over(self, reason: str) -> Request:
        """The client's own request hides nothing and asks for nothing, so it can always be answered."""
        self._request.note(NAME, "sent_unedited", reason)
        self._hidden, self._recalled_chars = [], 0
        return self._request.unedited()

    def _answer(self, asked: Round, step: Step, folded: bool) -> HiddenTurn:
        answers = [(call_id, self._look_up(arguments, step, folded)) for call_id, arguments in asked.calls]
        text_answer = f"Recalled text:\n{self._look_up(asked.tag, step, folded)}" if asked.tag else ""
        return HiddenTurn(asked.items, answers, text_answer)

    def _look_up(self, wanted: str, step: Step, folded: bool) -> str:
        """Only what the model had by `step` counts, so that the answer is the same on every later request."""
        steps = self._conversation.steps
        results = {result.id: result for earlier in steps[: steps.index(step) + 1] for result in earlier.results}
        names = set(Call("", "", wanted).string_values) - {""}
        by_call = [result.id[1:] for result in results.values() if names & {result.call.id, *result.call.string_values}]
        ids = dict.fromkeys([(number, "") for number in by_call] or _ID.findall(wanted))
        texts = []
        for number, part in list(ids)[:_MOST_IDS]:
            result = results.get(f"r{number}")
            if result is None:
                texts.append(f"There is no result r{number}.")
            elif folded:
                texts.append(bare_stub(result.id))
            elif part and int(part) - 1 in range(len((layout := split(result.text)).chunks)):
                texts.append(layout.raw(layout.chunks[int(part) - 1]))
            else:
                texts.append(result.text)
        return "\n\n".join(texts) or _NO_SUCH_ID

    def _note_recall(self, asked: Round) -> None:
        self._request.note(NAME, "recalled", ids=[f"r{found[0]}" for found in _ID.finditer(asked.wanted)][:_MOST_IDS])

    async def _remember(self, beside: Round | None, screen: Screen) -> None:
        request = self._request
        if beside:
            self._note_recall(beside)
        if beside or self._hidden or (request.profile.binds_thinking and self._reply.items):
            note = Note(request.dialect.name, self._hidden, beside or Round(self._reply.items, [], ""))
            request.memory.add(
                NAME, self._conversation.current, note, Signature.of(screen.shown_text, screen.shown_calls)
            )
        try:
            await request.memory.save()
        except StoreError as error:
            request.note(NAME, "not_saved", "store_failed", error=str(error))


def _acts(screen: Screen) -> bool:
    """Whether the client has something to run."""
    return bool(
        screen.shown_calls or screen.has_built_in_call or (screen.recall_tags and find_action(screen.shown_text))
    )


def _is_whole(call: Call) -> bool:
    try:
        msgspec.json.decode(call.arguments or "{}", type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def recall_channel(request: Request) -> tuple[str, str]:
    """The tool or the tag by which the model can ask for recall; neither where it could not work."""
    conversation = request.conversation
    if conversation.several_choices or (conversation.is_prefill and not request.profile.binds_thinking):
        return "", ""
    if conversation.tools:
        return ("" if any(tool.name == RECALL_TOOL for tool in conversation.tools) else RECALL_TOOL), ""
    if conversation.structured_output or not any(result.in_user_turn for result in conversation.results()):
        return "", ""
    return "", RECALL_TOOL if conversation.client_uses("<recall") else "recall"
