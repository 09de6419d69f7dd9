"""Data that ships in LiteLLM's wheel. Importing the package would cost seconds and 200 MB."""

from importlib.util import find_spec
from pathlib import Path


def litellm_file(relative: str) -> Path:
    spec = find_spec("litellm")
    if spec is None or spec.origin is None or not (path := Path(spec.origin).parent / relative).exists():
        raise FileNotFoundError(f"The litellm package has no {relative}. Reinstall gistline.")
    return path
