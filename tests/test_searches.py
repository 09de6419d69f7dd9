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


@pytest.mark.parametrize("gap", ["\n", "\n\n"])
def test_fields_above_a_title_belong_to_its_hit(gap):
    blocks = [f"URL: https://example.org/{n}\nTitle: Page {n}\nContent: {text}" for n, text in enumerate(TEXTS)]
    layout = split(gap.join(blocks))
    assert list(map(layout.raw, layout.chunks)) == blocks


@pytest.mark.parametrize(
    "frame",
    [
        "Results for x:\n1. {}\n2. {}\nResults for y:\n1. {}\n2. {}\n\nCall again with cursor=abc",
        "<documents>\n<doc>{}</doc>\n\n<doc>{}</doc>\n\n<doc>{}</doc>\n\n<doc>{}</doc>\n</documents>",
    ],
)
def test_headings_and_footers_are_no_part_of_a_hit(frame):
    rest = split(frame.format(*TEXTS)).rebuild(range(4), [])
    assert list(filter(None, rest.split("\n"))) == [line for line in frame.split("\n") if line and "{}" not in line]


def test_parallel_lists_are_not_hits():
    assert split(json.dumps({"ids": [["a", "b", "c", "d"]], "documents": [TEXTS]})).is_page


pieces = [
    *"[]{}(),:\"'\\\n ",
    "\n\n",
    "1. ",
    "2. ",
    "Doc 1",
    "Doc 2",
    "\nTitle: a",
    "\nURL: b",
    TEXTS[0],
    json.dumps(ITEMS[0]),
    "。",
]


@given(st.lists(st.sampled_from(pieces), max_size=30).map("".join))
def test_any_text_gives_ordered_chunks_that_can_be_left_out(text):
    layout = split(text)
    edges = [edge for chunk in layout.chunks for edge in (chunk.start, chunk.end)]
    assert edges == sorted(edges) and all(edge <= len(layout.source) for edge in edges)
    assert ("NOTE" in layout.rebuild({0}, [layout.as_item("NOTE")])) == bool(edges)
