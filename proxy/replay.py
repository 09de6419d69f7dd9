"""Drives recorded conversations through a route's real policies, with the recording in place of the model."""

from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from gistline.adapters import tokens
from gistline.adapters.dialects.chat import CHAT
from gistline.adapters.prices import Prices
from gistline.adapters.recordings import Playback, Recording, read_recordings
from gistline.adapters.stores.in_memory import InMemoryStore
from gistline.adapters.text_files import InputError
from gistline.policies.concise import ConciseOptions
from gistline.policies.conclusions import writer_prompt
from gistline.policies.conversation import Step
from gistline.policies.upstream import Request
from gistline.proxy.accounting import account_for
from gistline.proxy.config import Config, RouteConfig
from gistline.proxy.routes import Routes

STAND_IN = (
    "Stand-in: the results name the person, the place and the year that the question asks about, and two "
    "of the sources agree on all three. One further detail is still unconfirmed, so the next search should look for "
    "it in another source before a final answer is given."
)
Writer = Callable[[Request, str], Awaitable[str]]


@dataclass(slots=True)
class Totals:
    file: str
    runs: int = 0
    requests: int = 0
    input_tokens_original: int = 0
    input_tokens_sent: int = 0
    output_tokens_added: int = 0
    results_folded: int = 0
    runs_with_rebuilt_tools: int = 0
    conclusions: Counter[str] = field(default_factory=Counter)
    """By where they came from: recorded, written or stand_in."""

    @property
    def saved(self) -> float:
        return 1 - self.input_tokens_sent / self.input_tokens_original if self.input_tokens_original else 0


class Replay:
    def __init__(
        self,
        config: Config,
        route: RouteConfig,
        model: str,
        recorded: dict[tuple[str, str, int], str],
        writer: Writer | None = None,
    ) -> None:
        self._playback = Playback()
        self._routes = Routes(config, stand_in=self._playback)
        self._route = self._routes.named(route.name)
        self._prices = Prices(config.prices)
        self._model, self._recorded, self._writer = model, recorded, writer
        self._selection = next((p for p in self._route.policies if isinstance(p, ConciseOptions)), ConciseOptions())

    async def file(self, path: Path) -> Totals:
        totals = Totals(str(path))
        for recording in read_recordings(path):
            await self._run(recording, path.stem, totals)
        if not totals.requests:
            raise InputError(f"{path}: no conversation with an assistant turn")
        return totals

    async def aclose(self) -> None:
        await self._routes.close()

    async def _run(self, recording: Recording, source: str, totals: Totals) -> None:
        store, chain = InMemoryStore(), list[str]()
        totals.runs += 1
        totals.runs_with_rebuilt_tools += recording.tools_rebuilt
        request = None
        for body, turn in recording.requests(self._model):
            request = self._route.request(CHAT, body, None, store, b"")
            steps = request.conversation.steps
            if self._selection.mode == "two-stage":
                step, index = steps[-2:][0], (steps[-2].turn.start if len(steps) > 1 and steps[-2].turn else 0)
            else:
                step, index = steps[-1], turn.start
            origin, self._playback.conclusion = await self._conclude(
                request, step, (source, recording.id, index), chain
            )
            self._playback.turn = turn
            async for _ in self._route.rewriting.send(request):
                pass
            if any(decision.action == "conclusion" for decision in request.journal.decisions):
                totals.conclusions[origin] += 1
            account = account_for(request, self._prices)
            totals.requests += 1
            totals.input_tokens_original += account.input_tokens_original
            totals.input_tokens_sent += account.input_tokens_sent
            totals.output_tokens_added += account.output_tokens_added
        if request:
            totals.results_folded += sum(decision.action == "folded" for decision in request.journal.decisions)

    async def _conclude(
        self, request: Request, step: Step, key: tuple[str, str, int], chain: list[str]
    ) -> tuple[str, str]:
        conversation = request.conversation
        prose = [result for result in step.results if not self._selection.reason_to_leave(result, conversation)]
        if not prose:
            return "", ""
        if (text := self._recorded.get(key, self._recorded.get(("", *key[1:])))) is not None:
            origin = "recorded"
        elif self._writer:
            prompt = writer_prompt(conversation.task, chain, [(result.call, result.text) for result in prose])
            origin, text = "written", await self._writer(request, prompt)
        else:
            return "stand_in", STAND_IN
        chain.append(text)
        return origin, text


def stand_in_tokens() -> int:
    return tokens.count(STAND_IN)
