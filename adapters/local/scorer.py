"""Scores chunks with a local model: by the attention that its calibration validated, or as a cross-encoder."""

import asyncio
import logging
import threading
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from gistline.adapters.local.calibration import Calibration, find_calibration, read_calibration, saved_path
from gistline.adapters.local.engine import Engine
from gistline.adapters.questions import builtin_questions
from gistline.adapters.text_files import InputError
from gistline.policies.qrae import Scores, Statistic
from gistline.policies.upstream import ProxyError

if TYPE_CHECKING:
    from gistline.adapters.local.model import LoadedModel

DEFAULT_DEPTH = 2 / 3
BUILT_IN = "the built-in, model-written questions"
log = logging.getLogger("gistline")


class ScoringModel:
    """Shared by the routes that score with one model."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._preparing: asyncio.Task[Calibration | ProxyError | None] | None = None

    def start(self) -> "asyncio.Task[Calibration | ProxyError | None]":
        self._preparing = self._preparing or asyncio.create_task(self._prepare())
        return self._preparing

    async def close(self) -> None:
        if self._preparing:
            self._preparing.cancel()

    async def calibration(self) -> Calibration | None:
        """A cross-encoder needs none."""
        found = await asyncio.shield(self.start())
        if isinstance(found, ProxyError):
            raise ProxyError(found.status, found.code, found.message)
        return found

    async def _prepare(self) -> Calibration | ProxyError | None:
        try:
            if await self.engine.run(lambda model, _: model.is_reranker, may_refuse=False):
                return None
            fingerprint, stored = await self.engine.run(self._look_up, may_refuse=False)
            return stored or await self._calibrate(fingerprint)
        except (InputError, ProxyError) as error:
            log.error("QRAE is off, so searches go upstream whole. %s", error)
            return error if isinstance(error, ProxyError) else ProxyError(503, "bad_calibration", str(error))

    def _look_up(self, model: "LoadedModel", _: threading.Event) -> tuple[str, Calibration | None]:
        from gistline.adapters.local.observation import require_attention

        require_attention(model)
        path = self.engine.options.calibration
        found = read_calibration(path) if path else find_calibration(model.fingerprint)
        if found and found.fingerprint != model.fingerprint:
            raise InputError(
                f"{path or saved_path(model.fingerprint)} is a calibration for other weights (`{found.model}`). "
                f"Run: gistline calibrate {model.name}"
            )
        layers, heads = range(model.config.num_hidden_layers), range(model.config.num_attention_heads)
        for validated in found.statistics.values() if found else ():
            if any(layer not in layers or head not in heads for layer, head in validated.heads):
                raise InputError(f"{path or saved_path(model.fingerprint)} names a head that `{model.name}` lacks.")
        return model.fingerprint, found

    async def _calibrate(self, fingerprint: str) -> Calibration:
        from gistline.adapters.local.calibrating import calibrate

        name, questions = self.engine.options.model, builtin_questions()
        log.info("Calibrating %s on %d questions. This happens once; searches wait for it.", name, len(questions))
        made = await calibrate(self.engine, questions, BUILT_IN, DEFAULT_DEPTH, lambda: None)
        log.info("Calibrated %s: %s has an AUROC of %.2f.", name, made.best, made.quality(made.best))
        try:
            made.save(saved_path(fingerprint))
        except InputError as error:
            log.warning("%s. The next start will calibrate again.", error)
        return made


class ModelScorer:
    def __init__(self, model: ScoringModel, statistic: Statistic | None, min_auroc: float) -> None:
        self._model, self._statistic, self._min_auroc = model, statistic, min_auroc

    async def score(self, query: str, chunks: Sequence[str]) -> Scores:
        calibration = await self._model.calibration()
        if calibration is None:
            from gistline.adapters.local.reranking import rerank

            return await self._model.engine.run(partial(rerank, query, chunks))
        statistic = self._statistic or calibration.best
        validated = calibration.statistics.get(statistic)
        if validated is None or calibration.quality(statistic) < self._min_auroc:
            measured = f"an AUROC of {calibration.quality(statistic):.2f} for `{statistic}`"
            message = f"The attention of `{calibration.model}` has {measured}; `min_auroc` is {self._min_auroc:g}."
            raise ProxyError(503, "below_quality_floor", message)

        def job(model: "LoadedModel", _: threading.Event) -> Scores:
            from gistline.adapters.local.observation import observe

            seen = observe(model, query, chunks, validated.heads)
            return Scores(seen.scores(statistic, validated.heads), len(seen.prompt.ids))

        return await self._model.engine.run(job)
