"""The docs stay true to the code."""

import re
import shlex
from pathlib import Path

import pytest

from docs.make_config_reference import PAGE, render
from gistline.proxy.cli import build_parser
from gistline.proxy.config_file import load_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    return [block for page in PAGES for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def test_the_config_reference_is_current():
    assert PAGE.read_text(encoding="utf-8") == render()


@pytest.mark.parametrize("example", [block for block in blocks("yaml") if "upstreams:" in block], ids=len)
def test_config_examples_are_valid(example, tmp_path, monkeypatch):
    for variable in re.findall(r"\$\{(\w+)\}", example):
        monkeypatch.setenv(variable, "value")
    (tmp_path / "gistline.yaml").write_text(example)
    assert load_config(tmp_path / "gistline.yaml").routes


def test_commands_parse():
    commands = re.findall(r"^gistline (.*)", "\n".join(blocks("sh")).replace("\\\n", ""), re.MULTILINE)
    assert all(build_parser().parse_args(shlex.split(command, comments=True)).command for command in commands)
    assert commands


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
