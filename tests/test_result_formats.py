"""The formats that search tools answer in: each is split, stays valid, and gives its stub the right references."""

import json
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gistline.policies.chunks import split
from gistline.policies.conversation import Call
from gistline.policies.stubs import bare_stub, write_stubs
from tests.support.agents import passage

HITS = [{"title": f"Café {n}", "url": f"https://site{n}.example/a_(b)", "content": passage(n)} for n in range(1, 5)]
URLS = [hit["url"] for hit in HITS]
NOTE = 'a "note": <b> & more\nlines'


def each(template, gap, frame="{}"):
    return lambda hits: frame.format(gap.join(template.format(**hit) for hit in hits))


def json_lines(hits):
    return "\n".join(map(json.dumps, hits))


def by_url(hits):
    return json.dumps({hit["url"]: {"title": hit["title"], "content": hit["content"]} for hit in hits})


def nested_yaml(hits):
    return yaml.safe_dump({"query": "q", "results": hits, "total": 4})


XML = each("<result><title>{title}</title><url>{url}</url><text>{content}</text></result>", "\n", "<all>\n{}\n</all>")
FORMATS = {
    "xml": XML,
    "xml attributes": each('<doc title="{title}" href="{url}"><![CDATA[{content}]]></doc>', "", "Found:\n{}"),
    "xml around fields": each("<doc>\nTitle: {title}\nURL: {url}\n{content}<br>\n</doc>", "\n"),
    "json lines": json_lines,
    "json lines with a header": lambda hits: json_lines([{"total": 4}, *hits]),
    "json lines with lists": lambda hits: json_lines([hit | {"content": [hit["content"]] * 2} for hit in hits]),
    "joined json": lambda hits: "".join(json.dumps(hit, indent=2) for hit in hits),
    "content blocks": lambda hits: json.dumps([{"type": "text", "text": json.dumps(hit)} for hit in hits]),
    "mapping": by_url,
    "yaml": nested_yaml,
    "indented yaml": each("  - title: {title}\n    url: {url}\n    text: |\n      {content}\n", "", "hits:\n{}"),
    "headings": each("## {title}\n\n{url}\n\n{content}", "\n\n", "# Results\n\n{}\n"),
    "headings over lists": each("## {title}\n**URL:** {url}\n1. {content}\n2. {content}", "\n\n"),
    "linked headings": each("### [{title}]({url})\n\n{content}", "\n\n"),
    "bullets": each("- **{title}** ({url}): {content}", "\n", "Found:\n{}\n\nAsk for page 2."),
    "rules": each("{title}\n{content}\nSource: {url}", "\n\n---\n\n", "Found:\n---\n{}"),
    "inline": each("snippet: {content}, title: {title}, link: {url}", ", "),
    "inline in brackets": each("[snippet: {content}, title: {title}, link: {url}]", ", "),
}


def stub(text, conclusion="", arguments='{"query": "q"}', takes="url"):
    result = SimpleNamespace(id="r1", text=text, call=Call("c1", "search", arguments))
    conversation = SimpleNamespace(tools=[SimpleNamespace(schema={"properties": {takes: {}}})])
    return write_stubs([result], conclusion, conversation)["r1"].removeprefix(bare_stub("r1")).split("\n")[1:]


@pytest.mark.parametrize("write", FORMATS.values(), ids=FORMATS)
def test_hits_are_found_and_can_be_left_out(write):
    assert stub(write(HITS)) == [f"[{n}] {hit['title']} {hit['url']}" for n, hit in enumerate(HITS, 1)]
    assert split(write(HITS)).rebuild({0, 3}, []) == write(HITS[1:3])


@pytest.mark.parametrize(
    ("write", "last_item"),
    [
        (XML, lambda text: ElementTree.fromstring(text)[-1].text),
        (json_lines, lambda text: [json.loads(line) for line in text.splitlines()][-1]),
        (by_url, lambda text: list(json.loads(text))[-1]),
        (nested_yaml, lambda text: yaml.safe_load(text)["results"][-1]),
        (FORMATS["indented yaml"], lambda text: yaml.safe_load(text)["hits"][-1]),
    ],
)
@pytest.mark.parametrize("left_out", [{1}, range(4)])
def test_a_note_is_valid_in_the_format(write, last_item, left_out):
    layout = split(write(HITS))
    assert last_item(layout.rebuild(left_out, [layout.as_item(NOTE)])) == NOTE


def test_joined_responses_are_split_into_their_hits():
    layout = split(json_lines([{"results": HITS[:2]}, {"results": HITS[2:]}]))
    assert [(chunk.group, chunk.number) for chunk in layout.chunks] == [(0, 1), (0, 2), (1, 1), (1, 2)]


def test_passages_between_rules():
    layout = split(each("{content}", "\n\n---\n\n")(HITS))
    assert not layout.is_page and list(map(layout.raw, layout.chunks)) == [hit["content"] for hit in HITS]


@pytest.mark.parametrize(
    "write",
    [
        each("## {title}\n\n{content} See [more]({url}).", "\n\n"),
        each("## {title}\n\n![photo]({url})\n\n{content}", "\n\n---\n\n"),
        each("## [{title}](https://example.org/guide#{title})\n\n{content}", "\n\n"),
        each("- Note: {content}", "\n"),
        each("<section><h2><a href='{url}'>{title}</a></h2><p>{content}</p></section>", "\n"),
        each("<x-card>{content}</x-card>", "\n", "<!doctype html>\n<html><body>{}</body></html>"),
    ],
)
def test_a_page_stays_a_page(write):
    assert split(write(HITS)).is_page


@pytest.mark.parametrize(
    "other",
    [
        {"favicon": "https://other.example/i"},
        {"image_url": "https://other.example/i"},
        {"displayed_link": "https://other.example"},
        {"author": {"url": "https://other.example"}},
    ],
)
def test_a_hit_keeps_its_own_url(other):
    hits = [other | {"link": hit["url"], "content": hit["content"]} for hit in HITS]
    for text in json.dumps(hits), str(hits), yaml.safe_dump(json.loads(json.dumps(hits))):
        assert [chunk.references["url"] for chunk in split(text).chunks] == URLS


def test_an_icon_in_text_is_not_the_url():
    text = each("Title: {title}\nFavicon: https://other.example/i\nURL: {url}\n{content}", "\n\n")(HITS)
    assert [chunk.references["url"] for chunk in split(text).chunks] == URLS


@pytest.mark.parametrize(("key", "first"), [("position", 1), ("rank", 11), ("index", 0)])
def test_a_citation_names_the_hit_that_shows_its_number(key, first):
    related = [{"question": "Who?", "snippet": passage(f"related {n}")} for n in range(3)]
    text = json.dumps({"related": related, "organic": [{key: n} | hit for n, hit in enumerate(HITS, first)]})
    assert stub(text, f"See [{first + 1}].", takes="query") == [f"[{first + 1}] Café 2 {URLS[1]}"]


def test_a_citation_may_count_through_several_lists():
    assert stub(json.dumps([HITS[:2], HITS[2:]]), "See [4].", takes="query") == [f"[4] Café 4 {URLS[3]}"]


def test_a_search_in_an_unknown_format_keeps_its_urls():
    text = each("{title} | {url} | {url} | {url}.png | {content}", " ;; ")(HITS)
    assert stub(text) == URLS
    assert stub(text, takes="query") == stub(text, arguments='{"url": "https://example.org"}') == []
    assert len(stub(" ".join(f"https://example.org/{n}" for n in range(100)))) == 20


@given(st.sampled_from(list(FORMATS.values())), st.data())
def test_damaged_results_give_ordered_chunks(write, data):
    text = write(HITS)
    start, end = (data.draw(st.integers(0, len(text))) for _ in range(2))
    layout = split(text[:start] + data.draw(st.text("<>/{}[]\"':,-# \n", max_size=4)) + text[end:])
    edges = [edge for chunk in layout.chunks for edge in (chunk.start, chunk.end)]
    assert edges == sorted(edges) and all(edge <= len(layout.source) for edge in edges)
    assert ("NOTE" in layout.rebuild({0}, [layout.as_item("NOTE")])) == bool(edges)
