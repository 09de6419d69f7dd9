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
_WORD = re.compile(r"[^\W_]+(?:\.\d+)*")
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
    return [word for word in _WORD.findall(_POSSESSIVE.sub("", text.lower())) if word not in _STOP_WORDS]


def terms(text: str) -> list[str]:
    stems: list[str] = _own.stemmer.stemWords(words(text))
    return stems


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
