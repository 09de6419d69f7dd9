"""The requests in flight, and the limits on them."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gistline.policies.upstream import ProxyError
from gistline.proxy.config import Limits


class Traffic:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._held: dict[asyncio.Task[Any], int] = {}
        """Each request's task, and the bytes of body that it holds."""
        self._bytes = 0

    @contextmanager
    def admitted(self) -> Iterator[None]:
        if len(self._held) >= self.limits.concurrent_requests:
            raise _overloaded(f"{self.limits.concurrent_requests:,} requests")
        self._held[task := _task()] = 0
        try:
            yield
        finally:
            self._bytes -= self._held.pop(task)

    def hold(self, size: int) -> None:
        if self._bytes + size > self.limits.held_megabytes * 2**20:
            raise _overloaded(f"{self.limits.held_megabytes:g} MB of request bodies")
        self._held[_task()] += size
        self._bytes += size

    async def until_present_ones_end(self) -> None:
        present = set(self._held)
        while present & self._held.keys():
            await asyncio.sleep(0.2)


def _task() -> "asyncio.Task[Any]":
    task = asyncio.current_task()
    assert task
    return task


def _overloaded(limit: str) -> ProxyError:
    return ProxyError(503, "overloaded", f"The proxy is at its limit of {limit} in flight. Try again shortly.")
