"""Counts what one client request cost, and what it would have cost without the proxy."""

from dataclasses import dataclass, field, replace

from gistline.adapters import tokens
from gistline.adapters.dialects.base import WireDialect
from gistline.policies.pricing import Price, Usage
from gistline.policies.upstream import Reply, Request, UpstreamCall


@dataclass(slots=True)
class Account:
    input_tokens_original: int = 0
    input_tokens_sent: int = 0
    input_tokens_cleared: int = 0
    output_tokens_added: int = 0
    scorer_tokens: int = 0
    scorer_ms: float = 0
    usage: Usage = field(default_factory=Usage)
    usage_estimated: bool = False
    cost_original: float | None = None
    cost_actual: float | None = None


def account_for(request: Request) -> Account:
    calls = request.journal.calls
    if not calls:
        return Account()
    account = Account(input_tokens_original=tokens.count_prompt(request.conversation))
    account.output_tokens_added = sum(map(tokens.count, request.journal.withheld_output))
    account.scorer_tokens = request.journal.scorer_tokens
    account.scorer_ms = round(request.journal.scorer_seconds * 1000, 1)
    costs: list[float | None] = []
    own, own_counted, last_own = Usage(), 0, None
    for call in calls:
        counted = account.input_tokens_original if call.body is request.body else count_sent(call)
        account.input_tokens_sent += counted
        account.input_tokens_cleared += _cleared(call)
        usage = _billed(call, counted)
        account.usage += usage
        account.usage_estimated |= call.reply.usage is None and usage != Usage()
        price = call.request.target.price
        costs.append(price.cost(usage) if price else None)
        if call.request.auxiliary:
            account.output_tokens_added += usage.output
        elif usage != Usage():
            own, own_counted, last_own = usage, counted, call
    if None not in costs:
        account.cost_actual = sum(cost or 0 for cost in costs)
    if price := request.target.price:
        if last_own and last_own.body is not request.body:
            output = max(0, account.usage.output - account.output_tokens_added)
            scale = (own.prompt + _cleared(last_own)) / own_counted  # the provider's tokenizer is the one that bills
            own = _direct_usage(request, account.input_tokens_original, scale, replace(own, output=output), price)
        account.cost_original = price.cost(own)
    return account


def count_sent(call: UpstreamCall) -> int:
    dialect = call.request.dialect
    assert isinstance(dialect, WireDialect)
    return tokens.count_prompt(
        call.request.conversation if call.body is call.request.body else dialect.read_messages(call.body)
    )


def count_output(reply: Reply) -> int:
    parts = [reply.text, reply.reasoning, *(part for call in reply.calls for part in (call.name, call.arguments))]
    return sum(map(tokens.count, parts))


def _cleared(call: UpstreamCall) -> int:
    """At the proxy's request, not the client's."""
    return call.reply.cleared_tokens if call.request.edits.clearing else 0


def _billed(call: UpstreamCall, counted: int) -> Usage:
    if call.reply.usage:
        return call.reply.usage
    return Usage(input=counted, output=count_output(call.reply)) if call.status == 200 else Usage()


def _direct_usage(request: Request, original: int, scale: float, own: Usage, price: Price) -> Usage:
    """Credits the direct run with a hit on its whole previous request, as often as this model's cache has given one."""
    steps = request.conversation.steps
    new = [turn] if len(steps) > 1 and (turn := steps[-2].turn) else []
    prefix = original - sum(map(tokens.count_message, new + steps[-1].inputs)) if new else 0
    prompt, prefix = round(original * scale), round(prefix * scale)
    cacheable = prompt - round(_after_last_mark(request) * scale)
    if price.cache_read is None or not request.asks_for_cache or cacheable < price.smallest_cached:
        return Usage(input=prompt, output=own.output)
    cached = round(prefix * request.journal.cache_hit_rate) if prefix >= price.smallest_cached else 0
    # An opening that other conversations share is cached for the direct run too.
    cached = min(cacheable, cached if new else max(0, own.cache_read - max(0, own.prompt - prompt)))
    for_an_hour = round((cacheable - cached) * own.cache_write_1h / max(own.cache_write, 1))
    return Usage(prompt - cacheable, cached, cacheable - cached, own.output, for_an_hour)


def _after_last_mark(request: Request) -> int:
    """The tokens that Anthropic would not cache for this client."""
    dialect, conversation = request.dialect, request.conversation
    assert isinstance(dialect, WireDialect)
    if request.profile.cache_marks != "cache_control" or request.body.get("cache_control"):
        return 0
    last = max(dialect.marked_messages(request.body, conversation), default=-1)
    return sum(map(tokens.count_message, conversation.messages[last + 1 :]))
