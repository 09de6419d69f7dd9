"""Writes what stands in for a folded result: its id, and the references that the model may still need."""

import re

from gistline.policies.chunks import URL, Chunk, split
from gistline.policies.conversation import Conversation, Result
from gistline.policies.prose import name_words
from gistline.policies.searches import queries_of

_CITATION = re.compile(r"\[(\d{1,3}(?:\s*[,–-]\s*\d{1,3})*)\]")
_WORD = re.compile(r"\w{4,}")
_URL_ARGUMENTS = {"url", "urls", "uri", "link", "links", "href"}
_ID_ARGUMENTS = {"id", "ids", "docid", "pageid", "uuid", "doi", "pmid", "slug"}
_MOST_REFERENCES = 40
_MOST_LOOSE_URLS, _LONGEST_LOOSE_URL = 20, 300
_PICTURE_FILE = re.compile(r"\.(?:png|jpe?g|gif|svg|webp|ico)(?:\?|$)", re.IGNORECASE)


def bare_stub(result_id: str) -> str:
    return f"Result {result_id} (partial): already read; see your conclusion."


def write_stubs(results: list[Result], conclusion: str, conversation: Conversation) -> dict[str, str]:
    """A stub for each result id."""
    cited_numbers = _cited_numbers(conclusion)
    takes_url, id_arguments = _reference_arguments(conversation)
    stubs = {result.id: bare_stub(result.id) for result in results}
    if not (cited_numbers or takes_url or id_arguments):
        return stubs
    layouts = {result.id: split(result.text) for result in results}
    hits = {result_id: layout.chunks for result_id, layout in layouts.items() if not layout.is_page}
    for chunks in hits.values():
        _count_on(chunks, cited_numbers)
    cited = _cited_chunks([chunk for chunks in hits.values() for chunk in chunks], cited_numbers, conclusion)
    for result_id, chunks in hits.items():
        lines = []
        for chunk in chunks:
            needed = [
                value if key == "url" else f"{key}={value}"
                for key, value in chunk.references.items()
                if id(chunk) in cited or (takes_url if key == "url" else _is_taken(key, id_arguments))
            ]
            if needed or id(chunk) in cited:
                lines.append(" ".join([f"[{chunk.number}]", chunk.title, *needed]))
        stubs[result_id] = "\n".join([stubs[result_id], *lines[:_MOST_REFERENCES]])
    for result in results:
        if takes_url and result.id not in hits and queries_of(result.call):
            stubs[result.id] = "\n".join([stubs[result.id], *_loose_urls(result.text)])
    return stubs


def _loose_urls(text: str) -> list[str]:
    """The hits of a search in an unknown format cannot be told apart, but the model may still want to open one."""
    urls = dict.fromkeys(URL.findall(text.replace("\\/", "/")))
    return [url for url in urls if len(url) <= _LONGEST_LOOSE_URL and not _PICTURE_FILE.search(url)][:_MOST_LOOSE_URLS]


def _cited_numbers(conclusion: str) -> set[int]:
    numbers: set[int] = set()
    for citation in _CITATION.findall(conclusion):
        for part in citation.split(","):
            bounds = [int(bound) for bound in re.findall(r"\d+", part)]
            numbers.update(range(bounds[0], bounds[-1] + 1))
    return numbers


def _count_on(chunks: list[Chunk], numbers: set[int]) -> None:
    """A model that cites [5] of two lists of three has counted on through the second."""
    unknown = numbers - {chunk.number for chunk in chunks}
    for position, chunk in enumerate(chunks, 1):
        if position in unknown and chunk.group and chunk.number not in numbers:
            chunk.number = position


def _cited_chunks(chunks: list[Chunk], numbers: set[int], conclusion: str) -> set[int]:
    """Parallel searches each have a hit 2; the one cited is the one that shares most words with the conclusion."""
    words = set(_WORD.findall(conclusion.lower()))
    by_number: dict[int, list[Chunk]] = {}
    for chunk in chunks:
        if chunk.number in numbers:
            by_number.setdefault(chunk.number, []).append(chunk)
    return {
        id(max(candidates, key=lambda chunk: len(words.intersection(_WORD.findall(chunk.text.lower())))))
        for candidates in by_number.values()
    }


def _reference_arguments(conversation: Conversation) -> tuple[bool, list[set[str]]]:
    """Whether a tool takes a URL, and the words of each argument that takes an id."""
    if tools := conversation.tools:
        names = [name for tool in tools if isinstance(found := tool.schema.get("properties"), dict) for name in found]
    else:  # the opening messages describe the tools
        prompt = "\n".join(message.text for message in conversation.steps[0].inputs)
        names = re.findall(r"""(\w{1,40})["']?: ?[{\w]""", prompt)
    arguments = [name_words(name) for name in set(names)]
    return any(words & _URL_ARGUMENTS for words in arguments), [words for words in arguments if words & _ID_ARGUMENTS]


def _is_taken(key: str, id_arguments: list[set[str]]) -> bool:
    """`id` fits `doc_id`, and `paper_id` fits `id`, but `user_id` does not fit `paper_id`."""
    subject = name_words(key) - _ID_ARGUMENTS
    return any(not subject or not words - _ID_ARGUMENTS or subject & words for words in id_arguments)
