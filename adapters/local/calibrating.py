"""Chooses a model's heads on some questions, and validates each statistic on others."""

import random
import threading
from collections.abc import Callable
from functools import partial
from math import ceil

import numpy as np

from gistline.adapters.local.calibration import FORMAT_VERSION, Calibration, Head, Validated
from gistline.adapters.local.engine import Engine
from gistline.adapters.local.model import LoadedModel
from gistline.adapters.local.observation import Observation, observe, require_attention
from gistline.adapters.questions import Question
from gistline.adapters.text_files import InputError
from gistline.policies.attention_scores import Array, auroc, mass, over_chunks
from gistline.policies.qrae import Statistic

FEWEST_QUESTIONS = 8
_HEADS_KEPT = 5


def usable_questions(questions: list[Question]) -> list[Question]:
    """In a fixed shuffled order, so that what calibration leaves over can test it."""
    distinct = {question.question: question for question in questions}.values()
    usable = [question for question in distinct if len({found.supporting for found in question.paragraphs}) == 2]
    return random.Random(0).sample(usable, len(usable))


async def calibrate(
    engine: Engine, questions: list[Question], source: str, depth: float, advance: Callable[[], None]
) -> Calibration:
    """Each question is a job of its own, so that requests are served in between."""
    if len(questions) < FEWEST_QUESTIONS:
        raise InputError(f"{source}: needs {FEWEST_QUESTIONS} questions with both supporting and other paragraphs")
    model = await engine.run(lambda model, _: model, may_refuse=False)
    require_attention(model)
    layers = range(ceil(depth * model.config.num_hidden_layers))
    candidates = [(layer, head) for layer in layers for head in range(model.config.num_attention_heads)]
    choosing, validating = questions[: len(questions) // 2], questions[len(questions) // 2 :]

    merits = np.zeros((2, len(candidates)))
    for question in choosing:
        merits += await engine.run(partial(_merits, question, candidates), may_refuse=False)
        advance()
    papers, by_mass = ([candidates[at] for at in np.argsort(-merit, kind="stable")[:_HEADS_KEPT]] for merit in merits)
    heads: dict[Statistic, list[Head]] = {"entropy": papers, "mass": by_mass, "mass+bm25": by_mass}

    quality = np.zeros((len(heads), 2))
    for question in validating:
        quality += await engine.run(partial(_quality, question, heads), may_refuse=False)
        advance()
    means = (quality / len(validating)).round(3).tolist()
    statistics = {name: Validated(heads[name], *mean) for name, mean in zip(heads, means, strict=True)}
    return Calibration(
        FORMAT_VERSION, model.name, model.fingerprint, source, len(choosing), len(validating), statistics
    )


def _observe(model: LoadedModel, question: Question, heads: list[Head]) -> tuple[Observation, list[bool]]:
    # Files often list the gold paragraphs first, which a head could tell by position alone.
    paragraphs = random.Random(question.question).sample(question.paragraphs, len(question.paragraphs))
    seen = observe(model, question.question, [str(paragraph) for paragraph in paragraphs], heads)
    return seen, [paragraph.supporting for paragraph in paragraphs]


def _merits(question: Question, heads: list[Head], model: LoadedModel, _: threading.Event) -> Array:
    """For each head: the last question token's attention on the answer, as in the paper, and the AUROC of its mass."""
    seen, is_gold = _observe(model, question, heads)
    answer_tokens = []
    for chunk, gold, (start, _end), offsets in zip(
        seen.chunks, is_gold, seen.prompt.spans, seen.prompt.offsets, strict=True
    ):
        if gold and question.answer.lower() not in ("yes", "no") and (at := chunk.find(question.answer)) >= 0:
            end = at + len(question.answer)
            answer_tokens += [start + token for token, (left, right) in enumerate(offsets) if right > at and left < end]
    on_answer = over_chunks(seen.rows[:, -1], seen.prompt.spans)[:, answer_tokens].sum(-1)
    return np.stack([on_answer, auroc(mass(seen.rows, seen.prompt.spans), is_gold)])


def _quality(question: Question, heads: dict[Statistic, list[Head]], model: LoadedModel, _: threading.Event) -> Array:
    seen, is_gold = _observe(model, question, [head for chosen in heads.values() for head in chosen])
    quality = []
    for statistic, chosen in heads.items():
        scores = seen.scores(statistic, chosen)
        better_half = np.argsort(-np.array(scores), kind="stable")[: ceil(len(scores) / 2)]
        quality.append([auroc(scores, is_gold), sum(is_gold[at] for at in better_half) / sum(is_gold)])
    return np.array(quality, np.float32)
