"""Finds hits in XML, as an element that repeats. Nothing is parsed: tools seldom escape what they put inside."""

import html
import re
from collections.abc import Iterator

from gistline.policies.chunks.fields import Field, chunks_of
from gistline.policies.chunks.layout import Layout, Span, are_most_of

_NAME = r"[A-Za-z][\w:.-]{0,39}+"
_CDATA = r"<!\[CDATA\[(?P<data>.*?)(?:\]\]>|\Z)"
_START = re.compile(r"\s*+(?:[^<\n]*+\n\s*+){0,3}<")
_OPENING = re.compile(rf"<({_NAME})[\s>]")
_PIECE = re.compile(rf"{_CDATA}|<(?P<closes>/?)(?P<name>{_NAME})(?P<rest>[^<>]*+)>|(?P<text>[^<]++)", re.DOTALL)
_ATTRIBUTE = re.compile(r"""\s(\w{1,40})=("[^"]*+"|'[^']*+')""")
_HTML = frozenset("a article blockquote code dd div dl figure li ol p pre script section span table td tr ul".split())
_LONGEST_PREAMBLE, _LONGEST_HEAD, _MOST_NAMES = 300, 2000, 16


def split_xml(text: str) -> Layout | None:
    if not _START.match(text, 0, _LONGEST_PREAMBLE):
        return None
    names = list(dict.fromkeys(_OPENING.findall(text, 0, _LONGEST_HEAD)))
    for name in names[:_MOST_NAMES]:
        if name.lower() in ("html", "body"):
            break
        runs = [] if name.lower() in _HTML else _siblings(text, name)
        if (run := next((run for run in runs if len(run) > 1), None)) and are_most_of(
            text, [span for run in runs for span in run]
        ):
            return Layout(text, chunks_of(text, runs, _fields), as_item=_note, joiner=text[run[0][1] : run[1][0]])
    return None


def _siblings(text: str, name: str) -> list[list[Span]]:
    """The elements of that name, in runs with only white space between."""
    runs: list[list[Span]] = []
    depth = start = 0
    for tag in re.finditer(rf"<(/?){re.escape(name)}(?:\s[^<>]*+)?(?<!/)>", text):
        if not tag[1]:
            start = start if depth else tag.start()
            depth += 1
        elif depth and not (depth := depth - 1):
            if not runs or text[runs[-1][-1][1] : start].strip():
                runs.append([])
            runs[-1].append((start, tag.end()))
    return runs


def _fields(element: str) -> Iterator[Field]:
    key, depth = "", 0
    for piece in _PIECE.finditer(element):
        if piece["closes"]:
            key, depth = "", depth - 1
        elif piece["name"]:
            for attribute, value in _ATTRIBUTE.findall(piece["rest"]):
                yield attribute, _unescape(value[1:-1]), depth + 1
            if not piece["rest"].endswith("/"):
                key, depth = piece["name"], depth + 1
        elif value := (piece["data"] or _unescape(piece["text"] or "")).strip():
            yield key, value, depth


def _unescape(text: str) -> str:
    """Only whole entities: `html.unescape` alone would turn a URL's `&copy=1` into `©=1`."""
    return re.sub(r"&#?\w{1,8};", lambda entity: html.unescape(entity[0]), text)


def _note(text: str) -> str:
    return f"<note>{html.escape(text, quote=False)}</note>"
