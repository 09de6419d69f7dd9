"""A search agent on the official `openai` client, run directly and through gistline.

    python examples/search_agent.py hotpotqa.jsonl --model smollm2 \
        --direct http://127.0.0.1:8080/v1 --proxy http://127.0.0.1:8484/v1 --audit audit.jsonl

Each line of the question file has `question`, `answer` and `paragraphs` (each with `title` and `text`). The agent
searches all the paragraphs of the file with BM25. Nothing in `Agent` knows of the proxy.
"""

import argparse
import json
import os
import random
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import bm25s
from openai import OpenAI

SYSTEM = "Answer the question by searching Wikipedia. Search for one fact at a time, with a new query each time."
LAST_CALL = "Now answer with just the name, date, number, or yes or no: {}"
PARAMETERS = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
TOOLS = [
    {"type": "function", "function": {"name": "search", "description": "Search Wikipedia.", "parameters": PARAMETERS}}
]
# Small models write one more call in place of an answer, unless its form is fixed.
ANSWER = {"type": "object", "properties": {"answer": {"type": "string", "maxLength": 80}}, "required": ["answer"]}
ANSWER_FORMAT = {"type": "json_schema", "json_schema": {"name": "answer", "schema": ANSWER}}


class Library:
    def __init__(self, questions, hits):
        self.hits = hits
        self.paragraphs = list({p["title"]: p["text"] for q in questions for p in q["paragraphs"]}.items())
        self.index = bm25s.BM25()
        self.index.index(self.tokens([f"{title} {text}" for title, text in self.paragraphs]), show_progress=False)

    @staticmethod
    def tokens(texts):
        return bm25s.tokenize(texts, return_ids=False, show_progress=False)

    def search(self, query, seen):
        """Small models repeat their queries, so each search gives paragraphs that the run has not had yet."""
        found, _ = self.index.retrieve(self.tokens([query or "?"]), k=self.hits + len(seen), show_progress=False)
        new = [at for at in found[0] if at not in seen][: self.hits]
        seen.update(new)
        return "\n\n".join("[{}] {}: {}".format(n, *self.paragraphs[at]) for n, at in enumerate(new, 1))


class Agent:
    def __init__(self, base_url, model, library, min_searches, max_searches):
        self.client = OpenAI(base_url=base_url, api_key=os.environ.get("OPENAI_API_KEY", "none"), timeout=3600)
        self.model, self.library = model, library
        self.min_searches, self.max_searches = min_searches, max_searches

    def answer(self, question):
        messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
        run = {"answer": "", "steps": 0, "input_tokens": 0, "output_tokens": 0, "messages": messages}
        seen = set()

        def ask(**options):
            reply = self.client.chat.completions.create(
                model=self.model, messages=messages, tools=TOOLS, temperature=0, max_tokens=200, **options
            )
            run["steps"] += 1
            run["input_tokens"] += reply.usage.prompt_tokens
            run["output_tokens"] += reply.usage.completion_tokens
            return reply.choices[0].message

        for searches in range(self.max_searches):
            # Small models answer without looking unless they are made to search.
            message = ask(tool_choice="required" if searches < self.min_searches else "auto")
            try:
                queries = [str(json.loads(call.function.arguments)["query"]) for call in message.tool_calls or []]
            except (ValueError, KeyError):
                break
            if not queries:
                break
            messages.append(message.model_dump(exclude_none=True))
            for call, query in zip(message.tool_calls, queries, strict=True):
                messages.append({"role": "tool", "tool_call_id": call.id, "content": self.library.search(query, seen)})
        messages.append({"role": "user", "content": LAST_CALL.format(question)})
        run["answer"] = json.loads(ask(tool_choice="none", response_format=ANSWER_FORMAT).content)["answer"]
        return run


def f1(prediction, gold):
    def words(text):
        return Counter(re.sub(r"\b(a|an|the)\b|[^\w\s]", "", text.lower()).split())

    shared = (words(prediction) & words(gold)).total()
    return 2 * shared / (words(prediction).total() + words(gold).total()) if shared else 0.0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("questions", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--direct", help="the upstream's base URL")
    parser.add_argument("--proxy", help="gistline's base URL")
    parser.add_argument("--audit", type=Path, help="gistline's audit log, to count usable conclusions")
    parser.add_argument("--transcripts", type=Path, help="write each run here")
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--parallel", type=int, default=1)
    parser.add_argument("--hits", type=int, default=3)
    parser.add_argument("--min-searches", type=int, default=3)
    parser.add_argument("--max-searches", type=int, default=4)
    options = parser.parse_args()

    questions = [json.loads(line) for line in options.questions.read_text("utf-8-sig").splitlines() if line.strip()]
    library = Library(questions, options.hits)
    chosen = random.Random(options.seed).sample(questions, min(options.count, len(questions)))
    audit_start = options.audit.stat().st_size if options.audit else 0
    for way in ("direct", "proxy"):
        if not (url := getattr(options, way)):
            continue
        agent = Agent(url, options.model, library, options.min_searches, options.max_searches)
        totals = Counter()
        started = time.monotonic()
        runs = ThreadPoolExecutor(options.parallel).map(agent.answer, [question["question"] for question in chosen])
        for question, run in zip(chosen, runs, strict=True):
            run["f1"] = f1(run["answer"], question["answer"])
            totals.update({key: run[key] for key in ("steps", "input_tokens", "output_tokens", "f1")})
            if options.transcripts:
                with options.transcripts.open("a", encoding="utf-8") as file:
                    print(json.dumps({"way": way, "gold": question["answer"], **run}), file=file)
        means = ", ".join(f"{key} {total / len(chosen):.2f}" for key, total in totals.items())
        print(f"{way}, mean of {len(chosen)} questions: {means}; {time.monotonic() - started:.0f} s in all", flush=True)
    if options.audit:
        records = map(json.loads, options.audit.read_bytes()[audit_start:].splitlines())
        decisions = [decision for record in records for decision in record["decisions"]]
        print("conclusions:", dict(Counter(d["reason"] for d in decisions if d["action"] == "conclusion")))
        print("recalls:", sum(d["action"] == "recalled" for d in decisions))


if __name__ == "__main__":
    main()
