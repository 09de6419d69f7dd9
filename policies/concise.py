"""ConCise (arXiv 2606.28361): the model reads a result once, and from then on only its own conclusion from it."""

import asyncio
import re
from contextlib import aclosing
from typing import Literal, Self

import msgspec
from pydantic import Field, model_validator

from gistline.policies import conclusions
from gistline.policies.argument_stripper import with_member
from gistline.policies.conversation import Call, Conversation, Json, Message, Result, Step, Tool
from gistline.policies.edits import Clearing
from gistline.policies.memory import Signature
from gistline.policies.options import misplaced
from gistline.policies.prose import Selection
from gistline.policies.screen import Carrier
from gistline.policies.stubs import write_stubs
from gistline.policies.upstream import Answer, Events, Finish, Model, ProxyError, Request, Upstream

NAME = "concise"
_SMALLEST_OUTPUT_BUDGET = 150
_WRITER_WINDOW = 8
_THINKING = re.compile(r"\A.*</think>\s*", re.DOTALL)
_SCHEMA_UNIONS = ("anyOf", "oneOf", "allOf", "$ref")


class ConciseOptions(Selection):
    type: Literal["concise"] = "concise"
    mode: Literal["fused", "two-stage"] = Field(
        "fused", description="`fused` gets the conclusion with the next action; `two-stage` makes a call for it."
    )
    upstream: str | None = Field(None, description="Two-stage: the upstream that writes. Default: the route's.")
    model: str | None = Field(None, description="Two-stage: the model that writes. Default: the request's.")
    keep_last: int = Field(0, ge=0, description="Keep this many of the latest results whole, besides the unread ones.")
    drop_reasoning: bool = Field(False, description="Also drop narration and `<think>` text from concluded turns.")

    @model_validator(mode="after")
    def _only_two_stage_has_a_writer(self) -> Self:
        if self.mode == "fused" and (self.upstream or self.model):
            raise misplaced("needs `mode: two-stage`", "upstream" if self.upstream else "model")
        return self


class Note(msgspec.Struct, array_like=True):
    conclusion: str
    fault: str
    stubs: dict[str, str]
    fused: bool


class Concise:
    def __init__(self, upstream: Upstream, options: ConciseOptions, writer: Model | None = None) -> None:
        self._upstream, self._options, self._writer = upstream, options, writer

    async def send(self, request: Request) -> Events:
        prose = await self._rewrite(request)
        async with aclosing(self._upstream.send(request)) as events:
            async for event in events:
                if isinstance(event, Answer) and request.carrier:
                    self._keep_conclusion(request, prose.get(request.conversation.current, []), event)
                yield event

    async def _rewrite(self, request: Request) -> dict[Step, list[Result]]:
        conversation = request.conversation
        prose = self._options.prose_by_step(request, NAME)
        if request.searcher:
            return await self._clear_on_the_server(request, request.searcher, prose)
        if not prose:
            return prose
        first = next(iter(prose.values()))[0]
        request.offer_recall(first)
        notes = await request.memory.load(NAME, Note)
        if self._writer is None:
            self._ask(request, first.call.name, first)
        elif not request.preview and await self._write_missing(request, self._writer, prose, notes):
            notes = await request.memory.load(NAME, Note)

        read = [result for step, results in prose.items() if step.turn for result in results]
        kept_whole = set(read[-self._options.keep_last :] if self._options.keep_last else ())
        is_bound = request.profile.binds_thinking
        for step in conversation.steps:
            note = notes.get(step) if step.turn else None
            if is_bound and step.turn and (step.turn.signed or self._options.keep_last):
                for result in prose.get(step, ()):
                    request.note(NAME, "kept", "thinking_bound_to_prefix", result)
                continue
            if step.turn and note and not note.fault:
                self._fold(request, step, step.turn, prose.get(step, []), note, kept_whole)
                continue
            for result in prose.get(step, ()):
                request.note(NAME, "kept", _why_unconcluded(step, note), result)
        return prose

    async def _clear_on_the_server(
        self, request: Request, searcher: Tool, prose: dict[Step, list[Result]]
    ) -> dict[Step, list[Result]]:
        """The provider clears by tool and by age: all of a tool's results, up to the first that must stay."""
        conversation = request.conversation
        if not request.profile.clears_results:
            request.note(NAME, "not_asked", "thinking_bound_to_prefix")
            return {}
        self._ask(request, searcher.name)
        notes = await request.memory.load(NAME, Note)
        reasons = {result: self._options.reason_to_leave(result, conversation) for result in conversation.results()}
        tools = {result.call.name for result in reasons if not reasons[result]} | {searcher.name}
        tools -= {result.call.name for result in reasons if reasons[result] not in ("", "small")}
        covered = {
            step: [result for result in step.results if result.call.name in tools] for step in conversation.steps
        }
        read = [result for step, results in covered.items() if step.turn for result in results]
        kept_whole = set(read[-self._options.keep_last :] if self._options.keep_last else ())
        keep_from, cleared = list[str](), False
        for step, results in covered.items():
            note = notes.get(step) if step.turn else None
            reason = _why_unconcluded(step, note) or ("keep_last" if kept_whole.intersection(results) else "")
            if reason and results and not keep_from:
                keep_from = [result.call.id for result in results]
            for result in prose.get(step, ()):
                if keep_from or result not in results:
                    request.note(NAME, "kept", reason or "cleared_only_in_order", result)
                else:
                    request.note(NAME, "cleared", result=result)
                    cleared = True
        if cleared:
            request.edits.clearing = Clearing(frozenset(tools), frozenset(keep_from))
        return covered

    def _fold(
        self, request: Request, step: Step, turn: Message, results: list[Result], note: Note, kept_whole: set[Result]
    ) -> None:
        in_turn = note.fused and self._restore(request, turn, note.conclusion)
        # Otherwise the first stub carries the conclusion, so none of the step's results may fold ahead of it.
        conclusion = "" if in_turn else f"\nConclusion: {note.conclusion}"
        for result in results:
            if result in kept_whole:
                request.note(NAME, "kept", "keep_last", result)
            elif result.id not in note.stubs:
                request.note(NAME, "kept", "conclusion_missing", result)
            else:
                request.edits.results[result] = note.stubs[result.id] + conclusion
                request.note(NAME, "folded", result=result)
                conclusion = ""
        if note.fused and not conclusion:
            request.concluded.add(step)

    def _restore(self, request: Request, turn: Message, conclusion: str) -> bool:
        """Puts the conclusion back where the model wrote it, if the client's copy of the turn has that place."""
        carrier, edits = request.carrier, request.edits
        if carrier is None:  # the model would copy the form, and nothing would take it out of the reply
            return False
        if carrier.functions:
            calls = [call for call in turn.calls if call.name in carrier.functions and _takes_member(call)]
            for position, call in enumerate(calls):
                edits.arguments[call.path] = with_member(call.arguments, carrier.name, "" if position else conclusion)
            if calls and self._options.drop_reasoning:
                edits.values.update((text.path, "") for text in turn.texts)
            return bool(calls)
        if turn.calls or not turn.texts:
            return False
        # Chat templates cut everything up to </think> from old turns, so the tag goes after it.
        text = turn.texts[0]
        thinking = found[0] if (found := _THINKING.match(text.value)) else ""
        tagged = f"<{carrier.name}>{conclusion}</{carrier.name}>\n{text.value[len(thinking) :]}"
        edits.values[text.path] = tagged if self._options.drop_reasoning else thinking + tagged
        return True

    def _ask(self, request: Request, searcher_name: str, first: Result | None = None) -> None:
        conversation = request.conversation
        carrier = _carrier(conversation)
        is_fixed = request.profile.binds_thinking and carrier  # the tools may not change from turn to turn
        if not is_fixed and (obstacle := _obstacle(conversation, carrier)):
            request.note(NAME, "not_asked", obstacle)
            return
        assert carrier
        request.carrier = carrier
        if first and not carrier.functions:
            request.edits.appended.append((first.source, conclusions.tag_instruction(carrier.name)))
            return
        functions = [tool for tool in conversation.functions if tool.name in carrier.functions]
        searcher = next((tool for tool in functions if tool.name == searcher_name), functions[0])
        for tool in functions:
            wording = (
                conclusions.ARGUMENT_DESCRIPTION if tool is searcher else conclusions.short_description(searcher.name)
            )
            request.edits.schemas[tool.path] = _with_property(tool.schema, carrier.name, wording)

    def _keep_conclusion(self, request: Request, results: list[Result], answer: Answer) -> None:
        screen = answer.screen
        if not (results or answer.recalled_chars):
            return
        calls = screen.shown_calls
        if request.carrier and request.carrier.functions and not calls:
            return  # a final answer has no call to carry one
        distinct = dict.fromkeys(text.strip() for text in screen.conclusions)
        conclusion = " ".join(filter(None, distinct)) if distinct else None
        finish = "cut_off" if screen.conclusion_is_broken else answer.reply.finish
        note = _checked(request, results, conclusion, finish, calls, answer.recalled_chars, fused=True)
        request.memory.add(NAME, request.conversation.current, note, Signature.of(screen.shown_text, calls))

    async def _write_missing(
        self, request: Request, writer: Model, prose: dict[Step, list[Result]], notes: dict[Step, Note]
    ) -> bool:
        """Two-stage mode writes a conclusion only once the run has gone on, so none is paid for in vain."""
        read = [step for step in prose if step.turn]
        missing = [step for step in read[-_WRITER_WINDOW:] if step not in notes]
        earlier = [notes[step].conclusion for step in read if step in notes and not notes[step].fault]

        async def write(step: Step) -> None:
            results = prose[step]
            prompt = conclusions.writer_prompt(
                request.conversation.task, earlier, [(result.call, request.shown(result)) for result in results]
            )
            try:
                reply = await writer.complete(request, prompt, conclusions.WRITER_SAMPLING)
                text, finish = conclusions.without_thinking(reply.text), reply.finish
            except ProxyError as error:
                request.note(NAME, "writer_failed", error.code)
                if (error.status == 429 or error.status >= 500) and not request.profile.binds_thinking:
                    return  # the next request tries again
                text, finish = "", "failed"
            request.memory.add(NAME, step, _checked(request, results, text, finish, [], 0, fused=False))

        if missing:
            await asyncio.gather(*map(write, missing))
            await request.memory.settle()
        return bool(missing)


def _why_unconcluded(step: Step, note: Note | None) -> str:
    if not step.turn:
        return "unread"
    return "" if note and not note.fault else f"conclusion_{note.fault if note else 'missing'}"


def _checked(
    request: Request,
    results: list[Result],
    conclusion: str | None,
    finish: Finish,
    calls: list[Call],
    recalled_chars: int,
    fused: bool,
) -> Note:
    conversation = request.conversation
    replaced = recalled_chars + sum(len(request.shown(result)) for result in results)
    queries = [value for call in (*calls, *(result.call for result in results)) for value in call.string_values]
    if request.searcher:  # the conclusion stays in any case, and a short result must not hold up the clearing
        replaced += len(conclusion or "") + 1
    fault = conclusions.fault(conclusion, finish, replaced, [conversation.task, *queries])
    stubs = {}
    if conclusion and not fault and not request.searcher:
        prompt = "" if conversation.tools else "\n".join(message.text for message in conversation.steps[0].inputs)
        stubs = write_stubs(results, conclusion, conversation.tools, prompt)
        if len(conclusion) + sum(len(stubs[result.id]) for result in results) >= replaced:
            fault = "not_shorter"
    request.note(NAME, "conclusion", fault or "usable")
    return Note("", fault, {}, fused) if fault else Note(conclusion or "", "", stubs, fused)


def _carrier(conversation: Conversation) -> Carrier | None:
    if conversation.tools:
        functions = [tool for tool in conversation.functions if _takes_property(tool)]
        clash = any("conclusion" in tool.schema.get("properties", ()) for tool in functions)
        names = frozenset(tool.name for tool in functions)
        return Carrier("gistline_conclusion" if clash else "conclusion", names) if names else None
    if not any(result.in_user_turn for result in conversation.results()):
        return None
    return Carrier("gistline_conclusion" if conversation.client_uses("<conclusion") else "conclusion")


def _obstacle(conversation: Conversation, carrier: Carrier | None) -> str:
    if carrier is None:
        return "no_carrier"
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
