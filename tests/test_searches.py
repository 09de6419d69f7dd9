"""Hits are found in each format, and what is left stays valid in that format."""

import ast
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gistline.policies.chunks import split
from tests.support.agents import passage

TEXTS = [passage(number) + ' It\'s "so", [really].' for number in range(4)]
ITEMS = [{"title": f"Page {number}", "text": text, "score": number} for number, text in enumerate(TEXTS)]
CJK = [f"第{name}の町は川のほとりにあり、古い橋と城で知られている。" * 6 for name in "一二三四"]


@pytest.mark.parametrize(
    ("result", "parse"),
    [
        (json.dumps(ITEMS), json.loads),
        (json.dumps(ITEMS, indent=2), json.loads),
        (json.dumps({"total": 4, "results": ITEMS}), lambda text: json.loads(text)["results"]),
        (json.dumps({"result": json.dumps(ITEMS)}), lambda text: json.loads(json.loads(text)["result"])),
        (str(ITEMS), ast.literal_eval),
    ],
)
def test_lists_stay_lists(result, parse):
    layout = split(result)
    assert [chunk.title for chunk in layout.chunks] == [item["title"] for item in ITEMS]
    assert parse(layout.rebuild({0, 3}, [layout.as_item('a "note"')])) == [ITEMS[1], ITEMS[2], 'a "note"']


@pytest.mark.parametrize(
    ("line", "gap", "texts"),
    [
        ("{n}. {text}", "\n", TEXTS),
        ("[{n}] {text}", "\n\n", TEXTS),
        ('Doc {n}(Title: "Page") {text}', "\n", TEXTS),
        ("{text}", "\n\n", TEXTS),
        ("{n}、{text}", "\n", CJK),
        ("【{n}】{text}", "\n", CJK),
        ("{text}", "\n\n", CJK),
    ],
)
def test_text_keeps_its_lines(line, gap, texts):
    lines = [line.format(n=number, text=text) for number, text in enumerate(texts, 1)]
    assert split(gap.join(lines)).rebuild({1}, ["note"]) == gap.join([lines[0], *lines[2:], "note"])


pieces = [*"[]{}(),:\"'\\\n ", "\n\n", "1. ", "2. ", "Doc 1", "Doc 2", TEXTS[0], json.dumps(ITEMS[0]), "。"]


@given(st.lists(st.sampled_from(pieces), max_size=30).map("".join))
def test_any_text_gives_ordered_chunks_that_can_be_left_out(text):
    layout = split(text)
    edges = [edge for chunk in layout.chunks for edge in (chunk.start, chunk.end)]
    assert edges == sorted(edges) and all(edge <= len(layout.source) for edge in edges)
    assert ("NOTE" in layout.rebuild({0}, [layout.as_item("NOTE")])) == bool(edges)
