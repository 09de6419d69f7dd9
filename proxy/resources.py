"""The upstreams and models that routes share. Each is made once, when a route first names it."""

from gistline.adapters.backend import Backend
from gistline.adapters.http import HttpUpstream
from gistline.adapters.litellm.bridge import Bridged
from gistline.adapters.litellm.options import LitellmOptions
from gistline.adapters.litellm.upstream import LitellmUpstream
from gistline.adapters.local.engine import Engine
from gistline.adapters.local.options import LocalOptions
from gistline.adapters.local.scorer import ModelScorer, ScoringModel
from gistline.adapters.local.upstream import LocalUpstream
from gistline.adapters.retrievers.build import ManagedRetriever, build_retriever
from gistline.policies.concise import ConciseOptions
from gistline.policies.qrae import BM25, QraeOptions, Scorer
from gistline.policies.retrieval import Retriever
from gistline.proxy.config import Config


class Resources:
    def __init__(self, config: Config, stand_in: Backend | None) -> None:
        self._config, self._stand_in = config, stand_in
        self._backends: dict[str, Backend] = {}
        self._engines: dict[str, Engine] = {}
        self._retrievers: dict[str, ManagedRetriever] = {}
        self._scoring_models: dict[str, ScoringModel] = {}

    def backend(self, name: str) -> Backend:
        if name not in self._backends:
            self._backends[name] = self._stand_in or self._new_backend(name)
        return self._backends[name]

    def scorer(self, name: str, options: QraeOptions) -> Scorer:
        if name == BM25:
            from gistline.adapters.bm25 import Bm25Scorer  # loads NumPy

            return Bm25Scorer()
        model = self._scoring_models.setdefault(name, ScoringModel(self._engine(name)))
        return ModelScorer(model, options.statistic, options.min_auroc)

    def retriever(self, name: str) -> Retriever:
        if name not in self._retrievers:
            self._retrievers[name] = build_retriever(name, self._config.corpora[name])
        return self._retrievers[name]

    def start(self) -> None:
        """Loads and calibrates in the background, so that no request starts a download."""
        for backend in self._backends.values():
            if isinstance(backend, LitellmUpstream):
                backend.start()
        for engine in self._engines.values():
            engine.start()
        for model in self._scoring_models.values():
            model.start()
        for retriever in self._retrievers.values():
            retriever.start()

    async def close(self) -> None:
        for model in self._scoring_models.values():
            model.stop()
        for backend in self._backends.values():
            await backend.close()
        for retriever in self._retrievers.values():
            await retriever.close()
        for engine in self._engines.values():
            await engine.close()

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
        options = self._config.upstreams.get(name)
        engine = Engine(options if isinstance(options, LocalOptions) else LocalOptions(model=name))
        return self._engines.setdefault(name, engine)
