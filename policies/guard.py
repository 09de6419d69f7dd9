"""The outermost layer of every rewriting route: a policy or store that fails must not fail the request."""

import logging
from contextlib import aclosing

from gistline.policies.memory import StoreError
from gistline.policies.upstream import Events, ProxyError, Request, Upstream

_MOST_MESSAGES = 10_000
log = logging.getLogger("gistline")


class Guard:
    def __init__(self, policies: Upstream, direct: Upstream) -> None:
        self._policies, self._direct = policies, direct

    async def send(self, request: Request) -> Events:
        if request.conversation.server_side_history:
            request.note("proxy", "sent_unedited", "server_side_history")
        elif len(request.conversation.messages) > _MOST_MESSAGES:
            request.note("proxy", "sent_unedited", "too_many_messages")
        else:
            started = False
            try:
                async with aclosing(self._policies.send(request)) as events:
                    async for event in events:
                        started = True
                        yield event
                return
            except ProxyError:
                raise
            except Exception as error:
                if started:
                    raise
                is_store = isinstance(error, StoreError)
                log.warning("Sending the request unedited: %s", error, exc_info=not is_store)
                request.journal.decisions.clear()
                request.note("proxy", "sent_unedited", "store_failed" if is_store else "policy_failed")
        async with aclosing(self._direct.send(request.unedited())) as events:
            async for event in events:
                yield event
