"""Writes docs/config.md from the config classes: python docs/make_config_reference.py"""

import json
from pathlib import Path

from pydantic_core import PydanticUndefined

from gistline.proxy import config

PAGE = Path(__file__).with_name("config.md")


def sections():
    yield "Top level", config.Config
    for heading, kinds in [("Upstream", config.UPSTREAM_TYPES), ("Policy", config.POLICY_TYPES)]:
        for options in dict.fromkeys(kinds.values()):
            if len(options.model_fields) > 1:
                yield f"{heading} " + ", ".join(f"`{name}`" for name in kinds if kinds[name] is options), options
    yield "Route", config.RouteConfig
    for name, options in config.SECTIONS.items():
        yield f"`{name}`", options


def default(field):
    if field.is_required():
        return "required"
    value = field.default
    is_plain = isinstance(value, str | int | float) or (
        isinstance(value, tuple) and all(isinstance(v, str) for v in value)
    )
    return f"`{json.dumps(value)}`" if is_plain and value not in ((), "", PydanticUndefined) else ""


def render():
    lines = ["# Config reference", "", "Written by `python docs/make_config_reference.py`. An unknown key is an error."]
    for heading, options in sections():
        lines += ["", f"## {heading}", "", "| Key | Default | Meaning |", "|---|---|---|"]
        for name, field in options.model_fields.items():
            if name != "type":
                lines.append(f"| `{name}` | {default(field)} | {field.description or ''} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
