"""How many gold paragraphs reach the model, and in what share of the tokens, for each way of scoring.

    python -m benchmarks.eviction QUESTIONS.jsonl... --model MODEL [--reranker CROSS_ENCODER] --scores FILE

Each question's paragraphs are one JSON search result, which goes through the real policy.
The rows of single scores have `follow_names` off.
Questions come from the end of the order in which `gistline calibrate` takes them, so it has not seen them.
"""

import argparse
import asyncio
import json
import random
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from gistline.adapters import tokens
from gistline.adapters.backend import Metered
from gistline.adapters.bm25 import Bm25Scorer
from gistline.adapters.dialects.chat import CHAT
from gistline.adapters.local.calibrating import usable_questions
from gistline.adapters.local.calibration import SHIPPED, read_calibration
from gistline.adapters.local.engine import Engine
from gistline.adapters.local.observation import observe
from gistline.adapters.local.options import LocalOptions
from gistline.adapters.local.scorer import ModelScorer, ScoringModel
from gistline.adapters.questions import read_questions
from gistline.adapters.recordings import Playback
from gistline.adapters.stores.in_memory import InMemoryStore
from gistline.policies.attention_scores import auroc
from gistline.policies.memory import Memory
from gistline.policies.qrae import Qrae, QraeOptions, Scores
from gistline.policies.searches import Search
from gistline.policies.upstream import Request
from gistline.proxy.evaluation.measures import interval
from gistline.proxy.terminal import print_table


class Known:
    def __init__(self, values):
        self.values = values

    async def score(self, query, chunks):
        return Scores(self.values, 0)


def request_for(question, paragraphs):
    call = {"id": "c", "function": {"name": "search", "arguments": json.dumps({"query": question.question})}}
    result = json.dumps([{"title": found.title, "text": found.text} for found in paragraphs], ensure_ascii=False)
    turns = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "c", "content": result}]
    conversation = CHAT.read(body := {"messages": turns})
    return Request(CHAT, body, conversation, Memory(InMemoryStore(), b"", conversation), preview=True)


async def outcome(question, paragraphs, values, follow_names):
    request = request_for(question, paragraphs)
    async for _ in Qrae(Metered(Playback()), QraeOptions(follow_names=follow_names), Known(values)).send(request):
        pass
    (result,) = request.conversation.current.results
    shown = [item["text"] for item in json.loads(request.shown(result)) if isinstance(item, dict)]
    gold = [found.text in shown for found in paragraphs if found.supporting]
    share = tokens.count(request.shown(result)) / tokens.count(result.text)
    return float(auroc(values, [found.supporting for found in paragraphs])), fmean(gold), all(gold), share


async def score_all(query, chunks, model, reranker):
    scores = {"random": random.Random(query).sample(range(len(chunks)), len(chunks))}
    scores["BM25"] = (await Bm25Scorer().score(query, chunks)).values
    if reranker:
        scores["cross-encoder"] = (await ModelScorer(reranker, None, 0).score(query, chunks)).values
    calibration = await model.calibration()
    heads = [head for found in calibration.statistics.values() for head in found.heads]
    seen = await model.engine.run(lambda loaded, _: observe(loaded, query, chunks, heads))
    for name, found in calibration.statistics.items():
        scores[name] = seen.scores(name, found.heads)
    scores["entropy, on mass's heads"] = seen.scores("entropy", calibration.statistics["mass"].heads)
    return scores


async def main(options):
    model = ScoringModel(Engine(LocalOptions(model=options.model)))
    reranker = options.reranker and ScoringModel(Engine(LocalOptions(model=options.reranker)))
    calibration = next(found for found in map(read_calibration, SHIPPED.iterdir()) if found.model == options.model)
    options.scores.touch()
    known = {tuple(key): scores for *key, scores in map(json.loads, options.scores.read_text().splitlines())}
    for path in options.files:
        used = (calibration.questions_to_choose + calibration.questions_to_validate) * (calibration.source == path.name)
        outcomes = defaultdict(list)
        questions = usable_questions(read_questions(path))[used:][-options.count :]
        for question in questions:
            paragraphs = random.Random(question.question).sample(question.paragraphs, len(question.paragraphs))
            hits = Search(request_for(question, paragraphs).conversation.current.results[0]).hits
            key = options.model, path.name, question.question
            if (scores := known.get(key)) is None:
                scores = await score_all(question.question, [hit.chunk.text for hit in hits], model, reranker)
                with options.scores.open("a") as file:
                    print(json.dumps([*key, scores]), file=file)
            outcomes["default"].append(await outcome(question, paragraphs, scores[calibration.best], True))
            outcomes["BM25, following names"].append(await outcome(question, paragraphs, scores["BM25"], True))
            for name, values in scores.items():
                outcomes[name].append(await outcome(question, paragraphs, values, False))
        rows = []
        for name, values in outcomes.items():
            columns = list(zip(*values, strict=True))
            rows.append(
                [
                    name,
                    *(f"{fmean(column):.3f}" for column in columns),
                    "{:.2f} to {:.2f}".format(*interval(columns[1])),
                ]
            )
        headers = ["Score", "AUROC", "Gold kept", "All gold kept", "Tokens", "Gold kept, 95%"]
        print_table(headers, rows, f"{options.model} on {len(questions)} questions of {path.name}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--reranker")
    parser.add_argument("--scores", type=Path, required=True, help="keeps the scores, so that a run resumes")
    parser.add_argument("--count", type=int, default=60)
    asyncio.run(main(parser.parse_args()))
