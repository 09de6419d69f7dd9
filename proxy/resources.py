"""The upstreams and models that routes share. Each is made once, when a route first names it."""

from collections.abc import Callable
from typing import Any, TypeVar

from gistline.adapters.backend import Backend
from gistline.adapters.http import HttpUpstream
from gistline.adapters.litellm.bridge import Bridged
from gistline.adapters.litellm.options import LitellmOptions
from gistline.adapters.litellm.upstream import LitellmUpstream
from gistline.adapters.local.engine import Engine
from gistline.adapters.local.options import LocalOptions
from gistline.adapters.local.scorer import ModelScorer, ScoringModel
from gistline.adapters.local.upstream import LocalUpstream
from gistline.adapters.retrievers.build import build_retriever
from gistline.policies.concise import ConciseOptions
from gistline.policies.options import Options
from gistline.policies.qrae import BM25, QraeOptions, Scorer
from gistline.policies.retrieval import Retriever
from gistline.proxy.config import Config

T = TypeVar("T")


class Resources:
    def __init__(self, config: Config, stand_in: Backend | None, earlier: "Resources | None") -> None:
        """What an `earlier` config set up in the same way is taken over, so that a reload loads no model again."""
        self._config, self._stand_in = config, stand_in
        self._made: dict[tuple[str, ...], Any] = {}
        self._inherited = dict(earlier._made) if earlier else {}
        failed = {key[1] for key, made in self._inherited.items() if isinstance(made, Engine) and made.failure}
        self._inherited = {key: made for key, made in self._inherited.items() if key[1] not in failed}

    def backend(self, name: str) -> Backend:
        upstream = self._config.upstreams[name]
        if isinstance(upstream, LocalOptions):
            self._engine(name)
        models = self._models_sent_to(name) if isinstance(upstream, LitellmOptions) else []
        return self._stand_in or self._shared(("backend", name, *models), upstream, lambda: self._new_backend(name))

    def scorer(self, name: str, options: QraeOptions) -> Scorer:
        if name == BM25:
            from gistline.adapters.bm25 import Bm25Scorer  # loads NumPy

            return Bm25Scorer()
        engine = self._engine(name)
        model = self._shared(("scorer", name), engine.options, lambda: ScoringModel(engine))
        return ModelScorer(model, options.statistic, options.min_auroc)

    def retriever(self, name: str) -> Retriever:
        corpus = self._config.corpora[name]
        return self._shared(("corpus", name), corpus, lambda: build_retriever(name, corpus))

    def start(self) -> None:
        """Loads, calibrates and indexes in the background, so that no request starts a download."""
        self._inherited = {}
        for made in self._made.values():
            if hasattr(made, "start"):
                made.start()

    def models_not_ready(self) -> list[str]:
        return [key[1] for key, made in self._made.items() if isinstance(made, Engine) and not made.is_ready]

    async def close(self, successor: "Resources | None" = None) -> None:
        for key, made in reversed(self._made.items()):
            if successor is None or successor._made.get(key) is not made:
                await made.close()

    def _shared(self, name: tuple[str, ...], options: Options, make: Callable[[], T]) -> T:
        if (key := (*name, options.model_dump_json())) not in self._made:
            self._made[key] = self._inherited.get(key) or make()
        made: T = self._made[key]
        return made

    def _new_backend(self, name: str) -> Backend:
        upstream = self._config.upstreams[name]
        if isinstance(upstream, LocalOptions):
            return Bridged(LocalUpstream(name, self._engine(name)))
        if isinstance(upstream, LitellmOptions):
            return LitellmUpstream(name, upstream, self._models_sent_to(name))
        return HttpUpstream(name, upstream.type, upstream.url, upstream.api_key, upstream.headers, upstream.timeout)

    def _models_sent_to(self, upstream: str) -> list[str]:
        """As the config writes them: names and globs."""
        models: list[str] = []
        for route in self._config.routes:
            own = [route.model] if route.model else route.match
            if route.upstream == upstream:
                models += own
            for policy in route.policy:
                if isinstance(policy, ConciseOptions) and (policy.upstream or route.upstream) == upstream:
                    models += [policy.model] if policy.model else own
        return models

    def _engine(self, name: str) -> Engine:
        found = self._config.upstreams.get(name)
        options = found if isinstance(found, LocalOptions) else LocalOptions(model=name)
        return self._shared(("engine", name), options, lambda: Engine(options))
