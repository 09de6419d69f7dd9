"""A scripted model with no memory: it acts on the prompt alone, so a fact that the proxy loses is lost to it too.

Its first conclusion leaves out the year of birth. After three searches it misses the year and has to recall it.
"""

import json
import re

from tests.clients.task import BIRTH, BUILDER, FACTS, YEAR
from tests.support.wire import Say

NOTED = "Noted:"
ANSWER = f"{BUILDER} built it, and the painter was born in {YEAR}."
_NOTED_YEAR = f"The painter dates from {YEAR}"


def reply(seen):
    known = [fact for fact in FACTS.values() if fact in seen.text]
    has_year = BIRTH in seen.text or _NOTED_YEAR in seen.text
    if len(known) >= 3 and not has_year:
        return _recall(seen)
    facts = [*known[-1:], *([_NOTED_YEAR] if len(known) == 3 else [])]
    conclusion = f"{NOTED} {'. '.join(facts)} [2]."
    query = next((name for name, fact in FACTS.items() if fact not in known), None)
    if seen.tools:
        return _call(seen.tools, query, conclusion)
    tag = (
        f"<conclusion>{conclusion}</conclusion>\n"
        if "Start each reply but your final answer with <conclusion>" in seen.text
        else ""
    )
    return Say(tag + _text(seen.of("system")[0], query))


def _recall(seen):
    oldest = re.search(r"(r\d{6}) \(partial\)", seen.text)[1]
    if "gistline_recall" in seen.tools:
        return Say(calls=[("gistline_recall", {"id": oldest})])
    return Say(f"<recall>{oldest}</recall>" if "<recall>" in seen.text else "I have lost the year.")


def _call(tools, query, conclusion):
    finisher = next((name for name in ("final_answer", "submit") if name in tools), None)
    if not query and not finisher:
        return Say(ANSWER)
    name, arguments = ("search", {"query": query}) if query else (finisher, {"answer": ANSWER})
    asked = {"conclusion": conclusion} if "conclusion" in tools[name]["properties"] else {}
    return Say(calls=[(name, asked | arguments)])


def _text(system, query):
    """Like a real model, it runs on past its action where the framework counts on a stop string."""
    thought = "I need another search." if query else "I can answer now."
    call = {"name": "search", "args": {"query": query}} if query else {"name": "submit", "args": {"answer": ANSWER}}
    fields = {"next_thought": thought, "tool_calls": json.dumps({"tool_calls": [call]}), "completed": ""}
    if "<tool_calls>" in system:
        return "\n\n".join(f"<{name}>\n{value}\n</{name}>" for name, value in fields.items() if f"<{name}>" in system)
    if "[[ ## tool_calls ## ]]" in system:
        return "\n\n".join(f"[[ ## {name} ## ]]\n{value}" for name, value in fields.items() if f"# {name} #" in system)
    if "<code>" in system:
        code = f"print(search(query={query!r}))" if query else f"final_answer({ANSWER!r})"
        return f"Thought: {thought}\n<code>\n{code}\n</code>\nObservation: I made this up."
    action = f"Action: search\nAction Input: {json.dumps({'query': query})}" if query else f"Answer: {ANSWER}"
    return f"Thought: {thought}\n{action}"
