"""Loads a model on the best device that there is."""

import os
import sys
import threading
from collections.abc import Callable
from functools import cached_property
from hashlib import sha256
from typing import Any, TypeVar

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer
from transformers.utils.logging import disable_progress_bar

from gistline.adapters.local import attention
from gistline.adapters.local.options import LocalOptions
from gistline.adapters.text_files import InputError
from gistline.policies.upstream import ProxyError

T = TypeVar("T")
_FINGERPRINT_VALUES = 2**16
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")


class LoadedModel:
    def __init__(self, options: LocalOptions) -> None:
        if not sys.stderr.isatty():
            disable_progress_bar()  # type: ignore[no-untyped-call]
        self.name = options.model
        if (os.path.isabs(self.name) or self.name.startswith(".")) and not os.path.isdir(self.name):
            raise InputError("there is no such folder")  # transformers would call it a malformed name on the Hub
        self.device = torch.device(options.device or _best_device())
        config = AutoConfig.from_pretrained(self.name, trust_remote_code=False)
        self.config: Any = config.get_text_config()
        self.window = _window(self.config, options.context_window)
        self.tokenizer: Any = AutoTokenizer.from_pretrained(self.name, trust_remote_code=False)
        self.is_reranker = any(name.endswith("ForSequenceClassification") for name in config.architectures or ())
        gives_attention = self.config.model_type in attention.FAMILIES and not self.is_reranker
        loader: Any = AutoModelForSequenceClassification if self.is_reranker else AutoModelForCausalLM
        network, report = loader.from_pretrained(
            self.name,
            dtype=getattr(torch, options.dtype) if options.dtype else _fitting_dtype(self.device),
            attn_implementation=attention.register() if gives_attention else None,
            trust_remote_code=False,
            output_loading_info=True,
        )
        if missing := report["missing_keys"]:  # which transformers has filled with random numbers
            raise InputError(f"its files lack weights that a {type(network).__name__} needs, such as `{min(missing)}`")
        self.network: Any = network.to(self.device).eval()

    def run(
        self, job: Callable[["LoadedModel", threading.Event], T], abandoned: threading.Event, free: Callable[[], None]
    ) -> T:
        try:
            with torch.inference_mode():
                return job(self, abandoned)
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not any(sign in str(error) for sign in _OUT_OF_MEMORY):
                raise
        # Past the handler, whose traceback kept the job's tensors alive.
        free()
        (torch.mps if self.device.type == "mps" else torch.cuda).empty_cache()
        message = f"`{self.name}` ran out of memory on {self.device}. Send less, or lower `kv_cache_megabytes`."
        raise ProxyError(503, "out_of_memory", message)

    def require_finite(self, values: torch.Tensor) -> None:
        if not values.isfinite().all():
            message = f"`{self.name}` overflows in {self.network.dtype}. Set another `dtype`."
            raise ProxyError(500, "not_finite", message)

    @cached_property
    def fingerprint(self) -> str:
        """Made of the signs of the attention weights, which are the same in every dtype and on every device."""
        signs = sha256()
        for layer in self.network.get_decoder().layers:
            for projection in (layer.self_attn.q_proj, layer.self_attn.k_proj):
                signs.update(torch.signbit(projection.weight.flatten()[:_FINGERPRINT_VALUES]).cpu().numpy().tobytes())
        return signs.hexdigest()[:16]


def _window(config: Any, wanted: int | None) -> int:
    own = getattr(config, "max_position_embeddings", None)
    # Reading past a table of positions is an index error, after which a CUDA device stays unusable.
    if own and wanted and wanted > own and not getattr(config, "rope_parameters", None):
        raise InputError(f"`context_window` is {wanted}, but it has only {own} positions")
    return wanted or own or 2048


def _best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def _fitting_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if device.type == "mps":
        return torch.bfloat16 if torch.backends.mps.is_macos_or_newer(14, 0) else torch.float16
    return torch.float32
