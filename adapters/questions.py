"""Question files: HotpotQA's and 2Wiki's own, their Hugging Face exports, or lines with `paragraphs`."""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from gistline.adapters.text_files import InputError, read_records
from gistline.policies.conversation import Json


class Paragraph(msgspec.Struct):
    text: str
    title: str = ""
    supporting: bool = False

    def __str__(self) -> str:
        return f"{self.title}: {self.text}" if self.title else self.text


@dataclass(slots=True)
class Question:
    question: str
    answer: str
    paragraphs: list[Paragraph]


def read_questions(path: Path) -> list[Question]:
    questions = []
    for place, record in read_records(path):
        try:
            paragraphs = msgspec.convert(_paragraphs(record), list[Paragraph], strict=False)
            question, answer = msgspec.convert(record["question"], str), record["answer"]
        except KeyError as error:
            raise InputError(f"{place}: `{error.args[0]}` is missing") from None
        except (TypeError, ValueError, msgspec.ValidationError) as error:
            raise InputError(f"{place}: not a question with paragraphs: {error}") from None
        if not question.strip() or type(answer) not in (str, int, float) or not str(answer).strip():
            raise InputError(f"{place}: `question` and `answer` must be text, and not blank")
        questions.append(Question(question.strip(), str(answer).strip(), paragraphs))
    if not questions:
        raise InputError(f"{path}: no questions")
    return questions


def _paragraphs(record: Json) -> Any:
    if "context" not in record or "paragraphs" in record:
        return record["paragraphs"]
    context, facts = record["context"], record["supporting_facts"]
    gold = facts["title"] if isinstance(facts, dict) else [title for title, _ in facts]
    pairs = zip(context["title"], context["sentences"], strict=True) if isinstance(context, dict) else context
    return [{"title": title, "text": _joined(sentences), "supporting": title in gold} for title, sentences in pairs]


def _joined(sentences: str | list[str]) -> str:
    return sentences if isinstance(sentences, str) else " ".join(map(str.strip, sentences))


def builtin_questions() -> list[Question]:
    """Model-written, about a fictional world."""
    data = msgspec.json.decode(files("gistline.adapters.local").joinpath("builtin_questions.json").read_bytes())
    return [
        Question(
            entry["question"],
            entry["answer"],
            [
                Paragraph(data["paragraphs"][title], title, title in entry["supporting"])
                for title in sorted(entry["supporting"] + entry["distractors"])
            ],
        )
        for entry in data["questions"]
    ]
