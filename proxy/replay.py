"""Drives recorded conversations through a route's real policies, with the recording in place of the model."""

from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from secrets import token_bytes

from gistline.adapters import tokens
from gistline.adapters.cache_simulator import CacheModel, CacheSimulator
from gistline.adapters.dialects.chat import CHAT
from gistline.adapters.recordings import Playback, Recording, read_recordings
from gistline.adapters.stores.in_memory import InMemoryStore
from gistline.adapters.text_files import InputError
from gistline.policies.concise import ConciseOptions
from gistline.policies.concluding import concluding_steps, due_now
from gistline.policies.conclusions import writer_prompt
from gistline.policies.conversation import Step
from gistline.policies.recall import recall_channel
from gistline.policies.rehearsal import STAND_IN
from gistline.policies.upstream import Request
from gistline.proxy.config import Config
from gistline.proxy.retention import retention
from gistline.proxy.routes import Routes

Writer = Callable[[Request, str], Awaitable[str]]


@dataclass(slots=True)
class Totals:
    runs: int = 0
    requests: int = 0
    input_tokens_original: int = 0
    input_tokens_sent: int = 0
    output_tokens_added: int = 0
    cost_original: float = 0
    cost_actual: float = 0
    results_folded: int = 0
    runs_with_rebuilt_tools: int = 0
    conclusions: Counter[str] = field(default_factory=Counter)
    """By where they came from: recorded, written or stand_in."""
    evidence: Counter[str] = field(default_factory=Counter)
    """By where it was when needed: in_prompt, by_recall or lost."""

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(*(getattr(self, name) + getattr(other, name) for name in self.__slots__))

    @property
    def saved(self) -> float:
        return 1 - self.input_tokens_sent / self.input_tokens_original if self.input_tokens_original else 0

    @property
    def bill_saved(self) -> float | None:
        return 1 - self.cost_actual / self.cost_original if self.cost_original else None

    def share_of_evidence(self, *fates: str) -> float | None:
        return sum(self.evidence[fate] for fate in fates) / self.evidence.total() if self.evidence else None


class Replay:
    """All its runs share one route and one store, so the governor starts cold and learns as it goes."""

    def __init__(
        self,
        config: Config,
        route: str,
        model: str,
        recorded: dict[tuple[str, str, int], str],
        writer: Writer | None = None,
        cache: CacheModel | None = None,
    ) -> None:
        self._playback, self._store = Playback(), InMemoryStore()
        self._routes = Routes(config, stand_in=self._playback)
        self._route = self._routes.named(route)
        if self._route.policy == "thinkqe":
            raise InputError(f"Route `{route}` rewrites queries, so it has no conversations to replay.")
        self._model, self._recorded, self._writer = model, recorded, writer
        self._target = self._route.target(self._route.config.model or model)
        self.binds_thinking = self._target.profile.binds_thinking
        self.cache: CacheModel = cache or ("breakpoints" if self._target.profile.cache_marks else "automatic")
        self._selection = next((p for p in self._route.policies if isinstance(p, ConciseOptions)), ConciseOptions())

    async def file(self, path: Path) -> Totals:
        totals = sum([await self.run(recording, path.stem) for recording in read_recordings(path)], Totals())
        if not totals.requests:
            raise InputError(f"{path}: no conversation with an assistant turn")
        return totals

    async def aclose(self) -> None:
        await self._routes.aclose()

    async def run(self, recording: Recording, source: str, with_evidence: bool = True) -> Totals:
        totals, chain, credential = (
            Totals(1, runs_with_rebuilt_tools=recording.tools_rebuilt),
            list[str](),
            token_bytes(),
        )
        price, request = self._target.price, None
        direct, self._playback.cache = (CacheSimulator(self.cache, price.smallest_cached if price else 0) for _ in "ab")
        for body, turn in recording.requests(self._model):
            if self._target.profile.cache_marks == "cache_control":
                body["cache_control"] = {"type": "ephemeral"}  # or the direct run would have no cache at all
            request = self._route.request(CHAT, body, None, self._store, credential)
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
            calls = request.journal.calls
            unedited = direct.request(
                request.conversation, [len(request.conversation.messages) - 1], tokens.count_message(turn)
            )
            totals.requests += 1
            totals.input_tokens_original += unedited.prompt
            totals.input_tokens_sent += sum(call.reply.usage.prompt for call in calls if call.reply.usage)
            totals.output_tokens_added += (
                sum(call.reply.usage.output for call in calls if call.reply.usage) - unedited.output
            )
            totals.cost_original += price.cost(unedited) if price else 0
            totals.cost_actual += sum(
                known.cost(call.reply.usage)
                for call in calls
                if call.reply.usage and (known := call.request.target.price)
            )
            if with_evidence and not calls[-1].request.auxiliary:
                can_recall = request.offers_recall and any(recall_channel(request))
                totals.evidence += retention(
                    request.conversation, CHAT.read(calls[-1].body), turn, recording.answers(turn), can_recall
                )
        if request:
            totals.results_folded += sum(decision.action == "folded" for decision in request.journal.decisions)
        return totals

    async def _conclude(
        self, request: Request, step: Step, key: tuple[str, str, int], chain: list[str]
    ) -> tuple[str, str]:
        conversation = request.conversation
        results = step.results
        if self._selection.mode == "fused":
            results = due_now({each: each.results for each in conversation.steps}, concluding_steps(conversation.steps))
        prose = [result for result in results if self._selection.fits(result, conversation)]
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
