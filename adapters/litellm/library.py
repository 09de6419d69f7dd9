"""Imports LiteLLM once, off the event loop, and set up to fetch and print nothing."""

import asyncio
import logging
import os
import warnings
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from importlib import import_module
from typing import Any

_ENVIRONMENT = {
    "LITELLM_MODE": "PRODUCTION",  # otherwise it loads a .env file
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "ANTHROPIC_MESSAGES_MAX_DETACHED_STREAM_DRAINS": "0",  # otherwise it reads on after the client has left
}
_LAZY_NAMES = ("acompletion", "aresponses", "anthropic_messages", "encoding")


def _import() -> Any:
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    litellm: Any = import_module("litellm")
    litellm.suppress_debug_info = litellm.disable_hf_tokenizer_download = True
    logging.getLogger("LiteLLM").disabled = "LITELLM_LOG" not in os.environ
    warnings.filterwarnings("ignore", "Pydantic serializer warnings")  # its own logging causes them, reply and all
    for name in _LAZY_NAMES:
        getattr(litellm, name)
    return litellm


@cache
def start_import() -> Future[Any]:
    return ThreadPoolExecutor(1, "litellm-import").submit(_import)


async def imported() -> Any:
    future = start_import()
    return future.result() if future.done() else await asyncio.shield(asyncio.wrap_future(future))
