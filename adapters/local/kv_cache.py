"""Runs tokens through a model, and keeps their keys and values for a conversation's next turn."""

import threading
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, DynamicLayer

from gistline.adapters.local.attention import FAMILIES
from gistline.adapters.local.model import LoadedModel

_PREFILL_BLOCK = 512
_LENGTH_DEPENDENT_ROPES = ("dynamic", "longrope")


class Abandoned(Exception):
    pass


@dataclass(eq=False)
class Context:
    """The tokens that the model has read, and its logits for the next one."""

    ids: list[int]
    cache: Any
    logits: Tensor = field(default_factory=lambda: torch.empty(0))

    def fork(self) -> "Context":
        return deepcopy(self)


@dataclass(eq=False)
class _Entry:
    credential: bytes
    ids: list[int]
    layers: list[tuple[Tensor, Tensor]]
    size: int


class KvCaches:
    def __init__(self, model: LoadedModel, megabytes: float) -> None:
        self._model, self._limit = model, megabytes * 2**20
        self._entries: list[_Entry] = []  # the least recently used first
        self._is_family = model.config.model_type in FAMILIES
        self._can_resume = _can_resume(model)

    def clear(self) -> None:
        self._entries.clear()

    def resume(self, credential: bytes, ids: list[int]) -> Context:
        """A copy of the longest known prefix. The last token is always left to read, for its logits."""
        ids = ids[:-1]
        shared = {entry: _shared(entry.ids, ids) for entry in self._entries if entry.credential == credential}
        if not any(shared.values()):
            # The families' attention function applies sliding windows itself, so their caches keep every token.
            return Context([], DynamicCache() if self._is_family else None)
        best = max(shared, key=shared.__getitem__)
        length = shared[best]
        if 2 * length >= len(best.ids):  # a shared system prompt alone does not keep a conversation alive
            self._entries.remove(best)
            self._entries.append(best)
        layers = [(keys[..., :length, :], values[..., :length, :]) for keys, values in best.layers]
        return Context(ids[:length], DynamicCache(layers))

    def read(self, context: Context, ids: list[int], abandoned: threading.Event) -> None:
        # A recurrent state takes a prompt in one pass, and after that one token at a time.
        step = _PREFILL_BLOCK if self._can_resume else 1 if context.ids else len(ids)
        for start in range(0, len(ids), step):
            if abandoned.is_set():
                raise Abandoned
            block = ids[start : start + step]
            unread = torch.tensor([context.ids + block if context.cache is None else block], device=self._model.device)
            output = self._model.network(unread, cache=context.cache, use_cache=True, logits_to_keep=1)
            context.cache, context.logits = output.get("cache"), output.logits[0, -1].float().cpu()
            self._model.require_finite(context.logits.max())  # a model may rule tokens out with minus infinity
            context.ids += block

    def keep(self, credential: bytes, context: Context) -> None:
        ids, layers = context.ids, getattr(context.cache, "layers", [])
        if not (self._can_resume and ids and layers and all(layer.get_seq_length() == len(ids) for layer in layers)):
            return
        size = sum(layer.keys.nbytes + layer.values.nbytes for layer in layers)
        own = [entry for entry in self._entries if entry.credential == credential]
        if size > self._limit or any(len(entry.ids) > len(ids) and entry.ids[: len(ids)] == ids for entry in own):
            return
        outgrown = [entry for entry in own if ids[: len(entry.ids)] == entry.ids]
        self._entries = [entry for entry in self._entries if entry not in outgrown]
        self._entries.append(_Entry(credential, list(ids), [(layer.keys, layer.values) for layer in layers], size))
        while sum(entry.size for entry in self._entries) > self._limit:
            del self._entries[0]


def _shared(first: list[int], second: list[int]) -> int:
    differences = (at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differences, min(len(first), len(second)))


def _can_resume(model: LoadedModel) -> bool:
    """Whether the start of a cache is the cache of the start of its tokens."""
    if any(kind in str(getattr(model.config, "rope_parameters", "")) for kind in _LENGTH_DEPENDENT_ROPES):
        return False
    if model.config.model_type in FAMILIES:
        return True
    layers = DynamicCache(config=model.network.config).layers
    return all(type(layer) is DynamicLayer for layer in layers)
