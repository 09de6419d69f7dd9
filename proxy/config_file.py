"""Reads a config file. Each error names its file, line and key."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gistline.adapters.text_files import InputError
from gistline.policies.options import suggestion
from gistline.proxy.config import Config

MAX_BYTES = 2**20
_MAX_VALUES = 100_000  # aliases can make a small file stand for a huge one
_TEXT_KEYS = ("client_keys", "api_key", "model", "match", "name")
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


def load_config(path: Path | None) -> Config:
    if path is None:
        return Config()
    try:
        with path.open("rb") as file:
            source = file.read(MAX_BYTES + 1)
        if len(source) > MAX_BYTES:
            raise InputError(f"{path}: a config file may be at most 1 MB")
        loader = yaml.SafeLoader(source)
        root = loader.get_single_node()
        if root is None:
            raise InputError(f"{path}:1: the file is empty")
        _prepare(root, path)
        return Config.model_validate(loader.construct_document(root), context={"folder": path.absolute().parent})
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}:{line}: not valid YAML: {error.problem}{_hint(error)}") from None
    except ValidationError as error:
        assert root
        # A list whose only item is wrong is reported as too short as well.
        details = [detail for detail in error.errors() if detail["type"] != "too_short" or not detail["input"]]
        raise InputError("\n".join(_describe(detail, root, path) for detail in details)) from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path}: not valid YAML in UTF-8: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise InputError(f"{path}: nested too deeply") from None


def _hint(error: yaml.MarkedYAMLError) -> str:
    problem = error.problem or ""
    if "\\t" in problem:
        return " (indent with spaces, not tabs)"
    if "'{'" in problem or "alias" in (error.context or ""):
        return ' (put quotes around values such as "${KEY}" and "*")'
    return f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""


def _prepare(root: yaml.Node, path: Path) -> None:
    """Fills in environment variables, and refuses a repeated key, which YAML would let win in silence."""
    pending, filled = [root], set()
    for _ in range(_MAX_VALUES):
        if not pending:
            return
        node = pending.pop()
        if isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                if isinstance(key, yaml.ScalarNode):
                    if key.value in seen:
                        raise InputError(f"{path}:{key.start_mark.line + 1}: {key.value}: this key is given twice")
                    seen.add(key.value)
                    if key.value in _TEXT_KEYS:
                        _keep_as_typed(value)
                pending.append(value)
        elif isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif id(node) not in filled:
            filled.add(id(node))
            node.tag = node.tag.replace(":timestamp", ":str")  # an API version, not a date
            node.value = _with_variables(node.value, f"{path}:{node.start_mark.line + 1}")
    raise InputError(f"{path}: more than {_MAX_VALUES:,} values, once aliases are followed")


def _keep_as_typed(node: yaml.Node) -> None:
    """YAML would read the key 0123 as 83, and the model 1.10 as 1.1."""
    for item in node.value if isinstance(node, yaml.SequenceNode) else [node]:
        item.tag = re.sub(r":(int|float|bool)$", ":str", item.tag)


def _with_variables(text: str, place: str) -> str:
    def look_up(variable: re.Match[str]) -> str:
        value = os.environ.get(variable[1]) or variable[2]
        if value is None:
            raise InputError(f"{place}: the environment variable {variable[1]} is not set")
        return value

    return _VARIABLE.sub(look_up, text)


def _describe(detail: ErrorDetails, root: yaml.Node, path: Path) -> str:
    context = detail.get("ctx", {})
    line, keys = _locate(root, (*detail["loc"], *context.get("below", ())))
    message = detail["msg"].replace("Input should", "must").replace("Value error, ", "")
    if detail["type"] == "missing":
        message = f"`{detail['loc'][-1]}` is missing"
    elif detail["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        message = f"unknown value `{detail['input']}`; {suggestion(detail['input'], choices)}"
    elif detail["type"] in ("model_type", "dict_type"):
        message = "must be a mapping of keys to values"
    elif detail["type"] == "tuple_type":
        message = "must be a list"
    return f"{path}:{line}: {keys}: {message}" if keys else f"{path}:{line}: {message}"


def _locate(node: yaml.Node, location: Sequence[str | int]) -> tuple[int, str]:
    """Follows a location as far as the file has it. Shorthands, such as a value for a list, add steps that it lacks."""
    line, keys = node.start_mark.line, ""
    for part in location:
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if key.value == str(part):
                    node, line, keys = value, key.start_mark.line, f"{keys}.{part}"
                    break
        elif isinstance(node, yaml.SequenceNode) and isinstance(part, int) and part < len(node.value):
            node = node.value[part]
            line, keys = node.start_mark.line, f"{keys}[{part}]"
    return line + 1, keys.lstrip(".")
