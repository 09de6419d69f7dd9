"""However a reply is cut into pieces, the client gets the same thing, with no trace of the proxy."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gistline.adapters.sse import FrameParser
from gistline.policies.argument_stripper import ArgumentStripper
from gistline.policies.tag_filter import TagFilter
from tests.support.agents import search
from tests.support.wire import Say, pieces
from tests.test_concise import assert_no_trace, fold_first_result, recall

awkward_text = st.lists(st.sampled_from([*'{}[],:"\\ \nab é😀', '"conclusion":', "conclusion"])).map("".join)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | awkward_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(awkward_text, inner, max_size=3),
    max_leaves=6,
)
tag_soup = st.lists(
    st.sampled_from(
        ["<conclusion>", "</conclusion>", "<recall>", "</recall>", "</think>", "<", "<conc", " ", "\n", "a"]
    )
).map("".join)


def strip(text, seed):
    stripper = ArgumentStripper("conclusion")
    return "".join(map(stripper.feed, pieces(text, random.Random(seed)))) + stripper.end(), stripper


@given(
    st.dictionaries(awkward_text, json_values),
    awkward_text,
    st.integers(0, 9),
    st.sampled_from([None, 2]),
    st.integers(),
)
def test_the_argument_is_removed_wherever_it_stands(arguments, conclusion, position, indent, seed):
    arguments.pop("conclusion", None)
    members = list(arguments.items())
    members.insert(position, ("conclusion", conclusion))
    shown, stripper = strip(json.dumps(dict(members), indent=indent), seed)
    assert list(json.loads(shown).items()) == list(arguments.items())
    assert stripper.value == conclusion and stripper.closed


@given(st.dictionaries(awkward_text, json_values), st.sampled_from([None, 2]), st.integers())
def test_other_arguments_keep_their_bytes(arguments, indent, seed):
    arguments.pop("conclusion", None)
    text = json.dumps(arguments, indent=indent, ensure_ascii=False)
    assert strip(text, seed)[0] == text


@given(awkward_text, st.integers())
def test_broken_arguments_come_out_the_same_however_they_are_cut(text, seed):
    whole = ArgumentStripper("conclusion")
    assert strip("{" + text, seed)[0] == whole.feed("{" + text) + whole.end()


def test_arguments_cut_off_anywhere_show_nothing_of_the_conclusion():
    text = '{"query": "x", "conclusion": "SECRET", "k": 1}'
    for end in range(len(text)):
        assert not set(strip(text[:end], end)[0]) & set("cSECRT")


@given(tag_soup, st.booleans(), st.integers())
def test_tags_come_out_the_same_however_they_are_cut(text, cut_off, seed):
    whole, cut = (TagFilter(["conclusion", "recall"], last="recall") for _ in range(2))
    expected = whole.feed(text) + whole.end(cut_off)
    assert "".join(map(cut.feed, pieces(text, random.Random(seed)))) + cut.end(cut_off) == expected
    assert cut.found == whole.found


@given(st.text(), st.integers())
def test_text_without_tags_is_unchanged(text, seed):
    tags = TagFilter(["conclusion"])
    assert "".join(map(tags.feed, pieces(text, random.Random(seed)))) + tags.end(cut_off=False) == text


@given(
    st.lists(st.sampled_from([b"data: ", b'{"a":1}', b"\n", b"\r\n", b"\n\n", b": ping", b"\xff", b"event: x"])),
    st.integers(),
)
def test_frames_keep_their_bytes_however_they_are_cut(parts, seed):
    stream, whole, cut = b"".join(parts), FrameParser(), FrameParser()
    frames = [frame for piece in pieces(stream, random.Random(seed)) for frame in cut.feed(piece)] + cut.end()
    assert frames == whole.feed(stream) + whole.end()
    assert b"".join(frame.raw for frame in frames) == stream


@pytest.mark.parametrize("seed", range(3))
def test_the_client_sees_one_reply_however_the_stream_is_cut(agent, provider, seed):
    fold_first_result(agent, provider)
    tricky = 'a "quoted", {braced} é😀 \\'
    calls = [*search(tricky, f"Ghent {tricky}").calls, ("search", {"query": "b", "conclusion": "Ghent"})]
    for cut in range(8):
        provider.random.seed(100 * seed + cut)
        twin = agent.fork()
        provider.will(recall, lambda seen: Say("Looking <b> é.", [calls[0], *recall(seen).calls, calls[1]]))
        turn = twin.ask()
        assert (turn.text, turn.arguments) == ("Looking <b> é.", [{"query": tricky}, {"query": "b"}])
        assert_no_trace(twin)
