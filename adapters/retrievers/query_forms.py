"""Other ways to write an expanded query, for engines that ignore repeats or limit its length."""

from collections import Counter

from gistline.adapters.bm25 import words

MOST_TERMS = 128
MOST_KEYWORDS = 32


def weighted_terms(query: str) -> dict[str, int]:
    """Unstemmed words by their count, the heaviest first."""
    return dict(Counter(words(query)).most_common(MOST_TERMS))


def keywords(query: str, original: str) -> str:
    """The original's words, then the heaviest of the others."""
    return " ".join(list(dict.fromkeys([*words(original), *weighted_terms(query)]))[:MOST_KEYWORDS])


def boosted(query: str) -> str:
    """Lucene's `term^3`. A term is word characters in lower case, so it can be no operator."""
    return " ".join(f"{term}^{count}" for term, count in weighted_terms(query.replace(".", " ")).items())
