"""Gets a step's conclusion, from the model's own reply or from a writer, checks it and files it."""

import asyncio
from collections.abc import Container

import msgspec

from gistline.policies import conclusions
from gistline.policies.conversation import Call, Result, Step
from gistline.policies.memory import Signature
from gistline.policies.stubs import write_stubs
from gistline.policies.text_protocol import find_action
from gistline.policies.upstream import Answer, Finish, Model, ProxyError, Request, Sampling

NAME = "concise"
_WRITER_WINDOW = 8


class Note(msgspec.Struct, array_like=True):
    conclusion: str
    fault: str
    stubs: dict[str, str]
    fused: bool


def concluding_steps(steps: list[Step], noted: Container[Step] = ()) -> dict[Step, Step]:
    """The step whose turn concludes each step's results. A final answer cannot, so the next turn that acts does."""
    found, later = {}, steps[-1]
    for step in reversed(steps):
        if not step.turn or step.turn.calls or step in noted or find_action(step.turn.text):
            later = step
        found[step] = later
    return found


def due_now(results: dict[Step, list[Result]], concluded_by: dict[Step, Step]) -> list[Result]:
    """Those of the results that the coming turn concludes."""
    return [result for step, own in results.items() if not concluded_by[step].turn for result in own]


def keep_conclusion(request: Request, answer: Answer) -> None:
    screen, results = answer.screen, request.awaiting_conclusion
    if not (results or answer.recalled_chars):
        return
    calls = screen.shown_calls
    if not (calls or screen.conclusions or screen.conclusion_is_broken or find_action(screen.shown_text)):
        return  # a final answer carries none
    distinct = dict.fromkeys(text.strip() for text in screen.conclusions)
    conclusion = " ".join(filter(None, distinct)) if distinct else None
    if answer.follows_failed_recall:
        conclusion = None  # the model may have concluded from the proxy's answer, not from the results
    finish = "cut_off" if screen.conclusion_is_broken else answer.reply.finish
    note = _checked(request, results, conclusion, finish, calls, answer.recalled_chars, fused=True)
    request.memory.add(NAME, request.conversation.current, note, Signature.of(screen.shown_text, calls))


async def write_missing(request: Request, writer: Model, sampling: Sampling, prose: dict[Step, list[Result]]) -> None:
    """Two-stage mode writes a conclusion only once the run has gone on, so none is paid for in vain."""
    notes = await request.memory.load(NAME, Note)
    read = [step for step in prose if step.turn]
    missing = [step for step in read[-_WRITER_WINDOW:] if step not in notes]
    earlier = [notes[step].conclusion for step in read if step in notes and not notes[step].fault]

    async def write(step: Step) -> None:
        results = prose[step]
        prompt = conclusions.writer_prompt(
            request.conversation.task, earlier, [(result.call, request.shown(result)) for result in results]
        )
        try:
            reply = await writer.complete(request, prompt, sampling)
            text, finish = conclusions.without_thinking(reply.text), reply.finish
        except ProxyError as error:
            request.note(NAME, "writer_failed", error.code)
            if (error.status == 429 or error.status >= 500) and not request.profile.binds_thinking:
                return  # the next request tries again
            text, finish = "", "failed"
        request.memory.add(NAME, step, _checked(request, results, text, finish, [], 0, fused=False))

    if missing and not request.preview:
        await asyncio.gather(*map(write, missing))
        await request.memory.settle()


def why_unconcluded(step: Step, concluded_by: Step, notes: dict[Step, Note]) -> str:
    if not step.turn:
        return "unread"
    note = notes.get(concluded_by) if concluded_by.turn else None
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
        stubs = write_stubs(results, conclusion, conversation)
        if len(conclusion) + sum(len(stubs[result.id]) for result in results) >= replaced:
            fault = "not_shorter"
    request.note(NAME, "conclusion", fault or "usable")
    return Note("", fault, {}, fused) if fault else Note(conclusion or "", "", stubs, fused)
