"""Where thinking is bound to the prefix, the provider's own context editing takes the place of a fold."""

from gistline.policies import carrier
from gistline.policies.concluding import NAME, Note, concluding_steps, due_now, why_unconcluded
from gistline.policies.conversation import Result, Step
from gistline.policies.edits import Clearing
from gistline.policies.prose import Selection
from gistline.policies.upstream import Request


async def clear_on_the_server(
    request: Request, selection: Selection, keep_last: int, prose: dict[Step, list[Result]]
) -> list[Result]:
    """Returns the results that it will clear once they have a conclusion.

    The provider clears by tool and by age: all of a tool's results, up to the first that must stay.
    """
    conversation, searcher = request.conversation, request.searcher
    assert searcher
    if not request.profile.clears_results:
        request.note(NAME, "not_asked", "thinking_bound_to_prefix")
        return []
    carrier.ask(request, searcher.name)
    notes = await request.memory.load(NAME, Note)
    reasons = {result: selection.reason_to_leave(result, conversation) for result in conversation.results()}
    first_reasons: dict[str, str] = {}  # a tool's first large result settles it, or cleared ones could come back
    for result, reason in reasons.items():
        if reason != "small":
            first_reasons.setdefault(result.call.name, reason)
    tools = {name for name, reason in {searcher.name: "", **first_reasons}.items() if not reason}
    covered = {step: [result for result in step.results if result.call.name in tools] for step in conversation.steps}
    read = [result for step, results in covered.items() if step.turn for result in results]
    kept_whole = set(read[-keep_last:] if keep_last else ())
    keep_from, cleared, concluded_by = list[str](), False, concluding_steps(conversation.steps, notes)
    for step, results in covered.items():
        reason = why_unconcluded(step, concluded_by[step], notes) or (
            "keep_last" if kept_whole.intersection(results) else ""
        )
        reason = reason or next((reasons[result] for result in results if reasons[result] not in ("", "small")), "")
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
    return due_now(covered, concluded_by)
