"""Terms for BM25, and scores within a batch."""

import asyncio
import logging
import re
import threading
import unicodedata
from collections.abc import Sequence

import bm25s
import Stemmer
from bm25s.stopwords import STOPWORDS_EN

from gistline.policies.attention_scores import standardised
from gistline.policies.qrae import Scores

logging.getLogger("bm25s").setLevel(logging.WARNING)  # it sets DEBUG on import

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
# `\w` lacks combining marks, with which Indic scripts write vowels. The range ends before the variation selectors.
_MARKS = "".join(mark for mark in map(chr, range(0x300, 0xFE00)) if unicodedata.category(mark) in ("Mn", "Mc"))
_WORD = re.compile(rf"[^\W_]+(?:[{_MARKS}]+[^\W_]*)*(?:\.\d+)*")
_ASCII_WORD = re.compile(r"[a-z0-9]+(?:\.[0-9]+)*")
_LATIN_ACCENTS = re.compile("(?<=[a-z])[\u0300-\u036f]+")
_POSSESSIVE = re.compile(r"['’]s\b")
_STOP_WORDS = frozenset(STOPWORDS_EN)


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.stemmer = Stemmer.Stemmer("english", 100_000)


_own = _PerThread()


def words(text: str) -> list[str]:
    """Without stop words. Scripts that are written without spaces give overlapping pairs of characters."""
    if not text.isascii():
        text = _UNSPACED_RUN.sub(_pairs, unicodedata.normalize("NFKC", text))
    pattern = _ASCII_WORD if text.isascii() else _WORD
    return [word for word in pattern.findall(_POSSESSIVE.sub("", text.lower())) if word not in _STOP_WORDS]


def terms(text: str) -> list[str]:
    """Accents go here and not in `words`, which also writes queries for engines that may tell them apart."""
    found = words(text)
    if not text.isascii():
        found = [word if word.isascii() else _without_accents(word) for word in found]
    stems: list[str] = _own.stemmer.stemWords(found)
    return stems


def _without_accents(word: str) -> str:
    bare, removed = _LATIN_ACCENTS.subn("", unicodedata.normalize("NFD", word))
    return bare if removed else word


def _pairs(run: re.Match[str]) -> str:
    text = run[0]
    return f" {' '.join(text[at : at + 2] for at in range(max(1, len(text) - 1)))} "


def batch_scores(query: str, texts: Sequence[str]) -> list[float]:
    """Document frequencies come from the batch itself: a word that all its hits share tells nothing about them."""
    return SmallIndex(texts).scores(query)


class SmallIndex:
    def __init__(self, texts: Sequence[str]) -> None:
        self._index = bm25s.BM25()
        self._index.index([terms(text) or [" "] for text in texts], show_progress=False)

    def scores(self, query: str) -> list[float]:
        return [float(score) for score in self._index.get_scores(terms(query) or ["?"])]


class Bm25Scorer:
    async def score(self, query: str, chunks: Sequence[str]) -> Scores:
        return Scores(standardised(await asyncio.to_thread(batch_scores, query, chunks)).tolist(), tokens=0)
