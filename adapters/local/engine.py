"""One thread that loads a model and runs jobs on it in turn, so that inference never holds up the event loop."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from importlib.util import find_spec
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from gistline.adapters.local.options import LocalOptions
from gistline.adapters.text_files import InputError
from gistline.policies.upstream import ProxyError

if TYPE_CHECKING:
    from gistline.adapters.local.model import LoadedModel

T = TypeVar("T")
Job = Callable[["LoadedModel", threading.Event], T]
"""The event is set once nobody waits for the result. A long job should then return early."""

_CLOSE_WAIT_SECONDS = 10
_loading = threading.Lock()  # transformers sets global state while it loads
log = logging.getLogger("gistline")


class Engine:
    def __init__(self, options: LocalOptions) -> None:
        self.options = options
        self.on_out_of_memory: Callable[[], None] = lambda: None
        self._jobs: SimpleQueue[tuple[Job[Any], threading.Event, Future[Any]] | None] = SimpleQueue()
        self._unfinished: set[threading.Event] = set()
        self.is_ready, self.failure = False, ""
        self._thread = threading.Thread(target=self._work, name=options.model, daemon=True)

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    async def run(self, job: Job[T], may_refuse: bool = True) -> T:
        """Waits for the model to load and for earlier jobs."""
        if may_refuse and len(self._unfinished) > self.options.max_queue:
            message = f"The local model is busy, and its queue of {self.options.max_queue} is full. Try again shortly."
            raise ProxyError(429, "queue_full", message)
        self.start()
        abandoned, result = threading.Event(), Future[T]()
        self._unfinished.add(abandoned)
        self._jobs.put((job, abandoned, result))
        try:
            return await asyncio.wrap_future(result)
        finally:
            abandoned.set()
            self._unfinished.discard(abandoned)

    async def close(self) -> None:
        for abandoned in self._unfinished:
            abandoned.set()
        self._jobs.put(None)
        if self.is_ready:  # a load cannot be interrupted, and need not be finished
            await asyncio.to_thread(self._thread.join, _CLOSE_WAIT_SECONDS)

    def _work(self) -> None:
        model = self._load()
        self.is_ready, self.failure = (False, model) if isinstance(model, str) else (True, "")
        while entry := self._jobs.get():
            job, abandoned, result = entry
            if not result.set_running_or_notify_cancel():
                continue
            try:
                if isinstance(model, str):
                    raise ProxyError(503, "model_unavailable", model)
                result.set_result(model.run(job, abandoned, self.on_out_of_memory))
            except Exception as error:
                result.set_exception(error)

    def _load(self) -> "LoadedModel | str":
        """The model, or why there is none."""
        name = self.options.model
        try:
            require_extra(name)
            with _loading:
                from gistline.adapters.local.model import LoadedModel

                model = LoadedModel(self.options)
        except Exception as error:  # transformers, the hub and torch each have their own
            problem = f"Cannot load the model `{name}`: {' '.join(str(error).split())[:500] or repr(error)}"
            log.error("%s", problem)
            return problem
        log.info("Loaded %s on %s in %s.", name, model.device, model.network.dtype)
        return model


def require_extra(model: str) -> None:
    if missing := [package for package in ("torch", "transformers", "llguidance") if not find_spec(package)]:
        raise InputError(
            f"`{model}` needs {', '.join(missing)}. Install gistline's `local` extra: pip install '.[local]'"
        )
