"""Runs one client on the search task and prints its answer. The exit status is 0 if the answer is right."""

import argparse
import os

from tests.clients.recipes import RECIPES
from tests.clients.task import BUILDER, YEAR

parser = argparse.ArgumentParser(prog="python -m tests.clients", description=__doc__)
parser.add_argument("client", choices=RECIPES)
parser.add_argument("base_url", help="ends in /v1")
parser.add_argument("model")
arguments = parser.parse_args()

# No telemetry, no downloads, and no default address that leads anywhere else.
os.environ.update(
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    LANGCHAIN_TRACING_V2="false",
    LANGSMITH_TRACING="false",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OTEL_SDK_DISABLED="true",
    OPENAI_BASE_URL=arguments.base_url,
    ANTHROPIC_BASE_URL=arguments.base_url.removesuffix("/v1"),
)
for key in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
    os.environ.setdefault(key, "sk-test")

answer = str(RECIPES[arguments.client](arguments.base_url, arguments.model)).strip()
print(answer)
raise SystemExit(BUILDER not in answer or YEAR not in answer)
