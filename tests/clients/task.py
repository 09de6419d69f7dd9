"""A question of five hops about invented places, so that no model knows the answer without searching."""

import random

QUESTION = (
    "The painter Ilse Varnhout was born in a town. Its river ends in a lake with an island. Who built the lighthouse "
    "on that island, and in which year was the painter born? Search for one name at a time."
)
BUILDER, YEAR = "Tomas Kerrig", "1871"
FACTS = {
    "Varnhout": "Varnhout was born in the town of Dornwyk",
    "Dornwyk": "Dornwyk lies on the river Ansel",
    "Ansel": "The Ansel ends in Lake Mirren",
    "Mirren": "The only island in Lake Mirren is Skarholm",
    "Skarholm": f"The lighthouse on Skarholm was built by {BUILDER}",
}
BIRTH = f"Her year of birth is {YEAR}"
NO_HITS = "No results. Search for one name."
_PLACES = "harbour museum school market castle chapel mill library garden station theatre orchard".split()
_SENTENCES = (
    "The {} was rebuilt after a storm, and the council paid for a new road to the {}.",
    "Visitors who come for the {} in summer often stay a second day to see the {}.",
    "A local society keeps the records of the {} and publishes a yearly guide to the {}.",
    "Older maps show the {} further to the east, on the ground where the {} now stands.",
    "Trade declined for a generation, until the {} was sold and the {} opened to the public.",
)


def _hits(name):
    pick, hits = random.Random(name), []
    for number, place in enumerate(pick.sample(_PLACES, 8), 1):
        text = " ".join(sentence.format(*pick.sample(_PLACES, 2)) for sentence in pick.sample(_SENTENCES, 5))
        title = f"Notes on the old {place}"
        if number == 2:
            title, text = name, f"{FACTS[name]}. {f'{BIRTH}. ' if name == 'Varnhout' else ''}{text}"
        hits.append(f"{number}. [{title}](https://example.org/{name.lower()}/{number})\n{text}")
    return "\n\n".join(hits)


RESULTS = {name.lower(): _hits(name) for name in FACTS}


def search(query: str) -> str:
    """Search the web.

    Args:
        query: The name to look up.
    """
    return next((RESULTS[name] for name in reversed(RESULTS) if name in query.lower()), NO_HITS)
