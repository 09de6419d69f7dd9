"""Places a cache breakpoint so that the stable prefix is cached, and the results about to be folded are not."""

from gistline.policies.edits import CacheMark
from gistline.policies.upstream import Request


def mark_before_newest_results(request: Request) -> None:
    conversation = request.conversation
    if not (field := request.profile.cache_marks) or len(conversation.steps) < 2:
        return
    previous = conversation.steps[-2]
    # OpenAI ignores a mark on an assistant turn.
    takes_turn = field == "cache_control"
    candidates = [*previous.inputs, *([previous.turn] if previous.turn and takes_turn else [])]
    if candidates:
        request.edits.cache_mark = CacheMark(field, candidates)
